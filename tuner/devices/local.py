"""The OpenCL devices of this process, and the calls of cl_arm_scheduling_controls that PyOpenCL lacks."""

import ctypes
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyopencl as cl

from tuner.devices.discovery import PROBE_SOURCE, ListedDevice, cannot_build, choose_device, list_devices
from tuner.devices.protocol import DeviceFacts, StatusCode
from tuner.model.batch_modifier import CAPABILITIES_QUERY, CL_INTS, MODIFIER_PROPERTY
from tuner.model.device import Device, DeviceId, describe

_PARAMETERS = (c_void_p, c_uint32, c_size_t, c_void_p)
_OPTIONAL_QUERIES = {
    "non_uniform_work_group_support": 0x1065,
    "host_unified_memory": 0x1035,
}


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


@dataclass(frozen=True)
class LocalDevice(ListedDevice):
    handle: cl.Device


def all_handles() -> list[tuple[int, cl.Device]]:
    """The devices of every platform that answers, each after its position there."""
    handles: list[tuple[int, cl.Device]] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                handles += enumerate(platform.get_devices())
    return handles


def read_facts(handle: cl.Device, position: int) -> DeviceFacts:
    facts = {"position": position, "platform_name": handle.platform.name}
    for name, query in _OPTIONAL_QUERIES.items():
        facts[name] = 0
        with suppress(cl.Error):
            facts[name] = int(handle.get_info(query))
    facts |= {
        "max_work_item_sizes": tuple(handle.max_work_item_sizes),
        "image_support": +handle.image_support,
        "scheduling_controls_capabilities_arm": scheduling_controls(handle),
    }
    others = {name: getattr(handle, name) for name in DeviceFacts.__struct_fields__ if name not in facts}
    return DeviceFacts(**facts, **others)


def find_devices() -> list[LocalDevice]:
    """Every device, once."""
    handles = all_handles()
    listed = list_devices([read_facts(handle, position) for position, handle in handles])
    return [LocalDevice(each.index, each.place, each.device, handles[each.place][1]) for each in listed]


def why_unusable(handle: cl.Device) -> str | None:
    """Some drivers list a device that cannot build any kernel."""
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(cl.Context([handle]), PROBE_SOURCE)
            program.build(cache_dir=False)
    except cl.Error as error:
        return cannot_build(error)
    return None


def select_device(
    wanted: str | None = None, warn: Callable[[str], None] = warnings.warn, preferred: Sequence[DeviceId] = ()
) -> LocalDevice:
    """`choose_device` among the devices of this process."""
    return choose_device(find_devices(), wanted, preferred, lambda found: why_unusable(found.handle), warn)
