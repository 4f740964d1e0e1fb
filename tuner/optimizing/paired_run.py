"""One run in which blocks of launches take turns with and without the table, and so share all its noise."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.layer.logs import Timings, total_by_id

_LEAST_PAIRS, _USUAL_PAIRS = 6, 40


class Sample(NamedTuple):
    """Of a block, or of a whole run."""

    wall_s: float
    device_ns: Mapping[int, int]

    @property
    def kernel_s(self) -> float:
        return sum(self.device_ns.values()) / 1e9


def launches_per_block(profile: Timings, kernels: Mapping[int, str]) -> int:
    """Whole turns of the program's main loop, or 0 if it has too few. `kernels` names each id's."""
    profile = profile[np.argsort(profile["enqueued_ns"], kind="stable")]
    names = np.array([kernels.get(key, "") for key in profile["id"].tolist()])
    by_kernel = [np.flatnonzero(names == name) for name in set(kernels.values())]
    repeated = [places for places in by_kernel if len(places) >= 2 * _LEAST_PAIRS + 4]
    if not repeated:
        return 0
    main = max(repeated, key=lambda places: int(profile["duration_ns"][places].sum()))
    period = _period(np.diff(main))
    turns = (int(main[-1]) - int(main[0])) // period
    return period * max(1, turns // (2 * _USUAL_PAIRS))


def _period(gaps: NDArray[np.intp]) -> int:
    """In launches. A kernel may run several times in one turn, as for the layers of a network."""
    steady = gaps[len(gaps) // 4 :]
    for count in range(1, min(len(steady) // 4, 256)):
        if np.mean(steady[count:] == steady[:-count]) > 0.95:
            return int(np.median(np.convolve(steady, np.ones(count), "valid")))
    return max(1, round(float(np.mean(steady))))


def pairs_in(timings: Timings) -> list[tuple[Sample, Sample]]:
    """Without the table and with it. Empty if there are too few to tell anything.

    A block lasts from its first launch's start to the next block's, by the device's clock, so it holds the
    host's work too. The blocks in which the program sets itself up are left out.
    """
    timings = timings[np.lexsort((timings["start_ns"], timings["scalars"]))]
    numbers, firsts = np.unique(timings["scalars"], return_index=True)
    debuts = np.unique(timings["id"], return_index=True)[1]
    blocks = {
        int(number): Sample(
            (int(timings["start_ns"][end]) - int(timings["start_ns"][first])) / 1e9,
            total_by_id(timings[first:end]),
        )
        for number, (first, end) in zip(numbers, pairwise(firsts), strict=False)
    }
    # An entry's first launch may build or load something, and the host's work for it ends the block before.
    set_up = {int(timings["scalars"][place]) // 2 for debut in debuts for place in (max(0, debut - 1), debut)}
    pairs = [
        (blocks[number + 1 - number.bit_count() % 2], blocks[number + number.bit_count() % 2])
        for number in blocks
        if number % 2 == 0 and number + 1 in blocks and number // 2 not in set_up
    ]
    is_usable = len(pairs) >= _LEAST_PAIRS and all(each.wall_s > 0 for pair in pairs for each in pair)
    return pairs if is_usable else []
