"""How a rewrite deals out the original work items, and the grid that it is then launched on."""

from dataclasses import dataclass
from math import prod

from tuner.model.sizes import AXIS_NAMES, Size, round_up

_WARP = 32
_LONG_STRIDE = 8 * _WARP
"""From here on a stride is rounded up to whole warps, which keeps each of its loads aligned."""


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...] = (0, 1, 2)
    """The original axis that each new one runs along."""
    is_flat: bool = False
    """The axes are joined into one, in that order."""
    items: int = 1
    axis: int = 0
    """The original axis along which a work item takes its `items`."""
    is_adjacent: bool = True
    """Otherwise they lie a stride apart, so that neighbouring work items still touch neighbouring memory."""

    def coarsened(self, extents: Size) -> Size:
        """The new work items along each original axis."""
        count = -(-extents[self.axis] // self.items)
        if not self.is_adjacent and count >= _LONG_STRIDE:
            (count,) = round_up((count,), (_WARP,))
        return (*extents[: self.axis], count, *extents[self.axis + 1 :])

    def grid(self, extents: Size) -> Size:
        """Before padding. It keeps the number of axes, so `get_work_dim` and the offset stay as they were."""
        coarsened = self.coarsened(extents)
        if self.is_flat:
            return (prod(coarsened), 1, 1)[: len(extents)]
        return tuple(coarsened[axis] for axis in self.order[: len(extents)])

    def steps(self, axes: int) -> list[str]:
        steps = ["guarded"]
        if self.order != Layout.order:
            steps.append(f"axes in the order {''.join(AXIS_NAMES[axis] for axis in self.order[:axes])}")
        if self.is_flat:
            steps.append("axes flattened")
        if self.items > 1:
            spacing = "adjacent" if self.is_adjacent else "spaced"
            steps.append(f"{self.items} {spacing} items along {AXIS_NAMES[self.axis]}")
        return steps
