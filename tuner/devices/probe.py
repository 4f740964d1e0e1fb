"""Finds the OpenCL devices of this process."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyopencl as cl

from tuner.devices.choice import PROBE_SOURCE, Listed, cannot_build, choose_device, list_devices
from tuner.devices.protocol import DeviceFacts
from tuner.devices.scheduling import scheduling_controls
from tuner.model.device import DeviceId

_OPTIONAL_QUERIES = {
    "non_uniform_work_group_support": 0x1065,
    "host_unified_memory": 0x1035,
}


@dataclass(frozen=True)
class Found(Listed):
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


def find_devices() -> list[Found]:
    """Every device, once."""
    handles = all_handles()
    listed = list_devices([read_facts(handle, position) for position, handle in handles])
    return [Found(each.index, each.place, each.device, handles[each.place][1]) for each in listed]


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
) -> Found:
    """`choose_device` among the devices of this process."""
    return choose_device(find_devices(), wanted, preferred, lambda found: why_unusable(found.handle), warn)
