"""Errors, files and phrases: what every other part uses.

`lwstune run` waits for each import here, so what only a rare path needs is imported on that path.
"""
