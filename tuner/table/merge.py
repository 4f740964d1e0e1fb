"""Joining tables, and the rule that settles their conflicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.model.device import DeviceId
from tuner.model.options import is_same_program
from tuner.support.errors import TunerError
from tuner.table.actions import is_measured, is_outdated
from tuner.table.diff import changed_fields
from tuner.table.entry import Entry
from tuner.table.store import editing
from tuner.table.table import Table
from tuner.table.trials import append_trials, read_trials

_Key = tuple[DeviceId, str]


@dataclass(frozen=True)
class SourcedEntry:
    entry: Entry
    source: Path


@dataclass(frozen=True)
class Conflict:
    device: DeviceId
    kept: SourcedEntry
    dropped: SourcedEntry
    reason: str


@dataclass(frozen=True)
class Merged:
    table: Table
    conflicts: list[Conflict]
    untouched: int
    """Entries that only the output held before."""


def merge(sources: Sequence[Path], output: Path) -> Merged:
    """Write the entries and trials of `sources` into `output`, which may exist and may be one of them."""
    with editing(output) as table:
        # The sources are read under the lock, since the output may be one of them.
        chosen, conflicts = _resolve(sources)
        if not chosen:
            raise TunerError(f"the tables hold no entries, so {output} was not written")
        output_is_source = output.resolve() in {source.resolve() for source in sources}
        for (device, config_id), sourced in list(chosen.items()):
            held = table.get(device, config_id)
            if held is not None and not output_is_source:
                present = SourcedEntry(held, output)
                conflict = _by_precedence(device, present, sourced) or Conflict(
                    device, sourced, present, "replaces the output's"
                )
                chosen[device, config_id] = sourced = conflict.kept
                if changed_fields(conflict.kept.entry, conflict.dropped.entry):
                    conflicts.append(conflict)
            table.put(device, sourced.entry)
    _carry_trials(chosen, sources, output)
    return Merged(table, conflicts, len(table) - len(chosen))


def _resolve(sources: Sequence[Path]) -> tuple[dict[_Key, SourcedEntry], list[Conflict]]:
    chosen: dict[_Key, SourcedEntry] = {}
    conflicts = []
    for source in sources:
        for device, entry in Table.load(source):
            sourced = SourcedEntry(entry, source)
            earlier = chosen.setdefault((device, entry.config_id), sourced)
            if earlier.entry != entry:
                conflict = _conflict_between(device, earlier, sourced)
                chosen[device, entry.config_id] = conflict.kept
                if changed_fields(earlier.entry, entry):
                    conflicts.append(conflict)
    return chosen, conflicts


def _conflict_between(device: DeviceId, earlier: SourcedEntry, later: SourcedEntry) -> Conflict:
    if conflict := _by_precedence(device, earlier, later):
        return conflict
    if _gains_more(earlier.entry, later.entry):
        return Conflict(device, earlier, later, "greater speed-up")
    reason = "greater speed-up" if _gains_more(later.entry, earlier.entry) else "named later"
    return Conflict(device, later, earlier, reason)


def _by_precedence(device: DeviceId, *pair: SourcedEntry) -> Conflict | None:
    """What settles a conflict whatever the speed-ups and the order."""
    for one, other in (pair, pair[::-1]):
        if is_measured(one.entry) and not is_measured(other.entry):
            return Conflict(device, one, other, "not stale" if is_outdated(other.entry) else "measured")
        if _contradicts(one.entry, other.entry):
            return Conflict(device, one, other, "found another size wrong")
    return None


def _contradicts(one: Entry, other: Entry) -> bool:
    """Whether `one` holds evidence, about the same source, against the way in which `other` launches."""
    if not is_same_program([one.source_hash], [other.source_hash]):
        return False
    if other.lws == other.baseline_lws:
        return bool(other.batch_modifier) and one.saw_wrong and not other.saw_wrong
    return one.saw_wrong and (one.lws == one.baseline_lws or not other.saw_wrong)


def _gains_more(one: Entry, other: Entry) -> bool:
    # Times of two runs differ with the clock; speed-ups over one baseline do not.
    comparable = {"driver_version", "baseline_lws"}.isdisjoint(changed_fields(one, other))
    comparable &= is_same_program([one.source_hash], [other.source_hash])
    return comparable and (one.speedup or 0) > (other.speedup or 0)


def _carry_trials(chosen: dict[_Key, SourcedEntry], sources: Sequence[Path], output: Path) -> None:
    present = read_trials(output)
    logs = []
    for source in dict.fromkeys(sources):
        for key, log in read_trials(source).items():
            # A record with no entry remembers a crash, so that the next tuning avoids it.
            wanted = chosen[key].source == source if key in chosen else key not in present
            if wanted and present.get(key) != log:
                logs.append(log)
    if logs:
        append_trials(output, logs)
