"""Joining tables, and the rule that settles their conflicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.model.device import DeviceId
from tuner.support.errors import TunerError
from tuner.table.diff import changed_fields
from tuner.table.entry import Entry
from tuner.table.rule import is_checked, is_distrusted
from tuner.table.store import editing
from tuner.table.table import Table
from tuner.table.trials import append_trials, read_trials

_Key = tuple[DeviceId, str]


@dataclass(frozen=True)
class Claim:
    entry: Entry
    source: Path


@dataclass(frozen=True)
class Conflict:
    device: DeviceId
    kept: Claim
    dropped: Claim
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
        claims, conflicts = _settle(sources)
        if not claims:
            raise TunerError(f"the tables hold no entries, so {output} was not written")
        output_is_source = output.resolve() in {source.resolve() for source in sources}
        for (device, config_id), claim in list(claims.items()):
            held = table.get(device, config_id)
            if held is not None and not output_is_source:
                present = Claim(held, output)
                conflict = _by_precedence(device, present, claim) or Conflict(
                    device, claim, present, "replaces the output's"
                )
                claims[device, config_id] = claim = conflict.kept
                if changed_fields(conflict.kept.entry, conflict.dropped.entry):
                    conflicts.append(conflict)
            table.put(device, claim.entry)
    _carry_trials(claims, sources, output)
    return Merged(table, conflicts, len(table) - len(claims))


def _settle(sources: Sequence[Path]) -> tuple[dict[_Key, Claim], list[Conflict]]:
    claims: dict[_Key, Claim] = {}
    conflicts = []
    for source in sources:
        for device, entry in Table.load(source):
            claim = Claim(entry, source)
            earlier = claims.setdefault((device, entry.config_id), claim)
            if earlier.entry != entry:
                conflict = _judge(device, earlier, claim)
                claims[device, entry.config_id] = conflict.kept
                if changed_fields(earlier.entry, entry):
                    conflicts.append(conflict)
    return claims, conflicts


def _judge(device: DeviceId, earlier: Claim, later: Claim) -> Conflict:
    if conflict := _by_precedence(device, earlier, later):
        return conflict
    if _gains_more(earlier.entry, later.entry):
        return Conflict(device, earlier, later, "greater speed-up")
    reason = "greater speed-up" if _gains_more(later.entry, earlier.entry) else "named later"
    return Conflict(device, later, earlier, reason)


def _by_precedence(device: DeviceId, *claims: Claim) -> Conflict | None:
    """What settles a conflict whatever the speed-ups and the order."""
    for one, other in (claims, claims[::-1]):
        if is_checked(one.entry) and not is_checked(other.entry):
            return Conflict(device, one, other, "not stale" if is_distrusted(other.entry) else "measured")
        if _discredits(one.entry, other.entry):
            return Conflict(device, one, other, "found another size wrong")
    return None


def _discredits(one: Entry, other: Entry) -> bool:
    """Whether `one` holds evidence, about the same source, against the way in which `other` launches."""
    if one.source_hash != other.source_hash:
        return False
    if other.lws == other.baseline_lws:
        return bool(other.batch_modifier) and one.saw_wrong and not other.saw_wrong
    return one.saw_wrong and (one.lws == one.baseline_lws or not other.saw_wrong)


def _gains_more(one: Entry, other: Entry) -> bool:
    # Times of two runs differ with the clock; speed-ups over one baseline do not.
    comparable = {"source_hash", "driver_version", "baseline_lws"}.isdisjoint(changed_fields(one, other))
    return comparable and (one.speedup or 0) > (other.speedup or 0)


def _carry_trials(claims: dict[_Key, Claim], sources: Sequence[Path], output: Path) -> None:
    present = read_trials(output)
    logs = []
    for source in dict.fromkeys(sources):
        for key, log in read_trials(source).items():
            # A record with no entry remembers a crash, so that the next tuning avoids it.
            wanted = claims[key].source == source if key in claims else key not in present
            if wanted and present.get(key) != log:
                logs.append(log)
    if logs:
        append_trials(output, logs)
