"""Errors, files and phrases: what every other part uses."""
