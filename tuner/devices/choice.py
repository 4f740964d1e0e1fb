"""Numbers the described devices, and picks one. It is the same whether they are here or behind a runner."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypeVar

from msgspec.structs import asdict

from tuner.devices.protocol import DeviceFacts
from tuner.model.device import Device, DeviceId, describe
from tuner.model.identity import closeness
from tuner.support.errors import TunerError

INSTALL_ADVICE = (
    "Install your GPU's OpenCL driver (on a Mali board: the vendor's libmali, or mesa-opencl-icd). "
    "To run on a CPU, install PoCL (apt install pocl-opencl-icd) or, on x86-64, Intel's runtime: "
    "pip install '.[cpu]' in the project's folder."
)
PROBE_SOURCE = "kernel void probe(global int *x) { *x = 1; }"
_KINDS = ("gpu", "cpu", "other")


@dataclass(frozen=True)
class Listed:
    index: int
    """As users see it."""
    place: int
    """Among all that the drivers describe, repeats included."""
    device: Device


AnyListed = TypeVar("AnyListed", bound=Listed)


def list_devices(described: Sequence[DeviceFacts]) -> list[Listed]:
    """Every device, once."""
    listed: dict[tuple[Device, int], Listed] = {}
    for place, facts in enumerate(described):
        device = _as_device(facts)
        # A driver registered twice repeats its list, whereas two equal cards differ in position.
        listed.setdefault((device, facts.position), Listed(len(listed), place, device))
    return list(listed.values())


def by_preference(devices: Sequence[AnyListed], preferred: Sequence[DeviceId] = ()) -> list[AnyListed]:
    def rank(listed: Listed) -> tuple[int, int]:
        fits = ((place, -closeness(stored, listed.device.id)) for place, stored in enumerate(preferred))
        return next((fit for fit in fits if fit[1]), (len(preferred), _KINDS.index(listed.device.kind)))

    return sorted(devices, key=rank)


def choose_device(
    devices: Sequence[AnyListed],
    wanted: str | None,
    preferred: Sequence[DeviceId],
    why_unusable: Callable[[AnyListed], str | None],
    warn: Callable[[str], None],
) -> AnyListed:
    """The usable device with this index, or with this in its name or platform.

    Among several, or with none wanted: the first of `preferred`, else a GPU, else a CPU.
    """
    matches = _matching(devices, wanted) if wanted and devices else devices
    for listed in by_preference(matches, preferred):
        reason = why_unusable(listed)
        if reason is None:
            return listed
        warn(f"skipping device {listed.index}, {listed.device.id}: {reason}")
    raise TunerError(f"no usable OpenCL device was found. {INSTALL_ADVICE}")


def cannot_build(error: Exception) -> str:
    complaint = re.search(r"error: (.*)", str(error))
    return f"it cannot build a kernel ({complaint[1] if complaint else str(error).splitlines()[0]})"


def _as_device(facts: DeviceFacts) -> Device:
    like_pyopencl = SimpleNamespace(
        **asdict(facts),
        platform=SimpleNamespace(name=facts.platform_name),
        get_info=lambda _: facts.non_uniform_work_group_support,
    )
    return describe(like_pyopencl, facts.scheduling_controls_capabilities_arm)


def _matching(devices: Sequence[AnyListed], wanted: str) -> Sequence[AnyListed]:
    part = wanted.strip().casefold()
    # One or two digits are an index; more, such as 610, are part of a name.
    if re.fullmatch(r"\d\d?", part):
        matches = devices[int(part) : int(part) + 1]
    else:
        matches = [each for each in devices if part in str(each.device.id).casefold()] or [
            each for each in devices if part in f"{each.device.platform} {each.device.version}".casefold()
        ]
    if not matches:
        listing = "; ".join(f"{each.index}: {each.device.id}" for each in devices)
        raise TunerError(f"no device matches {wanted!r}. The devices are {listing}")
    return matches
