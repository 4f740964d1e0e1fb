"""The device time of each launch, as the library measured it inside the program (c/4_measure/profile.c)."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tuner.inputs.capture.profile import LaunchProfile, RunProfile

_TIMING = np.dtype([(name, "=u8") for name in ("id", "scalars", "enqueued_ns", "duration_ns")])
_MOST_SETS = 16
"""Of a launch's sets of scalars, the most frequent. Of the others a capture has only the first three."""

Timings = NDArray[np.void]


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


def condense(timings: Timings) -> RunProfile:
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
