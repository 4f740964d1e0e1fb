"""Holds every device's entries against the launches as they are now, with no device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.table import Entry, Table
from tuner.table.decide import SOURCE_CHANGED
from tuner.table.selection import device_labels
from tuner.tuning.safety import SizeSafety
from tuner.tuning.staleness import has_key_of, refuted_suggestions, why_stale

_Status = Literal["ok", "stale", "unlisted"]
"""An unlisted entry is for a kernel as it is now, under an id that no launch has."""


@dataclass(frozen=True)
class OfflineFinding:
    config_id: str
    device: str
    origin: str
    status: _Status
    reason: str
    lws: Size | None


def audit_offline(table: Table, launches: Sequence[Launch]) -> list[OfflineFinding]:
    """A workload's launch may come once for each target, since each has variants of its own."""
    by_id: dict[str, list[SizeSafety]] = {}
    for launch in launches:
        by_id.setdefault(launch.config_id, []).append(SizeSafety(launch, None))
    labels: Mapping[DeviceId, str] = device_labels(table)
    own = [launch for launch in launches if not launch.is_bundled]
    kernels, refuted, findings = {launch.kernel for launch in own}, refuted_suggestions(table), []
    for device, label in labels.items():
        for config_id, entry in sorted(table.entries(device).items()):
            if forms := by_id.get(config_id):
                reason = _why_outdated(entry, forms) or refuted.get((device, config_id), "")
                status: _Status = "stale" if reason else "ok"
            elif entry.kernel in kernels:
                status, reason = _of_unknown_id(entry, own)
            else:
                # A table may serve several files.
                continue
            findings.append(OfflineFinding(config_id, label, entry.origin, status, reason, entry.lws))
    return findings


def _of_unknown_id(entry: Entry, launches: Sequence[Launch]) -> tuple[_Status, str]:
    """Its launch was renamed or removed, or had a made-up id, of which the build options are a part."""
    if any(has_key_of(launch, entry) for launch in launches):
        return "unlisted", "no launch has this id; if nothing else uses it, delete its line from the table"
    return "stale", f"no launch has this id any more, and {SOURCE_CHANGED}; delete its line from the table"


def _why_outdated(entry: Entry, forms: Sequence[SizeSafety]) -> str:
    if entry.origin == "imported":
        # It never claimed to have been checked.
        return "" if has_key_of(forms[0].launch, entry) else SOURCE_CHANGED
    fitting = (each for each in forms if each.launch.variant_with(entry.macros) is not None)
    return why_stale(entry, next(fitting, forms[0]), None) or ""
