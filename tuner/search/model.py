"""A Gaussian process that predicts each size's speed as a share of the best seen."""

import numpy as np

from tuner.search.features import Features
from tuner.search.space import Floats, Ints

_TRENDS = {
    "warp_fill": (0.2, 0.2),
    "useful": (0.4, 0.3),
    "wave_fill": (0.2, 0.2),
    "occupancy": (0.3, 0.3),
    "alignment": (0.01, 0.015),
    "warp_x": (0.0, 0.03),
}
"""For each feature, the change in speed that a unit of it is expected to bring, and the doubt about that."""
_LENGTHS = {
    "x": 5.0, "y": 8.0, "z": 8.0, "items": 4.0, "warp_x": 4.0, "warp_y": 8.0, "warp_z": 8.0,
    "alignment": 10.0, "warp_fill": 2.0, "useful": 1.0,
}  # fmt: skip
"""How far each feature must move before two sizes have little to say about each other."""
_LOCAL_SPREAD = 0.15
"""How far speeds stray from the trends, smoothly over those lengths."""
_ROUGHNESS = 0.015
"""What no feature explains."""
_PRIOR_WEIGHT = 8
"""How many observations these spreads count for, against what the landscape shows."""
_VARIANT_SPREAD = 0.25
"""How far a whole variant may lie above or below the others. A tile matters more than a size does."""
_VARIANT_LIKENESS = 0.7
"""Variants of one kernel read memory alike, so they share most of their liking for a size."""
_FIRST_CAPACITY = 32
"""Observations that the arrays hold before they double. Most searches need about that many."""
_LOGISTIC_SLOPE = 1.75
"""With this slope, the curve gives the exact expected gain at a lead of 0 to within 1%."""


class SpeedModel:
    """Predicts over a fixed list of sizes. An observation costs a pass over one array, without BLAS."""

    def __init__(self, features: list[Features], variants: Ints) -> None:
        """The rows come in the order of their variants."""

        def column(name: str) -> Floats:
            return np.concatenate([getattr(part, name) for part in features])

        trends = np.array([column(name) for name in _TRENDS])
        trends -= trends.max(axis=1, keepdims=True, initial=0)
        slopes, doubts = np.array(list(_TRENDS.values())).T
        self.prior: Floats = 1 + np.einsum("f,fn->n", slopes, trends)
        self._trends = trends * doubts[:, None]
        self._places = np.array([column(name) / length for name, length in _LENGTHS.items()])
        # Matern 3/2 takes distances times the root of 3.
        self._places *= np.sqrt(3)
        self._norms = (self._places**2).sum(axis=0)
        self._variants = variants
        self._forget()

    def _forget(self) -> None:
        self._observations: list[tuple[int, float]] = []
        self._variance = (self._trends**2).sum(axis=0) + _LOCAL_SPREAD**2 + _VARIANT_SPREAD**2
        self.rows: list[int] = []
        self._observed_priors: Floats = np.empty(0)
        self._whitened = np.empty((_FIRST_CAPACITY, len(self._variants)))
        """The covariance of each observed row with every row, less what earlier observations explain."""
        self._inverse = np.zeros((_FIRST_CAPACITY, _FIRST_CAPACITY))
        """The inverse of the Cholesky factor of the observations' covariance."""

    def likeness(self, row: int) -> Floats:
        """How alike every size is to this one, from 0 to 1, whatever the variant (Matern 3/2)."""
        squares = np.einsum("f,fn->n", -2 * self._places[:, row], self._places)
        squares += self._norms
        squares += self._norms[row]
        distances = np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
        likeness: Floats = (1 + distances) * np.exp(-distances)
        return likeness

    def fit(self, observations: list[tuple[int, float]]) -> None:
        """Note the timed rows and their noise. Speeds come with each `predict`, since estimates change."""
        if observations[: len(self.rows)] != self._observations:
            self._forget()
        for row, noise in observations[len(self.rows) :]:
            self._observe(row, noise)
            self._observations.append((row, noise))
            self._observed_priors = self.prior[self.rows]

    def _observe(self, row: int, noise: float) -> None:
        known = len(self.rows)
        if known == len(self._whitened):
            self._whitened = np.concatenate([self._whitened, np.empty_like(self._whitened)])
            self._inverse = np.pad(self._inverse, (0, known))
        covariance = self.likeness(row)
        covariance *= _LOCAL_SPREAD**2 * _VARIANT_LIKENESS
        same = slice(*self._variants.searchsorted([self._variants[row], self._variants[row] + 1]))
        covariance[same] /= _VARIANT_LIKENESS
        covariance[same] += _VARIANT_SPREAD**2
        covariance += np.einsum("f,fn->n", self._trends[:, row], self._trends)
        explained = self._whitened[:known, row]
        covariance -= np.einsum("k,kn->n", explained, self._whitened[:known])
        spread = np.sqrt(max(covariance[row], 0) + _ROUGHNESS**2 + noise**2)
        self._whitened[known] = covariance / spread
        self._inverse[known, :known] = (
            -np.einsum("k,kj->j", explained, self._inverse[:known, :known]) / spread
        )
        self._inverse[known, known] = 1 / spread
        self._variance -= self._whitened[known] ** 2
        self.rows.append(row)

    def predict(self, speeds: Floats) -> tuple[Floats, Floats]:
        """The mean and spread of every size's speed, given those of `rows`."""
        surprises = self._surprises(speeds)
        mean = self.prior + np.einsum("k,kn->n", surprises, self._whitened[: len(speeds)])
        return mean, np.sqrt(_scale(surprises) * (np.maximum(self._variance, 0) + _ROUGHNESS**2))

    def cross_check(self, speeds: Floats) -> tuple[Floats, Floats]:
        """The mean and spread of each of `rows`, as predicted from the others."""
        inverse, surprises = self._inverse[: len(speeds), : len(speeds)], self._surprises(speeds)
        precisions = (inverse**2).sum(axis=0)
        means = speeds - np.einsum("k,kj->j", surprises, inverse) / precisions
        return means, np.sqrt(_scale(surprises) / precisions)

    def _surprises(self, speeds: Floats) -> Floats:
        """How many spreads each observation lay from what the earlier ones predicted."""
        inverse = self._inverse[: len(speeds), : len(speeds)]
        surprises: Floats = np.einsum("kj,j->k", inverse, speeds - self._observed_priors)
        return surprises


def _scale(surprises: Floats) -> float:
    """A factor for all variances: a landscape that has held few surprises is likely to hold few more."""
    return float(_PRIOR_WEIGHT + (surprises**2).sum()) / (_PRIOR_WEIGHT + len(surprises))


def expected_gain(lead: Floats, spread: Floats) -> Floats:
    """The mean of max(0, X) for a normal X, by a logistic curve that needs no error function."""
    steps = _LOGISTIC_SLOPE * lead / spread
    # This is np.logaddexp(0, steps), which takes several times as long.
    gain: Floats = spread * (np.maximum(steps, 0) + np.log1p(np.exp(-np.abs(steps)))) / _LOGISTIC_SLOPE
    return gain
