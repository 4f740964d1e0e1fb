"""Which transforms are worth a build: a few to open with, and then the neighbours of whichever leads."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import log2, prod

from tuner.clsource.built_ins import GLOBAL_SIZE_READERS
from tuner.clsource.rewriting import KernelSource, Layout
from tuner.clsource.rewriting.transforms import (
    FixShape,
    FixSize,
    FoldIntegers,
    KeepOrder,
    Regroup,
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
from tuner.model.grid_formula import MOST_WORK_ITEMS
from tuner.model.sizes import Size, divides, make_legal
from tuner.model.target import Target
from tuner.search.grid import Grid
from tuner.tuning.coalescing import Direction

_FIRST_ITEMS, _MOST_ITEMS = 4, 16
_MOST_COPIES = 64
"""Of a loop's body, over all of a work-item's items. NVIDIA unrolls a loop of known length by 16 unasked."""
_MOST_NODES = 16_000
"""Of the syntax tree, in all those copies. NVIDIA's compiler takes about a second for so many."""
_LEAST_UNROLL_SHARE = 8
"""Of the most copies, the least that is tried is one in so many."""
_LEAST_ITEMS_PER_UNIT = 64
"""Several items for each work item cannot pay if that leaves the device's units short of work."""
_HOPELESS_LINES = 4
"""An order that touches this many times the cache lines of the original's waits for a later round."""
_GROUP_ORDERS = 2


@dataclass(frozen=True)
class Allowed:
    """What the kernel's safety and its rounding leave to a rewrite."""

    any_size: bool = True
    """Its work items may be dealt out to other groups."""
    any_shape: bool = True
    """A call's global size is the number of its work items, so a rewrite can be told it."""
    padding: bool = False
    """The original guards its edges."""
    keeps_order: bool = False
    """Every rewrite must, and none may unroll: Intel's compiler reorders a sum that is unrolled in part."""
    constants: bool = True
    """Integers may become constants: arguments, sizes, and the counters of unrolled loops."""
    is_held_back: bool = False
    """With a tolerance it could be regrouped."""


