"""The part of a space that one sampler weighs, as arrays with a row for each config."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tuner.model.config import Config, Variant
from tuner.model.sizes import Size, three_axes
from tuner.search.grid import Floats, Ints, Mask, Rows, size_distances
from tuner.search.space import Space

AXES = ("lws_x", "lws_y", "lws_z")
VARIANT = "variant"
SIDE_BITS = 16
"""For each side in a row's sort key. Even CPU drivers stop at about 8,192 items."""
_SIDES = range(1, 1 << SIDE_BITS)
_OTHER_VARIANT = 1e4
"""Farther than any two sizes lie apart."""


@dataclass(frozen=True, eq=False)
class Candidates:
    space: Space
    variants: Ints
    """By `Space.number_of`."""
    sides: Ints
    extents: Ints
    """The global size."""
    axes: int
    """0 where every row leaves its size to the driver."""

    @classmethod
    def of(cls, space: Space, sizes: Mapping[Variant, Ints]) -> Self:
        """Joins the sizes of variants whose grids are known."""
        counts = [len(rows) for rows in sizes.values()]
        return cls(
            space,
            np.repeat(np.array([space.number_of(variant) for variant in sizes]), counts),
            np.concatenate(list(sizes.values())),
            np.repeat([three_axes(space.grids[variant].global_size) for variant in sizes], counts, axis=0),
            len(space.grid.global_size),
        )

    def __len__(self) -> int:
        return len(self.variants)

    def __getitem__(self, row: int) -> Config:
        lws = tuple(self.sides[row, : self.axes].tolist()) or None
        return self.space.variant_at(int(self.variants[row])).at(lws)

    def part(self, rows: Rows) -> Self:
        return replace(self, variants=self.variants[rows], sides=self.sides[rows], extents=self.extents[rows])

    def distinct(self) -> Self:
        return self.part(self._order[np.flatnonzero(np.diff(self._sorted_keys, prepend=-1))])

    def find(self, config: Config) -> int | None:
        if config.batch_modifier or (config.lws is None) != (self.axes == 0):
            return None
        variant = self.space.number_of(config.variant)
        return None if variant is None else self.row_at(variant, three_axes(config.lws or (1,)))

    def row_at(self, variant: int, sides: Size) -> int | None:
        if not all(side in _SIDES for side in sides):
            return None
        size = int(self._size_keys.searchsorted(key := int(_size_key(np.array(sides, np.int64)))))
        if size == len(self._size_keys) or self._size_keys[size] != key:
            return None
        place = int(self._sorted_keys.searchsorted(key := variant * len(self._size_keys) + size))
        return int(self._order[place]) if place < len(self) and self._sorted_keys[place] == key else None

    def nearest(self, params: Mapping[str, Any], among: Mask | None = None) -> int:
        """Of those rows, the one that shares most of the other parameters, and then is closest in size."""
        rows = np.arange(len(self)) if among is None else np.flatnonzero(among)
        distances = size_distances(self.log_sides[:, rows], tuple(params.get(name, 1) for name in AXES))
        if choices := self.space.choices:
            for macro, levels in choices.levels(self.variants[rows]).items():
                name, values = self._macro_parameters[macro]
                distances += _OTHER_VARIANT * (levels != values.index(params[name]))
        elif VARIANT in params:
            distances += _OTHER_VARIANT * (self.variants[rows] != params[VARIANT])
        return int(rows[np.argmin(distances)])

    def params_of(self, config: Config) -> dict[str, Any]:
        """As an Optuna trial holds them."""
        params: dict[str, Any] = dict(zip(AXES[: self.axes], config.lws or (), strict=False))
        number = self.space.number_of(config.variant)
        if choices := self.space.choices:
            for macro, level in choices.levels(np.array(number)).items():
                name, values = self._macro_parameters[macro]
                params[name] = values[level]
        elif VARIANT in self.distributions:
            params[VARIANT] = number
        return params

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        """What to ask a study for, to reach every row."""
        longest = self.sides.max(axis=0, initial=1).tolist()
        found: dict[str, BaseDistribution] = {
            name: IntDistribution(1, side) for name, side in zip(AXES[: self.axes], longest, strict=False)
        }
        found |= {name: CategoricalDistribution(values) for name, values in self._macro_parameters.values()}
        if self.space.has_variants and not self.space.choices:
            # Optuna lets a study widen a range of integers, and not a list of categories.
            found[VARIANT] = IntDistribution(0, len(self.space.grids) - 1)
        return found

    @cached_property
    def log_sides(self) -> Floats:
        """A row for each axis."""
        return np.log2(np.ascontiguousarray(self.sides.T))

    @cached_property
    def items(self) -> Ints:
        items: Ints = self.sides.prod(axis=1)
        return items

    @cached_property
    def overhanging(self) -> Mask:
        return np.asarray((self.extents % self.sides).any(axis=1))

    @cached_property
    def _macro_parameters(self) -> dict[str, tuple[str, tuple[Any, ...]]]:
        """For each macro that varies, its parameter's name and values. Optuna cannot tell 1 from 1.0."""
        macros = self.space.choices.macros if self.space.choices else {}
        return {
            macro: (
                f"-D{macro}" if macro in AXES else macro,
                tuple(values if len(set(values)) == len(values) else map(str, values)),
            )
            for macro, values in macros.items()
            if len(values) > 1
        }

    @cached_property
    def _size_keys(self) -> Ints:
        return np.unique(_size_key(self.sides))

    @cached_property
    def _keys(self) -> Ints:
        return self.variants * len(self._size_keys) + self._size_keys.searchsorted(_size_key(self.sides))

    @cached_property
    def _order(self) -> Rows:
        return np.argsort(self._keys, kind="stable")

    @cached_property
    def _sorted_keys(self) -> Ints:
        return self._keys[self._order]


def _size_key(sides: Ints) -> Ints:
    return (sides[..., 0] << SIDE_BITS | sides[..., 1]) << SIDE_BITS | sides[..., 2]
