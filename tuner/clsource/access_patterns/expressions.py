"""Evaluates expressions and built-in functions for the followed work items, and logs their accesses."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod

import numpy as np

from tuner.clsource import frontend
from tuner.clsource.access_patterns import values
from tuner.clsource.access_patterns.access_log import AccessLog
from tuner.clsource.access_patterns.values import (
    LANES,
    NEIGHBOURS,
    UNKNOWN,
    Lanes,
    MemoryShape,
    Number,
    Parts,
    Slot,
    TypeLayout,
    Value,
    by_part,
    constant,
    derived,
    layout_of,
    number,
)
from tuner.clsource.kernel import VECTOR_WIDTHS
from tuner.clsource.syntax import Node, Operator, Syntax, Unary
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
    **dict.fromkeys(("iteration", "rint"), partial(values.bounded, np.rint)),
    **dict.fromkeys(("native_divide", "half_divide"), partial(values.compute, np.divide)),
    **{name: partial(values.bounded, getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    **{name: partial(values.compute, getattr(np, name)) for name in ("sin", "cos", "sqrt", "fmod")},
}
_FORMULAS: dict[int, values.Formula] = {
    Operator.DIVIDE: np.divide,
    Operator.REMAINDER: np.fmod,
    Operator.LESS: np.less,
    Operator.GREATER: np.greater,
    Operator.AT_MOST: np.less_equal,
    Operator.AT_LEAST: np.greater_equal,
    Operator.EQUAL: np.equal,
    Operator.UNEQUAL: np.not_equal,
    Operator.BOTH: np.logical_and,
    Operator.EITHER: np.logical_or,
    Operator.SHIFT_RIGHT: values.on_integers(np.right_shift),
    Operator.AND: values.on_integers(np.bitwise_and),
    Operator.XOR: values.on_integers(np.bitwise_xor),
    Operator.OR: values.on_integers(np.bitwise_or),
}
_BINARY: dict[int, Callable[[Number, Number], Number]] = {
    Operator.ADD: values.add,
    Operator.SUBTRACT: values.subtract,
    Operator.MULTIPLY: values.multiply,
    Operator.SHIFT_LEFT: lambda left, right: values.multiply(left, values.compute(np.exp2, right)),
    **{operator: partial(values.compute, formula) for operator, formula in _FORMULAS.items()},
}
_UNARY: dict[int, Callable[[Number], Number]] = {
    Unary.NEGATE: partial(values.subtract, constant(0)),
    Unary.INVERT: partial(values.subtract, constant(-1)),
    Unary.NOT: partial(values.compute, np.logical_not),
}
_LEAVES = (Syntax.INTEGER, Syntax.FLOAT, Syntax.CHARACTER, Syntax.SIZE_OF)

Call = Callable[[str, Sequence[Value], Sequence[TypeLayout], TypeLayout], Value]


@dataclass(frozen=True)
class Position:
    """The work item that is followed, in its launch. Every size has three axes."""

    item: Size
    global_size: Size
    local_size: Size
    offset: Size
    axes: int
    strides: Size
    """From it to its neighbour along each axis."""
    rows: Size
    """How many such neighbours there are along each axis, with itself."""

    def ids(self, axis: int) -> Number:
        """Without the offset."""
        lanes = np.full(LANES, float(self.item[axis]))
        lanes[1 + axis * NEIGHBOURS :][:NEIGHBOURS] += self.strides[axis] * np.arange(1, NEIGHBOURS + 1)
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


class BuiltIns:
    def __init__(self, position: Position, memories: Mapping[str, MemoryShape], log: AccessLog) -> None:
        self._position, self._memories, self._log = position, memories, log

    def call(
        self, name: str, arguments: Sequence[Value], layouts: Sequence[TypeLayout], result: TypeLayout
    ) -> Value:
        if name.startswith("get_"):
            return self._query(name, number(arguments[0]) if arguments else constant(0))
        if (move := _VECTOR_MOVE.match(name)) and len(arguments) >= 2:
            width = int(move[2] or 1) * layouts[-1].pointee_size
            ahead = values.multiply(number(arguments[-2]), constant(width))
            return self._access(values.add(number(arguments[-1]), ahead), width, is_store=move[1] == "store")
        if name.startswith(("read_image", "write_image")) and len(arguments) >= 2:
            is_store = name.startswith("write")
            return self._pixel(number(arguments[0]), arguments[1 if is_store else -1], is_store=is_store)
        if name.startswith(("atomic_", "atom_")) and arguments:
            # Each work item gets another answer, even from one address.
            self._access(number(arguments[0]), layouts[0].pointee_size or 1, is_store=True)
            return derived(*map(self._position.ids, range(3)))
        if name.startswith("convert_") and arguments:
            return converted(arguments[0], result)
        is_cheap = name in _ARITHMETIC or name.startswith(("is", "shuffle", "dot", "any", "all", "barrier"))
        self._log.operations += result.lanes * (1 if is_cheap else _COSTLY_OPERATIONS)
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
        return self._access(address, memory.pixel_bytes, is_store=is_store)

    def _access(self, address: Number, width: int, *, is_store: bool) -> Value:
        self._log.add(address, width, is_store=is_store)
        return derived(address)


def converted(value: Value, layout: TypeLayout) -> Value:
    def truncated(each: Number) -> Number:
        return replace(each, lanes=np.trunc(each.lanes)) if each.is_known else each

    return values.by_part(truncated, value) if layout.is_integer else value


class Expressions:
    def __init__(self, log: AccessLog, call: Call, run: Callable[[Node], object]) -> None:
        """`run` is for the statements inside an expression."""
        self._log, self._call, self._run = log, call, run
        self.variables: Parts = {}
        """By their declarations. OpenCL C has no recursion, so one set serves all functions."""
        self.swizzles: dict[Node, list[int]] = {}
        self.nodes = 0
        """Evaluated so far."""
        # Each of these is a call into libclang, and loops come back to the same nodes.
        self.layout = cache(lambda node: layout_of(node.type))
        self.operator = cache(
            lambda node: node.unary_operator if node.kind == Syntax.UNARY else node.operator
        )
        self._target = cache(lambda node: node.target)
        self._constant = cache(_constant)

    def value(self, node: Node) -> Value:
        self.nodes += 1
        inner = node.children
        if node.kind in _LEAVES:
            return self._constant(node)
        if node in self.swizzles:
            whole = self.value(inner[0])
            picked = [values.part(whole, lane) for lane in self.swizzles[node]]
            return dict(enumerate(picked)) if len(picked) > 1 else picked[0]
        match node.kind:
            case Syntax.NAME if self._target(node).identity not in self.variables:
                return self._constant(node)
            case Syntax.NAME | Syntax.SUBSCRIPT | Syntax.MEMBER:
                return self._load(self._place(node), node)
            case Syntax.IMPLICIT if len(inner) == 1:
                return self._cast(inner[0], self.layout(node))
            case Syntax.CAST | Syntax.BRACKETS | Syntax.LITERAL if inner:
                return self._cast(inner[-1], self.layout(node))
            case Syntax.UNARY:
                return self._unary(node)
            case Syntax.BINARY | Syntax.UPDATE:
                return self._binary(node)
            case Syntax.CONDITIONAL if len(inner) == 3:
                return self._conditional(*inner)
            case Syntax.CALL if inner:
                arguments = inner[1:]
                given, layouts = list(map(self.value, arguments)), list(map(self.layout, arguments))
                return self._call(node.name, given, layouts, self.layout(node))
            case Syntax.LIST:
                return self._list(node)
            case Syntax.STATEMENT_EXPRESSION if statements := inner[0].children:
                for statement in statements[:-1]:
                    self._run(statement)
                return self.value(statements[-1])
        if node.is_statement:
            self._run(node)
            return UNKNOWN
        return values.derived(*map(self.value, inner))

    def _cast(self, node: Node, layout: TypeLayout) -> Value:
        value = self.value(node)
        return value if self.layout(node).is_integer else converted(value, layout)

    def _conditional(self, condition: Node, chosen: Node, other: Node) -> Value:
        truth = self.value(condition)
        if isinstance(truth, Number) and truth.is_known and truth.is_uniform:
            return self.value(chosen if truth.first or truth.memory else other)
        return by_part(values.choose, truth, self.value(chosen), self.value(other))

    def _list(self, node: Node) -> Value:
        layout, parts, named = self.layout(node), list[Value](), dict[int | str, Value]()
        for child in node.children:
            if (
                child.kind == Syntax.IMPLICIT
                and child.children
                and child.children[0].kind == Syntax.DESIGNATOR
            ):
                named[child.children[0].name] = self.value(child.children[-1])
                continue
            value, lanes = self.value(child), self.layout(child).lanes
            parts += [values.part(value, lane) for lane in range(lanes)] if layout.lanes > 1 else [value]
        keys: Sequence[int | str] = layout.members or range(len(parts))
        return dict(zip(keys, parts, strict=False)) | named

    def _unary(self, node: Node) -> Value:
        operator, (operand,) = self.operator(node), node.children
        if operator == Unary.ADDRESS:
            return self._place(operand)
        if operator == Unary.DEREFERENCE:
            return self._load(self._place(node), node)
        if operator > Unary.DEREFERENCE:
            value = self.value(operand)
            return by_part(_UNARY[operator], value) if operator in _UNARY else value
        place = self._place(operand)
        before = self._load(place, operand)
        step = constant(1 if operator in (Unary.INCREMENT_AFTER, Unary.INCREMENT) else -1)
        after = self._combine(Operator.ADD, before, step, self.layout(operand), TypeLayout(4))
        self._store(place, operand, after)
        return before if operator in (Unary.INCREMENT_AFTER, Unary.DECREMENT_AFTER) else after

    def _binary(self, node: Node) -> Value:
        operator, (left, right) = self.operator(node), node.children
        if operator == Operator.COMMA:
            self.value(left)
            return self.value(right)
        if node.kind == Syntax.UPDATE or operator == Operator.ASSIGN:
            result, place = self.value(right), self._place(left)
            if operator != Operator.ASSIGN:
                plain = Operator[Operator(operator).name.removesuffix("_ASSIGN")]
                result = self._combine(
                    plain, self._load(place, left), result, self.layout(left), self.layout(right)
                )
            self._store(place, left, result)
            return result
        first = self.value(left)
        is_plain = operator in (Operator.BOTH, Operator.EITHER) and isinstance(first, Number)
        if is_plain and number(first).is_known and bool(number(first).first) == (operator == Operator.EITHER):
            return constant(operator == Operator.EITHER)
        return self._combine(operator, first, self.value(right), self.layout(left), self.layout(right))

    def _combine(
        self, operator: int, left: Value, right: Value, left_layout: TypeLayout, right_layout: TypeLayout
    ) -> Value:
        if operator == Operator.ADD and right_layout.pointee_size:
            left, right, left_layout, right_layout = right, left, right_layout, left_layout
        # What all work items have in common, a compiler folds or moves out of the way.
        if not all(isinstance(each, Number) and each.is_known and each.is_uniform for each in (left, right)):
            self._log.operations += left_layout.lanes
        if left_layout.pointee_size and not right_layout.pointee_size and operator not in _FORMULAS:
            sign = -1 if operator == Operator.SUBTRACT else 1
            return _advanced(left, values.multiply(number(right), constant(sign)), left_layout.pointee_size)
        if operator in (Operator.EQUAL, Operator.UNEQUAL) and isinstance(left, Number) and left.memory:
            # At offset 0 it would pass for a null pointer.
            return constant(operator == Operator.UNEQUAL)
        result = by_part(_BINARY[operator], left, right)
        return converted(result, left_layout) if operator == Operator.DIVIDE else result

    def _place(self, node: Node) -> Slot | Number:
        """Where an expression lies: in the work item's own memory, or at an address."""
        inner = node.children
        if node in self.swizzles:
            lane = self.swizzles[node][0]
            return _within(
                self._place(inner[0]), lane, lane * self.layout(node).size // self.layout(node).lanes
            )
        match node.kind:
            case Syntax.NAME:
                return Slot(self.variables, self._target(node).identity)
            case Syntax.BRACKETS | Syntax.IMPLICIT if len(inner) == 1:
                return self._place(inner[0])
            case Syntax.UNARY if self.operator(node) == Unary.DEREFERENCE:
                return _pointed_at(self.value(inner[0]))
            case Syntax.SUBSCRIPT:
                base, index = inner[::-1] if self.layout(inner[1]).pointee_size else inner
                start = (
                    self.value(base) if self.layout(base).pointee_size else _within(self._place(base), 0, 0)
                )
                return _advanced(start, number(self.value(index)), self.layout(node).size)
            case Syntax.MEMBER if inner:
                is_arrow = self.layout(inner[0]).pointee_size
                whole = _pointed_at(self.value(inner[0])) if is_arrow else self._place(inner[0])
                return _within(whole, node.name, self._target(node).cursor.get_field_offsetof() // 8)
        return Slot({0: self.value(node)}, 0)

    def _load(self, place: Slot | Number, node: Node) -> Value:
        layout = self.layout(node)
        if isinstance(place, Slot):
            held = place.holder.get(place.key, UNKNOWN)
            # An array parameter holds a pointer.
            is_pointer = isinstance(held, Slot) or (isinstance(held, Number) and held.memory)
            return _within(place, 0, 0) if layout.is_array and not is_pointer else held
        if layout.is_array:
            return place
        self._log.add(place, layout.size, is_store=False)
        return values.derived(place)

    def _store(self, place: Slot | Number, node: Node, value: Value) -> None:
        if isinstance(place, Number):
            self._log.add(place, self.layout(node).size, is_store=True)
        elif len(lanes := self.swizzles.get(node.bare() if node.kind == Syntax.BRACKETS else node, ())) > 1:
            place.holder.update({lane: values.part(value, at) for at, lane in enumerate(lanes)})
        else:
            place.holder[place.key] = values.copied(value)


def _constant(node: Node) -> Value:
    value = frontend.number_value(node.cursor)
    return UNKNOWN if value is None else constant(value)


def _pointed_at(pointer: Value) -> Slot | Number:
    return pointer if isinstance(pointer, Slot) else number(pointer)


def _advanced(pointer: Value, steps: Number, size: int) -> Slot | Number:
    if not isinstance(pointer, Slot):
        return values.add(number(pointer), values.multiply(steps, constant(size)))
    if steps.is_known and steps.is_uniform and isinstance(pointer.key, int):
        return Slot(pointer.holder, pointer.key + int(steps.first))
    return values.derived(steps)


def _within(whole: Slot | Number, key: int | str, offset: int) -> Slot | Number:
    if isinstance(whole, Number):
        return values.add(whole, constant(offset))
    parts = whole.holder.get(whole.key, UNKNOWN)
    if not isinstance(parts, dict):
        # A vector may have been filled from one number.
        parts = whole.holder[whole.key] = dict.fromkeys({*range(max(VECTOR_WIDTHS)), key}, parts)
    return Slot(parts, key)
