"""The legal sizes of a launch, and the part of them that is worth modelling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tuner.model.sizes import Limits, Size, divides, divisors, is_legal, three_axes
from tuner.model.trial import Candidate
from tuner.search.problem import Dimensions, Grid, Problem
from tuner.search.problem import Ints as Ints

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

_UNTHINNED_ITEMS = 256
"""Up to this limit on a group there are some thousands of padded sizes, and beyond it up to millions."""
_TIGHT_GROUPS = 4
"""A side that covers its axis in at most this many groups wastes little, however odd it is."""
_ODD_FACTOR = 7
"""Sides with no larger odd factor lie at most a quarter apart, and are still partly aligned."""
FEW_SIZES = 64
"""If fewer tidy sizes meet the restrictions, these may be asking for odd ones."""
_OTHER_VARIANT = 1e4
"""Farther than any two sizes lie apart."""
SIDE_BITS = 16
"""For each side in a row's sort key. Even CPU drivers stop at about 8,192 items."""
_SIDES = range(1, 1 << SIDE_BITS)


def legal_sizes(grid: Grid) -> Ints:
    """A row of three sides for every size that the driver must accept, short of absurd padding."""
    return _sizes(grid, tidy=False)


def tidy_sizes(grid: Grid) -> Ints:
    """As `legal_sizes`, but where those are very many, only the ones whose every side has a reason."""
    return _sizes(grid, tidy=grid.limits.max_items > _UNTHINNED_ITEMS)


def sizes_within(
    grid: Grid, admits: Callable[[Ints], Mask] | None = None, *, every_size: bool = False
) -> Ints:
    """The legal sizes that pass the test: only the tidy ones, if that leaves enough."""
    for sizes in (legal_sizes,) if every_size else (tidy_sizes, legal_sizes):
        rows = sizes(grid)
        rows = rows[are_legal(rows, grid)]
        rows = rows[admits(rows)] if admits and len(rows) else rows
        if len(rows) >= FEW_SIZES:
            break
    return rows


def nearest_size(lws: Size, sides: Ints) -> Size:
    """The closest of those rows in shape and group size."""
    return tuple(sides[np.argmin(_distances(np.log2(sides.T), lws)), : len(lws)].tolist())


def _distances(log_sides: Floats, lws: Size) -> Floats:
    offsets = log_sides - np.log2(three_axes(lws))[:, None]
    return np.asarray((offsets**2).sum(axis=0) + offsets.sum(axis=0) ** 2)


def are_legal(sides: Ints, grid: Grid) -> Mask:
    limits = grid.limits
    legal = (sides.prod(axis=1) <= limits.max_items) & (sides <= three_axes(limits.max_axes)).all(axis=1)
    if limits.edges == "divide":
        legal &= ~(three_axes(grid.global_size) % sides).any(axis=1)
    return np.asarray(legal)


def _sizes(grid: Grid, *, tidy: bool) -> Ints:
    limits = grid.limits
    if (listed := _listed(grid)) is not None:
        return np.fromiter(chain.from_iterable(map(three_axes, listed)), dtype=np.int64).reshape(-1, 3)
    by_axis = []
    for extent, axis_limit in zip(three_axes(grid.global_size), three_axes(limits.max_axes), strict=True):
        most = min(axis_limit, limits.max_items)
        if limits.edges == "divide":
            sides = np.array(divisors(extent, most))
        else:
            # Padding can align a side that overhangs the extent, so go on to the next power of two.
            reach = 1 << (extent - 1).bit_length() if limits.edges == "pad" else extent
            sides = np.arange(1, min(most, reach) + 1)
            sides = sides[_is_tidy(sides, extent)] if tidy else sides
        by_axis.append(sides)
    return _combined(by_axis, limits.max_items)


