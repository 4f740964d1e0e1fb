"""Lists the devices that a runner or this process describes, and picks one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypeVar

from msgspec.structs import asdict

from tuner.devices import protocol as wire
from tuner.devices.link import Channel
from tuner.devices.protocol import DeviceFacts
from tuner.model.device import Device, DeviceId, describe
from tuner.model.identity import closeness
from tuner.support.errors import TunerError

INSTALL_ADVICE = (
    "Install your GPU's OpenCL driver (on a Mali board: the vendor's libmali, or mesa-opencl-icd "
    "with RUSTICL_ENABLE=panfrost). "
    "To run on a CPU, install PoCL (apt install pocl-opencl-icd) or, on x86-64, Intel's runtime: "
    "pip install '.[cpu]' in the project's folder."
)
PROBE_SOURCE = "kernel void probe(global int *x) { *x = 1; }"
_KINDS = ("gpu", "cpu", "other")


@dataclass(frozen=True)
class ListedDevice:
    index: int
    """As users see it."""
    place: int
    """Among all that the drivers describe, repeats included."""
    device: Device


_Listed = TypeVar("_Listed", bound=ListedDevice)


def list_devices(described: Sequence[DeviceFacts]) -> list[ListedDevice]:
    """Every device, once."""
    listed: dict[tuple[Device, int], ListedDevice] = {}
    for place, facts in enumerate(described):
        device = _as_device(facts)
        # A driver registered twice repeats its list, whereas two equal cards differ in position.
        listed.setdefault((device, facts.position), ListedDevice(len(listed), place, device))
    return list(listed.values())


def by_preference(devices: Sequence[_Listed], preferred: Sequence[DeviceId] = ()) -> list[_Listed]:
    def rank(listed: ListedDevice) -> tuple[int, int]:
        fits = ((place, -closeness(stored, listed.device.id)) for place, stored in enumerate(preferred))
        return next((fit for fit in fits if fit[1]), (len(preferred), _KINDS.index(listed.device.kind)))

    return sorted(devices, key=rank)


def choose_device(
    devices: Sequence[_Listed],
    wanted: str | None,
    preferred: Sequence[DeviceId],
    why_unusable: Callable[[_Listed], str | None],
    warn: Callable[[str], None],
) -> _Listed:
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


def _matching(devices: Sequence[_Listed], wanted: str) -> Sequence[_Listed]:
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


def ask_for_devices(link: Channel) -> wire.Reply:
    described = link.send(wire.Describe()).reply
    require_runner(link)
    if described.status:
        raise TunerError(f"listing the OpenCL devices failed ({wire.status_name(described.status)})")
    if described.numbers != (wire.VERSION,):
        raise TunerError(f"the runner does not speak version {wire.VERSION} of the device interface")
    if described.data and not described.devices:
        tried = described.data.decode(errors="replace").strip()
        raise TunerError(
            "the board has no OpenCL library with a device. If it has another name, add "
            "?library=/path/to/it to --remote. If it needs a variable, as Mesa does, add "
            f"?env=RUSTICL_ENABLE=panfrost or the like. These were tried:\n{tried}"
        )
    return described


def require_runner(link: Channel) -> None:
    if link.loss:
        raise TunerError(f"opening an OpenCL device failed: {link.loss.reason}. Try another with --device")
