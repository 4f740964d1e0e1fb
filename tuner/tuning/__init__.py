"""Tunes one launch or many, checks a table, and scores the heuristics."""
