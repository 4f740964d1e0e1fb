"""Inputs that are made to show differences, which a black frame or whole numbers would hide."""

from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from math import inf
from pathlib import Path

import numpy as np

from tuner.model.arguments import ArgumentUse, Borrowed, Buffer, Image, Inputs, MemoryArg, Random, ScalarArg
from tuner.model.image_formats import as_buffer, size_in_bytes
from tuner.model.tolerance import Tolerance

_LEAST_FLOAT, _MOST_FLOAT = 0.0625, 2.0
_MOST_INTEGER = 1000
"""Products of a few such values do not overflow, which would be undefined. None is 0, for divisions."""
_SCALAR_FACTOR = 1.2345678901234567

Uses = Mapping[int, ArgumentUse]


class Varied(IntEnum):
    """Which data is generated. Each is safer than the next."""

    NOTHING = 0
    UNLESS_IT_DECIDES = 1
    """Every branch goes the way that it did."""
    UNLESS_IT_STEERS = 2
    """Addresses and loops stay as they were."""


def generated_inputs(
    inputs: Inputs, uses: Uses, tolerance: Tolerance, varied: Varied, most_unwritten_bytes: float = inf
) -> Inputs | None:
    """None if they would show no more than `inputs`. Larger memory that is only read keeps its data."""
    if varied == Varied.NOTHING:
        return None
    memories, shows_more = list(inputs.memories), False
    for slot, use in uses_by_slot(inputs, uses).items():
        memory = inputs.memories[slot]
        if use.steers or (use.decides and varied != Varied.UNLESS_IT_STEERS):
            continue
        if use.is_written or size_in_bytes(memory) <= most_unwritten_bytes:
            memories[slot] = _generated(memory, use, is_signed=tolerance.is_exact)
            # A program's output may hold its results already, and would then hide a write that is skipped.
            shows_more |= (use.is_read or isinstance(memory.contents, Borrowed)) and memories[slot] != memory
    args = tuple(
        _with_full_mantissas(arg, uses[place])
        if isinstance(arg, ScalarArg) and place in uses and tolerance.is_exact
        else arg
        for place, arg in enumerate(inputs.args)
    )
    return Inputs(args, tuple(memories), inputs.global_offset) if shows_more or args != inputs.args else None


def tolerance_for_generated(tolerance: Tolerance) -> Tolerance:
    """These floats are near 1, whatever the scale of the data that `atol` was chosen for."""
    bound = max(tolerance.relative, tolerance.absolute)
    return Tolerance(bound, bound)


def uses_by_slot(inputs: Inputs, uses: Uses) -> dict[int, ArgumentUse]:
    """For each memory of which all is known, what its arguments do with it together."""
    places: dict[int, list[tuple[int, MemoryArg]]] = {}
    for place, arg in enumerate(inputs.args):
        if isinstance(arg, MemoryArg):
            places.setdefault(arg.index, []).append((place, arg))
    return {
        slot: _joined([(uses[place], arg) for place, arg in sharing])
        for slot, sharing in places.items()
        if all(place in uses for place, _ in sharing)
    }


def as_used(inputs: Inputs, uses: Uses) -> Inputs:
    """A program's memory is only bytes. A tolerance must know its floats, and borrowing what is written."""
    memories = list(inputs.memories)
    for slot, use in uses_by_slot(inputs, uses).items():
        memory, (dtype, *others) = memories[slot], use.dtypes or [""]
        if isinstance(memory.contents, Borrowed):
            memory = replace(memory, contents=replace(memory.contents, is_written=use.is_written))
            memories[slot] = memory = (
                replace(memory, write_only=not use.is_read) if isinstance(memory, Buffer) else memory
            )
        is_given = isinstance(memory.contents, bytes | Path | Borrowed) and "float" in dtype and not others
        if is_given and isinstance(memory, Buffer) and memory.dtype == "uint8":
            memories[slot] = _as(memory, dtype)
    return replace(inputs, memories=tuple(memories))


def _joined(sharing: list[tuple[ArgumentUse, MemoryArg]]) -> ArgumentUse:
    uses = [use for use, _ in sharing]
    padding = uses[0].padding
    is_in_step = all(
        use.padding == padding and not (arg.region or (0,))[0] % (len(padding) or 1) for use, arg in sharing
    )
    return ArgumentUse(
        dtypes=frozenset().union(*(use.dtypes for use in uses)),
        is_read=any(use.is_read for use in uses),
        steers=any(use.steers for use in uses),
        decides=any(use.decides for use in uses),
        may_be_negative=uses[0].may_be_negative,
        padding=padding if is_in_step else b"",
        is_written=any(use.is_written for use in uses),
    )


def _generated(memory: Buffer | Image, use: ArgumentUse, *, is_signed: bool) -> Buffer | Image:
    if isinstance(memory.contents, Random):
        return memory
    if isinstance(memory, Buffer) and use.dtypes:
        # Any bits make an integer, but not all make a useful float.
        dtype = min(use.dtypes, key=lambda name: ("float" not in name, np.dtype(name).itemsize, name))
        if (memory := _as(memory, dtype)).dtype != dtype:
            return memory
    lane = np.dtype(as_buffer(memory).dtype)
    if lane.kind == "f":
        least = -_MOST_FLOAT if is_signed and use.may_be_negative else _LEAST_FLOAT
        return replace(memory, contents=Random(least, _MOST_FLOAT))
    if lane.kind in "iu":
        return replace(memory, contents=Random(1, min(_MOST_INTEGER, np.iinfo(lane).max + 1)))
    return memory


def _as(memory: Buffer, dtype: str) -> Buffer:
    count, rest = divmod(size_in_bytes(memory), np.dtype(dtype).itemsize)
    return memory if rest else replace(memory, dtype=dtype, count=count)


def _with_full_mantissas(arg: ScalarArg, use: ArgumentUse) -> ScalarArg:
    """A product with 0, 1 or 0.5 is exact, however it is rounded."""
    dtype = min(use.dtypes, default="")
    if "float" not in dtype or use.steers or use.decides or len(arg.data) % np.dtype(dtype).itemsize:
        return arg
    values = np.frombuffer(arg.data, dtype)
    with np.errstate(all="ignore"):
        is_round = np.frexp(values)[0] * 256 % 1 == 0
        varied = np.where(values == 0, 1, values) * _SCALAR_FACTOR
        return replace(arg, data=np.where(is_round, varied, values).astype(dtype).tobytes())
