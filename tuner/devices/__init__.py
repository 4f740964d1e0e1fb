"""Finds OpenCL devices, and runs primitive calls on them."""
