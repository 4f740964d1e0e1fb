"""Arithmetic whose last bits OpenCL leaves to the compiler, so that another launch could change them."""

from enum import StrEnum
from typing import NamedTuple


class Operation(StrEnum):
    """Each value says what a kernel does."""

    RELAXED = "may have its arithmetic rearranged"
    SUM = "carries a float through a loop"
    SUM_IN_MEMORY = "adds floats into a buffer in a loop"
    """A term comes from a buffer that may alias it, which binds a compiler until `restrict` is added."""
    APPROXIMATION = "calls a native_, half_ or fast_ function"
    FUNCTION = "calls"
    DIVISION = "divides floats"
    MULTIPLY_ADD = "adds to a product"
    """With no branch and no memory between the two."""
    CONTRACTION = "adds to a product that was made elsewhere"
    """Whether the two are fused then depends on what else the compiler can see."""
    FLOAT_OF_ID = "computes with a float that only some bits of its ids decide"
    """A compiler that knows the size may know those bits, and work the float out in its own way."""
    NARROWING = "converts a float, without saturation, to"
    """To 8 or 16 bits, which ordinary values overflow."""
    NARROWING_STORE = "stores a float, without saturation, as"
    ROUND_TRIP = "converts a float to an integer and back"
    """A compiler may truncate in place, which keeps the sign of a zero."""
    SPECIAL_VALUES = "may pass a NaN or a zero to"
    """Such a function is exact, but a library's scalar and vector forms can disagree on those."""
    INTERPOLATION = "reads floats from an image"


class Hazard(NamedTuple):
    operation: Operation
    type_name: str
    """`half`, `float` or `double`."""
    name: str = ""
    """Of the function, or of the type that is converted to."""

    def __str__(self) -> str:
        return f"it {self.operation} {self.name}".rstrip()
