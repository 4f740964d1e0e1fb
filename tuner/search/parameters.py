"""The rows of a `Space` as the parameters of Optuna trials."""

from collections.abc import Iterable, Mapping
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
        self.every_row: Mask = np.ones(len(space), dtype=np.bool_)
        """Stands for no restriction. Masks from here are shared, and must not be changed."""
        self._within: dict[tuple[str, BaseDistribution], Mask] = {}

    def of(self, candidate: Candidate) -> dict[str, int]:
        values = dict(zip(AXES, three_axes(candidate.lws), strict=True)) if candidate.lws else {}
        values[VARIANT] = candidate.variant
        return {name: value for name, value in values.items() if name in self.distributions}

    def candidate_of(self, params: Mapping[str, int]) -> Candidate:
        grid = self._space.grids[variant := params.get(VARIANT, 0)]
        return Candidate(
            tuple(params[name] for name in AXES[: len(grid.global_size) if grid else 1]), variant
        )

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
        names = params.keys() & self.columns.keys()
        return self.intersect(self.every_row, (self.columns[name] == params[name] for name in names))

    def intersect(self, rows: Mask, others: Iterable[Mask]) -> Mask:
        for other in others:
            if other is not self.every_row:
                rows = other if rows is self.every_row else rows & other
        return rows

    def is_empty(self, rows: Mask) -> bool:
        return not (len(rows) if rows is self.every_row else rows.any())

    def within(self, name: str, distribution: BaseDistribution) -> Mask:
        """The rows whose value the distribution can give."""
        if distribution is self.distributions.get(name):
            return self.every_row
        if (rows := self._within.get((name, distribution))) is None:
            rows = _contains(distribution, self.columns[name])
            rows = self._within[name, distribution] = self.every_row if rows.all() else rows
        return rows


def _contains(distribution: BaseDistribution, values: Ints) -> Mask:
    if isinstance(distribution, CategoricalDistribution):
        return np.isin(values, [value for value in np.unique(values) if value in distribution.choices])
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    between = (distribution.low <= values) & (values <= distribution.high)
    return between & ((values - distribution.low) % distribution.step == 0) if distribution.step else between
