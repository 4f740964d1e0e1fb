"""Reads OpenCL C."""
