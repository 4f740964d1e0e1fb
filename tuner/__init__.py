"""Find, check and apply the best local work size for OpenCL kernels."""

from importlib import import_module

from tuner.devices.pyopencl_setup import keep_programs, register_cpu_runtime
from tuner.support.errors import TunerError

# Until this module is loaded, `lwstune` cannot catch Ctrl-C, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tuner import ops
    from tuner.model.device import DeviceId
    from tuner.scripting import Result, tune
    from tuner.search.lws_sampler import LwsSampler
    from tuner.table import Entry, Table
    from tuner.wrapping import Decision, WrappedKernel, enqueue_nd_range_kernel, wrap

__version__ = "0.2.0"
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
_MODULES = {
    "model.device": ("DeviceId",),
    "scripting": ("Result", "tune"),
    "search.lws_sampler": ("LwsSampler",),
    "table": ("Entry", "Table"),
    "wrapping": ("Decision", "WrappedKernel", "enqueue_nd_range_kernel", "wrap"),
}

register_cpu_runtime()
keep_programs()


def __getattr__(name: str) -> "Any":
    """Names load at first use, so that the command line starts quickly."""
    if name == "ops":
        return import_module("tuner.ops")
    for module, names in _MODULES.items():
        if name in names:
            found = globals()[name] = getattr(import_module(f"tuner.{module}"), name)
            return found
    raise AttributeError(f"module 'tuner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
