"""Turns a buffer's contents into a recipe, so that the device makes them and they need not be sent."""

import struct
import zlib
from typing import Any

import numpy as np

from tuner.measure.instruments import CHUNK_BYTES, Filling, FillRecipe
from tuner.model.arguments import Constant, Random

_DEFAULT_RANGES = {"uint8": (0, 256), "int8": (-128, 128), "bool": (0, 2)}


def key_for(*seeds: object) -> int:
    return zlib.crc32(repr(seeds).encode())


def lane_type(dtype: str) -> np.dtype[Any]:
    """The numbers that an element is made of: two floats for a complex one, bytes for a record."""
    whole = np.dtype(dtype)
    if whole.kind == "c":
        return np.dtype(f"f{whole.itemsize // 2}")
    return whole if whole.kind in "fiub" else np.dtype(np.uint8)


def recipe_for(contents: Random | Constant, dtype: str, key: int) -> FillRecipe:
    lane = lane_type(dtype)
    if isinstance(contents, Constant):
        element = np.array(contents.value).astype(dtype if np.dtype(dtype).kind == "c" else lane).tobytes()
        return FillRecipe(Filling.PATTERN, element * (CHUNK_BYTES // len(element)))
    default = (0, 1) if lane.kind == "f" else _DEFAULT_RANGES.get(lane.name, (0, 100))
    low = default[0] if contents.low is None else contents.low
    high = default[1] if contents.high is None else contents.high
    if lane.kind == "f":
        return FillRecipe(Filling.FLOATS, _float_ends(low, high, lane), lane.itemsize, key)
    count = min(max(1, int(high) - int(low)), 2**64 - 1)
    return FillRecipe(Filling.INTEGERS, struct.pack("<2Q", int(low) % 2**64, count), lane.itemsize, key)


def _float_ends(low: float, high: float, lane: np.dtype[Any]) -> bytes:
    """The first and the last value of the type in [low, high)."""
    most = float(np.finfo(lane).max)
    first, last = np.clip([float(low), float(high)], -most, most).astype(lane)
    if float(first) < low:
        first = np.nextafter(first, lane.type(most))
    if float(last) >= high:
        last = np.nextafter(last, lane.type(-most))
    ends = np.array([first, max(first, last)], "<f8" if lane.itemsize == 8 else "<f4")
    return ends.tobytes().ljust(CHUNK_BYTES, b"\0")
