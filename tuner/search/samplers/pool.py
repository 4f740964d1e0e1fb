"""The points of a space of macros that a sampler gets to weigh: all of them, or a part around the leaders."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil

import numpy as np

from tuner.model.config import Config, Variant
from tuner.model.sizes import Limits, three_axes
from tuner.search.grid import (
    FEW_SIZES,
    Floats,
    Grid,
    Ints,
    divisors_of_any,
    legal_sizes,
    sizes_within,
    tidy_sizes,
)
from tuner.search.samplers.candidates import Candidates
from tuner.search.samplers.features import warp_width
from tuner.search.space import Space

MODELLED_POINTS = 20_000
"""Each pick passes over them, and must stay at a few milliseconds."""
SWEPT_POINTS = 1_000_000
"""For an exhaustive search. At a build each, so many take a day or more."""

_LOOKS_PER_POINT = 50
"""Pairs of a variant and a size that may be held against the restrictions, for each point of a pool."""
_CHUNK = 1 << 18
_VARIANTS_PER_DRAW = 500
"""So many share one draw of sizes."""
_SIZES_OF_A_LEADER, _SIZES_OF_A_NEIGHBOUR = 200, 6
_CHANCE_SHARE = 0.25
"""Of a pool's limit, for points picked by chance. A part is drawn anew often, so it need not be large."""
_SIZE_AVERSION = 2
"""Each unit of its penalty makes a size e to this power less likely to be drawn."""
_NEIGHBOURS = 600
_KEPT_LEVEL = 0.7
"""The chance that a mutation leaves a macro as it is."""
_USUAL_ITEMS = 128
_IDLE_WEIGHT, _ODD_WEIGHT, _OCTAVE_WEIGHT = 2.0, 1.0, 0.15
"""In a size's penalty: for its idle lanes, a side that is no power of two, and a squared octave of items."""


def size_penalty(sides: Ints, grid: Grid) -> Floats:
    """How unlikely each size is to be the best, before anything is timed. A unit is one odd side."""
    items, warp = sides.prod(axis=-1), warp_width(grid)
    idle = 1 - items / (-(-items // warp) * warp)
    odd_sides = (sides & (sides - 1) > 0).sum(axis=-1)
    # From a quarter of the usual size to four times it, nothing is unusual.
    octaves = np.maximum(np.abs(np.log2(items / _USUAL_ITEMS)) - 2, 0)
    return np.asarray(_IDLE_WEIGHT * idle + _ODD_WEIGHT * odd_sides + _OCTAVE_WEIGHT * octaves**2)


class Pool:
    """Holds every variant to the limits of `grid`, the baseline's."""

    def __init__(self, space: Space, grid: Grid, most: int, seed: int) -> None:
        assert space.choices is not None
        self._space, self._choices, self.grid, self._most = space, space.choices, grid, most
        self._random = np.random.default_rng(seed)
        self._is_tidy = most <= MODELLED_POINTS
        self._most_looks, self._is_too_large = most * _LOOKS_PER_POINT, False
        self.is_whole = False
        """Whether the latest draw held every point."""

    def draw(self, kept: Sequence[Config], around: Sequence[Variant]) -> Candidates:
        """Those of `kept` that are on offer, and as many others as fit."""
        leaders = list(map(self._number, around))
        grid, axes = self.grid, len(self.grid.global_size)
        if grid.sizes == ():
            self.is_whole = len(self._choices) <= self._most
            known = np.array([*leaders, *(self._number(each.variant) for each in kept)], np.int64)
            variants = np.union1d(known, np.append(self._near(leaders), self._by_chance(self._most)))
            ones = np.ones((len(variants), 3), np.int64)
            return Candidates(self._space, variants, ones, ones, 0)
        variants, sides = self._points(leaders)
        if len(variants) < FEW_SIZES and self._is_tidy and self._is_free:
            self._is_tidy = False
            del self._sizes
            variants, sides = self._points(leaders)
        if kept := [each for each in kept if each.lws and (grid.sizes is None or each.lws in grid.sizes)]:
            variants = np.concatenate([variants, [self._number(each.variant) for each in kept]])
            sides = np.vstack([sides, [three_axes(each.lws or ()) for each in kept]])
        extents = self._choices.admit(variants, sides)[1]
        return Candidates(self._space, variants, sides, extents, axes).distinct()

    def _number(self, variant: Variant) -> int:
        number = self._choices.number_of(variant.macros)
        assert number is not None
        return number

    @property
    def _is_free(self) -> bool:
        return self.grid.sizes is None and not self._choices.local_sizes and not self.grid.limits.required

    @cached_property
    def _sizes(self) -> Ints:
        """All that some variant may take."""
        grid, limits = self.grid, self.grid.limits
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
        sizes, count = self._sizes, len(self._choices)
        self.is_whole = not len(sizes)
        if self.is_whole:
            return np.zeros(0, np.int64), sizes
        if not self._is_too_large and count * len(sizes) <= self._most_looks:
            whole = self._allowed(np.arange(count), len(sizes), self._most + 1)
            self._is_too_large = len(whole[0]) > self._most
            if not self._is_too_large:
                self.is_whole = True
                return whole
        probes = np.append(self._by_chance(max(1, _CHUNK // 8 // len(sizes))), 0)
        density = (len(self._allowed(probes, len(sizes), _CHUNK)[0]) + 1) / (len(probes) * len(sizes))
        wanted = round(self._most * (_CHANCE_SHARE if self._most <= MODELLED_POINTS else 1))
        parts = []
        for variants, each in (
            (np.array(leaders, np.int64), _SIZES_OF_A_LEADER),
            (self._near(leaders), _SIZES_OF_A_NEIGHBOUR),
            (self._by_chance(wanted), max(2, wanted / count)),
        ):
            drawn = min(len(sizes), ceil(each / density))
            parts.append(self._allowed(variants[: max(1, self._most_looks // 5 // drawn)], drawn, wanted))
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _allowed(self, variants: Ints, drawn: int, enough: int) -> tuple[Ints, Ints]:
        """The allowed points among the variants at so many sizes, until there are enough."""
        odd, step = (
            size_penalty(self._sizes, self.grid),
            max(1, min(_VARIANTS_PER_DRAW, _CHUNK // max(1, drawn))),
        )
        if drawn == len(odd):
            step = max(1, min(_CHUNK, 4 * enough) // max(1, drawn))
        found_variants, found_sides, count = [variants[:0]], [self._sizes[:0]], 0
        for begin in range(0, len(variants), step):
            some, sizes = variants[begin : begin + step], self._sizes
            if drawn < len(odd):
                penalties = _SIZE_AVERSION * odd - self._random.gumbel(size=len(odd))
                sizes = sizes[np.argpartition(penalties, drawn)[:drawn]]
            allowed, extents = self._choices.admit(some[:, None], sizes)
            if self.grid.limits.edges == "divide":
                for axis in range(len(self.grid.global_size)):
                    allowed &= extents[..., axis] % sizes[:, axis] == 0
            rows, columns = np.nonzero(allowed)
            found_variants.append(some[rows])
            found_sides.append(sizes[columns])
            if (count := count + len(rows)) >= enough:
                break
        return np.concatenate(found_variants)[:enough], np.concatenate(found_sides)[:enough]

    def _by_chance(self, most: int) -> Ints:
        count = len(self._choices)
        return self._random.choice(count, min(count, most), replace=False)

    def _near(self, leaders: Sequence[int]) -> Ints:
        variants = np.array(leaders, np.int64)
        if not len(variants) or len(self._choices) == 1:
            return variants
        return _first_of_each(self._neighbours(variants))[:_NEIGHBOURS]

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
