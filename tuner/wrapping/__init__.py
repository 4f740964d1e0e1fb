"""`tuner.wrap`: a PyOpenCL kernel that takes its local size from a table."""

from tuner.wrapping.lookup import Decision
from tuner.wrapping.wrapped import WrappedKernel, wrap

__all__ = ["Decision", "WrappedKernel", "wrap"]
