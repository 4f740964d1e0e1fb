"""`lwstune optimize`: runs a whole program with and without its table, and keeps only what helps it."""
