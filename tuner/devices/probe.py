"""Finds the OpenCL devices, and picks one."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyopencl as cl

from tuner.model.device import Device, DeviceId, describe
from tuner.support.errors import TunerError

INSTALL_ADVICE = (
    "Install your GPU's OpenCL driver (on a Mali board: the vendor's libmali, or mesa-opencl-icd). "
    "To run on a CPU, install PoCL (apt install pocl-opencl-icd) or, on x86-64, Intel's runtime: "
    "pip install '.[cpu]' in the project's folder."
)


@dataclass(frozen=True)
class Found:
    index: int
    device: Device
    handle: cl.Device


def find_devices() -> list[Found]:
    """Every device, once."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    found: dict[tuple[Device, int], Found] = {}
    for platform in platforms:
        try:
            handles = platform.get_devices()
        except cl.Error:
            continue
        # A driver registered twice repeats its list, whereas two equal cards differ in position.
        for position, handle in enumerate(handles):
            device = describe(handle)
            found.setdefault((device, position), Found(len(found), device, handle))
    return list(found.values())


def why_unusable(handle: cl.Device) -> str | None:
    """Some drivers list a device that cannot build any kernel."""
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(cl.Context([handle]), "kernel void probe(global int *x) { *x = 1; }")
            program.build(cache_dir=False)
    except cl.Error as error:
        return cannot_build(error)
    return None


def cannot_build(error: Exception) -> str:
    complaint = re.search(r"error: (.*)", str(error))
    return f"it cannot build a kernel ({complaint[1] if complaint else str(error).splitlines()[0]})"


def by_preference(devices: list[Found], preferred: Sequence[DeviceId] = ()) -> list[Found]:
    ranking = [*preferred, "gpu", "cpu", "other"]
    return sorted(
        devices,
        key=lambda found: ranking.index(
            found.device.id if found.device.id in preferred else found.device.kind
        ),
    )


def select_device(
    wanted: str | None = None,
    warn: Callable[[str], None] = warnings.warn,
    preferred: Sequence[DeviceId] = (),
    try_out: Callable[[cl.Device], str | None] | None = None,
) -> Found:
    """The device with this index, or with this in its name or platform.

    Among several, or with none wanted: the first of `preferred`, else a GPU, else a CPU. `try_out` takes
    the place of `why_unusable` for a caller that has something to build anyway.
    """
    devices = find_devices()
    matches = _matching(devices, wanted) if wanted and devices else devices
    for found in by_preference(matches, preferred):
        reason = (try_out or why_unusable)(found.handle)
        if reason is None:
            return found
        warn(f"skipping device {found.index}, {found.device.id}: {reason}")
    raise TunerError(f"no usable OpenCL device was found. {INSTALL_ADVICE}")


def _matching(devices: list[Found], wanted: str) -> list[Found]:
    part = wanted.strip().casefold()
    # One or two digits are an index; more, such as 610, are part of a name.
    if re.fullmatch(r"\d\d?", part):
        matches = devices[int(part) : int(part) + 1]
    else:
        matches = [found for found in devices if part in str(found.device.id).casefold()] or [
            found for found in devices if part in f"{found.device.platform} {found.device.version}".casefold()
        ]
    if not matches:
        listing = "; ".join(f"{found.index}: {found.device.id}" for found in devices)
        raise TunerError(f"no device matches {wanted!r}. The devices are {listing}")
    return matches
