"""The rows of a `Space` as the parameters of Optuna trials."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.model.trial import Candidate
from tuner.search.space import Ints, Mask, Space

AXES = ("lws_x", "lws_y", "lws_z")
VARIANT = "variant"
BATCH_MODIFIER = "batch modifier"
"""No macro can have this name. A trial that has it is no row: it says nothing of its size without it."""


class Parameters:
    """A parameter is a name for a column of the space, so a further dimension is a further column."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.columns: dict[str, NDArray[Any]] = dict(zip(AXES, space.sides.T, strict=True))
        self.distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(1, int(self.columns[name].max(initial=1))) for name in AXES[: space.axes]
        }
        """What to ask a study for, to reach every row."""
        self._macros: dict[str, tuple[str, tuple[Any, ...]]] = {}
        """By parameter, the macro and its values."""
        if space.choices:
            for macro, levels in space.choices.levels(space.variants).items():
                self._add_macro(macro, space.choices.macros[macro], levels)
        elif space.labels > 1:
            self.columns[VARIANT] = space.variants
            self.distributions[VARIANT] = CategoricalDistribution(range(space.labels))
        self.every_row: Mask = np.ones(len(space), dtype=np.bool_)
        """Stands for no restriction. Masks from here are shared, and must not be changed."""
        self._within: dict[tuple[str, BaseDistribution], Mask] = {}

    def _add_macro(self, macro: str, values: Sequence[Any], levels: Ints) -> None:
        name = f"-D{macro}" if macro in AXES else macro
        # Optuna cannot tell 1 from 1.0, as a compiler can.
        shown = tuple(values if len(set(values)) == len(values) else map(str, values))
        self._macros[name] = macro, shown
        self.columns[name] = np.array(shown, dtype=object)[levels]
        self.distributions[name] = CategoricalDistribution(shown)

    def of(self, candidate: Candidate) -> dict[str, Any]:
        values: dict[str, Any] = dict(zip(AXES, candidate.lws or (), strict=False))
        values[VARIANT] = candidate.variant
        if choices := self._space.choices:
            levels = choices.levels(np.array(candidate.variant))
            values |= {name: shown[levels[macro]] for name, (macro, shown) in self._macros.items()}
        return {name: value for name, value in values.items() if name in self.distributions}

    def nearest(self, params: Mapping[str, Any], among: Mask) -> int:
        """Of those rows, the one that shares most of the other values, and then is closest in size."""
        others = [self.columns[name] != value for name, value in params.items() if name not in AXES]
        differences = sum(others, np.zeros(len(among), np.int64))
        return self._space.nearest_to(tuple(params.get(name, 1) for name in AXES), differences, among)

    def row_of(self, params: Mapping[str, Any]) -> int | None:
        """None for a size outside the space, or for no size. A side that is left out is 1."""
        if BATCH_MODIFIER in params:
            return None
        if params.keys().isdisjoint(AXES) != (self._space.axes == 0) or self._macros.keys() - params.keys():
            return None
        if choices := self._space.choices:
            levels = {macro: np.array(shown.index(params[n])) for n, (macro, shown) in self._macros.items()}
            variant = int(choices.variants_at(levels))
        else:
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
        if distribution is self.distributions.get(name) or name in self._macros:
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
