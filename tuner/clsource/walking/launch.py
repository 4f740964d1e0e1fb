"""Finds a launch's `Pattern`, from its source, its scalars and its global size."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tuner.clsource.parameter_types import describe_parameter
from tuner.clsource.parameters import Field, Parameter, split_type
from tuner.clsource.predefined import LookUp
from tuner.clsource.program import UnitReader
from tuner.clsource.syntax import Function
from tuner.clsource.walking import values
from tuner.clsource.walking.library import Position
from tuner.clsource.walking.statements import TooLong, Walker
from tuner.clsource.walking.values import NEIGHBOURS, UNKNOWN, MemoryShape, Value
from tuner.model.arguments import Argument, Image, Inputs, MemoryArg, ScalarArg
from tuner.model.image_formats import size_in_bytes
from tuner.model.launch import Unit
from tuner.model.pattern import Pattern
from tuner.model.sizes import Size, three_axes

_SPOTS = ((0.5, 0.5, 0.5), (0.2, 0.7, 0.2), (0.7, 0.2, 0.7), (0, 0, 0))
"""Tried in turn until a work item there stores something: a guard may idle half the grid, or nearly all."""
_MOST_ELEMENTS = 64
"""Of an array inside a structure that is passed by value."""

_Given = bytes | MemoryShape | None
"""Bytes are a scalar's, and None is a sampler or local memory."""


@dataclass(frozen=True)
class Walk:
    """All that a pattern depends on besides the source. It holds no buffer's contents."""

    global_size: Size
    local_size: Size | None
    offset: Size | None
    arguments: tuple[_Given, ...]

    @classmethod
    def of(cls, global_size: Size, local_size: Size | None, inputs: Inputs) -> "Walk":
        return cls(
            global_size, local_size, inputs.global_offset, tuple(_given(a, inputs) for a in inputs.args)
        )

    def __call__(self, units: Sequence[Unit], look_up: LookUp | None, kernel: str | None) -> Pattern | None:
        """None if the kernel cannot be followed, or touches no memory."""
        parsed = [UnitReader(unit, look_up).parsed for unit in units]

        def find(name: str) -> list[Function]:
            return [function for unit in parsed for function in unit.functions.get(name, ())]

        function = next((each for each in find(kernel or "") if each.is_kernel and each.is_valid), None)
        if function is None or function.errors or len(function.parameters) != len(self.arguments):
            return None
        named = list(zip(map(describe_parameter, function.parameters), self.arguments, strict=True))
        memories = {parameter.name: given for parameter, given in named if isinstance(given, MemoryShape)}
        with suppress(TooLong, RecursionError), np.errstate(all="ignore"):
            for spot in self._spots():
                walker = Walker(find, spot, memories)
                walker.enter(function, [_argument(parameter, given) for parameter, given in named])
                pattern = walker.ledger.pattern(memories)
                if any(stream.is_store for stream in pattern.streams):
                    return replace(
                        pattern, is_mostly_idle=not any(spot.item) and max(self.global_size) > 2 * NEIGHBOURS
                    )
        return None

    def _spots(self) -> Iterator[Position]:
        extents, offset = three_axes(self.global_size), (*(self.offset or ()), 0, 0, 0)
        local_size = three_axes(self.local_size or (1,))
        for spot in _SPOTS:
            x, y, z = (
                int(share * max(extent - NEIGHBOURS, 0)) for share, extent in zip(spot, extents, strict=True)
            )
            # A guard may also pass every other work item.
            for item in ((x, y, z), (x - 1, y, z))[: 2 if x else 1]:
                yield Position(item, extents, local_size, offset, len(self.global_size))


def _given(arg: Argument, inputs: Inputs) -> _Given:
    if isinstance(arg, MemoryArg):
        memory = inputs.memories[arg.index]
        size = arg.region[1] if arg.region else size_in_bytes(memory)
        return MemoryShape(size, memory.extent if isinstance(memory, Image) else ())
    return arg.data if isinstance(arg, ScalarArg) else MemoryShape(0) if arg is None else None


def _argument(parameter: Parameter, given: _Given) -> Value:
    if isinstance(given, bytes):
        return _decoded(parameter, given)
    if given is None:
        return UNKNOWN
    return replace(values.constant(0), memory=parameter.name if given.size else None)


def _decoded(layout: Parameter | Field, data: bytes) -> Value:
    if layout.fields:
        return {field.name: _member(field, data[field.offset :]) for field in layout.fields}
    dtype, lanes = split_type(layout.type_name) or ("", 0)
    if not lanes or len(data) < lanes * np.dtype(dtype).itemsize:
        return UNKNOWN
    numbers = list(map(values.constant, np.frombuffer(data, dtype, lanes).tolist()))
    return dict(enumerate(numbers)) if lanes > 1 else numbers[0]


def _member(field: Field, data: bytes) -> Value:
    if field.count == 1:
        return _decoded(field, data)
    return {at: _decoded(field, data[at * field.size :]) for at in range(min(field.count, _MOST_ELEMENTS))}
