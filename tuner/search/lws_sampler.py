"""The Optuna sampler made for local sizes."""

from collections.abc import Mapping

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from tuner.search.features import describe
from tuner.search.model import SpeedModel, expected_gain
from tuner.search.opening import hints
from tuner.search.problem import Grid, Problem
from tuner.search.sampler import SpaceSampler
from tuner.search.space import Floats, Ints, Mask, Space, three_axes, tidy_sizes
from tuner.trial import Candidate, Failure

_SHORTLIST = 2000
_SHORTLIST_PER_VARIANT = 120
_MIN_TRIALS = 16
_ODD_CHANCE = 0.0
_ODD_WIDTH = 3


class LwsSampler(SpaceSampler):
    """Times the hints, then whichever size promises the most gain for the device time that it will take.

    It has no randomness of its own, and stops once no size promises `min_gain`.
    """

    def __init__(self, problem: Problem, min_gain: float) -> None:
        wanted = hints(problem)
        grids = {variant: grid for variant, grid in enumerate(problem.grids) if grid}
        each = max(_SHORTLIST // len(grids), _SHORTLIST_PER_VARIANT)
        sizes = {
            variant: _shortlist(grid, each, [c for c in (problem.baseline, *wanted) if c.variant == variant])
            for variant, grid in grids.items()
        }
        super().__init__(Space.of(problem.grids, sizes.items()))
        self._min_gain = min_gain
        self._model = SpeedModel([describe(sizes[v], grid) for v, grid in grids.items()], self.space.variants)
        self._opening = [self.space.nearest(hint, self.untried) for hint in wanted] if len(self.space) else []
        self._times_ns: dict[int, float] = {}
        self._noise = 0.0
        self._failures: dict[int, float] = {}
        """How much each failed size puts its like in doubt, from 0 to 1."""
        self._trusted: Mask = self.untried.copy()
        self._next: int | None = None

    def has_next(self) -> bool:
        if not self.untried.any():
            return False
        self._next, gain = self._choose()
        return gain >= self._min_gain or len(self._times_ns) < _MIN_TRIALS

    def pick(self, study: Study, trial: FrozenTrial) -> int:
        return self._next if self._next is not None and self.untried[self._next] else self._choose()[0]

    def learn(self, times_ns: Mapping[Candidate, float], noise: float = 0.0) -> None:
        self._noise = noise or self._noise
        found = ((self.space.find(candidate), time_ns) for candidate, time_ns in times_ns.items())
        for row, time_ns in sorted((row, time_ns) for row, time_ns in found if row is not None):
            if row not in self._times_ns:
                self._model.observe(row, self._noise)
            self._times_ns[row] = time_ns
            self.untried[row] = False

    def expectations(self) -> dict[Candidate, tuple[float, float]]:
        if not self._times_ns:
            return {}
        times_ns = np.array(list(self._times_ns.values()))
        speeds, spreads = self._model.cross_check(times_ns.min() / times_ns)
        speeds = np.maximum(speeds, 0.05)
        expected = zip((times_ns.min() / speeds).tolist(), (spreads / speeds).tolist(), strict=True)
        return {self.space[row]: pair for row, pair in zip(self._times_ns, expected, strict=True)}

    def avoid(self, candidate: Candidate, failure: Failure) -> None:
        if (row := self.space.find(candidate)) is not None:
            self.untried[row] = self._trusted[row] = False
            # A refusal costs next to nothing, and a hang or a crash costs seconds.
            self._failures[row] = 0.6 if failure.kind == "refused" else 0.95

    def rule_out(self, rows: Mask) -> None:
        super().rule_out(rows)
        self._trusted &= ~rows

    def _choose(self) -> tuple[int, float]:
        """The most promising untried row, and the share of the best speed that it is expected to add."""
        safety = self._safety()
        for row in self._opening:
            if self.untried[row] and safety[row] > 0.3:
                return row, np.inf
        times_ns = np.array(list(self._times_ns.values()))
        trusted = self._trusted[self._model.rows]
        if not trusted.any():
            return int(np.argmax(np.where(self.untried, safety * np.exp(self._model.prior), -1))), np.inf
        mean, spread = self._model.predict(times_ns[trusted].min() / times_ns)
        gains = (
            expected_gain(mean - 1, spread) + _ODD_CHANCE * expected_gain(mean - 1, _ODD_WIDTH * spread)
        ) * safety
        row = int(np.argmax(np.where(self.untried, gains * np.clip(mean, 0.02, 1), -1)))
        return row, float(gains[row])

    def _safety(self) -> Floats:
        """For each row, a weight that falls with every trait it shares only with sizes that failed."""
        space, safety = self.space, np.ones(len(self.space))
        if not self._failures:
            return safety
        worked = [row for row in self._times_ns if row not in self._failures]
        for row, doubt in self._failures.items():
            alike = self._model.likeness(row) ** 4
            for values in (space.items, *space.sides.T):
                weight = 1.0 if values is space.items else 0.7
                if values[row] > values[worked].max(initial=1):
                    alike = np.maximum(alike, weight * (values >= values[row]))
                elif values[row] not in values[worked]:
                    alike = np.maximum(alike, weight * (values == values[row]))
            safety *= 1 - doubt * alike * np.where(space.variants == space.variants[row], 1, 0.5)
        return safety


def _shortlist(grid: Grid, most: int, wanted: list[Candidate]) -> Ints:
    """About `most` sizes: those that waste least in each octave of group size, and the wanted ones."""
    sides = tidy_sizes(grid)
    if len(sides) > most:
        features = describe(sides, grid)
        merit = features.useful * features.warp_fill + 0.01 * features.alignment
        octaves = np.ceil(features.items - 1e-9).astype(np.int64)
        order = np.lexsort((-merit, octaves))
        ranks = np.arange(len(order)) - np.searchsorted(octaves[order], octaves[order])
        keep = np.zeros(len(sides), dtype=np.bool_)
        keep[order[np.argsort(ranks, kind="stable")[:most]]] = True
        for candidate in wanted:
            keep |= (sides == three_axes(candidate.lws or (1,))).all(axis=1)
        sides = sides[keep]
    return sides
