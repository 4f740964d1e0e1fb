"""The sampler that treats each macro, and each side of the size, as a dimension of one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import ndtri

from tuner.search.grid import Floats, Grid, Ints, Mask
from tuner.search.samplers.base import Sampler
from tuner.search.samplers.candidates import Candidates
from tuner.search.samplers.gaussian_process import GaussianProcess, expected_improvement, one_thread
from tuner.search.samplers.pool import size_penalty

_RANDOM_POINTS = 12
"""They are picked by chance, before a model has anything to go on."""
_BATCH = 4
"""Points that are picked together, so that they can be built side by side."""
_RANDOM_AVERSION = 2.5
"""Each unit of its size's penalty makes a point e to this power less likely to be picked by chance."""
_AVERSION = 0.6
"""What each unit takes from the score of a point about which nothing is known."""
_ALREADY_BUILT = 3
"""A point that needs no build is worth timing for this many times less gain."""
_PLATEAU_POINTS, _PLATEAU_SPEED, _PLATEAU_SHARE = 48, 0.98, 0.5
"""The search ends if, of at least so many points, this share is this close to the best."""

_SMOOTH, _REACH = 0.6, 0.45
"""The first weight of the distance between two numbers, and the share of their range at which it levels."""
_DIFFERENT = 0.1
"""The first weight of differing at all, since a tile of 3 may be far from those of 2 and 4."""
_TWO_VALUED = 0.5
_POWER_OF_TWO = 0.1
"""The first weight of one number being a power of two and the other not."""
_WEIGHT_DEVIATION = 1.6
"""Of each weight's logarithm, about its first value."""
_NOISE = 0.02
"""The share of the variance that no dimension explains."""
_FITTING_STEPS = 10
_FIT_FROM, _FIT_EVERY = 20, 12
"""Observations before the weights are first fitted, and between one fitting and the next."""
_MIN_VARIANCE = 1e-4


class MacroSampler(Sampler):
    """Picks by expected improvement in rank, so that no very slow or failed point sways the model."""

    def __init__(self, candidates: Candidates, grid: Grid, seed: int) -> None:
        super().__init__(candidates)
        choices = candidates.space.choices
        assert choices is not None
        levels = choices.levels(candidates.variants)
        macros = [_Dimension(choices.macros[name], each) for name, each in levels.items()]
        counts = [*candidates.sides.T, candidates.items] if candidates.axes > 1 else [candidates.items]
        self._model = _MacroModel([*macros, *map(_Dimension.of, counts)], len(candidates))
        self._penalties = size_penalty(candidates.sides, grid)
        self._penalties -= self._penalties.min(initial=np.inf)
        self._seed = seed
        self._planned: tuple[int, list[int]] = -1, []
        """The revision of the observations, and the rows picked for it."""

    def has_next(self) -> bool:
        if not super().has_next():
            return False
        times = np.array([time for row, time in self.seen.times.items() if self.seen.may_win[row]])
        return len(times) < _PLATEAU_POINTS or np.mean(times * _PLATEAU_SPEED <= times.min()) < _PLATEAU_SHARE

    def batch_size(self) -> int:
        return len(self._plan(self.seen.untried))

    def pick(self, among: Mask) -> int:
        return self._plan(among)[0]

    def _plan(self, among: Mask) -> list[int]:
        revision, rows = self._planned
        if revision != self.seen.revision or not among[rows].any():
            self._planned = self.seen.revision, (rows := self._choose(among.copy()))
        return [row for row in rows if among[row]]

    def _choose(self, among: Mask) -> list[int]:
        seen, variants, finished = self.seen, self.candidates.variants, list(self.seen.finished)
        if len(finished) < _RANDOM_POINTS or not seen.times:
            gumbel = np.random.default_rng([self._seed, len(finished)]).gumbel(size=len(among))
            order = np.argsort(_RANDOM_AVERSION * self._penalties - gumbel)
            return list(order[among[order]][: max(_RANDOM_POINTS - len(finished), _BATCH)].tolist())
        scores = _normal_scores(
            np.array([seen.times[row] if seen.may_win[row] else np.inf for row in finished])
        )
        means, scale = self._model.fit(finished, scores)
        worth = np.ones(len(among), np.float32)
        if not self.candidates.space.builds_each_size:
            worth[np.isin(variants, variants[finished])] = _ALREADY_BUILT
        picked: list[int] = []
        while among.any() and len(picked) < _BATCH:
            variance = np.maximum(self._model.process.variance, _MIN_VARIANCE)
            lead = means - scores.max() - _AVERSION * self._penalties * variance
            gains = worth * expected_improvement(lead, np.sqrt(scale * variance))
            picked.append(row := int(np.argmax(np.where(among, gains, -1))))
            among[row] = False
            self._model.process.observe(row)
        return picked


def _normal_scores(times: Floats) -> Floats:
    """The normal quantiles of their ranks; higher is better. Equal times share the middle rank."""
    ranked = np.sort(times)
    ranks = (ranked.searchsorted(times, "left") + ranked.searchsorted(times, "right")) / 2
    return np.asarray(-ndtri(ranks / len(times)))


