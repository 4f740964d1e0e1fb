"""The legal sizes of one variant, and the part of them that is worth modelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tuner.model.sizes import Limits, Size, divisors, is_legal, three_axes

Ints = NDArray[np.int64]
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


@dataclass(frozen=True)
class Grid:
    """The global size and limits of one variant."""

    global_size: Size
    limits: Limits
    sizes: tuple[Size, ...] | None = None
    """The only sizes on offer, as in a recording or under a pin. None means every legal one."""
    default_allowed: bool = True
    """False where the kernel must be told its size, so that the driver's default is no candidate."""

    def pinned_to(self, lws: Size | None) -> "Grid":
        """This variant with only that size on offer, or for None only the driver's default."""
        return replace(self, sizes=() if lws is None else (lws,), default_allowed=lws is None)

    @property
    def has_choice(self) -> bool:
        """Whether there may be several explicit sizes to choose from."""
        return self.sizes is None or len(self.sizes) > 1

    def offers(self, lws: Size | None) -> bool:
        if lws is None:
            return self.default_allowed and self.limits.required is None
        return is_legal(lws, self.global_size, self.limits) and (self.sizes is None or lws in self.sizes)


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
    return tuple(sides[np.argmin(size_distances(np.log2(sides.T), lws)), : len(lws)].tolist())


def size_distances(log_sides: Floats, lws: Size) -> Floats:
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
