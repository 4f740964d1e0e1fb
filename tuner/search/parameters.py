"""The rows of a `Space` as the parameters of Optuna trials."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.model.trial import Candidate
from tuner.search.space import Ints, Mask, Space, three_axes

AXES = ("lws_x", "lws_y", "lws_z")
VARIANT = "variant"


class Parameters:
    """A parameter is a name for a column of the space, so a further dimension is a further column."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.columns: dict[str, Ints] = dict(zip(AXES, space.sides.T, strict=True))
        axes = max(len(grid.global_size) for grid in space.grids if grid)
        self.distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(1, int(self.columns[name].max(initial=1))) for name in AXES[:axes]
        }
        """What to ask a study for, to reach every row."""
        if len(space.grids) > 1:
            self.columns[VARIANT] = space.variants
            self.distributions[VARIANT] = CategoricalDistribution(range(len(space.grids)))
        self._within: dict[tuple[str, BaseDistribution], Mask] = {}

    def of(self, candidate: Candidate) -> dict[str, int]:
        values = dict(zip(AXES, three_axes(candidate.lws), strict=True)) if candidate.lws else {}
        values[VARIANT] = candidate.variant
        return {name: value for name, value in values.items() if name in self.distributions}

    def row_of(self, params: Mapping[str, Any]) -> int | None:
        """None for a size outside the space, or for no size. A side that is left out is 1."""
        if params.keys().isdisjoint(AXES):
            return None
        variant = params.get(VARIANT, 0) if VARIANT in self.columns else 0
        return self._space.row_at(variant, tuple(params.get(name, 1) for name in AXES))

    def are_whole(self, params: Mapping[str, Any]) -> bool:
        return params.keys() >= self.distributions.keys()

    def matching(self, params: Mapping[str, Any]) -> Mask:
        """The rows that agree with those of the parameters that are columns."""
        rows = np.ones(len(self._space), dtype=np.bool_)
        for name in params.keys() & self.columns.keys():
            rows &= self.columns[name] == params[name]
        return rows

    def within(self, name: str, distribution: BaseDistribution) -> Mask:
        """The rows whose value the distribution can give. The mask is shared, and must not be changed."""
        if (rows := self._within.get((name, distribution))) is None:
            rows = self._within[name, distribution] = _contains(distribution, self.columns[name])
        return rows


def _contains(distribution: BaseDistribution, values: Ints) -> Mask:
    if isinstance(distribution, CategoricalDistribution):
        return np.isin(values, [value for value in np.unique(values) if value in distribution.choices])
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    between = (distribution.low <= values) & (values <= distribution.high)
    return between & ((values - distribution.low) % distribution.step == 0) if distribution.step else between
