"""Makes the bytes that memory holds before a launch."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tuner.model.arguments import Buffer, Constant, Random
from tuner.support.errors import TunerError


def initial_bytes(buffer: Buffer, rng: np.random.Generator) -> NDArray[np.uint8]:
    dtype, contents = np.dtype(buffer.dtype), buffer.contents
    if isinstance(contents, Constant):
        return np.full(buffer.count, contents.value, dtype).view(np.uint8)
    if isinstance(contents, Random):
        return _random(contents, dtype, buffer.count, rng).view(np.uint8)
    data = np.frombuffer(contents.read_bytes() if isinstance(contents, Path) else contents, np.uint8)
    if data.size != buffer.count * dtype.itemsize:
        origin = contents if isinstance(contents, Path) else "an argument"
        raise TunerError(f"{origin} holds {data.size} bytes, not {buffer.count * dtype.itemsize}")
    return data


def is_blank(data: NDArray[np.uint8]) -> bool:
    """Whether it is one value or one pixel, many times over. Every usual pixel size divides 48 bytes."""
    return data.size >= 1024 and all(np.array_equal(part[48:], part[:-48]) for part in (data[:1024], data))


def guard_bytes(count: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Random, so that copying one guard onto another shows; near 1 as floats, so that adding to it shows."""
    return rng.integers(0x38, 0x40, count, np.uint8)


def _random(
    wanted: Random, dtype: np.dtype[np.generic], count: int, rng: np.random.Generator
) -> NDArray[np.generic]:
    if dtype.kind == "f":
        default = (0, 1)
    else:
        default = {"uint8": (0, 256), "int8": (-128, 128)}.get(dtype.name, (0, 100))
    low = default[0] if wanted.low is None else wanted.low
    high = default[1] if wanted.high is None else wanted.high
    if dtype.kind != "f":
        return np.asarray(rng.integers(int(low), int(high), count, dtype.name))
    values = rng.random(count) if dtype.itemsize == 8 else rng.random(count, np.float32)
    values *= high - low
    values += low
    return values.astype(dtype, copy=False)
