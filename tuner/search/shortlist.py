"""Cuts a large space down to what a model can weigh cheaply."""

from collections.abc import Iterable

import numpy as np

from tuner.model.sizes import Size, is_legal, three_axes
from tuner.search.features import describe
from tuner.search.problem import Grid
from tuner.search.space import Ints, tidy_sizes

SHORTLIST = 2000
"""Sizes over all variants. Each pick passes over them, and must stay under a millisecond."""
_LANE_WEIGHT = 4
"""The power of the warp fill in a size's merit. Padding is more often harmless than idle lanes are."""
_ALIGNMENT_WEIGHT = 0.03
"""Small, so that alignment only orders sizes that waste about as much."""
_ROUNDING = 1e-9
"""Keeps a power of two in its own octave when the logarithms of its sides add up to a hair more."""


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
