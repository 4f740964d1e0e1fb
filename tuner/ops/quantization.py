"""The parameters of 8-bit tensors, and the integers that the kernels get for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import floor, frexp
from operator import index
from typing import Any, NamedTuple

import numpy as np

from tuner.ops.plan import NUMPY_TYPES, QUANTIZED_VALUES
from tuner.support.errors import TunerError

_FLOAT32 = np.finfo(np.float32)
_SMALLEST, _LARGEST = float(_FLOAT32.tiny), float(_FLOAT32.max)
_NOT_A_NUMBER = TypeError, ValueError, OverflowError

_Array = np.ndarray[Any, Any]
Quant = tuple[float | _Array, int | _Array] | None
WeightsQuant = tuple[float | Sequence[float] | _Array, int | Sequence[int] | _Array] | None
"""One scale, or one for each output channel."""


class Quantization(NamedTuple):
    """A stored value `q` stands for `scale * (q - zero_point)`. A plain pair does as well."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Requantization:
    """What takes a convolution's sums to its output's scale."""

    zero_points: tuple[int, int, int]
    """Of the input, the weights and the output."""
    multipliers: tuple[int, int] | bytes
    """A `fixed_point` pair or, packed as int32, one for each output channel."""


def checked(name: str, given: Quant, dtype: str) -> Quantization:
    try:
        # TensorFlow Lite gives each as an array of one.
        scale, zero_point = (np.asarray(part).item() for part in given)  # type: ignore[union-attr]
        result = Quantization(float(scale), index(zero_point))
    except _NOT_A_NUMBER:
        raise TunerError(
            f"{NUMPY_TYPES[dtype]} data needs {name}=(scale, zero_point), not {given!r}"
        ) from None
    values = QUANTIZED_VALUES[dtype]
    if not (_SMALLEST <= result.scale <= _LARGEST and result.zero_point in values):
        raise TunerError(
            f"{name} needs a positive float32 scale and a zero point from {values[0]} to {values[-1]}, "
            f"not {given}"
        )
    return result


def requantization(
    x_quant: Quant, weights_quant: WeightsQuant, out_quant: Quant, dtype: str, out_channels: int
) -> Requantization:
    x, out = checked("x_quant", x_quant, dtype), checked("out_quant", out_quant, dtype)
    given: Any = weights_quant
    multipliers: tuple[int, int] | bytes
    if isinstance(given, Sequence) and len(given) == 2 and _is_list(given[0]):
        scales, zero_point = _filter_scales(given[0], out_channels), _shared_zero_point(given[1])
        for extreme in (scales.min(), scales.max()):
            weights = checked("weights_quant", (float(extreme), zero_point), dtype)
    else:
        scales, weights = None, checked("weights_quant", given, dtype)
    if scales is None or scales.size == 1:
        multipliers = fixed_point(scale_ratio(out, x, weights.scale))
    else:
        multipliers = _per_channel(x, scales.tobytes(), out)
    return Requantization((x.zero_point, weights.zero_point, out.zero_point), multipliers)


def _is_list(value: object) -> bool:
    return np.iterable(value) and not isinstance(value, str)


def _filter_scales(given: Any, out_channels: int) -> _Array:
    try:
        scales = np.asarray(given, np.float64)
    except _NOT_A_NUMBER:
        raise TunerError("the scales of weights_quant must be a list of numbers") from None
    if scales.shape not in ((1,), (out_channels,)):
        raise TunerError(
            f"weights_quant needs one scale, or one for each of the {out_channels} filters, "
            f"but its scales have the shape {scales.shape}"
        )
    return scales


def _shared_zero_point(given: Any) -> Any:
    """TensorFlow Lite repeats it for each filter."""
    try:
        (zero_point,) = set(np.ravel(given).tolist())
    except _NOT_A_NUMBER:
        raise TunerError(f"the filters of weights_quant must share one zero point, not {given!r}") from None
    return zero_point


@lru_cache(maxsize=1024)
def _per_channel(x: Quantization, scales: bytes, out: Quantization) -> bytes:
    pairs = [fixed_point(scale_ratio(out, x, scale)) for scale in np.frombuffer(scales).tolist()]
    return np.array(pairs, np.int32).tobytes()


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
