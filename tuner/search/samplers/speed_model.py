"""Predicts each size's speed as a share of the best seen."""

import numpy as np

from tuner.search.grid import Floats, Ints
from tuner.search.samplers.effects import EFFECTS, LOCAL_SPREAD
from tuner.search.samplers.features import Features
from tuner.search.samplers.gaussian_process import GaussianProcess

_ROUGHNESS = 0.015
"""What no feature explains. It is less on the card that the effects were fitted to, but not on others."""
_LEAST_NOISE = 0.005
"""Less is lost in that roughness."""
PRIOR_WEIGHT = 6
"""How many observations these spreads count for, against what the landscape shows."""
VARIANT_SPREAD = 0.25
"""How far a whole variant may lie above or below the others. A tile matters more than a size does."""
_VARIANT_CORRELATION = 0.7
"""Variants of one kernel read memory alike, so they share most of their liking for a size."""


class SpeedModel:
    """A linear trend in the features, a smooth departure from it, and an offset for each variant."""

    def __init__(self, features: list[Features], variants: Ints) -> None:
        trends = shortfalls(features)
        slopes, deviations, lengths = np.array(list(EFFECTS.values())).T
        self.prior: Floats = 1 + np.einsum("f,fn->n", slopes, trends)
        self._trends = trends * deviations[:, None]
        # Matern 3/2 takes distances times the root of 3.
        self._places = trends / lengths[:, None] * np.sqrt(3)
        self._norms = (self._places**2).sum(axis=0)
        self._variants = variants
        self._noise, self._process = _LEAST_NOISE, self._new_process(_LEAST_NOISE)

    def correlation(self, row: int) -> Floats:
        """Of every size with this one, whatever the variant (Matern 3/2)."""
        squares = np.einsum("f,fn->n", -2 * self._places[:, row], self._places) + self._norms
        distances = np.sqrt(np.maximum(squares + self._norms[row], 0))
        return np.asarray((1 + distances) * np.exp(-distances))

    def predict(self, rows: list[int], speeds: Floats, noise: float) -> tuple[Floats, Floats]:
        """The mean and the deviation of every size's speed, given those of `rows`."""
        # Any change of the noise means observing all rows again, so it is rounded to a power of two.
        if (noise := 2.0 ** round(np.log2(max(noise, _LEAST_NOISE)))) != self._noise:
            self._noise, self._process = noise, self._new_process(noise)
        self._process.condition_on(rows)
        residuals = self._process.residuals(speeds - self.prior[rows])
        # A landscape that has held few surprises is likely to hold few more.
        scale = (PRIOR_WEIGHT + (residuals**2).sum()) / (PRIOR_WEIGHT + len(residuals))
        deviation = np.sqrt(scale * (np.maximum(self._process.variance, 0) + _ROUGHNESS**2))
        return self.prior + self._process.mean(residuals), deviation

    def _new_process(self, noise: float) -> GaussianProcess:
        variance = (self._trends**2).sum(axis=0) + LOCAL_SPREAD**2 + VARIANT_SPREAD**2
        return GaussianProcess(self._covariance, variance, _ROUGHNESS**2 + noise**2)

    def _covariance(self, row: int) -> Floats:
        local = LOCAL_SPREAD**2 * self.correlation(row)
        is_same = self._variants == self._variants[row]
        covariance = np.where(is_same, local + VARIANT_SPREAD**2, local * _VARIANT_CORRELATION)
        return np.asarray(covariance + np.einsum("f,fn->n", self._trends[:, row], self._trends))


def shortfalls(features: list[Features]) -> Floats:
    """A row for each of `EFFECTS`: how far each size lies below the most that any has of it."""
    values = np.array([np.concatenate([getattr(part, name) for part in features]) for name in EFFECTS])
    return np.asarray(values - values.max(axis=1, keepdims=True, initial=-np.inf))
