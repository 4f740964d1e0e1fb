"""Find, check and apply the best local work size for OpenCL kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner.devices.pyopencl_setup import keep_programs, register_cpu_runtime
from tuner.model.device import DeviceId
from tuner.support.errors import TunerError
from tuner.table import Entry, Table

if TYPE_CHECKING:
    from tuner import ops
    from tuner.scripting import Result, tune
    from tuner.search.lws_sampler import LwsSampler
    from tuner.wrapping import Decision, WrappedKernel, enqueue_nd_range_kernel, wrap

__version__ = "0.1.0"
__all__ = [
    "Decision",
    "DeviceId",
    "Entry",
    "LwsSampler",
    "Result",
    "Table",
    "TunerError",
    "WrappedKernel",
    "enqueue_nd_range_kernel",
    "ops",
    "tune",
    "wrap",
]

register_cpu_runtime()
keep_programs()


def __getattr__(name: str) -> Any:
    """Names that need PyOpenCL or Optuna load at first use, so that the command line starts quickly."""
    if name == "ops":
        return import_module("tuner.ops")
    if name == "LwsSampler":
        return import_module("tuner.search.lws_sampler").LwsSampler
    if name in ("Result", "tune"):
        return getattr(import_module("tuner.scripting"), name)
    if name in __all__:
        return getattr(import_module("tuner.wrapping"), name)
    raise AttributeError(f"module 'tuner' has no attribute {name!r}")
