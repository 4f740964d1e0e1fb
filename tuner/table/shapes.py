"""The size that an entry lends to other shapes of its kernel, in a captured program."""

from math import prod

from tuner.model.sizes import Size, divisors


def size_at_shape(lws: Size, global_size: Size) -> Size | None:
    """Sides are cut until they divide; None if under half the group is left. The layer repeats it."""
    sides = tuple(divisors(extent, side)[-1] for side, extent in zip(lws, global_size, strict=True))
    return sides if 2 * prod(sides) >= prod(lws) else None


def shapes_like(confirmed: list[Size]) -> tuple[Size, Size]:
    """From half the least to twice the greatest, on each axis."""
    by_axis = list(zip(*confirmed, strict=True))
    return tuple(-(-min(axis) // 2) for axis in by_axis), tuple(2 * max(axis) for axis in by_axis)
