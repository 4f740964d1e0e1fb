"""How a rewrite deals out the original work items, and the grid that it is then launched on."""

from dataclasses import dataclass

from tuner.model.grid_formula import GridFormula
from tuner.model.sizes import AXIS_NAMES, Size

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

    def formula(self, extents: Size) -> GridFormula:
        """For shapes like this one. The number of axes stays, and so do `get_work_dim` and the offset."""
        multiple = (
            _WARP if not self.is_adjacent and -(-extents[self.axis] // self.items) >= _LONG_STRIDE else 1
        )
        axes = range(len(extents))
        return GridFormula(
            axes=tuple(0 if self.is_flat else self.order.index(axis) for axis in axes),
            divisors=tuple(self.items * multiple if axis == self.axis else 1 for axis in axes),
            multiples=tuple(multiple if axis == self.axis else 1 for axis in axes),
        )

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
