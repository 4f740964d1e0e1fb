"""Whether a device in a table is the one at hand. table/identity.h repeats `closeness` for C."""

import re
from functools import lru_cache

from tuner.model.device import DeviceId
from tuner.model.target import FAMILIES, Target, classify, code_names

_BRANDED = re.compile(r"(?:AMD |NVIDIA )?((?:Radeon|GeForce|Quadro|Tesla|TITAN|RTX|A100)\b.*)", re.I)
_ZINK = re.compile(r"zink vulkan [\d.]+\((.*)")
_MESA = re.compile(r"(.*?) ?\(([^()]*\d\.\d[^()]*)\)")
_MESA_SOFTWARE = re.compile(r"\d\.\d|^(radeonsi|aco)$")
_POCL = re.compile(r"(?:pthread|cpu)-(?:(?:[a-z0-9_]+-)+(?=.*[A-Z ]))?(.+)")
_INTEL_PCI_ID = re.compile(r"(intel.*) (\[0x[0-9a-f]{4}\])")
_AMD_TARGET = re.compile(r"(gfx\w+)(:.*)?")
_MALI_CORES = re.compile(r" m[cp](\d+)", re.I | re.A)


def target_id(target: Target) -> DeviceId:
    """What a table files the suggestions for a model or a family under."""
    if target.model:
        return DeviceId(f"any Mali-{target.model.upper()}")
    if target.family == "generic":
        return DeviceId("any CPU" if target.is_cpu else "any generic GPU")
    return DeviceId(f"any {target.family.capitalize()}")


def target_of(stored: DeviceId) -> Target | None:
    """The reverse of `target_id`. None for a real device."""
    targets = (classify(stored.name), Target("generic", is_cpu=True), *map(Target, FAMILIES))
    return next((target for target in targets if target_id(target) == stored), None)


@lru_cache(maxsize=256)
def name_patterns(name: str) -> tuple[str, ...]:
    """What an update of Linux, Mesa or the driver may make of this name. Lower case; `*` is any text."""
    if "*" in name or "|" in name or target_of(DeviceId(name)):
        return ()
    if bare := _BRANDED.fullmatch(name.strip()):
        # NVIDIA's driver and Mesa both began to put the maker's name in front.
        patterns = _version_patterns(bare[1]) or (bare[1].lower(),)
        return tuple(maker + pattern for maker in ("", "amd ", "nvidia ") for pattern in patterns)
    return _version_patterns(name)


def _version_patterns(name: str) -> tuple[str, ...]:
    lower = name.strip().lower()
    if model := classify(lower).model:
        # A driver that is older than the GPU's launch gives its code name.
        stems = [
            f"*{brand}-{each}" for brand in ("mali", "immortalis") for each in (model, *code_names(model))
        ]
        return tuple(stem + ending for stem in stems for ending in ("", " *", "-immortalis*"))
    if zink := _ZINK.fullmatch(lower):
        return (f"zink vulkan *({zink[1]}",)
    if mesa := _MESA.fullmatch(lower):
        parts = (part.strip() for part in re.split("[,/]", mesa[2]))
        # The chip stays, since one product name covers several.
        chip = "*".join(part for part in parts if not _MESA_SOFTWARE.search(part))
        return tuple(f"{mesa[1]} (*{chip}{ending})" for ending in ("", ",*", " *"))
    if pocl := _POCL.fullmatch(name.strip()):
        return tuple(f"{driver}-*{pocl[1].lower()}" for driver in ("pthread", "cpu"))
    if intel := _INTEL_PCI_ID.fullmatch(lower):
        return (f"intel* {intel[2]}", intel[1])
    if amd := _AMD_TARGET.fullmatch(lower):
        return (amd[1], f"{amd[1]}:*")
    return ()


def is_renamed(stored: DeviceId, present: DeviceId) -> bool:
    return stored.name.lower() != present.name.lower()


def closeness(stored: DeviceId, present: DeviceId) -> int:
    """0 for another device. What the table leaves blank fits anything, but less closely."""
    renamed = is_renamed(stored, present)
    if renamed and not any(_matches(pattern, present.name.lower()) for pattern in name_patterns(stored.name)):
        return 0
    cores = [int(stated[1]) for each in (stored, present) if (stated := _MALI_CORES.search(each.name))]
    if len(set(cores)) > 1:
        return 0
    known = [
        fits
        for value, fits in (
            (stored.vendor, stored.vendor == present.vendor),
            (stored.compute_units, stored.compute_units == present.compute_units),
            (stored.hardware, _mentions(present.hardware, stored.hardware)),
        )
        if value
    ]
    return 2 * len(known) + (1 if renamed else 2) if all(known) else 0


def _matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.S))


def _mentions(text: str, model: str) -> bool:
    """The model must end where a word ends: a Mali-G710 is not a Mali-G71."""
    return bool(re.search(re.escape(model) + "(?![0-9A-Za-z])", text))
