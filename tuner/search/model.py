"""A Gaussian process that predicts each size's speed as a share of the best seen."""

import numpy as np

from tuner.search.effects import EFFECTS, LOCAL_SPREAD
from tuner.search.features import Features
from tuner.search.space import Floats, Ints

_ROUGHNESS = 0.015
"""What no feature explains. It is less on the card that the effects were fitted to, but not on others."""
_LEAST_NOISE = 0.005
"""Less is lost in that roughness."""
PRIOR_WEIGHT = 6
"""How many observations these spreads count for, against what the landscape shows."""
VARIANT_SPREAD = 0.25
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
        trends = shortfalls(features)
        slopes, doubts, lengths = np.array(list(EFFECTS.values())).T
        self.prior: Floats = 1 + np.einsum("f,fn->n", slopes, trends)
        self._trends = trends * doubts[:, None]
        self._places = trends / lengths[:, None]
        # Matern 3/2 takes distances times the root of 3.
        self._places *= np.sqrt(3)
        self._norms = (self._places**2).sum(axis=0)
        self._variants = variants
        self._noise = 0.0
        self._forget()

    def _forget(self) -> None:
        self._variance = (self._trends**2).sum(axis=0) + LOCAL_SPREAD**2 + VARIANT_SPREAD**2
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

    def fit(self, rows: list[int], noise: float) -> None:
        """Note the timed rows and the noise. Speeds come with each `predict`, since estimates change."""
        # Any change of the noise means observing all rows again, so it is rounded to a power of two.
        noise = 2.0 ** round(np.log2(max(noise, _LEAST_NOISE)))
        if rows[: len(self.rows)] != self.rows or noise != self._noise:
            self._noise = noise
            self._forget()
        for row in rows[len(self.rows) :]:
            self._observe(row)
            self._observed_priors = self.prior[self.rows]

    def _observe(self, row: int) -> None:
        known = len(self.rows)
        if known == len(self._whitened):
            self._whitened = np.concatenate([self._whitened, np.empty_like(self._whitened)])
            self._inverse = np.pad(self._inverse, (0, known))
        covariance = self.likeness(row)
        covariance *= LOCAL_SPREAD**2 * _VARIANT_LIKENESS
        same = slice(*self._variants.searchsorted([self._variants[row], self._variants[row] + 1]))
        covariance[same] /= _VARIANT_LIKENESS
        covariance[same] += VARIANT_SPREAD**2
        covariance += np.einsum("f,fn->n", self._trends[:, row], self._trends)
        explained = self._whitened[:known, row]
        covariance -= np.einsum("k,kn->n", explained, self._whitened[:known])
        spread = np.sqrt(max(covariance[row], 0) + _ROUGHNESS**2 + self._noise**2)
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


def shortfalls(features: list[Features]) -> Floats:
    """A row for each of `EFFECTS`: how far each size lies below the most that any has of it."""
    values = np.array([np.concatenate([getattr(part, name) for part in features]) for name in EFFECTS])
    return np.asarray(values - values.max(axis=1, keepdims=True, initial=-np.inf))


def _scale(surprises: Floats) -> float:
    """A factor for all variances: a landscape that has held few surprises is likely to hold few more."""
    return float(PRIOR_WEIGHT + (surprises**2).sum()) / (PRIOR_WEIGHT + len(surprises))


def expected_gain(lead: Floats, spread: Floats) -> Floats:
    """The mean of max(0, X) for a normal X, by a logistic curve that needs no error function."""
    steps = _LOGISTIC_SLOPE * lead / spread
    # This is np.logaddexp(0, steps), which takes several times as long.
    gain: Floats = spread * (np.maximum(steps, 0) + np.log1p(np.exp(-np.abs(steps)))) / _LOGISTIC_SLOPE
    return gain
