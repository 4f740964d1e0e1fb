"""The Optuna sampler that treats each macro, and each side of the size, as a dimension."""

from functools import cache
from statistics import NormalDist

import numpy as np
from optuna import Study

from tuner.search.history import History
from tuner.search.macro_model import Dimension, MacroModel
from tuner.search.model import expected_gain
from tuner.search.pool import oddness
from tuner.search.problem import Grid
from tuner.search.sampler import SpaceSampler
from tuner.search.space import Floats, Ints, Mask, Space

_OPENING = 12
"""Points that are picked by chance, before a model has anything to go on."""
_BATCH = 4
"""Points that are picked together, so that they can be built side by side."""
_OPENING_AVERSION = 2.5
"""Each unit of its size's oddness makes a point e to this power less likely in the opening."""
_AVERSION = 0.6
"""What each unit takes from the score of a point about which nothing is known."""
_ALREADY_BUILT = 3
"""A point that needs no build is worth timing for this many times less gain."""
_PLATEAU_POINTS, _PLATEAU_SPEED, _PLATEAU_SHARE = 48, 0.98, 0.5
"""The search ends if, of at least so many points, this share is this close to the best."""


class MacroSampler(SpaceSampler):
    """Picks by expected gain in rank, so that neither a very slow point nor a failed one sways the model."""

    def __init__(self, space: Space, grid: Grid, seed: int, *, builds_each_size: bool) -> None:
        super().__init__(space, seed)
        assert space.choices is not None
        levels = space.choices.levels(space.variants)
        macros = [Dimension(space.choices.macros[name], each) for name, each in levels.items()]
        counts = [*space.sides.T, space.items] if space.axes > 1 else [space.items]
        self._model = MacroModel([*macros, *map(_dimension_of, counts)], len(space))
        self._oddness = oddness(space.sides, grid)
        self._oddness -= self._oddness.min(initial=np.inf)
        self._builds_each_size = builds_each_size
        self._planned: tuple[int, list[int]] = -1, []
        """The revision of the history, and the rows picked for it."""

    def has_next(self, study: Study) -> bool:
        if not super().has_next(study):
            return False
        history = self._history
        times = np.array([cost for row, cost in history.costs.items() if history.may_win[row]])
        return len(times) < _PLATEAU_POINTS or np.mean(times * _PLATEAU_SPEED <= times.min()) < _PLATEAU_SHARE

    def picks_ahead(self, study: Study) -> int:
        return len(self._plan(self._history, self._free_rows(study)))

    def _pick(self, history: History, among: Mask, number: int) -> int:
        return self._plan(history, among)[0]

    def _plan(self, history: History, among: Mask) -> list[int]:
        revision, rows = self._planned
        if revision != history.revision or not among[rows].any():
            self._planned = history.revision, (rows := self._choose(history, among.copy()))
        return [row for row in rows if among[row]]

    def _choose(self, history: History, among: Mask) -> list[int]:
        seen = list(history.seen)
        if len(seen) < _OPENING or not history.costs:
            luck = np.random.default_rng([self._seed, len(seen)]).gumbel(size=len(among))
            order = np.argsort(_OPENING_AVERSION * self._oddness - luck)
            return list(order[among[order]][: max(_OPENING - len(seen), _BATCH)].tolist())
        costs = [history.costs[row] if history.may_win[row] else np.inf for row in seen]
        scores = _scores(np.array(costs))
        means, variance = self._model.fit(seen, scores)
        worth = np.ones(len(among), np.float32)
        if not self._builds_each_size:
            worth[np.isin(self.space.variants, self.space.variants[seen])] = _ALREADY_BUILT
        picked: list[int] = []
        while among.any() and len(picked) < _BATCH:
            doubt = self._model.doubt
            lead = means - scores.max() - _AVERSION * self._oddness * doubt
            row = int(np.argmax(np.where(among, worth * expected_gain(lead, np.sqrt(variance * doubt)), -1)))
            picked.append(row)
            among[row] = False
            self._model.observe(row)
        return picked


def _dimension_of(counts: Ints) -> Dimension:
    values, levels = np.unique(counts, return_inverse=True)
    return Dimension(values.tolist(), levels)


def _scores(costs: Floats) -> Floats:
    """The normal quantiles of their ranks; higher is better. Equal costs share the middle one."""
    ranked = np.sort(costs)
    ranks = (ranked.searchsorted(costs, "left") + ranked.searchsorted(costs, "right") - 1) // 2
    return -_quantiles(len(costs)).take(ranks)


@cache
def _quantiles(count: int) -> Floats:
    return np.array([NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)])