class RewriteSpace:
    """The search's `Neighbourhood`."""

    def __init__(
        self,
        kernel: KernelSource,
        setup: Setup,
        allowed: Allowed,
        target: Target,
        rounds: int,
        lines: Mapping[Direction, float],
        *,
        is_one_of_many: bool = False,
    ) -> None:
        """`lines` are those of `lines_by_direction`. For one shape of many, constants would not pay."""
        self._kernel, self._setup, self._allowed, self._target = kernel, setup, allowed, target
        self.rounds, self._lines = rounds, lines
        parts, extents, lws = kernel.parts, kernel.known.extents, setup.baseline.lws
        self._most_copies = min(
            _MOST_COPIES, 2 ** int(log2(max(1, _MOST_NODES // (parts.longest_loop or 1))))
        )
        self._long_axes = [axis for axis, extent in enumerate(extents) if extent > 1]
        may_fix_shape = allowed.constants or parts.built_ins.isdisjoint(GLOBAL_SIZE_READERS)
        self._may_remap = may_remap = (
            parts.for_any_item is not None
            and allowed.any_size
            and (may_fix_shape or allowed.any_shape)
            and prod(extents) < MOST_WORK_ITEMS
        )
        is_whole = lws is not None and (allowed.padding or divides(lws, setup.grid.global_size))
        # In place, a known size tells the compiler the local id along each side of 1.
        may_fix_in_place = is_whole and allowed.constants and not kernel.known.hides_ids
        self._fix_size = FixSize() if may_remap or may_fix_in_place else None
        specialises = not (is_one_of_many and may_remap and allowed.any_shape)
        self._specialised = self._effective(
            combine(
                Regroup(lws) if may_remap and parts.needs_its_group and lws else None,
                Remap(Layout()) if may_remap else self._fix_size,
                FixShape() if specialises and may_fix_shape else None,
                FoldIntegers() if specialises and allowed.constants else None,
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

    def general_form(self, config: Config) -> Config | None:
        """The same without the constants that a call could differ in. None if that leaves nothing."""
        serves_shapes = self._may_remap and self._allowed.any_shape
        transforms = without(config.transforms, FoldIntegers, *[FixShape] * serves_shapes)
        return replace(config, transforms=transforms) if self._is_useful(transforms) else None

    def scattered_form(self, config: Config) -> Config | None:
        """For a regrouped config, one that runs the work items of each group far apart and backwards.

        Items that pass values through global memory with no barrier may stay together at any one size.
        """
        if (regroup := find(config.transforms, Regroup)) is None:
            return None
        sides = zip(self._kernel.known.extents, regroup.group, strict=True)
        whole = frozenset(axis for axis, (extent, side) in enumerate(sides) if extent % side == 0)
        scattering = Regroup(regroup.group, whole, is_backwards=True)
        kept = find(config.transforms, KeepOrder), find(config.transforms, FixShape)
        return Config(config.lws, transforms=combine(scattering, Remap(Layout()), *kept))

    def guarded_form(self, plain: Config) -> Config | None:
        """The original at that size, with only the guard that lets the size fit any shape."""
        if (
            not (self._may_remap and self._allowed.any_shape and plain.lws)
            or self._kernel.parts.needs_its_group
        ):
            return None
        return replace(plain, transforms=combine(Remap(Layout()), find(self._specialised, KeepOrder)))

    def pinned(self, lws: Size | None, global_size: Size) -> Grid:
        """Such a size has run, whatever limit the driver claims."""
        grid = self._free(global_size)
        most = max(grid.limits.max_items, prod(lws or ()))
        return replace(grid, limits=replace(grid.limits, max_items=most)).pinned_to(lws)

    def _first_round(self, base: Transforms) -> Iterator[Transforms]:
        """The first round. A new transform is offered here, beside `base` or as a part of `_specialised`."""
        if (remap := find(base, Remap)) is None:
            yield from (base, combine(*base, Unroll(self._most_copies)))
            return
        # The other steps are tried on the order that the access pattern favours.
        favoured, *others = self._orders(base)
        yield from (favoured, base, combine(*favoured, Unroll(self._most_copies)), *others)
        layout = (find(favoured, Remap) or remap).layout
        for each in (*self._flattened(layout), *self._coarsened(layout)):
            yield combine(*favoured, Remap(each))

    def _orders(self, base: Transforms) -> list[Transforms]:
        """`base` with each direction leading, from the one that touches the fewest cache lines."""
        regroup, lines = find(base, Regroup), self._lines
        if not lines:
            return [self._led_by(Direction(axis), base) for axis in self._long_axes] or [base]
        ranked = sorted(lines, key=lambda each: (lines[each], each))
        most = _HOPELESS_LINES * max(lines[min(lines)], lines[ranked[0]])
        across = [each for each in ranked if each.is_across_groups][: _GROUP_ORDERS if regroup else 0]
        hopeful = [
            each for each in ranked if lines[each] <= most and (each in across or not each.is_across_groups)
        ]
        return [self._led_by(each, base) for each in hopeful] or [base]

    def _led_by(self, direction: Direction, base: Transforms) -> Transforms:
        regroup = find(base, Regroup)
        if regroup and direction.is_across_groups:
            regroup = replace(regroup, groups_first=frozenset({direction.axis}))
        return combine(*base, regroup, Remap(Layout(self._swapped(direction.axis))))

    def _swapped(self, axis: int) -> tuple[int, ...]:
        order, first = list(Layout.order), self._long_axes[0]
        order[first], order[axis] = axis, first
        return tuple(order)

    def _neighbours(self, leader: Transforms) -> Iterator[Transforms]:
        remap, unroll = find(leader, Remap), find(leader, Unroll)
        # Knowing the size, a compiler can spend more registers, and those are what unrolling needs.
        yield (sized := combine(*leader, self._fix_size))
        factor = unroll.factor // 2 if unroll else self._most_copies // (remap.layout.items if remap else 1)
        if factor * _LEAST_UNROLL_SHARE >= self._most_copies:
            yield combine(*sized, Unroll(factor))
        for layout in self._layouts_near(remap.layout) if remap else ():
            bounded = unroll and Unroll(min(unroll.factor, self._most_copies // layout.items))
            yield combine(*without(leader, FixSize), Remap(layout), bounded)

    def _layouts_near(self, layout: Layout) -> Iterator[Layout]:
        if layout.items > 1:
            yield from (
                replace(layout, items=items) for items in (2 * layout.items, layout.items // 2) if items > 1
            )
        else:
            yield from self._coarsened(layout)
        if not layout.is_flat:
            yield from self._flattened(layout)
            if layout.order == Layout.order:
                yield from (replace(layout, order=self._swapped(axis)) for axis in self._long_axes[1:])

    def _flattened(self, layout: Layout) -> Iterator[Layout]:
        if len(self._long_axes) > 1:
            yield replace(layout, is_flat=True)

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
        kernel, effective = self._kernel, []
        for each in transforms:
            earlier, kernel = kernel, transformed(kernel, Config(None, transforms=(each,)))
            effective += [each] * (kernel.steps != earlier.steps)
        return tuple(effective)

    def _is_useful(self, transforms: Transforms) -> bool:
        unroll, may_unroll = (
            find(transforms, Unroll),
            self._allowed.constants and not self._allowed.keeps_order,
        )
        if not without(transforms, KeepOrder) or (unroll and not (may_unroll and unroll.factor > 1)):
            return False
        if (remap := find(transforms, Remap)) is None or (layout := remap.layout).items == 1:
            return True
        extents, units = self._kernel.known.extents, self._setup.grid.limits.compute_units
        is_busy = prod(extents) // layout.items >= _LEAST_ITEMS_PER_UNIT * units
        return is_busy and layout.items <= min(_MOST_ITEMS, self._most_copies, extents[layout.axis])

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
