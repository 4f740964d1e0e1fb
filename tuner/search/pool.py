"""The points of a space of macros that a sampler gets to weigh: all of them, or a part around the leaders."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tuner.model.sizes import Limits
from tuner.model.trial import Candidate
from tuner.search.features import warp_width
from tuner.search.problem import Dimensions, Grid
from tuner.search.space import (
    FEW_SIZES,
    Floats,
    Ints,
    Mask,
    Space,
    divisors_of_any,
    legal_sizes,
    sizes_within,
    three_axes,
    tidy_sizes,
)

MODELLED_POINTS = 20_000
"""Each pick passes over them, and must stay at a few milliseconds."""
SWEPT_POINTS = 1_000_000
"""For the samplers without a model. At a build each, so many take a day or more."""

_LOOKS_PER_POINT = 50
"""Pairs of a variant and a size that may be held against the restrictions, for each point of a pool."""
_CHUNK = 1 << 19
_LEAST_VARIANTS = 64
_SIZES_OF_A_LEADER, _SIZES_OF_A_NEIGHBOUR, _SIZES_OF_THE_REST = 400, 12, 2
_NEIGHBOURS = 600
_KEPT_LEVEL = 0.7
"""The chance that a mutation leaves a macro as it is."""
_USUAL_ITEMS = 128
_IDLE_WEIGHT, _ODD_WEIGHT, _OCTAVE_WEIGHT = 2.0, 1.0, 0.15
"""In a size's oddness: for its idle lanes, a side that is no power of two, and a squared octave of items."""


