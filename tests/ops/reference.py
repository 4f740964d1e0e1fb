"""The operators in plain NumPy, and helpers to run the real ones."""

from fractions import Fraction
from math import floor, frexp

import numpy as np
import pyopencl.array as cla

DTYPES = {"f32": np.float32, "f16": np.float16, "qasymm8": np.uint8, "qasymm8_signed": np.int8}


def sample(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -9000), min(limits.max + 1, 9000), shape).astype(dtype)


def upload(queue, *arrays):
    return [None if array is None else cla.to_device(queue, np.ascontiguousarray(array)) for array in arrays]


def to_layout(nchw, layout):
    return nchw if layout == "nchw" else nchw.transpose(0, 2, 3, 1)


def assert_close(actual, expected, dtype):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    tolerance = {np.float32: 1e-5, np.float16: 1e-3, np.uint8: 0, np.int8: 0}[dtype]
    np.testing.assert_allclose(actual.astype(float), expected, rtol=tolerance, atol=min(tolerance, 1e-5))


def depthwise(x, weights, bias=None, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1)):
    """NCHW, in float64, which is exact for 8-bit data too."""
    padded = np.pad(x.astype(float), ((0, 0), (0, 0), padding[:2], padding[2:]))
    padded = np.repeat(padded, len(weights) // x.shape[1], axis=1)
    spans = np.subtract(weights.shape[1:], 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    sums = np.einsum("nchwyx,cyx->nchw", windows, weights.astype(float))
    return sums if bias is None else sums + bias.astype(float)[:, None, None]


def requantize(total, multiplier):
    """gemmlowp's two roundings, on Python's unbounded numbers."""
    fraction, exponent = frexp(multiplier)
    scaled = Fraction(int(total) * 2 ** max(exponent, 0) * round(fraction * 2**31), 2**31)
    high = floor(scaled + Fraction(1, 2))
    magnitude = floor(Fraction(abs(high), 2 ** max(-exponent, 0)) + Fraction(1, 2))
    return magnitude if high >= 0 else -magnitude


def quantized_depthwise(x, weights, bias, *geometry, x_quant, weights_quant, out_quant):
    sums = depthwise(x.astype(int) - x_quant[1], weights.astype(int) - weights_quant[1], bias, *geometry)
    multipliers = np.float32(x_quant[0]) * np.asarray(weights_quant[0], "f4") / np.float32(out_quant[0])
    scaled = np.frompyfunc(requantize, 2, 1)(sums, multipliers.astype(float).reshape(-1, 1, 1))
    return np.clip(scaled + out_quant[1], np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(int)
