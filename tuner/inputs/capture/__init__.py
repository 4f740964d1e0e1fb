"""Captures: the launches of an unmodified program, as the interception library records them."""

from tuner.inputs.capture.launches import captured_devices, load_capture

__all__ = ["captured_devices", "load_capture"]
