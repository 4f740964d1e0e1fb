"""Describes sizes by what makes a device run them faster or slower."""

from dataclasses import dataclass

import numpy as np

from tuner.search.problem import Grid
from tuner.search.space import Floats, Ints, three_axes

_USUAL_WARP = 32
"""NVIDIA's, and between those of the other makers."""
_WIDEST_WARP = 64
"""AMD's. A larger preferred multiple, as CPU drivers give, is no count of lanes."""
_HIDING_WARPS = 4
"""A group of this many warps commonly hides its start-up cost."""


@dataclass(frozen=True)
class Features:
    """A value for each size. Sides and counts are base-2 logarithms; shares run from 0 to 1."""

    x: Floats
    y: Floats
    z: Floats
    items: Floats
    warp_x: Floats
    """With `warp_y` and `warp_z`, the block of the grid that one warp covers, which decides coalescing."""
    warp_y: Floats
    warp_z: Floats
    alignment: Floats
    """The power of two in the first side, up to a warp."""
    warp_fill: Floats
    """The share of lanes that hold a work item."""
    useful: Floats
    """The share of work items that are not padding."""
    wave_fill: Floats
    """The share of compute units that have a group, averaged over the waves of groups."""
    occupancy: Floats
    """The warps in a group, as a share of those that hide its start-up cost."""


def warp_width(grid: Grid) -> int:
    """The preferred multiple, unless the driver names none or one that is too wide for a warp."""
    multiple = grid.limits.preferred_multiple
    return multiple if 1 < multiple <= _WIDEST_WARP else min(_USUAL_WARP, grid.limits.max_items)


def describe(sides: Ints, grid: Grid) -> Features:
    warp, units = warp_width(grid), grid.limits.compute_units
    extents = np.array(three_axes(grid.global_size), dtype=np.float64)[:, None]
    lengths = np.ascontiguousarray(sides.T, dtype=np.float64)
    items = lengths.prod(axis=0)
    groups, warps = np.ceil(extents / lengths).prod(axis=0), np.ceil(items / warp)
    x, y, z = np.log2(lengths)
    warp_x, warp_xy, warp_xyz = np.minimum([x, x + y, x + y + z], np.log2(warp))
    return Features(
        x=x,
        y=y,
        z=z,
        items=x + y + z,
        warp_x=warp_x,
        warp_y=warp_xy - warp_x,
        warp_z=warp_xyz - warp_xy,
        alignment=np.log2(np.minimum(sides[:, 0] & -sides[:, 0], warp)),
        warp_fill=items / (warps * warp),
        useful=extents.prod() / (groups * items),
        wave_fill=groups / (np.ceil(groups / units) * units),
        occupancy=np.minimum(items / min(_HIDING_WARPS * warp, items.max(initial=1)), 1),
    )
