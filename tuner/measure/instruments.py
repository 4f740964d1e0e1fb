"""The commands that run the kernels of instruments.cl."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from importlib.resources import files

from tuner.devices.kernel_limits import KernelInfo
from tuner.devices.protocol import BatchCommand, Enqueue, SetObject, SetValue
from tuner.model.device import Device
from tuner.model.sizes import divisors, round_up
from tuner.model.tolerance import Tolerance

CHUNK_BYTES = 16
_WORDS = struct.Struct("<4I")
_RULE = struct.Struct("<2I2f")
_LARGEST_FLOAT = 3.4e38
_GROUP_ITEMS = 256


class Flag(IntEnum):
    """The words in which the device notes what it finds in one memory."""

    DIFFERS = 0
    BITS_DIFFER = 1
    GUARD_DIFFERS = 2
    DISTURBED = 3


class Stage(IntEnum):
    NUDGE = 0
    SPOIL = 1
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


def instruments_source() -> str:
    return files("tuner.measure").joinpath("instruments.cl").read_text()


class Instruments:
    def __init__(self, device: Device, kernel_named: Callable[[str], tuple[int, KernelInfo]]) -> None:
        self._kernels: dict[str, tuple[int, int]] = {}
        for name in ("fill", "lay_guard", "compare", "disturb"):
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

    def disturb(
        self, buffers: tuple[int, int, int, int], layout: MemoryLayout, slot: int, stage: Stage
    ) -> list[BatchCommand]:
        """`buffers` are the memory, its original contents, its new start, and the flags."""
        covered, task = layout.padded_bytes, _WORDS.pack(slot * len(Flag), stage, 0, 0)
        return self._over(covered, "disturb", *buffers, layout.packed(covered), task)

    def _over(self, nbytes: int, name: str, *args: int | bytes) -> list[BatchCommand]:
        kernel, items = self._kernels[name]
        commands: list[BatchCommand] = [
            SetValue(kernel, place, arg) if isinstance(arg, bytes) else SetObject(kernel, place, arg)
            for place, arg in enumerate(args)
        ]
        return [*commands, Enqueue(kernel, round_up((nbytes // CHUNK_BYTES,), (items,)), (items,))]
