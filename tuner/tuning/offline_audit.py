"""Holds every device's entries against the launches as they are now, with no device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.table import Entry, Table
from tuner.table.decide import SOURCE_CHANGED
from tuner.table.selection import device_labels
from tuner.tuning.safety import SizeSafety
from tuner.tuning.staleness import has_key_of, why_stale


@dataclass(frozen=True)
class OfflineFinding:
    config_id: str
    device: str
    origin: str
    status: Literal["ok", "stale"]
    reason: str
    lws: Size | None


def audit_offline(table: Table, launches: Sequence[Launch]) -> list[OfflineFinding]:
    """A workload's launch may come once for each target, since each has variants of its own."""
    by_id: dict[str, list[SizeSafety]] = {}
    for launch in launches:
        by_id.setdefault(launch.config_id, []).append(SizeSafety(launch, None))
    labels: Mapping[DeviceId, str] = device_labels(table)
    return [
        OfflineFinding(entry.config_id, label, entry.origin, "stale" if reason else "ok", reason, entry.lws)
        for device, label in labels.items()
        for entry, reason in _reasons(table.entries(device), by_id)
    ]


def _reasons(
    entries: Mapping[str, Entry], by_id: Mapping[str, Sequence[SizeSafety]]
) -> Iterator[tuple[Entry, str]]:
    """An entry that belongs to none of the launches is left out: a table may serve several files."""
    own = [forms[0].launch for forms in by_id.values() if not forms[0].launch.is_bundled]
    bare_kernels = {launch.kernel for launch in own if launch.config_id not in entries}
    for config_id, entry in sorted(entries.items()):
        if forms := by_id.get(config_id):
            yield entry, _why_outdated(entry, forms)
        # Build options are part of a made-up id, so editing them leaves the entry under its old one.
        elif entry.kernel in bare_kernels and not any(has_key_of(launch, entry) for launch in own):
            yield (
                entry,
                f"no launch has this id any more, and {SOURCE_CHANGED}; delete its line from the table",
            )


def _why_outdated(entry: Entry, forms: Sequence[SizeSafety]) -> str:
    if entry.origin == "imported":
        # It never claimed to have been checked.
        return "" if has_key_of(forms[0].launch, entry) else SOURCE_CHANGED
    fitting = (each for each in forms if each.launch.variant_with(entry.macros) is not None)
    return why_stale(entry, next(fitting, forms[0]), None) or ""
