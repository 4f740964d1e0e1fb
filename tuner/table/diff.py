"""What differs between two entries, and between two tables."""

from dataclasses import dataclass
from typing import Literal

from tuner.model.device import DeviceId
from tuner.table.entry import DECIDING_FIELDS, Entry
from tuner.table.table import Table


@dataclass(frozen=True)
class Difference:
    device: DeviceId
    config_id: str
    change: Literal["added", "removed", "changed", "retimed"]
    before: Entry | None
    after: Entry | None
    fields: tuple[str, ...] = ()


def changed_fields(one: Entry, other: Entry) -> tuple[str, ...]:
    """The fields that differ, leaving out times, counts and notes."""
    return tuple(name for name in DECIDING_FIELDS if getattr(one, name) != getattr(other, name))


def device_pairs(old: Table, new: Table) -> list[tuple[DeviceId, DeviceId]]:
    """Each device with itself. Two tables of one device each are compared whatever those devices are."""
    if len(old.devices) == len(new.devices) == 1:
        return [(old.devices[0], new.devices[0])]
    return [(device, device) for device in sorted({*old.devices, *new.devices})]


def diff(old: Table, new: Table) -> list[Difference]:
    differences = []
    for old_device, device in device_pairs(old, new):
        olds, news = old.entries(old_device), new.entries(device)
        for config_id in sorted(olds.keys() | news.keys()):
            before, after = olds.get(config_id), news.get(config_id)
            if before is None:
                differences.append(Difference(device, config_id, "added", None, after))
            elif after is None:
                differences.append(Difference(old_device, config_id, "removed", before, None))
            elif before != after:
                fields = changed_fields(before, after)
                differences.append(
                    Difference(device, config_id, "changed" if fields else "retimed", before, after, fields)
                )
    return differences
