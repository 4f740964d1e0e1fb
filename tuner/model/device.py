"""Plain descriptions of an OpenCL device."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from tuner.model.batch_modifier import BatchUnit, unit_of
from tuner.model.sizes import Limits
from tuner.model.target import Target, classify

_HARDWARE_MODEL = re.compile(r"Adreno(?:\s*\(TM\))?\s*[A-Z]?\d[\w-]*|Mali-\w+|\bgfx\d\w*")
_MALI_DRIVER = re.compile(r"\bv\d+\.[rg]\d+p\d+\S*|\b[rg]\d+p\d+-\S+|\bgit\.\S+")
_TYPE_CPU, _TYPE_GPU = 2, 4
_NON_UNIFORM_SUPPORT = 0x1065


@dataclass(frozen=True, order=True)
class DeviceId:
    """Names a device in a table. The driver's version is left out: it only marks staleness."""

    name: str
    vendor: str = ""
    compute_units: int = 0
    hardware: str = ""
    """The model in the version string, for drivers that give every generation one name."""

    def __str__(self) -> str:
        if self.hardware and self.hardware not in self.name:
            return f"{self.name} [{self.hardware}]"
        return self.name

    @property
    def file_stem(self) -> str:
        """The name as it begins the names of files: `mali-g610-r0p0`."""
        return re.sub(r"[^a-z0-9]+", "-", str(self).lower()).strip("-") or "device"


@dataclass(frozen=True)
class Device:
    id: DeviceId
    kind: Literal["gpu", "cpu", "other"]
    platform: str
    version: str
    driver_version: str
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    local_memory_bytes: int
    global_memory_bytes: int
    max_allocation_bytes: int
    fp16: bool
    images: bool
    non_uniform_options: tuple[str, ...]
    """Build options of which any one allows non-uniform groups; empty if the device has none."""
    batch_unit: BatchUnit | None = None
    """What Mali's batch modifier counts here; None if the device has none."""

    @property
    def widest_limits(self) -> Limits:
        """What no kernel can exceed here. A kernel's own limits take a build."""
        return Limits(self.max_work_group_size, self.max_work_item_sizes, edges="pad")

    @property
    def target(self) -> Target:
        return classify(self.id.name, is_cpu=self.kind == "cpu")


def identify(name: str, vendor: str, compute_units: int, version: str) -> DeviceId:
    """The id for the strings that a driver reports."""
    model = _HARDWARE_MODEL.search(version)
    return DeviceId(name.strip(), vendor.strip(), compute_units, model[0] if model else "")


def full_driver_version(driver_version: str, version: str) -> str:
    """Arm's driver gives only `2.1` or the like as its version; its release is in the device's."""
    release = _MALI_DRIVER.search(version)
    return f"{driver_version.strip()} {release[0]}" if release else driver_version.strip()


def describe(device: Any, scheduling_controls: int = 0) -> Device:
    """The description of a `pyopencl.Device`, which cannot itself be asked for its scheduling controls."""
    return Device(
        id=identify(device.name, device.vendor, device.max_compute_units, device.version),
        kind="gpu" if device.type & _TYPE_GPU else "cpu" if device.type & _TYPE_CPU else "other",
        platform=device.platform.name,
        version=device.version.strip(),
        driver_version=full_driver_version(device.driver_version, device.version),
        max_work_group_size=device.max_work_group_size,
        max_work_item_sizes=tuple(device.max_work_item_sizes),
        local_memory_bytes=device.local_mem_size,
        global_memory_bytes=device.global_mem_size,
        max_allocation_bytes=device.max_mem_alloc_size,
        fp16="cl_khr_fp16" in device.extensions.split(),
        images=bool(device.image_support),
        non_uniform_options=_non_uniform_options(device),
        batch_unit=unit_of(scheduling_controls),
    )


def _non_uniform_options(device: Any) -> tuple[str, ...]:
    options: tuple[str, ...] = ()
    if device.version.startswith("OpenCL 2."):
        options = ("-cl-std=CL2.0",)
    elif device.version.startswith("OpenCL 3.") and device.get_info(_NON_UNIFORM_SUPPORT):
        options = ("-cl-std=CL3.0", "-cl-std=CL2.0")
        options += ("-cl-std=CL3.1",) * (not device.version.startswith("OpenCL 3.0"))
    if "cl_arm_non_uniform_work_group_size" in device.extensions.split():
        options += ("-cl-arm-non-uniform-work-group-size",)
    return options
