"""The two calls of cl_arm_scheduling_controls, which PyOpenCL does not offer."""

import ctypes
from contextlib import suppress
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

import pyopencl as cl

from tuner.devices.protocol import StatusCode
from tuner.model.batch_modifier import CAPABILITIES_QUERY, CL_INTS, MODIFIER_PROPERTY
from tuner.model.device import Device, describe

_PARAMETERS = (c_void_p, c_uint32, c_size_t, c_void_p)


def scheduling_controls(handle: cl.Device) -> int:
    """The device's capabilities, or 0. PyOpenCL refuses a query that it does not know, without asking."""
    bits = c_uint64()
    ask = _function("clGetDeviceInfo", *_PARAMETERS, c_void_p)
    return bits.value if ask and not ask(handle.int_ptr, CAPABILITIES_QUERY, 8, byref(bits), None) else 0


def describe_handle(handle: cl.Device) -> Device:
    return describe(handle, scheduling_controls(handle))


def set_batch_modifier(kernel: cl.Kernel, value: int) -> int:
    """Returns the driver's status. The value stays with the kernel, as an argument does."""
    if value not in CL_INTS:
        return StatusCode.INVALID_VALUE
    if (call := _function("clSetKernelExecInfo", *_PARAMETERS)) is None:
        return StatusCode.INVALID_OPERATION
    return int(call(kernel.int_ptr, MODIFIER_PROPERTY, 4, byref(c_int32(value))))


@cache
def _function(name: str, *parameters: Any) -> Any:
    """From PyOpenCL's own loader, which may not be the system's, so that its layers see the call."""
    with suppress(OSError, AttributeError):
        function = ctypes.CDLL(cl._cl.__file__)[name]
        function.argtypes, function.restype = parameters, c_int32
        return function
    return None
