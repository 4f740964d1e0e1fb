"""Brings an entry of an older file up to today's format, once, as it is loaded."""

from math import prod

from msgspec.structs import replace

from tuner.table.entry import Entry

_WRONGNESS_NOTES = (
    "the baseline stays: the result depends on the local size",
    "sizes that do not divide the global size are ruled out",
)
_REQUIRED_NOTE = "the baseline stays: the kernel requires the size"


def migrated(entry: Entry, version: int) -> Entry:
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        entry = step(entry)
    return entry


def _from_version_1(entry: Entry) -> Entry:
    """It recorded two facts only in fixed notes, and not at all that a kernel was built for its size."""
    for note in entry.notes:
        if note.startswith(_WRONGNESS_NOTES):
            entry = replace(entry, saw_wrong=True)
        elif note.startswith(_REQUIRED_NOTE):
            entry = replace(entry, kept="required")
    if entry.lws and entry.lws != entry.baseline_lws and entry.origin == "measured":
        in_macros = bool(entry.macros) and set(entry.lws) - {1} <= set(entry.macros.values())
        in_memory = not entry.program_keys and any(size % prod(entry.lws) == 0 for size in entry.local_bytes)
        entry = replace(entry, tied=in_macros or in_memory)
    return entry


def _from_version_2(entry: Entry) -> Entry:
    """Its proofs overlooked rounding and atomics, and its rewrites could mean something else."""
    is_doubtful = entry.origin == "measured" and (entry.safety == "proved" or entry.rewrite)
    return replace(entry, outdated=True) if is_doubtful else entry
