"""Find, check and apply the best local work size for OpenCL kernels."""

from tuner.cpu_runtime import register_cpu_runtime
from tuner.device import DeviceId
from tuner.errors import TunerError
from tuner.table import Entry, Table

__version__ = "0.1.0"
__all__ = ["DeviceId", "Entry", "Table", "TunerError"]

register_cpu_runtime()
