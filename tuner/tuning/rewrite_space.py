"""Which transforms are worth a build: a few to open with, and then the neighbours of whichever leads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import prod

from tuner.clsource.built_ins import GLOBAL_SIZE_READERS
from tuner.clsource.rewriting import KernelSource, Layout
from tuner.clsource.rewriting.transforms import (
    FixSize,
    FoldIntegers,
    KeepOrder,
    Remap,
    Restrict,
    Unroll,
    combine,
    find,
    transformed,
    without,
)
from tuner.heuristics import Subject, propose
from tuner.measure.task import Setup
from tuner.model.config import Config, Transforms
from tuner.model.sizes import Size, divides, make_legal
from tuner.model.target import Target
from tuner.search.grid import Grid

_FIRST_ITEMS, _MOST_ITEMS = 4, 16
_FIRST_UNROLL, _LEAST_UNROLL = 64, 8
"""NVIDIA unrolls a plain loop of known length by 16 unasked."""
_MOST_COPIES = 64
"""Of a loop's body, over all of a work item's items. With 2,048, one build for NVIDIA took half a minute."""
_LEAST_ITEMS_PER_UNIT = 64
"""Several items for each work item cannot pay if that leaves the device's units short of work."""
_MOST_WORK_ITEMS = 2**31
"""A remapped kernel counts them in 32 bits."""


@dataclass(frozen=True)
class Allowed:
    """What the kernel's safety and its rounding leave to a rewrite."""

    any_size: bool = True
    """Its work items may be dealt out to other groups."""
    padding: bool = False
    """The original guards its edges."""
    keeps_order: bool = False
    """Every rewrite must, and none may unroll: Intel's compiler reorders a sum that is unrolled in part."""
    constants: bool = True
    """Integers may become constants: arguments, sizes, and the counters of unrolled loops."""


