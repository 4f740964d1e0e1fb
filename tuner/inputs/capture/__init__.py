"""Captures: the launches of an unmodified program, as the interception library records them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.inputs.capture.launches import captured_devices, load_capture

__all__ = ["captured_devices", "load_capture"]


def __getattr__(name: str) -> Any:
    """`lwstune run` needs only `records`, and should not wait for the rest."""
    if name in __all__:
        return getattr(import_module("tuner.inputs.capture.launches"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
