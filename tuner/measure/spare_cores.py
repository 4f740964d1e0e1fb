"""How many builders this machine and a device have room for."""

import os
from contextlib import suppress
from pathlib import Path

from tuner.model.device import Device

_CORES_FOR_TIMING = 2
"""The host's and its runner's."""
_MOST_BUILDERS = 16
_BUILDER_BYTES = 600 * 2**20
"""On an H200, one took 520 MiB of the device's memory and 300 MiB of the host's."""
_LOOK_S = 0.05
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def room_for_builders(device: Device, data_bytes: int) -> int:
    """None but on a GPU, since any other device may be made of the host's cores."""
    if device.kind != "gpu":
        return 0
    # Only a search with builds to spare comes here, so the others need not wait for the import.
    import psutil

    busy_percent = dict(enumerate(psutil.cpu_percent(_LOOK_S, percpu=True)))
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else busy_percent
    idle = min(sum(1 - busy_percent.get(core, 0) / 100 for core in ours), _quota_in_cores())
    free_bytes = min(psutil.virtual_memory().available, device.global_memory_bytes - data_bytes)
    return max(0, min(round(idle) - _CORES_FOR_TIMING, free_bytes // 2 // _BUILDER_BYTES, _MOST_BUILDERS))


def times_beside_builds(device: Device) -> bool:
    """Seen only of NVIDIA's cards. Another GPU may share its memory and its power with the host's cores."""
    return "nvidia" in device.id.vendor.casefold()


def _quota_in_cores() -> float:
    """A container may see many more cores than it may use."""
    with suppress(OSError, ValueError):
        quota, period = _CPU_QUOTA.read_text().split()
        return int(quota) / int(period)
    return float("inf")
