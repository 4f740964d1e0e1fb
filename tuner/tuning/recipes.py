"""Which rewrites are worth a build: a few to open with, and then the neighbours of whichever leads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from tuner.clsource.rewriting import Layout, Recipe, Writer

_FIRST_ITEMS, _MOST_ITEMS = 4, 16
_FIRST_UNROLL, _LEAST_UNROLL = 64, 8
"""NVIDIA unrolls a plain loop of known length by 16 unasked."""
_MOST_COPIES = 64
"""Of a loop's body, over all of a work item's items. With 2,048, one build for NVIDIA took half a minute."""
_LEAST_ITEMS_PER_UNIT = 64
"""Several items for each work item cannot pay if that leaves the device's units short of work."""


@dataclass(frozen=True)
class Allowed:
    """What the kernel's rounding leaves to a rewrite."""

    keeps_order: bool = False
    """Every recipe must, and none may unroll: Intel's compiler reorders a sum that is unrolled in part."""
    constants: bool = True
    """Integers may become constants: arguments, sizes, and the counters of unrolled loops."""


class Recipes:
    def __init__(
        self, writer: Writer, compute_units: int, allowed: Allowed, *, may_lay_out: bool, may_know_size: bool
    ) -> None:
        self._writer, self._extents = writer, writer.givens.extents
        self._least_items = _LEAST_ITEMS_PER_UNIT * compute_units
        self._long_axes = [axis for axis, extent in enumerate(self._extents) if extent > 1]
        self._may_know_size, self._allowed = may_know_size, allowed
        layout = Layout() if may_lay_out else None
        specialised = Recipe(layout, folds=True, restricts=True, knows_size=may_know_size and not layout)
        self._fullest = replace(
            specialised,
            folds=allowed.constants and bool(writer.folded(specialised)),
            keeps_order=allowed.keeps_order,
            restricts=bool(writer.restricted(specialised)),
        )

    def opening(self) -> list[Recipe]:
        return self._useful(self._variations_of(self._fullest))

    def retreat(self) -> list[Recipe]:
        """For when the opening changed the outputs. Layouts alone leave each item's arithmetic as it was."""
        fullest = self._fullest
        bare = replace(fullest, folds=False, restricts=False)
        halves = replace(fullest, folds=False), replace(fullest, restricts=False)
        return self._useful(iter([*halves, *self._variations_of(bare)]))

    def around(self, leader: Recipe) -> list[Recipe]:
        return self._useful(self._neighbours(leader))

    def _variations_of(self, base: Recipe) -> Iterator[Recipe]:
        yield base
        yield replace(base, unroll=_FIRST_UNROLL)
        if base.layout is not None:
            yield from (replace(base, layout=layout) for layout in self._reordered(base.layout))
            yield from (replace(base, layout=layout) for layout in self._thinned(base.layout))

    def _neighbours(self, leader: Recipe) -> Iterator[Recipe]:
        # Knowing the size, a compiler can spend more registers, and those are what unrolling needs.
        sized = replace(leader, knows_size=self._may_know_size)
        yield sized
        items = leader.layout.items if leader.layout else 1
        if (unroll := leader.unroll // 2 or _FIRST_UNROLL // items) >= _LEAST_UNROLL:
            yield replace(sized, unroll=unroll)
        if (layout := leader.layout) is None:
            return
        if layout.items > 1:
            others = [
                replace(layout, items=items) for items in (2 * layout.items, layout.items // 2) if items > 1
            ]
        else:
            others = list(self._thinned(layout))
        if (layout.order, layout.is_flat) == (Layout.order, False):
            others += self._reordered(layout)
        for other in others:
            unroll = min(leader.unroll, _MOST_COPIES // other.items)
            yield replace(leader, layout=other, unroll=unroll, knows_size=False)

    def _reordered(self, layout: Layout) -> Iterator[Layout]:
        if len(self._long_axes) > 1:
            yield replace(layout, is_flat=True)
        for axis in self._long_axes[1:]:
            order = list(Layout.order)
            order[self._long_axes[0]], order[axis] = axis, self._long_axes[0]
            yield replace(layout, order=tuple(order))

    def _thinned(self, layout: Layout) -> Iterator[Layout]:
        for axis in self._long_axes:
            yield replace(layout, items=_FIRST_ITEMS, axis=axis)
        # Along the axis that a warp runs on, a stride keeps each load together.
        for axis in [axis for axis in layout.order if axis in self._long_axes][:1]:
            yield replace(layout, items=_FIRST_ITEMS, axis=axis, is_adjacent=False)

    def _useful(self, recipes: Iterator[Recipe]) -> list[Recipe]:
        return [recipe for recipe in dict.fromkeys(recipes) if self._is_useful(recipe)]

    def _is_useful(self, recipe: Recipe) -> bool:
        layout = recipe.layout
        may_unroll = self._allowed == Allowed() and self._writer.parts.has_loops
        if recipe == Recipe(keeps_order=recipe.keeps_order) or (recipe.unroll and not may_unroll):
            return False
        if layout is None or layout.items == 1:
            return True
        is_busy = prod(self._extents) // layout.items >= self._least_items
        return is_busy and layout.items <= min(_MOST_ITEMS, self._extents[layout.axis])
