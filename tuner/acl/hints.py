"""What ACL makes of a row's size when it launches a kernel (`enqueue` in its ICLKernel.cpp)."""

from math import prod

from tuner.model.sizes import Size, three_axes

Hint = Size | None
"""Three sides, or None for `0;0;0`, which leaves the size to the driver."""

MIN_GROUP_LIMIT = 32
"""Every kernel takes a group this large. ACL drops a hint that is over its kernel's limit."""


def as_hint(lws: Size | None) -> Hint:
    return lws and three_axes(lws)


def size_used(hint: Hint, global_size: Size) -> Size | None:
    """A hint that is longer than the launch on any axis is dropped whole."""
    sides = zip(three_axes(hint or ()), three_axes(global_size), strict=False)
    return hint[: len(global_size)] if hint and all(side <= extent for side, extent in sides) else None


def could_give(hint: Hint, global_size: Size, seen: Hint) -> bool:
    return seen == as_hint(size_used(hint, global_size)) or (
        seen is None and prod(hint or ()) > MIN_GROUP_LIMIT
    )
