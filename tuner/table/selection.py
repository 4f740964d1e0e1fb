"""Naming a table's devices, and picking out some of its entries."""

from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from tuner.model.device import DeviceId
from tuner.model.identity import closeness
from tuner.support.errors import TunerError
from tuner.support.phrases import printable
from tuner.table.table import Table

UNKNOWN_DEVICE = DeviceId("unknown device")
"""Holds entries imported from a file that does not name its device."""
FindPresent = Callable[[str], DeviceId | None]
"""This machine's device for a `--device`. A table does not hold the names of platforms."""


def device_labels(*tables: Table) -> dict[DeviceId, str]:
    """A name for each device, with its vendor and compute units where the name alone is not unique."""
    devices = sorted({device for table in tables for device in table.devices})
    uses = Counter(map(str, devices))
    return {
        device: printable(
            str(device)
            if uses[str(device)] == 1
            else f"{device} ({device.vendor or 'no vendor'}, {device.compute_units} compute units)"
        )
        for device in devices
    }


def device_listing(table: Table) -> str:
    return "; ".join(f"{index}: {label}" for index, label in enumerate(device_labels(table).values()))


def pick_device(table: Table, wanted: str, find_present: FindPresent | None = None) -> DeviceId:
    """The table's device with this name, with this index, or with this in its name, platform or vendor."""
    part = wanted.strip().casefold()
    labels = {device: label.casefold() for device, label in device_labels(table).items()}
    matches = [device for device, label in labels.items() if label == part]
    if not matches and part.isdecimal() and len(part) <= 2:
        matches = table.devices[int(part) : int(part) + 1]
    elif not matches:
        matches = [device for device, label in labels.items() if part in label]
        if not matches and find_present and (present := find_present(wanted)):
            matches = [device for device in labels if closeness(device, present)]
        matches = matches or [device for device in labels if part in device.vendor.casefold()]
    if len(matches) != 1:
        problem = "several devices of the table match" if matches else "no device of the table matches"
        raise TunerError(f"{problem} {wanted!r}. It holds {device_listing(table) or 'none'}")
    return matches[0]


def id_matches(config_id: str, pattern: str) -> bool:
    """The meaning of `--only`: the id contains the pattern, or matches it with `*` and `?`."""
    return pattern in config_id or fnmatchcase(config_id, pattern)


def is_selected(config_id: str, only: Sequence[str] | None) -> bool:
    return not only or any(id_matches(config_id, pattern) for pattern in only)


def narrowed(
    table: Table, device: str | None, only: Sequence[str] | None, find_present: FindPresent | None = None
) -> Table:
    """The entries that `--device` and `--only` leave."""
    if device is None and not only:
        return table
    chosen = Table()
    for kept in table.devices if device is None else [pick_device(table, device, find_present)]:
        for config_id, entry in table.entries(kept).items():
            if is_selected(config_id, only):
                chosen.put(kept, entry)
    for pattern in only or ():
        if not any(id_matches(entry.config_id, pattern) for _, entry in chosen):
            raise TunerError(f"no config_id in the table contains or matches {pattern!r}")
    return chosen
