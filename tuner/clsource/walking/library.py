"""The built-in functions that bear on an address, or that touch memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from tuner.clsource.walking import values
from tuner.clsource.walking.forms import Form
from tuner.clsource.walking.ledger import Ledger
from tuner.clsource.walking.values import (
    LANES,
    NEIGHBOURS,
    Lanes,
    MemoryShape,
    Number,
    Value,
    constant,
    derived,
    number,
)
from tuner.model.sizes import Size, three_axes

_VECTOR_MOVE = re.compile(r"v(load|store)a?(?:_half)?(\d*)")
_COSTLY_OPERATIONS = 8
"""What a function such as `exp` or `sqrt` counts for."""

_ARITHMETIC: dict[str, Callable[..., Number]] = {
    "mul24": values.multiply,
    "add_sat": values.add,
    "sub_sat": values.subtract,
    "select": lambda other, chosen, condition: values.choose(condition, chosen, other),
    "clamp": partial(values.bounded, np.clip),
    **dict.fromkeys(("mad24", "mad", "fma"), lambda a, b, c: values.add(values.multiply(a, b), c)),
    **dict.fromkeys(("min", "fmin"), partial(values.bounded, np.minimum)),
    **dict.fromkeys(("max", "fmax"), partial(values.bounded, np.maximum)),
    **dict.fromkeys(("abs", "fabs"), partial(values.bounded, np.abs)),
    **dict.fromkeys(("round", "rint"), partial(values.bounded, np.rint)),
    **dict.fromkeys(("native_divide", "half_divide"), partial(values.compute, np.divide)),
    **{name: partial(values.bounded, getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    **{name: partial(values.compute, getattr(np, name)) for name in ("sin", "cos", "sqrt", "fmod")},
}


@dataclass(frozen=True)
class Position:
    """The work item that is followed, in its launch. Every size has three axes."""

    item: Size
    global_size: Size
    local_size: Size
    offset: Size
    axes: int

    def ids(self, axis: int) -> Number:
        """Without the offset."""
        lanes = np.full(LANES, float(self.item[axis]))
        lanes[1 + axis * NEIGHBOURS :][:NEIGHBOURS] += np.arange(1, NEIGHBOURS + 1)
        return Number(lanes)

    def answer(self, function: str, axis: int) -> Number | None:
        ids, extent, side = self.ids(axis).lanes, self.global_size[axis], self.local_size[axis]
        answers: dict[str, Lanes | int] = {
            "get_global_id": ids + self.offset[axis],
            "get_group_id": ids // side,
            "get_local_id": ids % side,
            "get_global_size": extent,
            "get_global_offset": self.offset[axis],
            "get_local_size": side,
            "get_enqueued_local_size": side,
            "get_num_groups": -(-extent // side),
            "get_work_dim": self.axes,
        }
        if function == "get_global_linear_id":
            answers[function] = sum(self.ids(at).lanes * prod(self.global_size[:at]) for at in range(3))
        return Number(np.zeros(LANES) + answers[function]) if function in answers else None


class Library:
    def __init__(self, position: Position, memories: Mapping[str, MemoryShape], ledger: Ledger) -> None:
        self._position, self._memories, self._ledger = position, memories, ledger

    def call(self, name: str, arguments: Sequence[Value], forms: Sequence[Form], result: Form) -> Value:
        if name.startswith("get_"):
            return self._query(name, number(arguments[0]) if arguments else constant(0))
        if (move := _VECTOR_MOVE.match(name)) and len(arguments) >= 2:
            width = int(move[2] or 1) * forms[-1].pointee_size
            ahead = values.multiply(number(arguments[-2]), constant(width))
            return self._touch(values.add(number(arguments[-1]), ahead), width, is_store=move[1] == "store")
        if name.startswith(("read_image", "write_image")) and len(arguments) >= 2:
            is_store = name.startswith("write")
            return self._pixel(number(arguments[0]), arguments[1 if is_store else -1], is_store=is_store)
        if name.startswith(("atomic_", "atom_")) and arguments:
            # Each work item gets another answer, even from one address.
            self._touch(number(arguments[0]), forms[0].pointee_size or 1, is_store=True)
            return derived(*map(self._position.ids, range(3)))
        if name.startswith("convert_") and arguments:
            return converted(arguments[0], result)
        is_cheap = name in _ARITHMETIC or name.startswith(("is", "shuffle", "dot", "any", "all", "barrier"))
        self._ledger.operations += result.lanes * (1 if is_cheap else _COSTLY_OPERATIONS)
        return values.by_part(_ARITHMETIC[name], *arguments) if name in _ARITHMETIC else derived(*arguments)

    def _query(self, name: str, about: Number) -> Value:
        if memory := self._memories.get(about.memory or ""):
            sides: values.Parts = dict(enumerate(map(constant, three_axes(memory.extent))))
            by_name = dict(zip(("width", "height", "depth"), sides.values(), strict=True), dim=sides)
            return by_name.get(name.removeprefix("get_image_"), values.UNKNOWN)
        is_axis = about.is_known and about.first in (0, 1, 2)
        return (self._position.answer(name, int(about.first)) if is_axis else None) or values.UNKNOWN

    def _pixel(self, image: Number, coordinates: Value, *, is_store: bool) -> Value:
        if (memory := self._memories.get(image.memory or "")) is None:
            return derived(coordinates)
        address = image
        for axis, extent in enumerate(memory.extent):
            at = number(values.part(coordinates, axis))
            # A sampler's flags may be out of sight, but only normalised coordinates stay inside the unit.
            if at.is_known and at.first % 1 and np.ptp(at.lanes) < 1 and 0 < at.first < 1:
                at = values.multiply(at, constant(extent))
            pitch = constant(memory.pixel_bytes * prod(memory.extent[:axis]))
            address = values.add(address, values.multiply(values.bounded(np.floor, at), pitch))
        return self._touch(address, memory.pixel_bytes, is_store=is_store)

    def _touch(self, address: Number, width: int, *, is_store: bool) -> Value:
        self._ledger.touch(address, width, is_store=is_store)
        return derived(address)


def converted(value: Value, form: Form) -> Value:
    def truncated(each: Number) -> Number:
        return replace(each, lanes=np.trunc(each.lanes)) if each.is_known else each

    return values.by_part(truncated, value) if form.is_integer else value
