"""A Gaussian process over a fixed list of rows. Each observation costs one pass over them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from math import pi, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from tuner.search.grid import Floats

_Values = NDArray[np.floating[Any]]
_FIRST_CAPACITY = 32
"""Observations that the arrays hold before they double. Most searches need about that many."""


class GaussianProcess:
    """It keeps no observed values, since a search revises those. They come with each question."""

    def __init__(
        self, covariance: Callable[[int], _Values], variance: _Values, noise_variance: float
    ) -> None:
        """`covariance` gives that of one row with every row, and `variance` is each row's with itself."""
        self._covariance, self._noise_variance = covariance, noise_variance
        self.variance = variance.copy()
        """What the observations leave of it."""
        self.rows: list[int] = []
        self._projections = np.empty((_FIRST_CAPACITY, len(variance)), variance.dtype)
        """The covariance of each observed row with every row, times the inverse of the Cholesky factor."""
        self._factor = np.zeros((_FIRST_CAPACITY, _FIRST_CAPACITY))

    def condition_on(self, rows: list[int]) -> None:
        """Keeps the work that was done for the rows with which the last list began too."""
        kept = next(
            (place for place, (old, new) in enumerate(zip(self.rows, rows, strict=False)) if old != new),
            min(len(self.rows), len(rows)),
        )
        if kept < len(self.rows):
            self.variance += (self._projections[kept : len(self.rows)] ** 2).sum(axis=0)
            del self.rows[kept:]
        for row in rows[kept:]:
            self.observe(row)

    def observe(self, row: int) -> None:
        """Lowers the variance around the row. That needs no value, so it serves for a row yet to be timed."""
        known = len(self.rows)
        if known == len(self._projections):
            self._projections = np.concatenate([self._projections, np.empty_like(self._projections)])
            self._factor = np.pad(self._factor, (0, known))
        explained = self._projections[:known, row]
        covariance = self._covariance(row) - np.einsum("k,kn->n", explained, self._projections[:known])
        deviation = sqrt(max(covariance[row], 0) + self._noise_variance)
        self._factor[known, : known + 1] = *explained, deviation
        self._projections[known] = covariance / deviation
        self.variance -= self._projections[known] ** 2
        self.rows.append(row)

    def residuals(self, values: Floats) -> Floats:
        """How many deviations each observed value lies from what the earlier ones predict."""
        with one_thread():
            return np.asarray(np.linalg.solve(self._factor[: len(values), : len(values)], values))

    def mean(self, residuals: Floats) -> _Values:
        """Of every row, for a prior mean of 0."""
        projections = self._projections[: len(residuals)]
        return np.asarray(np.einsum("k,kn->n", residuals.astype(projections.dtype), projections))


def expected_improvement(lead: _Values, deviation: _Values) -> _Values:
    """The mean of max(0, X) for a normal X."""
    score = lead / deviation
    return np.asarray(lead * ndtr(score) + deviation * np.exp(-(score**2) / 2) / sqrt(2 * pi))


def one_thread() -> AbstractContextManager[object]:
    """BLAS's threads spin after their work, which would disturb the timing of a CPU device."""
    limiter: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limiter


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
