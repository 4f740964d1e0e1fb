"""The legal sizes of a launch, and the part of them that is worth modelling."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tuner.model.sizes import Size, divides, divisors, is_legal
from tuner.model.trial import Candidate
from tuner.search.problem import Grid, Problem

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
_Key = TypeVar("_Key", int, Ints)

_UNTHINNED_ITEMS = 256
"""Up to this limit on a group there are some thousands of padded sizes, and beyond it up to millions."""
_TIGHT_GROUPS = 4
"""A side that covers its axis in at most this many groups wastes little, however odd it is."""
_ODD_FACTOR = 7
"""Sides with no larger odd factor lie at most a quarter apart, and are still partly aligned."""
_OTHER_VARIANT = 1e4
"""Farther than any two sizes lie apart."""
SIDE_BITS = 16
"""For each side in a row's sort key. Even CPU drivers stop at about 8,192 items."""
_SIDES = range(1, 1 << SIDE_BITS)


def three_axes(size: Size) -> Size:
    return (*size, 1, 1)[:3]


def legal_sizes(grid: Grid) -> Ints:
    """A row of three sides for every size that the driver must accept, short of absurd padding."""
    return _sizes(grid, tidy=False)


def tidy_sizes(grid: Grid) -> Ints:
    """As `legal_sizes`, but where those are very many, only the ones whose every side has a reason."""
    return _sizes(grid, tidy=grid.limits.max_items > _UNTHINNED_ITEMS)


def _sizes(grid: Grid, *, tidy: bool) -> Ints:
    limits = grid.limits
    if (listed := _listed(grid)) is not None:
        return np.fromiter(chain.from_iterable(map(three_axes, listed)), dtype=np.int64).reshape(-1, 3)
    rows = np.ones((1, 0), dtype=np.int64)
    for extent, axis_limit in zip(three_axes(grid.global_size), three_axes(limits.max_axes), strict=True):
        most = min(axis_limit, limits.max_items)
        if limits.edges == "divide":
            sides = np.array(divisors(extent, most))
        else:
            # Padding can align a side that overhangs the extent, so go on to the next power of two.
            reach = 1 << (extent - 1).bit_length() if limits.edges == "pad" else extent
            sides = np.arange(1, min(most, reach) + 1)
            sides = sides[_is_tidy(sides, extent)] if tidy else sides
        fitting = np.searchsorted(sides, limits.max_items // rows.prod(axis=1), side="right")
        places = np.arange(fitting.sum()) - np.repeat(fitting.cumsum() - fitting, fitting)
        rows = np.column_stack([np.repeat(rows, fitting, axis=0), sides[places]])
    return rows


def _listed(grid: Grid) -> tuple[Size, ...] | None:
    if (required := grid.limits.required) is not None:
        return (required,) if grid.sizes is None or required in grid.sizes else ()
    if grid.sizes is None or grid.has_choice:
        return grid.sizes
    # A pin is the baseline's size, which another variant may not be able to take.
    return tuple(lws for lws in grid.sizes if is_legal(lws, grid.global_size, grid.limits))


def _is_tidy(sides: Ints, extent: int) -> Mask:
    """Sides that divide the extent, cover it tightly in a few groups, or are 1, 3, 5 or 7 times 2**n."""
    covers = -(-extent // np.arange(1, _TIGHT_GROUPS + 1))
    tidy: Mask = (extent % sides == 0) | np.isin(sides, covers) | (sides // (sides & -sides) <= _ODD_FACTOR)
    return tidy


def overhangs(candidate: Candidate, problem: Problem) -> bool:
    """Whether the candidate needs padding or ragged groups."""
    grid = problem.grids[candidate.variant]
    return grid is not None and candidate.lws is not None and not divides(candidate.lws, grid.global_size)


@dataclass(frozen=True, eq=False)
class Space:
    """Explicit sizes across all variants, as arrays with a row for each."""

    grids: tuple[Grid | None, ...]
    variants: Ints
    sides: Ints
    _found: dict[tuple[int, Size], int | None] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, grids: tuple[Grid | None, ...], sizes: Iterable[tuple[int, Ints]]) -> "Space":
        """Joins the sizes of each variant."""
        parts = [(0, np.ones((0, 3), dtype=np.int64)), *sizes]
        variants = np.concatenate([np.full(len(rows), variant) for variant, rows in parts])
        return cls(grids, variants, np.concatenate([rows for _, rows in parts]))

    def __len__(self) -> int:
        return len(self.variants)

    def __getitem__(self, row: int) -> Candidate:
        variant = int(self.variants[row])
        return Candidate(tuple(self.sides[row, : self._axes[variant]].tolist()), variant)

    def find(self, candidate: Candidate) -> int | None:
        return None if candidate.lws is None else self.row_at(candidate.variant, three_axes(candidate.lws))

    def row_at(self, variant: int, sides: Size) -> int | None:
        if (variant, sides) not in self._found:
            self._found[variant, sides] = self._look_up(variant, sides)
        return self._found[variant, sides]

    def _look_up(self, variant: int, sides: Size) -> int | None:
        if not all(side in _SIDES for side in sides):
            return None
        place = int(self._sorted_keys.searchsorted(key := _key(variant, *map(int, sides))))
        return int(self._order[place]) if place < len(self) and self._sorted_keys[place] == key else None

    def nearest(self, candidate: Candidate, among: Mask) -> int:
        """The closest of those rows in shape and group size, of the same variant if there is one."""
        rows = np.flatnonzero(among)
        offsets = self.log_sides[:, rows] - np.log2(three_axes(candidate.lws or (1,)))[:, None]
        distances = (offsets**2).sum(axis=0) + offsets.sum(axis=0) ** 2
        return int(rows[np.argmin(distances + _OTHER_VARIANT * (self.variants[rows] != candidate.variant))])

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
        extents = np.array([three_axes(grid.global_size if grid else (1,)) for grid in self.grids])
        return np.asarray((extents[self.variants] % self.sides).any(axis=1))

    @cached_property
    def _axes(self) -> list[int]:
        return [len(grid.global_size) if grid else 0 for grid in self.grids]

    @cached_property
    def _order(self) -> Rows:
        return np.argsort(_key(self.variants, *self.sides.T), kind="stable")

    @cached_property
    def _sorted_keys(self) -> Ints:
        return _key(self.variants, *self.sides.T)[self._order]


def _key(variant: _Key, x: _Key, y: _Key, z: _Key) -> _Key:
    return ((variant << SIDE_BITS | x) << SIDE_BITS | y) << SIDE_BITS | z