def oddness(sides: Ints, grid: Grid) -> Floats:
    """How unlikely each size is to be the best, before anything is timed. A unit is one odd side."""
    items, warp = sides.prod(axis=-1), warp_width(grid)
    idle = 1 - items / (-(-items // warp) * warp)
    odd_sides = (sides & (sides - 1) > 0).sum(axis=-1)
    # From a quarter of the usual size to four times it, nothing is unusual.
    octaves = np.maximum(np.abs(np.log2(items / _USUAL_ITEMS)) - 2, 0)
    return np.asarray(_IDLE_WEIGHT * idle + _ODD_WEIGHT * odd_sides + _OCTAVE_WEIGHT * octaves**2)


class Pool:
    """Holds every variant to the limits of `grid`, the baseline's."""

    def __init__(self, choices: Dimensions, grid: Grid, most: int, seed: int) -> None:
        self._choices, self._grid, self._most = choices, grid, most
        self._random = np.random.default_rng(seed)
        self._is_tidy = most <= MODELLED_POINTS
        self.is_whole = False
        """Whether the latest draw held every point."""

    def draw(self, kept: Sequence[Candidate], leaders: Sequence[int] = ()) -> Space:
        """Those of `kept` that are on offer, and as many others as fit. `leaders` are variants."""
        grid, axes = self._grid, len(self._grid.global_size)
        if grid.sizes == ():
            variants = self._variants(leaders, self._most)[0]
            self.is_whole = len(variants) == len(self._choices)
            variants = np.union1d(variants, [each.variant for each in kept]).astype(np.int64)
            ones = np.ones((len(variants), 3), np.int64)
            return Space(variants, ones, ones, 0, choices=self._choices)
        variants, sides = self._points(leaders)
        if len(variants) < FEW_SIZES and self._is_tidy and self._is_free:
            self._is_tidy = False
            del self._sizes
            variants, sides = self._points(leaders)
        if kept := [each for each in kept if each.lws and (grid.sizes is None or each.lws in grid.sizes)]:
            variants = np.concatenate([variants, [each.variant for each in kept]])
            sides = np.vstack([sides, [three_axes(each.lws or ()) for each in kept]])
        space = Space(variants, sides, self._choices.admit(variants, sides)[1], axes, choices=self._choices)
        return space.part(space.distinct_rows())

    @property
    def _is_free(self) -> bool:
        return self._grid.sizes is None and not self._choices.local_sizes and not self._grid.limits.required

    @cached_property
    def _sizes(self) -> Ints:
        """All that some variant may take."""
        grid, limits = self._grid, self._grid.limits
        if not self._is_free:
            listed = grid.sizes or self._choices.local_sizes
            # Whether a size divides depends on the variant.
            return sizes_within(replace(grid, sizes=listed, limits=_padded(limits)))
        variants = self._random.integers(len(self._choices), size=_NEIGHBOURS)
        extents = self._choices.admit(np.append(variants, 0), np.ones(3, np.int64))[1]
        if limits.edges == "divide" and not self._choices.global_follows_size:
            return divisors_of_any(extents, limits)
        axes = len(grid.global_size)
        widest = (
            (limits.max_items,) * axes if self._choices.global_follows_size else extents.max(axis=0)[:axes]
        )
        grid = replace(grid, global_size=tuple(map(int, widest)), limits=_padded(limits))
        return tidy_sizes(grid) if self._is_tidy else legal_sizes(grid)

    def _points(self, leaders: Sequence[int]) -> tuple[Ints, Ints]:
        sizes = self._sizes
        most_looks = max(self._most * _LOOKS_PER_POINT, 4 * _CHUNK)
        most_variants = min(self._most, max(_LEAST_VARIANTS, most_looks // max(1, len(sizes))))
        variants, near = self._variants(leaders, most_variants)
        found, count = [np.zeros((2, 0), np.int64)], 0
        # The leaders come first, so only chance variants are lost by stopping early.
        step, done = max(1, _CHUNK // max(1, len(sizes))), 0
        while done < len(variants) and count <= max(self._most, _CHUNK):
            rows, columns = np.nonzero(self._allowed(variants[done : done + step], sizes))
            found.append(np.array([rows + done, columns]))
            done, count = done + step, count + len(rows)
        rows, columns = np.concatenate(found, axis=1)
        self.is_whole = done >= len(self._choices) == len(variants) and count <= self._most
        if count > self._most:
            quotas = np.full(len(variants), _SIZES_OF_THE_REST)
            quotas[:near], quotas[: len(leaders)] = _SIZES_OF_A_NEIGHBOUR, _SIZES_OF_A_LEADER
            keep = self._thinned(rows, oddness(sizes, self._grid)[columns], quotas)
            rows, columns = rows[keep], columns[keep]
        return variants[rows], sizes[columns]

    def _allowed(self, variants: Ints, sizes: Ints) -> Mask:
        allowed, extents = self._choices.admit(variants[:, None], sizes)
        if self._grid.limits.edges == "divide":
            for axis in range(len(self._grid.global_size)):
                allowed &= extents[..., axis] % sizes[:, axis] == 0
        return allowed

    def _thinned(self, rows: Ints, odd: Floats, quotas: Ints) -> Ints:
        """Places of `most` points, shared among the rows by their quotas. Odd sizes are the less likely."""
        merit = self._random.gumbel(size=len(rows)) - 2 * odd
        order = np.argsort(rows + (merit.max() - merit) / (np.ptp(merit) + 1))
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return np.sort(order[np.argpartition(ranks / quotas[rows], self._most)[: self._most]])

    def _variants(self, leaders: Sequence[int], most: int) -> tuple[Ints, int]:
        """The leaders, their neighbours and then others by chance; and how many come before those."""
        near = np.array(leaders, np.int64)
        if len(near) and len(self._choices) > 1:
            near = np.concatenate([near, self._neighbours(near)])
        near = _first_of_each(near)[: min(_NEIGHBOURS, most // 2 + len(leaders))]
        count = len(self._choices)
        others = self._random.choice(count, min(count, most), replace=False)
        return _first_of_each(np.concatenate([near, others]))[: max(most, len(near))], len(near)

    def _neighbours(self, leaders: Ints) -> Ints:
        """All that differ from a leader in one macro, then mutations, which get past coupled macros."""
        levels = self._choices.levels(leaders)
        counts = [len(self._choices.macros[name]) for name in levels]
        parents = np.array(list(levels.values())).T
        steps = []
        for parent in parents:
            for macro, count in enumerate(counts):
                values = self._random.permutation(count)[: _NEIGHBOURS // len(counts) // len(parents) + 1]
                steps.append(np.where(np.arange(len(counts)) == macro, values[:, None], parent))
        children = parents[self._random.integers(len(parents), size=8 * _NEIGHBOURS)]
        changed = self._random.integers(counts, size=children.shape)
        steps.append(np.where(self._random.random(children.shape) < _KEPT_LEVEL, children, changed))
        variants = self._choices.variants_at(dict(zip(levels, np.concatenate(steps).T, strict=True)))
        return variants[variants >= 0]


def _padded(limits: Limits) -> Limits:
    return replace(limits, edges="pad")


def _first_of_each(variants: Ints) -> Ints:
    return variants[np.sort(np.unique(variants, return_index=True)[1])]
