"""What the library logs (c/4_measure/): each launch's device time, and digests of what was read back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.inputs.capture.records import LaunchProfile, RunProfile

_TIMING = np.dtype([(name, "=u8") for name in ("id", "scalars", "enqueued_ns", "start_ns", "duration_ns")])
_MOST_SETS = 16
"""Of a launch's sets of scalars, the most frequent. Of the others a capture has only the first three."""

Timings = NDArray[np.void]
Digests = NDArray[np.uint64]
Padding = Mapping[tuple[str, int], bytes]
"""By kernel and argument: for each byte of an element, whether it is left out of the digests."""
_DIGEST_BITS = np.uint64(48)
"""The bits above tell which region was read."""


def read_timings(data: bytes) -> Timings:
    return np.frombuffer(data, _TIMING, len(data) // _TIMING.itemsize)


def total_by_id(timings: Timings) -> dict[int, int]:
    ids, places = np.unique(timings["id"], return_inverse=True)
    totals = np.bincount(places, timings["duration_ns"], len(ids))
    return dict(zip(ids.tolist(), totals.astype(int).tolist(), strict=True))


def in_order(timings: Timings, names: Iterable[str]) -> Timings:
    """Those of these captured launches, as the program enqueued them."""
    own = timings[np.isin(timings["id"], np.array([int(name, 16) for name in names], np.uint64))]
    return own[np.argsort(own["enqueued_ns"], kind="stable")]


def summarise_timings(timings: Timings) -> RunProfile:
    """By the id of each captured launch. Those outside the window have none."""
    timings = timings[timings["id"] != 0]
    timings = timings[np.lexsort((timings["enqueued_ns"], timings["id"]))]
    ids, starts = np.unique(timings["id"], return_index=True)
    launches = {}
    for launch_id, own in zip(ids.tolist(), np.split(timings, starts[1:]), strict=False):
        hashes, firsts, places, counts = np.unique(own["scalars"], True, True, True)
        times_ns = np.bincount(places, own["duration_ns"])
        kept = {*np.argsort(firsts)[:3].tolist(), *np.argsort(-counts)[:_MOST_SETS].tolist()}
        launches[f"{launch_id:016x}"] = LaunchProfile(
            count=len(own),
            time_ns=int(times_ns.sum()),
            first_ns=int(own["enqueued_ns"][0]),
            last_ns=int(own["enqueued_ns"][-1]),
            sets={f"{hashes[at]:016x}": (int(counts[at]), int(times_ns[at])) for at in sorted(kept)},
        )
    return RunProfile(launches)


@dataclass(frozen=True, eq=False)
class ReadBacks:
    digests: Digests
    """Of the parts of all reads. No two are equal, and their order means nothing."""
    is_complete: bool
    cost_s: float
    """What digesting added to the program's time."""


def parse_read_backs(log: bytes, logged: int, later: int, lost: int, cost_ns: int) -> ReadBacks:
    """The numbers are the library's counters. `later` sums the digests that the log had no room for."""
    found = np.frombuffer(log, np.uint64, len(log) // 8)
    ordered = np.sort(np.append(found, np.array([later] * bool(later), np.uint64)))
    # Numbering the repeats lets operations on sets count them.
    repeats = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    return ReadBacks(ordered + repeats.astype(np.uint64), not lost and len(found) >= logged, cost_ns / 1e9)


def encode_padding(padding: Padding) -> bytes:
    """For c/4_measure/undefined_bytes.c."""
    marks = {key: "".join("01"[bool(byte)] for byte in element) for key, element in padding.items()}
    return "".join(f"{kernel} {place} {own}\n" for (kernel, place), own in marks.items()).encode()


def places_of(digests: Digests) -> Digests:
    """Equal for the parts of reads that took the same region."""
    return digests >> _DIGEST_BITS
