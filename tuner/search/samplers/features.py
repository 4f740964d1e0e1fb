"""Describes sizes by what makes a device run them faster or slower, and keeps the likeliest for a model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tuner.model.sizes import Size, is_legal, three_axes
from tuner.search.grid import Floats, Grid, Ints, Mask, tidy_sizes

_USUAL_WARP = 32
"""NVIDIA's, and between those of the other makers."""
_WIDEST_WARP = 64
"""AMD's. A larger preferred multiple, as CPU drivers give, is no count of lanes."""
_HIDING_WARPS = 4
"""A group of this many warps commonly hides its start-up cost."""
_SECTOR_ITEMS = 8
"""So many floats fill the 32 bytes that a GPU fetches at once."""
_SCHEDULERS = 4
"""A compute unit commonly deals a group's warps out to this many."""
_AMPLE_GROUPS = 8
"""With this many groups for each compute unit, more of them hide no more waiting."""
SHORTLIST = 2000
"""Sizes over all variants. Each pick passes over them, and must stay under a millisecond."""
_LANE_WEIGHT = 4
"""The power of the warp fill in a size's merit. Padding is more often harmless than idle lanes are."""
_ALIGNMENT_WEIGHT = 0.03
"""Small, so that alignment only orders sizes that waste about as much."""
_ROUNDING = 1e-9
"""Keeps a power of two in its own octave when the logarithms of its sides add up to a hair more."""


@dataclass(frozen=True)
class Features:
    """A value for each size. Sides and counts are base-2 logarithms; shares run from 0 to 1."""

    x: Floats
    y: Floats
    z: Floats
    items: Floats
    warp_x: Floats
    """With `warp_y`, the block of the grid that one warp covers, which decides coalescing."""
    warp_y: Floats
    alignment: Floats
    """The power of two in the first side, up to a warp."""
    sector_fill: Floats
    """The same as a share of a sector of memory, or 1 where a group spans whole rows."""
    splits_rows: Floats
    """1 where warps begin in the middle of the group's rows, and those are not whole rows of the grid."""
    whole_planes: Floats
    """1 where the group's planes hold whole warps, or its warps whole planes."""
    power_of_two: Floats
    """1 where the count of items is one."""
    span_x: Floats
    """The share of the first axis that one group covers."""
    warp_fill: Floats
    """The share of lanes that hold a work item."""
    scheduler_fill: Floats
    """The share of a compute unit's schedulers that a group gives a warp to."""
    start_up: Floats
    """The share of a group's start-up cost that each of its warps bears."""
    occupancy: Floats
    """The warps in a group, as a share of those that hide that cost."""
    useful: Floats
    """The share of work items that are not padding. The next two count the padding of one axis."""
    useful_x: Floats
    useful_z: Floats
    wave_fill: Floats
    """The share of compute units that have a group, averaged over the waves of groups."""
    groups_per_unit: Floats
    """Up to the count that is ample."""


def warp_width(grid: Grid) -> int:
    """The preferred multiple, unless the driver names none or one that is too wide for a warp."""
    multiple = grid.limits.preferred_multiple
    return multiple if 1 < multiple <= _WIDEST_WARP else min(_USUAL_WARP, grid.limits.max_items)


def describe(sides: Ints, grid: Grid) -> Features:
    warp, units = warp_width(grid), grid.limits.compute_units
    extents = np.array(three_axes(grid.global_size), dtype=np.float64)[:, None]
    lengths = np.ascontiguousarray(sides.T, dtype=np.float64)
    items = lengths.prod(axis=0)
    groups_along = np.ceil(extents / lengths)
    groups, warps = groups_along.prod(axis=0), np.ceil(items / warp)
    useful = extents / (groups_along * lengths)
    x, y, z = np.log2(lengths)
    warp_x, warp_xy = np.minimum([x, x + y], np.log2(warp))
    aligned, spans_rows = sides[:, 0] & -sides[:, 0], lengths[0] == extents[0]

    def tiles_warps(count: Floats) -> Mask:
        return np.asarray((count % warp == 0) | (warp % count == 0))

    return Features(
        x=x,
        y=y,
        z=z,
        items=x + y + z,
        warp_x=warp_x,
        warp_y=warp_xy - warp_x,
        alignment=np.log2(np.minimum(aligned, warp)),
        sector_fill=np.where(spans_rows, 1, np.minimum(aligned / _SECTOR_ITEMS, 1)),
        splits_rows=np.where(spans_rows | tiles_warps(lengths[0]), 0.0, 1.0),
        whole_planes=np.where(tiles_warps(lengths[0] * lengths[1]), 1.0, 0.0),
        power_of_two=np.where((sides & (sides - 1)).any(axis=1), 0.0, 1.0),
        span_x=np.minimum(lengths[0] / extents[0], 1),
        warp_fill=items / (warps * warp),
        scheduler_fill=warps / (np.ceil(warps / _SCHEDULERS) * _SCHEDULERS),
        start_up=1 / warps,
        occupancy=np.minimum(items / min(_HIDING_WARPS * warp, items.max(initial=1)), 1),
        useful=useful.prod(axis=0),
        useful_x=useful[0],
        useful_z=useful[2],
        wave_fill=groups / (np.ceil(groups / units) * units),
        groups_per_unit=np.log2(np.minimum(groups / units, _AMPLE_GROUPS)),
    )


def shortlist(grid: Grid, most: int, wanted: Iterable[Size]) -> Ints:
    """The `most` sizes that waste least, shared evenly among octaves of group size, and the wanted ones."""
    sides = tidy_sizes(grid)
    if not grid.has_choice:
        return sides
    if len(sides) > most:
        features = describe(sides, grid)
        # Idle lanes and padding can both be harmless, but seldom together.
        merit = features.warp_fill**_LANE_WEIGHT * features.useful + _ALIGNMENT_WEIGHT * features.alignment
        octaves = np.ceil(features.items - _ROUNDING)
        order = np.lexsort((-merit, octaves))
        ranks = np.arange(len(order)) - np.searchsorted(octaves[order], octaves[order])
        sides = sides[np.sort(order[np.argsort(ranks, kind="stable")[:most]])]
    for lws in wanted:
        on_offer = is_legal(lws, grid.global_size, grid.limits) if grid.sizes is None else lws in grid.sizes
        if on_offer and not (sides == three_axes(lws)).all(axis=1).any():
            sides = np.vstack([sides, three_axes(lws)])
    return sides
