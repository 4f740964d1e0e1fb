"""Checks and spells out the parameters that several operators take."""

from collections.abc import Sequence, Set
from operator import index
from typing import Any

import numpy as np

from tuner.ops.plan import MAX_ELEMENTS, NUMPY_TYPES
from tuner.support.errors import TunerError

Shape = tuple[int, ...]
IntOrInts = int | Sequence[int]

_TYPE_NAMES = {np.dtype(numpy_name): name for name, numpy_name in NUMPY_TYPES.items()}


def type_name(dtype: Any) -> str:
    """A key of `NUMPY_TYPES`, for a NumPy type or for either name in any case."""
    if isinstance(dtype, str):
        for name, numpy_name in NUMPY_TYPES.items():
            if dtype.strip().lower() in (name, numpy_name):
                return name
    try:
        return _TYPE_NAMES[np.dtype(dtype)]
    except (KeyError, TypeError, ValueError, SyntaxError):  # NumPy parses a name with a comma as Python.
        offered = ", ".join(f"{name} ({numpy_name})" for name, numpy_name in NUMPY_TYPES.items())
        raise TunerError(f"data type {dtype} is not supported: use one of {offered}") from None


def layout_name(layout: str) -> str:
    name = str(layout).strip().lower()
    if name not in ("nchw", "nhwc"):
        raise TunerError(f"layout must be nchw or nhwc, not {layout!r}")
    return name


def spell_out(name: str, value: IntOrInts, parts: tuple[str, ...], least: int) -> Shape:
    """A whole number for each of `parts`, from that many or from one for all."""
    # A set has no order, and b"SAME", as a TensorFlow graph holds it, would pass for four numbers.
    is_list = np.iterable(value) and not isinstance(value, bytes | Set)
    try:
        numbers = tuple(map(index, value if is_list else [value] * len(parts)))  # type: ignore[arg-type]
    except TypeError:
        numbers = ()
    if len(numbers) != len(parts):
        raise TunerError(f"{name} must be an integer or ({', '.join(parts)}), not {value!r}")
    if min(numbers) < least or max(numbers) > MAX_ELEMENTS:
        raise TunerError(f"{name} must be at least {least} and fit a 32-bit index, not {value!r}")
    return numbers


def four_sides(name: str, value: IntOrInts) -> Shape:
    return spell_out(name, value, ("top", "bottom", "left", "right"), least=0)


def as_nchw(name: str, shape: Shape, layout: str) -> Shape:
    """The sides of a 4-D tensor as (batch, channels, height, width)."""
    if len(shape) != 4:
        raise TunerError(f"{name} must have 4 axes ({layout.upper()}), but its shape is {shape}")
    return shape if layout == "nchw" else (shape[0], shape[3], shape[1], shape[2])


def in_layout(nchw: Shape, layout: str) -> Shape:
    return nchw if layout == "nchw" else (nchw[0], nchw[2], nchw[3], nchw[1])


def distances(channels: int, pixels: int, layout: str) -> tuple[int, int]:
    """The distance in elements between two channels of an image, and between two of its pixels."""
    return (pixels, 1) if layout == "nchw" else (1, channels)


def label(nchw: Shape) -> str:
    """Dimensions for a `config_id`. The letters keep our ids apart from Arm Compute Library's."""
    return "n{}_c{}_h{}_w{}".format(*nchw)
