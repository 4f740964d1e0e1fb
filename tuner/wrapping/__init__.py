"""`tuner.wrap`: a PyOpenCL kernel that takes its local size from a table."""

from tuner.table.decide import Decision
from tuner.wrapping.wrapped import WrappedKernel, enqueue_nd_range_kernel, wrap

__all__ = ["Decision", "WrappedKernel", "enqueue_nd_range_kernel", "wrap"]
