"""The grid that a rewrite is launched on, as a formula of the original's global size."""

import struct
from typing import Annotated

from msgspec import Meta, Struct

from tuner.model.sizes import Size

MOST_WORK_ITEMS = 2**31
"""A rewrite that deals out the work items counts them in 32 bits."""

_Factors = tuple[Annotated[int, Meta(ge=1, le=2**16)], ...]


class GridFormula(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """Each field has a value for each original axis. layer/c/5_apply/rewrites.c has the same formula."""

    axes: tuple[Annotated[int, Meta(ge=0)], ...]
    """The new axis that it runs along. Several on one axis multiply."""
    divisors: _Factors
    multiples: _Factors

    def __post_init__(self) -> None:
        if not len(self.axes) == len(self.divisors) == len(self.multiples) > max(self.axes, default=0):
            raise ValueError("a rewrite's formula needs one value for each axis in each of its lists")

    def counts(self, extents: Size) -> Size:
        """The new work items along each original axis."""
        terms = zip(extents, self.divisors, self.multiples, strict=True)
        return tuple(-(-extent // divisor) * multiple for extent, divisor, multiple in terms)

    def grid(self, extents: Size) -> Size:
        """Before it is rounded up to whole groups."""
        sides = [1] * len(extents)
        for axis, count in zip(self.axes, self.counts(extents), strict=True):
            sides[axis] *= count
        return tuple(sides)


def extents_argument(extents: Size) -> bytes:
    """The `uint4` that a rewrite with a formula takes after the original's arguments."""
    return struct.pack("<4I", *(*extents, 1, 1, 1)[:4])
