"""The Optuna sampler made for local sizes."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from tuner.model.trial import Candidate, Failure
from tuner.search.features import describe
from tuner.search.hazards import safety
from tuner.search.model import SpeedModel, expected_gain
from tuner.search.opening import hints
from tuner.search.problem import Problem
from tuner.search.sampler import SpaceSampler
from tuner.search.shortlist import shortlist
from tuner.search.space import Floats, Mask, Space

_SHORTLIST = 2000
_SHORTLIST_PER_VARIANT = 120
_MIN_SIZES = 20
_PLATEAU_SPEED = 0.97
_PLATEAU_SHARE = 0.85
"""Where this share of the sizes is that close to the best, the size does not matter."""
_PATIENCE = 20
"""After this many sizes without a new leader, twice as much must be promised to go on."""
_PROGRESS = 1.005
_INFORMED = 8
"""Sizes to time before the best of them, or a prediction, means much."""
_DESCENT_SPEED = 0.65
"""Smaller groups are probed for as long as they reach this share of the best speed."""
_TINY = 4
_SAFE = 0.3
_PROMISING = 0.7
_SUSPECT = 1.3


class LwsSampler(SpaceSampler):
    """Times the hints, then whichever size promises the most gain for the device time that it will take.

    It has no randomness of its own, and stops once no size promises `min_gain`.
    """

    def __init__(self, problem: Problem, min_gain: float) -> None:
        opening = hints(problem)
        grids = {variant: grid for variant, grid in enumerate(problem.grids) if grid}
        each = max(_SHORTLIST // len(grids), _SHORTLIST_PER_VARIANT)
        sizes = {
            variant: shortlist(
                grid, each, [c.lws for c in (problem.baseline, *opening) if c.lws and c.variant == variant]
            )
            for variant, grid in grids.items()
        }
        super().__init__(Space.of(problem.grids, sizes.items()))
        self._min_gain = min_gain
        self._model = SpeedModel([describe(sizes[v], grid) for v, grid in grids.items()], self.space.variants)
        self._opening = [self.space.nearest(hint, self.untried) for hint in opening if len(self.space)]
        self._times_ns: dict[int, float] = {}
        """By row, in the order that the model saw them."""
        self._failures: dict[int, Failure] = {}
        self._may_win: Mask = self.untried.copy()
        self._noise = 0.0
        self._chosen: int | None = None

    def has_next(self) -> bool:
        if not self.untried.any():
            return False
        self._chosen, gain = self._choose()
        if len(self._times_ns) < _MIN_SIZES or gain == np.inf:
            return True
        speeds = self._speeds()
        if np.mean(speeds > _PLATEAU_SPEED) > _PLATEAU_SHARE:
            return False
        stalled = len(speeds) - int(np.argmax(speeds * _PROGRESS >= 1))
        return gain >= self._min_gain * (1 + (stalled / _PATIENCE) ** 4)

    def pick(self, study: Study, trial: FrozenTrial) -> int:
        return self._chosen if self._chosen is not None and self.untried[self._chosen] else self._choose()[0]

    def learn(self, times_ns: Mapping[Candidate, float], noise: float = 0.0) -> None:
        self._noise = noise or self._noise
        for candidate, time_ns in times_ns.items():
            if (row := self.space.find(candidate)) is not None:
                if row not in self._times_ns:
                    self._model.observe(row, self._noise)
                self._times_ns[row] = time_ns
                self.untried[row] = False

    def suspects(self) -> list[Candidate]:
        if len(self._times_ns) < _INFORMED:
            return []
        speeds = self._speeds()
        means, spreads = self._model.cross_check(speeds)
        odd = (means > _PROMISING) & (means > _SUSPECT * speeds) & (means > speeds + 1.5 * spreads)
        return [self.space[self._model.rows[place]] for place in np.argsort(-means) if odd[place]]

    def expectations(self) -> dict[Candidate, tuple[float, float]]:
        if not self._times_ns:
            return {}
        speeds, spreads = self._model.cross_check(self._speeds())
        speeds = np.clip(speeds, 0.05, 1.02)
        times_ns = self._best_ns() / speeds
        expected = zip(times_ns.tolist(), (spreads / speeds).tolist(), strict=True)
        return {self.space[row]: pair for row, pair in zip(self._times_ns, expected, strict=True)}

    def avoid(self, candidate: Candidate, failure: Failure) -> None:
        if (row := self.space.find(candidate)) is not None:
            self.untried[row] = self._may_win[row] = False
            self._failures[row] = failure

    def rule_out(self, rows: Mask) -> None:
        super().rule_out(rows)
        self._may_win &= ~rows

    def _choose(self) -> tuple[int, float]:
        """The next row to time, and the share of the best speed that it is expected to add."""
        timed = np.array(self._model.rows, dtype=np.intp)
        safe = safety(
            self.space, self._failures, [row for row in self._times_ns if row not in self._failures]
        )
        allowed = self.untried & (safe > _SAFE)
        if (hint := next((row for row in self._opening if allowed[row]), None)) is not None:
            return hint, np.inf
        if not (contenders := self._may_win[timed]).any():
            return _best(safe * np.exp(self._model.prior), self.untried), np.inf
        speeds = self._speeds()
        mean, spread = self._model.predict(speeds)
        if (probes := allowed & self._descent(speeds)).any():
            return _best(mean + spread, probes), np.inf
        gains = expected_gain(mean - mean[timed[contenders]].max(), spread)
        row = _best(gains * safe * np.maximum(np.minimum(mean, 1), 0.02), self.untried)
        return row, float(gains[row] * min(1, 10 * safe[row]))

    def _best_ns(self) -> float:
        may_win = self._may_win[self._model.rows].tolist()
        return min(compress(self._times_ns.values(), may_win), default=min(self._times_ns.values()))

    def _speeds(self) -> Floats:
        """Of the timed rows, as a share of the fastest that may still win."""
        return self._best_ns() / np.fromiter(self._times_ns.values(), dtype=np.float64)

    def _descent(self, speeds: Floats) -> Mask:
        """The smaller groups that are due a probe, whatever the model says.

        On a few kernels groups of 3 or 4 items win, and no trend among large groups points to them. On most
        they are tens of times slower, so they are approached in steps, and only while that costs little.
        """
        items, timed = self.space.items, self._model.rows
        smallest_good = items[timed][speeds >= _DESCENT_SPEED].min()
        if len(timed) < _INFORMED or 2 * items[timed].min() <= smallest_good:
            return np.zeros_like(self.untried)
        if smallest_good > _TINY:
            step = max(smallest_good // 4, _TINY)
            return (items <= step) & (2 * items > step)
        # Tiny groups hold their own, so try one along each axis.
        along: Mask = (self.space.sides == items[:, None]) & ((items > 2) & (items <= _TINY))[:, None]
        return np.asarray(along[:, ~along[timed].any(axis=0)].any(axis=1))


def _best(merits: Floats, among: Mask) -> int:
    return int(np.argmax(np.where(among, merits, -np.inf)))