class RewriteSpace:
    """The search's `Neighbourhood`."""

    def __init__(
        self, kernel: KernelSource, setup: Setup, allowed: Allowed, target: Target, rounds: int
    ) -> None:
        self._kernel, self._setup, self._allowed, self._target = kernel, setup, allowed, target
        self.rounds = rounds
        parts, extents, lws = kernel.parts, kernel.known.extents, setup.baseline.lws
        self._long_axes = [axis for axis, extent in enumerate(extents) if extent > 1]
        may_remap = (
            parts.for_any_item is not None
            and allowed.any_size
            and (allowed.constants or parts.built_ins.isdisjoint(GLOBAL_SIZE_READERS))
            and prod(extents) < _MOST_WORK_ITEMS
        )
        is_whole = lws is not None and (allowed.padding or divides(lws, setup.grid.global_size))
        self._fix_size = FixSize() if may_remap or (is_whole and allowed.constants) else None
        self._specialised = self._effective(
            combine(
                Remap(Layout()) if may_remap else self._fix_size,
                FoldIntegers() if allowed.constants else None,
                Restrict(),
                KeepOrder() if allowed.keeps_order else None,
            )
        )

    def around(self, leader: Config) -> dict[Config, Grid]:
        offers = (
            self._neighbours(leader.transforms) if leader.transforms else self._first_round(self._specialised)
        )
        return self._placed(offers, leader)

    def safer(self) -> dict[Config, Grid]:
        """For when the opening changed the outputs. Layouts alone leave each item's arithmetic as it was."""
        halves = [without(self._specialised, FoldIntegers), without(self._specialised, Restrict)]
        bare = without(self._specialised, FoldIntegers, Restrict)
        return self._placed([*halves, *self._first_round(bare)], self._setup.baseline)

    def pinned(self, lws: Size | None, global_size: Size) -> Grid:
        """Such a size has run, whatever limit the driver claims."""
        grid = self._free(global_size)
        most = max(grid.limits.max_items, prod(lws or ()))
        return replace(grid, limits=replace(grid.limits, max_items=most)).pinned_to(lws)

    def _first_round(self, base: Transforms) -> Iterator[Transforms]:
        """The first round. A new transform is offered here, beside `base` or as a part of `_specialised`."""
        yield base
        yield combine(*base, Unroll(_FIRST_UNROLL))
        if remap := find(base, Remap):
            for layout in (*self._reordered(remap.layout), *self._coarsened(remap.layout)):
                yield combine(*base, Remap(layout))

    def _neighbours(self, leader: Transforms) -> Iterator[Transforms]:
        remap, unroll = find(leader, Remap), find(leader, Unroll)
        # Knowing the size, a compiler can spend more registers, and those are what unrolling needs.
        yield (sized := combine(*leader, self._fix_size))
        factor = unroll.factor // 2 if unroll else _FIRST_UNROLL // (remap.layout.items if remap else 1)
        if factor >= _LEAST_UNROLL:
            yield combine(*sized, Unroll(factor))
        for layout in self._layouts_near(remap.layout) if remap else ():
            bounded = unroll and Unroll(min(unroll.factor, _MOST_COPIES // layout.items))
            yield combine(*without(leader, FixSize), Remap(layout), bounded)

    def _layouts_near(self, layout: Layout) -> Iterator[Layout]:
        if layout.items > 1:
            yield from (
                replace(layout, items=items) for items in (2 * layout.items, layout.items // 2) if items > 1
            )
        else:
            yield from self._coarsened(layout)
        if (layout.order, layout.is_flat) == (Layout.order, False):
            yield from self._reordered(layout)

    def _reordered(self, layout: Layout) -> Iterator[Layout]:
        if len(self._long_axes) > 1:
            yield replace(layout, is_flat=True)
        for axis in self._long_axes[1:]:
            order = list(Layout.order)
            order[self._long_axes[0]], order[axis] = axis, self._long_axes[0]
            yield replace(layout, order=tuple(order))

    def _coarsened(self, layout: Layout) -> Iterator[Layout]:
        for axis in self._long_axes:
            yield replace(layout, items=_FIRST_ITEMS, axis=axis)
        # Along the axis that a warp runs on, a stride keeps each load together.
        for axis in [axis for axis in layout.order if axis in self._long_axes][:1]:
            yield replace(layout, items=_FIRST_ITEMS, axis=axis, is_adjacent=False)

    def _placed(self, offers: Iterable[Transforms], near: Config) -> dict[Config, Grid]:
        """`near` lends its size to each, to start from or to be built for."""
        placed = {}
        for transforms in filter(self._is_useful, dict.fromkeys(map(self._effective, offers))):
            start = Config(near.lws, transforms=transforms)
            kernel = transformed(self._kernel, start)
            if kernel.layout and not find(transforms, FixSize):
                grid = self._free(kernel.grid)
                placed[replace(start, lws=self._first_size(kernel.layout, grid, near))] = grid
            else:
                placed[start] = self.pinned(
                    near.lws, kernel.grid if kernel.layout else self._setup.grid.global_size
                )
        return placed

    def _effective(self, transforms: Transforms) -> Transforms:
        """Less those that find nothing to do in this kernel."""
        return tuple(
            each for each in transforms if transformed(self._kernel, Config(None, transforms=(each,))).steps
        )

    def _is_useful(self, transforms: Transforms) -> bool:
        may_unroll = self._allowed.constants and not self._allowed.keeps_order
        if not without(transforms, KeepOrder) or (find(transforms, Unroll) and not may_unroll):
            return False
        if (remap := find(transforms, Remap)) is None or (layout := remap.layout).items == 1:
            return True
        extents, units = self._kernel.known.extents, self._setup.grid.limits.compute_units
        is_busy = prod(extents) // layout.items >= _LEAST_ITEMS_PER_UNIT * units
        return is_busy and layout.items <= min(_MOST_ITEMS, extents[layout.axis])

    def _free(self, global_size: Size) -> Grid:
        limits = replace(self._setup.grid.limits, edges="pad", required=None)
        return Grid(global_size, limits, default_allowed=False)

    def _first_size(self, layout: Layout, grid: Grid, near: Config) -> Size:
        theirs = remap.layout if (remap := find(near.transforms, Remap)) else Layout()
        if near.lws and (layout.order, layout.is_flat) == (theirs.order, theirs.is_flat):
            return make_legal(near.lws, grid.global_size, grid.limits)
        proposed = propose(
            self._target, Subject(self._kernel.parts.name, grid.global_size, None), grid.limits
        )
        return next(each.lws for each in proposed if each.lws)
