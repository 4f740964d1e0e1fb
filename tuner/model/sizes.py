"""Which local sizes are legal for a launch, and how to make one so."""

from dataclasses import dataclass
from math import isqrt, prod
from typing import Literal

Size = tuple[int, ...]
AXIS_NAMES = "xyz"
Edges = Literal["divide", "pad", "non-uniform"]


@dataclass(frozen=True)
class Limits:
    """What a built kernel allows on its device."""

    max_items: int
    """Work items in a group: the kernel's own limit, lowered by what local memory holds."""
    max_axes: Size
    preferred_multiple: int = 1
    compute_units: int = 1
    edges: Edges = "divide"
    """What happens to a size that does not divide the global size: illegal, rounded up, or left ragged."""
    required: Size | None = None

    def __str__(self) -> str:
        if self.required:
            return f"the kernel allows only {format_size(self.required)}"
        dividing = ", dividing the global size" if self.edges == "divide" else ""
        axes = format_size(self.max_axes)
        return f"the kernel allows at most {self.max_items} items, {axes} by axis{dividing}"


def is_legal(lws: Size | None, global_size: Size, limits: Limits) -> bool:
    """Whether the driver must accept `lws`. None, its default, is legal unless a size is required."""
    if limits.required is not None and lws != limits.required:
        return False
    if lws is None:
        return True
    if len(lws) != len(global_size) or prod(lws) > limits.max_items:
        return False
    if not all(1 <= side <= most for side, most in zip(lws, limits.max_axes, strict=False)):
        return False
    return limits.edges != "divide" or divides(lws, global_size)


def three_axes(size: Size) -> Size:
    return (*size, 1, 1)[:3]


def divides(lws: Size, global_size: Size) -> bool:
    return all(extent % side == 0 for side, extent in zip(lws, global_size, strict=True))


def is_between(size: Size, least: Size, greatest: Size) -> bool:
    bounds = zip(least, size, greatest, strict=True)
    return len(size) == len(least) and all(low <= extent <= high for low, extent, high in bounds)


def round_up(global_size: Size, lws: Size | None) -> Size:
    """The global size padded to whole groups."""
    if lws is None:
        return global_size
    return tuple(-(-extent // side) * side for side, extent in zip(lws, global_size, strict=True))


def enqueued_size(global_size: Size, lws: Size | None, limits: Limits) -> Size:
    """The global size to hand to the driver with `lws`."""
    return round_up(global_size, lws) if limits.edges == "pad" else global_size


def divisors(extent: int, most: int) -> list[int]:
    """The divisors of `extent` up to `most`, ascending."""
    small = [side for side in range(1, min(isqrt(extent), most) + 1) if extent % side == 0]
    return sorted({*small, *(extent // side for side in small if extent // side <= most)})


def make_legal(lws: Size, global_size: Size, limits: Limits) -> Size:
    """A legal size near `lws` and no larger than the global size. Surplus axes are dropped."""
    if limits.required is not None:
        return limits.required
    wanted = (*lws, 1, 1)

    def at_most(axis: int, most: int) -> int:
        most = max(1, min(most, global_size[axis], limits.max_axes[axis]))
        return divisors(global_size[axis], most)[-1] if limits.edges == "divide" else most

    sides = [at_most(axis, wanted[axis]) for axis in range(len(global_size))]
    while prod(sides) > limits.max_items:
        # Among equals the outer axis gives way, since the first axis decides how memory is read.
        longest = max(range(len(sides)), key=lambda axis: (sides[axis], axis))
        sides[longest] = at_most(longest, (sides[longest] + 1) // 2)
    return tuple(sides)


def size_at_shape(lws: Size, global_size: Size, limits: Limits | None = None) -> Size | None:
    """A size that was tuned at another shape, cut to be legal at this one. table/decide.h has the same.

    With no limits, each side must divide. None if that leaves under half of the group, which then has
    little of what made it fast.
    """
    limits = limits or Limits(prod(lws), lws)
    sides = make_legal(lws, global_size, limits)
    wanted_items = min(prod(lws), prod(global_size))
    return None if limits.edges == "divide" and 2 * prod(sides) < wanted_items else sides


def format_size(size: Size | None) -> str:
    return "default" if size is None else "x".join(map(str, size))
