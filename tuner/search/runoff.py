"""Spends repeated samples on the few candidates that could be the fastest."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tuner.search.model import expected_gain
from tuner.search.problem import Problem
from tuner.search.space import overhangs, three_axes
from tuner.search.stopwatch import Stopwatch
from tuner.trial import Candidate

_TIE = 1.002
_MIN_NOISE = 0.004
_MIN_GAIN = 0.0005


def run_off(
    stopwatch: Stopwatch, finalists: Sequence[Candidate], samples: int, may_go_on: Callable[[], bool]
) -> None:
    """Time again the leader or its likeliest rival, until no rival is likely to gain anything on it."""
    for _ in range(samples):
        alive = [candidate for candidate in finalists if candidate in stopwatch.times_ns]
        if len(alive) < 2 or not may_go_on():
            break
        times = np.log([stopwatch.times_ns[candidate] for candidate in alive])
        counts = np.array([stopwatch.count(candidate) for candidate in alive])
        leader = int(np.argmin(times))
        spreads = max(stopwatch.noise, _MIN_NOISE) * np.sqrt(1 / counts + 1 / counts[leader])
        gains = expected_gain(times[leader] - times, spreads) / counts
        gains[leader] = 0
        rival = int(np.argmax(gains))
        if gains[rival] < _MIN_GAIN and counts[leader] > 1:
            break
        stopwatch.time(alive[leader if counts[leader] <= counts[rival] else rival])
    stopwatch.settle()


def fastest(stopwatch: Stopwatch, candidates: Sequence[Candidate], problem: Problem) -> Candidate:
    """Ties go to the baseline's variant, then to whole groups, the smaller group and the wider one."""

    def preference(candidate: Candidate) -> tuple[int, ...]:
        sides = three_axes(candidate.lws or (0,))
        other_variant = candidate.variant != problem.baseline.variant
        return (
            other_variant,
            overhangs(candidate, problem),
            prod(sides),
            -sides[0],
            -sides[1],
            candidate.variant,
        )

    best_ns = min(stopwatch.times_ns[candidate] for candidate in candidates)
    return min((c for c in candidates if stopwatch.times_ns[c] <= best_ns * _TIE), key=preference)
