"""Optuna samplers that pick the next config to time. One algorithm to a module."""
