"""Turns a table into the records that the library reads (c/5_apply/table.c): it has no JSON parser.

A record is a line of fields, parted by tabs. The first names its kind, and each kind has fixed fields.
"""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil

from msgspec.structs import astuple

from tuner.inputs.capture.records import KEY_PATTERN, is_binary_key
from tuner.model.batch_modifier import capabilities_for
from tuner.model.device import DeviceId
from tuner.model.identity import name_patterns
from tuner.table import Entry, Table
from tuner.table.actions import Action, actions_of, is_checked
from tuner.table.entry import changes_launch, total_times_ns
from tuner.table.rewrite import MEMORY, SAMPLER, Rewrite

_HEADING = "lws-tuner layer table 3"
"""The library reads only its own version, and a deployed folder holds both."""
_LEAST_PROFILED_NS = 30_000
"""Profiling and monitoring add up to 300 ns to a launch on the CPU drivers, which is 1% of this."""
_LOADS_IN_A_BUILD = 30
"""For a load that was not timed. It is a sixteenth on Intel's CPU runtime, and a hundredth on PoCL."""
_KEY = re.compile(KEY_PATTERN)


def applies_to_programs(entry: Entry) -> bool:
    """Only an entry tuned from a capture knows its program. The library sets no macro, and never vouches."""
    return bool(_keys(entry)) and entry.global_size is not None and not entry.macros and is_checked(entry)


def id_in_profiles(entry: Entry) -> int:
    return int(hashlib.sha256(entry.config_id.encode()).hexdigest()[:15], 16)


def rewrite_digest(rewrite: Rewrite) -> int:
    """What the library's cache knows its binary by."""
    built_from = f"{rewrite.options}\0{rewrite.code}".encode(errors="surrogateescape")
    return int(hashlib.sha256(built_from).hexdigest()[:16], 16)


def encode_for_library(table: Table) -> bytes:
    records = [record for device in table.devices for record in _records(table, device)]
    body = "".join(map(_line, records)).encode(errors="surrogateescape")
    return f"{_HEADING} {zlib.crc32(body):08x}\n".encode() + body


def _line(record: tuple[object, ...]) -> str:
    line = "\t".join(map(str, record))
    # Nearly every line is clean, and `run` waits while this goes through thousands.
    if line.count("\t") >= len(record) or "\n" in line or "\0" in line:
        line = "\t".join(re.sub(r"[\t\n\0]", " ", str(field)) for field in record)
    return line + "\n"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\t", "\\t")


def _keys(entry: Entry) -> list[str]:
    return list(filter(_KEY.fullmatch, entry.program_keys))


def _records(table: Table, device: DeviceId) -> Iterator[tuple[object, ...]]:
    entries = list(filter(applies_to_programs, table.usable_on(device).values()))
    if not entries:
        return
    other_names = "|".join(name_patterns(device.name))
    yield "device", device.name, device.vendor, device.compute_units, device.hardware, other_names
    for version in sorted({entry.driver_version for entry in entries} - {""}):
        yield "driver", version
    if any(all(map(is_binary_key, _keys(entry))) for entry in entries):
        yield "needs", "binaries"
    # These take the place of what a running program has under the same ids.
    yield from (("entry", f"{id_in_profiles(entry):x}") for entry in entries)
    pieces = dict.fromkeys(piece for entry in entries for each in entry.rewrites for piece in each.source)
    yield from (("source", _escaped(piece)) for piece in pieces)
    numbers = {piece: number for number, piece in enumerate(pieces)}
    actions = sorted(
        (action for entry in entries for action in actions_of(entry)),
        key=lambda each: (each.rank, each.entry.config_id),
    )
    if _is_worth_profiling(entries, actions):
        yield "needs", "times"
    # Launches whose rewrites have the same source share a build.
    savings_ns = Counter[int]()
    for action in actions:
        if action.rewrite:
            launches = action.rewrite.occurrences if action.is_for_range else action.entry.occurrences
            savings_ns[rewrite_digest(action.rewrite)] += _saving_ns(action) * launches
    # Within a rank, the library tries a launch's actions from the last to the first.
    for action in reversed(actions):
        fields = _action_fields(action)
        rewrite = action.rewrite and _rewrite_fields(action, numbers, savings_ns)
        for key in _keys(action.entry):
            if rewrite:
                yield "rewrite", *rewrite
            yield "action", key, *fields


def _is_worth_profiling(entries: Sequence[Entry], actions: Sequence[Action]) -> bool:
    """Whether the library may turn profiling on for queues, which slows every launch on them a little."""
    launches = sum(entry.occurrences for entry in entries if entry.time_ns)
    is_cheap = total_times_ns(entries)[1] >= _LEAST_PROFILED_NS * launches
    return is_cheap and any(action.may_alternate and changes_launch(action.entry) for action in actions)


def _rank(action: Action) -> int:
    return sum(flag << place for place, flag in enumerate(reversed(action.rank)))


def _action_fields(action: Action) -> tuple[object, ...]:
    entry, guards = action.entry, action.guards
    assert guards.shapes
    return (
        entry.kernel,
        f"{id_in_profiles(entry):x}",
        _rank(action),
        int(bool(entry.rewrite) and not action.is_for_range),
        ceil(action.time_ns or 0),
        ceil(entry.baseline_time_ns or 0),
        int(action.may_alternate),
        _listed_scalars(entry.addressing.items()),
        int(action.is_for_range),
        _listed(action.lws),
        int(action.pad),
        action.batch_modifier,
        capabilities_for(entry.batch_unit),
        *map(_listed, (*guards.shapes, *guards.given_sizes)),
        int(guards.no_given_size),
        int(guards.any_given_size),
        int(guards.driver is not None),
        guards.driver or "",
        int(guards.offset is not None),
        _listed(guards.offset),
        _listed(guards.local_bytes),
        _listed_scalars(guards.scalars),
    )


def _saving_ns(action: Action) -> int:
    """What one launch of a rewrite saves over what would run otherwise. 0 if that is unknown."""
    entry = action.entry
    otherwise_ns = entry.baseline_time_ns if action.is_for_range else entry.plain_time_ns
    return max(0, ceil((otherwise_ns or 0) - action.time_ns)) if action.time_ns else 0


def _rewrite_fields(
    action: Action, numbers: Mapping[str, int], savings_ns: Mapping[int, int]
) -> tuple[object, ...]:
    rewrite = action.rewrite
    assert rewrite
    digest, saving_ns = rewrite_digest(rewrite), _saving_ns(action)
    letters = {MEMORY: "m", SAMPLER: "s"}
    parameters = "".join(
        "d" if place in rewrite.distinct else letters.get(kind, "v")
        for place, kind in enumerate(rewrite.parameters)
    )
    return (
        _listed(rewrite.global_size),
        _listed(rewrite.lws),
        *map(_listed, astuple(rewrite.formula) if rewrite.formula else [None] * 3),
        parameters,
        _escaped(rewrite.options),
        f"{digest:x}",
        rewrite.build_ns if saving_ns else 0,
        (rewrite.load_ns or rewrite.build_ns // _LOADS_IN_A_BUILD) if saving_ns else 0,
        saving_ns,
        savings_ns[digest],
        _listed(map(numbers.get, rewrite.source)),
    )


def _listed_scalars(scalars: Iterable[tuple[int, str]]) -> str:
    return _listed(f"{place}:{value}" for place, value in scalars)


def _listed(items: Iterable[object] | None) -> str:
    return ",".join(map(str, items)) if items else ""
