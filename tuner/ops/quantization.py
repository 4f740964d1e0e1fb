"""The parameters of QASYMM8 tensors, and the integers that the kernels get for them."""

from math import floor, frexp
from operator import index
from typing import NamedTuple

import numpy as np

from tuner.support.errors import TunerError

_FLOAT32 = np.finfo(np.float32)
_SMALLEST, _LARGEST = float(_FLOAT32.tiny), float(_FLOAT32.max)


class Quantization(NamedTuple):
    """A stored value `q` stands for `scale * (q - zero_point)`. A plain pair does as well."""

    scale: float
    zero_point: int


def checked(name: str, given: tuple[float, int] | None) -> Quantization:
    try:
        scale, zero_point = given  # type: ignore[misc]
        result = Quantization(float(scale), index(zero_point))
    except (TypeError, ValueError):
        raise TunerError(f"uint8 data needs {name}=(scale, zero_point), not {given!r}") from None
    if not (_SMALLEST <= result.scale <= _LARGEST and 0 <= result.zero_point <= 255):
        raise TunerError(f"{name} needs a positive float32 scale and a zero point from 0 to 255, not {given}")
    return result


def scale_ratio(output: Quantization, first: Quantization, second_scale: float = 1.0) -> float:
    """The inputs' scales over the output's, in float32 as Arm Compute Library has it."""
    with np.errstate(over="ignore", under="ignore"):
        ratio = np.float32(first.scale) * np.float32(second_scale) / np.float32(output.scale)
    return min(float(ratio), _LARGEST)


def fixed_point(multiplier: float) -> tuple[int, int]:
    """`scale` and `shift` such that the multiplier is scale / 2^(31 + shift)."""
    fraction, exponent = frexp(multiplier)
    # A float32 has too few digits to round up to 2^31.
    scale = floor(fraction * 2**31 + 0.5)
    # Beyond these shifts every sum becomes zero, or saturates.
    return (0, 0) if exponent < -31 else (scale, max(-exponent, -16))
