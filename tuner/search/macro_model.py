"""A Gaussian process over macros and sizes, which learns how much each of them matters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.search.space import Floats, Ints

_SMOOTH, _REACH = 0.6, 0.45
"""The first weight of the distance between two numbers, and the share of their range at which it levels."""
_DIFFERENT = 0.1
"""The first weight of differing at all, since a tile of 3 may be far from those of 2 and 4."""
_TWO_VALUED = 0.5
_POWER_OF_TWO = 0.1
"""The first weight of one number being a power of two and the other not."""
_DOUBT = 1.6
"""The spread of each weight's logarithm about its first value."""
_NOISE = 0.02
"""The share of the variance that no dimension explains."""
_LEARNING_STEPS, _FIRST_STEP = 8, 0.3
_LEARN_FROM, _LEARN_EVERY = 20, 12
"""Observations before the weights are first learned, and between one learning and the next."""
_MIN_VARIANCE = 1e-4


@dataclass(frozen=True)
class Dimension:
    """A macro, a side, or the count of items."""

    values: Sequence[int | float | str]
    levels: Ints
    """Of each row, the place of its value."""

    def is_odd(self) -> NDArray[np.bool_]:
        """Which values are no power of two, where they are counts of which some are."""
        if len(self.values) > 2 and all(isinstance(value, int) and value > 0 for value in self.values):
            odd = np.array([int(value).bit_count() > 1 for value in self.values])
            return np.asarray(odd & ~odd.all())
        return np.zeros(len(self.values), np.bool_)


class _Distances:
    """The ways in which two values of one dimension can differ."""

    def __init__(self, dimension: Dimension) -> None:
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


class MacroModel:
    """Two rows are alike by exp(-sum of weighted distances). No BLAS, whose threads would disturb timing."""

    def __init__(self, dimensions: Sequence[Dimension], rows: int) -> None:
        self._distances = [_Distances(each) for each in dimensions if len(each.values) > 1]
        self._first = np.log([weight for each in self._distances for weight in each.weights])
        self._log_weights, self._learned_from, self._count = self._first, 0, rows
        self._whitened = np.empty((2 * _LEARN_FROM, rows), np.float32)
        """The covariance of each observed row with every row, less what earlier observations explain."""
        self._forget()

    def _forget(self) -> None:
        self._rows: list[int] = []
        self._inverse = np.zeros((0, 0))
        """Of the Cholesky factor of the observations' covariance."""
        self._variance = np.ones(self._count, np.float32)

    @property
    def doubt(self) -> NDArray[np.float32]:
        """The share of each row's variance that the observations leave."""
        return np.maximum(self._variance, _MIN_VARIANCE)

    def fit(self, rows: list[int], scores: Floats) -> tuple[NDArray[np.float32], float]:
        """Every row's likely score, and the variance of a row about which nothing is known."""
        if len(rows) >= max(_LEARN_FROM, self._learned_from + _LEARN_EVERY):
            self._learn(rows, scores)
            self._forget()
        known = next(
            (place for place, (old, new) in enumerate(zip(self._rows, rows, strict=False)) if old != new),
            min(len(self._rows), len(rows)),
        )
        self._variance += (self._whitened[known : len(self._rows)] ** 2).sum(axis=0)
        self._rows, self._inverse = self._rows[:known], self._inverse[:known, :known]
        for row in rows[known:]:
            self.observe(row)
        ones, surprises = self._inverse.sum(axis=1), np.einsum("kj,j->k", self._inverse, scores)
        level = (ones * surprises).sum() / (ones**2).sum()
        surprises -= level * ones
        means = np.einsum("k,kn->n", surprises.astype(np.float32), self._whitened[: len(rows)])
        return means + np.float32(level), max(float((surprises**2).mean()), _NOISE)

    def observe(self, row: int) -> None:
        """Lowers the doubt around the row. That needs no score, so it serves for a row yet to be timed."""
        known = len(self._rows)
        if known == len(self._whitened):
            self._whitened = np.concatenate([self._whitened, np.empty_like(self._whitened)])
        weights, distance = iter(np.exp(self._log_weights)), np.zeros(self._count, np.float32)
        for each in self._distances:
            ways = each.between(each.levels[row], np.arange(each.count))
            by_level = np.array([next(weights) * way for way in ways], np.float32).sum(axis=0)
            distance += by_level[each.levels]
        explained = self._whitened[:known, row]
        covariance = np.exp(-distance)
        covariance -= np.einsum("k,kn->n", explained, self._whitened[:known])
        spread = np.sqrt(max(covariance[row], 0) + _NOISE)
        self._whitened[known] = covariance / spread
        earlier, self._inverse = self._inverse, np.zeros((known + 1, known + 1))
        self._inverse[:known, :known] = earlier
        self._inverse[known] = np.append(-np.einsum("k,kj->j", explained, earlier), 1) / spread
        self._variance -= self._whitened[known] ** 2
        self._rows.append(row)

    def _learn(self, rows: list[int], scores: Floats) -> None:
        """Climbs towards the likeliest weights by the signs of the slopes, which needs no line search."""
        self._learned_from = len(rows)
        ways = np.array(
            [way for each in self._distances for way in each.between(*np.ix_(*[each.levels[rows]] * 2))]
        )
        logs, steps, last = self._first.copy(), np.full(len(ways), 2 * _FIRST_STEP), np.zeros(len(ways))
        for _ in range(2 * _LEARNING_STEPS):
            likeness = np.exp(-np.einsum("w,wij->ij", np.exp(logs), ways))
            inverse = _inverted(likeness + _NOISE * np.eye(len(rows)))
            centred = scores - (inverse * scores).sum() / inverse.sum()
            pulls = np.einsum("ij,j->i", inverse, centred)
            variance = max((centred * pulls).mean(), _NOISE)
            misfit = (np.outer(pulls, pulls) / variance - inverse) * likeness
            slopes = -np.exp(logs) * np.einsum("wij,ij->w", ways, misfit) / 2
            slopes -= (logs - self._first) / _DOUBT**2
            steps *= np.where(slopes * last < 0, 0.5, 1.1)
            logs, last = logs + steps * np.sign(slopes), slopes
        self._log_weights = logs


def _inverted(matrix: Floats) -> Floats:
    """By Gauss and Jordan, in place. A positive definite matrix needs no pivoting."""
    for place in range(len(matrix)):
        pivot, column = matrix[place, place], matrix[:, place].copy()
        matrix[:, place], column[place] = 0, 0
        matrix[place, place] = 1
        matrix[place] /= pivot
        matrix -= column[:, None] * matrix[place]
    return matrix
