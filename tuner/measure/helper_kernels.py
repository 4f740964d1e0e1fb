"""Commands for the kernels of helper_kernels.cl, which make and compare data without moving it."""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from importlib.resources import files
from typing import Any

import numpy as np

from tuner.devices.kernel_limits import KernelInfo
from tuner.devices.protocol import BatchCommand, Enqueue, SetObject, SetValue
from tuner.model.arguments import Constant, Random
from tuner.model.device import Device
from tuner.model.sizes import divisors, round_up
from tuner.model.tolerance import Tolerance

CHUNK_BYTES = 16
_WORDS = struct.Struct("<4I")
_RULE = struct.Struct("<2I2f")
_LARGEST_FLOAT = 3.4e38
_GROUP_ITEMS = 256
_DEFAULT_RANGES = {"uint8": (0, 256), "int8": (-128, 128), "bool": (0, 2)}


class Flag(IntEnum):
    """The words in which the device notes what it finds in one memory."""

    DIFFERS = 0
    BITS_DIFFER = 1
    GUARD_DIFFERS = 2
    POISONED = 3


class Stage(IntEnum):
    PERTURB = 0
    POISON = 1
    KEEP_REWRITTEN = 2


class Filling(IntEnum):
    PATTERN = 0
    INTEGERS = 1
    FLOATS = 2


@dataclass(frozen=True)
class FillRecipe:
    """What the `fill` kernel makes. By default, zeros."""

    filling: Filling = Filling.PATTERN
    values: bytes = bytes(CHUNK_BYTES)
    """The pattern, or the range as the kernel reads it."""
    element_bytes: int = 1
    key: int = 0


@dataclass(frozen=True)
class MemoryLayout:
    """Data, and the guard that fills the rest of its buffer."""

    data_bytes: int
    total_bytes: int
    guard_key: int = 0

    @property
    def padded_bytes(self) -> int:
        return whole_chunks(self.data_bytes)

    def packed(self, covered_bytes: int) -> bytes:
        return _WORDS.pack(
            *divmod(self.data_bytes, CHUNK_BYTES), covered_bytes // CHUNK_BYTES, self.guard_key
        )


def whole_chunks(nbytes: int) -> int:
    """Rounded up, and never to nothing, since no buffer may be empty."""
    return max(1, -(-nbytes // CHUNK_BYTES)) * CHUNK_BYTES


def helper_source() -> str:
    return files("tuner.measure").joinpath("helper_kernels.cl").read_text()


class HelperKernels:
    def __init__(self, device: Device, kernel_named: Callable[[str], tuple[int, KernelInfo]]) -> None:
        self._kernels: dict[str, tuple[int, int]] = {}
        for name in ("fill", "lay_guard", "compare", "perturb"):
            handle, info = kernel_named(name)
            # Given, not left to the driver: PoCL aborts when it must choose under a small limit.
            items = divisors(_GROUP_ITEMS, min(info.max_items, device.max_work_item_sizes[0]))[-1]
            self._kernels[name] = handle, items

    def fill(self, buffer: int, nbytes: int, recipe: FillRecipe) -> list[BatchCommand]:
        covered = whole_chunks(nbytes)
        how = _WORDS.pack(recipe.filling, recipe.element_bytes, recipe.key, 0)
        return self._over(
            covered, "fill", buffer, MemoryLayout(nbytes, covered).packed(covered), how, recipe.values
        )

    def lay_guard(self, buffer: int, layout: MemoryLayout) -> list[BatchCommand]:
        guard_bytes = layout.total_bytes - layout.data_bytes
        return self._over(whole_chunks(guard_bytes), "lay_guard", buffer, layout.packed(layout.total_bytes))

    def compare(
        self,
        buffers: tuple[int, int, int, int],
        layout: MemoryLayout,
        slot: int,
        float_bytes: int,
        tolerance: Tolerance,
        padded_element_bytes: int,
        *,
        guard_too: bool,
    ) -> list[BatchCommand]:
        """`buffers` are what the launch left, what it should have, the flags, and a mask of padding."""
        covered = layout.total_bytes if guard_too else layout.padded_bytes
        bounds = (min(bound, _LARGEST_FLOAT) for bound in (tolerance.relative, tolerance.absolute))
        rule = _RULE.pack(slot * len(Flag), float_bytes, *bounds)
        element = struct.pack("<I", padded_element_bytes)
        return self._over(covered, "compare", *buffers, layout.packed(covered), rule, element)

    def perturb(
        self, buffers: tuple[int, int, int, int], layout: MemoryLayout, slot: int, stage: Stage
    ) -> list[BatchCommand]:
        """`buffers` are the memory, its original contents, its poisoned initial data, and the flags."""
        covered, task = layout.padded_bytes, _WORDS.pack(slot * len(Flag), stage, 0, 0)
        return self._over(covered, "perturb", *buffers, layout.packed(covered), task)

    def _over(self, nbytes: int, name: str, *args: int | bytes) -> list[BatchCommand]:
        kernel, items = self._kernels[name]
        commands: list[BatchCommand] = [
            SetValue(kernel, place, arg) if isinstance(arg, bytes) else SetObject(kernel, place, arg)
            for place, arg in enumerate(args)
        ]
        return [*commands, Enqueue(kernel, round_up((nbytes // CHUNK_BYTES,), (items,)), (items,))]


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