def divisors_of_any(extents: Ints, limits: Limits) -> Ints:
    """The sizes within the limits of which each side divides that axis of one of these global sizes."""
    by_axis = []
    for column, axis_limit in zip(extents.T, three_axes(limits.max_axes), strict=True):
        sides = np.arange(1, min(axis_limit, limits.max_items) + 1)
        by_axis.append(sides[(np.unique(column)[:, None] % sides == 0).any(axis=0)])
    return _combined(by_axis, limits.max_items)


def _combined(by_axis: Sequence[Ints], max_items: int) -> Ints:
    rows = np.ones((1, 0), dtype=np.int64)
    for sides in by_axis:
        fitting = np.searchsorted(sides, max_items // rows.prod(axis=1), side="right")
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
    if candidate.lws is None:
        return False
    if problem.choices and problem.unbuilt:
        sides = np.array([three_axes(candidate.lws)])
        return bool((problem.choices.admit(np.array([candidate.variant]), sides)[1] % sides).any())
    return not divides(candidate.lws, problem.grids[candidate.variant].global_size)


@dataclass(frozen=True, eq=False)
class Space:
    """Pairs of a variant and a size, as arrays with a row for each."""

    variants: Ints
    sides: Ints
    extents: Ints
    """The global size."""
    axes: int
    """0 where every row leaves its size to the driver."""
    labels: int = 1
    """How many variants there are, where no `choices` describe them."""
    choices: Dimensions | None = None
    _found: dict[tuple[int, Size], int | None] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, problem: Problem, sizes: Mapping[int, Ints]) -> "Space":
        """Joins the sizes of each variant."""
        counts, grids = [len(rows) for rows in sizes.values()], problem.grids
        return cls(
            np.repeat(list(sizes), counts),
            np.concatenate(list(sizes.values())),
            np.repeat([three_axes(grids[variant].global_size) for variant in sizes], counts, axis=0),
            max(len(grid.global_size) for grid in grids.values()),
            max(grids) + 1,
            problem.choices,
        )

    def __len__(self) -> int:
        return len(self.variants)

    def __getitem__(self, row: int) -> Candidate:
        return Candidate(tuple(self.sides[row, : self.axes].tolist()) or None, int(self.variants[row]))

    def part(self, rows: Rows) -> "Space":
        return replace(self, variants=self.variants[rows], sides=self.sides[rows], extents=self.extents[rows])

    def distinct_rows(self) -> Rows:
        return self._order[np.flatnonzero(np.diff(self._sorted_keys, prepend=-1))]

    def find(self, candidate: Candidate) -> int | None:
        if candidate.batch_modifier or (candidate.lws is None) != (self.axes == 0):
            return None
        return self.row_at(candidate.variant, three_axes(candidate.lws or (1,)))

    def row_at(self, variant: int, sides: Size) -> int | None:
        if (variant, sides) not in self._found:
            self._found[variant, sides] = self._look_up(variant, sides)
        return self._found[variant, sides]

    def _look_up(self, variant: int, sides: Size) -> int | None:
        if not all(side in _SIDES for side in sides):
            return None
        size = int(self._size_keys.searchsorted(key := int(_size_key(np.array(sides, np.int64)))))
        if size == len(self._size_keys) or self._size_keys[size] != key:
            return None
        place = int(self._sorted_keys.searchsorted(key := variant * len(self._size_keys) + size))
        return int(self._order[place]) if place < len(self) and self._sorted_keys[place] == key else None

    def nearest(self, candidate: Candidate, among: Mask) -> int:
        """The closest of those rows in shape and group size, of the same variant if there is one."""
        return self.nearest_to(candidate.lws, self.variants != candidate.variant, among)

    def nearest_to(self, lws: Size | None, differences: Mask | Ints, among: Mask) -> int:
        """The closest to that size, of those rows that have the fewest other differences."""
        rows = np.flatnonzero(among)
        distances = _distances(self.log_sides[:, rows], lws or (1,))
        return int(rows[np.argmin(distances + _OTHER_VARIANT * differences[rows])])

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
