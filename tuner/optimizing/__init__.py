"""Tunes a whole program: runs it with and without its entries, and keeps only what helps it."""