@dataclass(frozen=True)
class _Dimension:
    """A macro, a side, or the count of items."""

    values: Sequence[int | float | str]
    levels: Ints
    """Of each row, the place of its value."""

    @classmethod
    def of(cls, counts: Ints) -> "_Dimension":
        values, levels = np.unique(counts, return_inverse=True)
        return cls(values.tolist(), levels)

    def is_odd(self) -> NDArray[np.bool_]:
        """Which values are no power of two, where they are counts of which some are."""
        if len(self.values) > 2 and all(isinstance(value, int) and value > 0 for value in self.values):
            odd = np.array([int(value).bit_count() > 1 for value in self.values])
            return np.asarray(odd & ~odd.all())
        return np.zeros(len(self.values), np.bool_)


class _Distances:
    """The ways in which two values of one dimension can differ."""

    def __init__(self, dimension: _Dimension) -> None:
        values, self.levels, self._odd = dimension.values, dimension.levels, dimension.is_odd()
        self._places: Floats | None = None
        self.weights = [_DIFFERENT if len(values) > 2 else _TWO_VALUED]
        if len(values) > 2 and not any(isinstance(value, str) for value in values):
            numbers = np.array(values, np.float64)
            if numbers.min() >= 0:
                numbers = np.log(numbers + (numbers.min() == 0) * numbers[numbers > 0].min())
            self._places = (numbers - numbers.min()) / (np.ptp(numbers) or 1) / _REACH
            self.weights.append(_SMOOTH)
        if self._odd.any():
            self.weights.append(_POWER_OF_TWO)
        self.count = len(values)

    def between(self, one: Any, other: Any) -> list[Floats]:
        """For levels that broadcast, an array for each weight."""
        found = [one != other]
        if self._places is not None:
            found.append(1 - np.exp(-((self._places[one] - self._places[other]) ** 2)))
        if self._odd.any():
            found.append(self._odd[one] != self._odd[other])
        return [np.asarray(each, np.float64) for each in found]


class _MacroModel:
    """Two rows correlate by exp(-sum of weighted distances). It learns how much each distance matters."""

    def __init__(self, dimensions: Sequence[_Dimension], rows: int) -> None:
        self._distances = [_Distances(each) for each in dimensions if len(each.values) > 1]
        self._first = np.log([weight for each in self._distances for weight in each.weights])
        self._log_weights, self._fitted_at, self._count = self._first, 0, rows
        self.process = GaussianProcess(self._correlation, np.ones(rows, np.float32), _NOISE)

    def fit(self, rows: list[int], scores: Floats) -> tuple[NDArray[np.floating[Any]], float]:
        """Every row's likely score, and the variance of a row about which nothing is known."""
        if len(rows) >= max(_FIT_FROM, self._fitted_at + _FIT_EVERY):
            self._log_weights, self._fitted_at = self._likeliest_weights(rows, scores), len(rows)
            self.process.condition_on([])
        self.process.condition_on(rows)
        ones, residuals = self.process.residuals(np.column_stack([np.ones(len(rows)), scores])).T
        level = (ones * residuals).sum() / (ones**2).sum()
        residuals -= level * ones
        return self.process.mean(residuals) + np.float32(level), max(float((residuals**2).mean()), _NOISE)

    def _correlation(self, row: int) -> NDArray[np.float32]:
        weights, distance = iter(np.exp(self._log_weights)), np.zeros(self._count, np.float32)
        for each in self._distances:
            ways = each.between(each.levels[row], np.arange(each.count))
            by_level = np.array([next(weights) * way for way in ways], np.float32).sum(axis=0)
            distance += by_level[each.levels]
        return np.asarray(np.exp(-distance))

    def _likeliest_weights(self, rows: list[int], scores: Floats) -> Floats:
        ways = np.array(
            [way for each in self._distances for way in each.between(*np.ix_(*[each.levels[rows]] * 2))]
        )

        def negative_log_posterior(logs: Floats) -> tuple[float, Floats]:
            """With its gradient. The mean and the scale of the scores are at their likeliest."""
            correlation = np.exp(-np.tensordot(np.exp(logs), ways, 1))
            covariance = correlation + _NOISE * np.eye(len(rows))
            inverse = np.linalg.inv(covariance)
            centred = scores - (inverse @ scores).sum() / inverse.sum()
            solved = inverse @ centred
            scale = max(centred @ solved / len(rows), _NOISE)
            misfit = centred @ solved / scale + len(rows) * np.log(scale) + np.linalg.slogdet(covariance)[1]
            slopes = np.exp(logs) * np.tensordot(
                ways, (np.outer(solved, solved) / scale - inverse) * correlation
            )
            offsets = (logs - self._first) / _WEIGHT_DEVIATION
            return (misfit + offsets @ offsets) / 2, slopes / 2 + offsets / _WEIGHT_DEVIATION

        with one_thread():
            options = {"maxiter": _FITTING_STEPS}
            found = minimize(
                negative_log_posterior, self._first, jac=True, method="L-BFGS-B", options=options
            )
        return np.asarray(found.x)
