"""Evaluates expressions for all work-items at once. What is not exact is unknown, and never a guess."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from tuner.clsource import built_ins
from tuner.clsource.access_patterns.values import layout_of
from tuner.clsource.kernel import split_type
from tuner.clsource.races import values
from tuner.clsource.races.footprint import Footprint, Unproved
from tuner.clsource.races.values import UNSHARED, Array, Pointer, Value, computed, integers, uniform
from tuner.clsource.syntax import Node, Operator, Syntax, Unary, describe_data
from tuner.model.sizes import Size, three_axes

_POINTER_BYTES = 8
_NODE_COST = 5000
"""In operations on one element."""
_VECTOR_MOVE = re.compile(r"v(load|store)(a?)(?:_half)?(\d*)")
_SHIFTS = (Operator.SHIFT_LEFT, Operator.SHIFT_RIGHT)


class State(NamedTuple):
    active: Array
    """The work-items that may be here."""
    variables: dict[object, Value]
    """What each of them holds if it is. One that is missing is unknown."""

    def where(self, condition: Array | None) -> "State":
        is_same = condition is None or condition.all()
        active = self.active if is_same else self.active & condition
        return State(active, dict(self.variables)) if active.any() else nowhere()

    def merged(self, other: "State") -> "State":
        if not (self.active.any() and other.active.any()):
            return self if self.active.any() else other
        is_own = None if (self.active & other.active).any() else self.active
        variables = {
            key: values.joined(value, other.variables.get(key), is_own)
            for key, value in self.variables.items()
        }
        return State(self.active | other.active, variables)


def nowhere() -> State:
    return State(uniform(0, "bool"), {})


class Grid(NamedTuple):
    size: Size
    offset: Size
    """It has three axes."""
    images: Mapping[int, Size]
    """The extent of each, by its place."""


class _Variable(NamedTuple):
    key: object
    path: tuple[int | str | None, ...] = ()
    """Through lanes and members. None is an unknown one."""


class _Memory(NamedTuple):
    pointer: Value
    size: int


class Expressions(ABC):
    def __init__(self, grid: Grid, footprint: Footprint) -> None:
        self.state = State(uniform(1, "bool"), {})
        self._grid, self._footprint = grid, footprint
        self._selections: dict[Node, int | None] = {}
        self._escaped: set[object] = set()
        """The variables whose address has been taken."""
        # Each of these is a call into libclang, and loops come back to the same nodes.
        self._layout, self._number = cache(lambda node: layout_of(node.type)), cache(_number)
        self._operator = cache(
            lambda node: node.unary_operator if node.kind == Syntax.UNARY else node.operator
        )
        self._identity = cache(lambda node: node.target.identity)
        self._constant = cache(lambda node: node.constant)

    @abstractmethod
    def _call(self, node: Node, arguments: Sequence[Value]) -> Value: ...

    def _value(self, node: Node) -> Value:
        value = self._evaluate(node)
        made = (
            value.size if node.kind in (Syntax.BINARY, Syntax.CALL) and isinstance(value, np.ndarray) else 0
        )
        self._footprint.spend(_NODE_COST + self.state.active.size + made)
        return value

    def _evaluate(self, node: Node) -> Value:
        inner = node.children
        match node.kind:
            case Syntax.INTEGER | Syntax.CHARACTER | Syntax.BOOLEAN | Syntax.SIZE_OF | Syntax.FLOAT:
                return self._literal(node)
            case Syntax.STRING:
                return UNSHARED
            case Syntax.NAME if self._identity(node) not in self.state.variables:
                return UNSHARED if self._is_table(node) else self._literal(node)
            case _ if self._is_place(node):
                return self._load(self._place(node), node)
            case Syntax.IMPLICIT | Syntax.BRACKETS if len(inner) == 1:
                return self._converted(self._value(inner[0]), inner[0], node)
            case Syntax.CAST | Syntax.LITERAL:
                return self._converted(self._value(inner[-1]), inner[-1], node)
            case Syntax.UNARY:
                return self._unary(node)
            case Syntax.BINARY | Syntax.UPDATE:
                return self._binary(node)
            case Syntax.CONDITIONAL if len(inner) == 3:
                return self._conditional(node)
            case Syntax.CALL:
                return self._call(node, [self._value(each) for each in inner[1:]])
            case Syntax.LIST:
                return self._list(node)
        raise not_followed(node)

    def _is_table(self, node: Node) -> bool:
        """An array of the program's scope."""
        return self._layout(node).is_array and node.target.kind == Syntax.VARIABLE

    def _literal(self, node: Node) -> Value:
        number, (dtype, lanes) = self._constant(node), self._number(node)
        # Such a name is the driver's to define.
        is_unknown = number is None or (node.kind == Syntax.NAME and node.name.startswith("__"))
        if node.kind == Syntax.SIZE_OF and number is not None and number % _POINTER_BYTES == 0:
            # A pointer or a `size_t` is smaller on some devices, and only a longer vector surely holds none.
            vectors = (self._layout(each).size for each in node.children if self._number(each)[1] > 1)
            is_unknown = number == _POINTER_BYTES or number not in vectors
        return None if is_unknown or not dtype or lanes > 1 else uniform(number, dtype)

    def _converted(self, value: Value, source: Node, target: Node) -> Value:
        (before, given), (dtype, lanes) = self._number(source), self._number(target)
        if not lanes:
            return None if given else value
        if given == 1 < lanes:
            # With another element, it may be one of the `as_` functions. And `true` becomes -1.
            is_copied = before == dtype and self._number(source.bare())[0] != "bool"
            return dict.fromkeys(range(lanes), value) if is_copied else None
        return values.converted(value, dtype) if given == lanes else None

    def _list(self, node: Node) -> Value:
        parts: list[Value] = []
        for child in node.children:
            value, lanes = self._value(child), self._number(child)[1]
            parts += [values.part(value, lane) for lane in range(lanes)] if lanes > 1 else [value]
        return dict(enumerate(parts)) if 1 < self._number(node)[1] == len(parts) else None

    def _split(self, condition: Node | None) -> tuple[State, State]:
        """The work-items for which it may hold, and those for which it may fail."""
        if condition is None:
            return self.state, nowhere()
        test = condition.bare()
        if self._is_logical(test) and self._number(test)[1] == 1:
            order = 1 if self._operator(test) == Operator.BOTH else -1
            self.state, settled = self._split(test.children[0])[::order]
            passed, others = self._split(test.children[1])[::order]
            return (passed, settled.merged(others)) if order == 1 else (settled.merged(others), passed)
        holds = (
            integers(values.converted(self._value(condition), "bool")) if self.state.active.any() else None
        )
        return self.state.where(holds), self.state.where(None if holds is None else ~holds)

    def _is_logical(self, node: Node) -> bool:
        return node.kind == Syntax.BINARY and self._operator(node) in (Operator.BOTH, Operator.EITHER)

    def _conditional(self, node: Node) -> Value:
        """Also for `&&` and `||`. Of vectors, they evaluate all their operands."""
        condition, *arms = node.children if node.kind == Syntax.CONDITIONAL else [node]
        if self._number(condition)[1] > 1:
            for each in node.children:
                self._value(each)
            return None
        result = nowhere()
        for place, state in enumerate(self._split(condition)):
            if state.active.any():
                self.state = state
                value = self._value(arms[place]) if arms else uniform(1 - place, "int32")
                self.state.variables[node] = value
                result = result.merged(self.state)
        self.state = result
        return result.variables.pop(node, None)

    def _unary(self, node: Node) -> Value:
        operator, (operand,), (dtype, lanes) = self._operator(node), node.children, self._number(node)
        if operator == Unary.ADDRESS:
            return self._address(self._place(operand))
        if operator > Unary.ADDRESS:
            value = self._value(operand)
            formulas: dict[int, np.ufunc] = {
                Unary.PLUS: np.positive,
                Unary.NEGATE: np.negative,
                Unary.INVERT: np.invert,
            }
            if operator == Unary.NOT and lanes == 1:
                return computed(np.logical_not, dtype, values.converted(value, "bool"))
            return computed(formulas[operator], dtype, value) if operator in formulas else None
        place = self._place(operand)
        before = self._load(place, operand)
        step = 1 if operator in (Unary.INCREMENT_AFTER, Unary.INCREMENT) else -1
        if size := self._layout(operand).pointee_size:
            after: Value = values.advanced(before, uniform(step), size)
        else:
            after = computed(lambda each: each.astype(np.int64) + step, dtype, before)
        self._store(place, after)
        return before if operator in (Unary.INCREMENT_AFTER, Unary.DECREMENT_AFTER) else after

    def _binary(self, node: Node) -> Value:
        operator, (left, right) = self._operator(node), node.children
        if self._is_logical(node):
            return self._conditional(node)
        if operator != Operator.ASSIGN and node.kind != Syntax.UPDATE:
            first, second = self._value(left), self._value(right)
            return second if operator == Operator.COMMA else self._combined(operator, node, first, second)
        result, place = self._value(right), self._place(left)
        if operator != Operator.ASSIGN:
            plain = Operator[Operator(operator).name.removesuffix("_ASSIGN")]
            held, (dtype, lanes) = self._load(place, left), self._number(left)
            if lanes == 1:
                # The tree shows the usual conversions only on the right.
                promoted = "int32" if self._layout(left).size < 4 else dtype
                held = computed(np.asarray, promoted if plain in _SHIFTS else self._number(right)[0], held)
            result = self._combined(plain, node, held, result)
        self._store(place, result)
        return result

    def _combined(self, operator: int, node: Node, first: Value, second: Value) -> Value:
        (dtype, lanes), left = self._number(node), node.children[0]
        if size := self._layout(node).pointee_size:
            pointer, steps = (first, second) if self._layout(left).pointee_size else (second, first)
            return values.advanced(pointer, steps, -size if operator == Operator.SUBTRACT else size)
        if operator in values.COMPARISONS and isinstance(first, Pointer) and isinstance(second, Pointer):
            first, second = (first.offset, second.offset) if first.place == second.place else (None, None)
        is_mask = operator in values.COMPARISONS and lanes > 1
        return None if is_mask else computed(values.OPERATORS[operator], dtype, first, second)

    def _is_place(self, node: Node) -> bool:
        if node.kind == Syntax.IMPLICIT and len(node.children) == 1:
            # libclang shows `p->x` of a vector as a conversion of `p`.
            dtype, lanes = self._number(node)
            is_arrow = lanes and dtype != "bool" and self._layout(node.children[0]).pointee_size
            return bool(is_arrow) or node in self._selections
        is_star = node.kind == Syntax.UNARY and self._operator(node) == Unary.DEREFERENCE
        return is_star or node.kind in (Syntax.NAME, Syntax.SUBSCRIPT, Syntax.MEMBER)

    def _place(self, node: Node) -> _Variable | _Memory:
        """In memory, a lane stands for its whole vector."""
        inner = node.children
        if not self._is_place(node):
            if node.kind in (Syntax.IMPLICIT, Syntax.BRACKETS) and len(inner) == 1:
                is_same = self._number(node) == self._number(inner[0])
                return self._place(inner[0]) if is_same else self._within(self._place(inner[0]), None)
            value = self._value(node)
            self.state.variables[node] = value
            return _Variable(node)
        if node.kind == Syntax.NAME:
            return _Variable(self._identity(node))
        base, *index = inner[::-1] if self._layout(inner[-1]).pointee_size else inner
        size = self._layout(base).pointee_size
        whole = _Memory(self._value(base), size) if size else self._place(base)
        steps = self._value(index[0]) if index else uniform(0)
        if isinstance(whole, _Memory) and node.kind == Syntax.MEMBER:
            type_ = base.type.get_pointee() if size else base.type
            offsets = {each.name: uniform(each.offset) for each in describe_data(type_).fields}
            return _Memory(values.advanced(whole.pointer, offsets.get(node.name), 1), self._layout(node).size)
        if isinstance(whole, _Memory) and size:
            return _Memory(values.advanced(whole.pointer, steps, size), size)
        return self._within(whole, node.name if node.kind == Syntax.MEMBER else self._selections.get(node))

    def _within(self, whole: _Variable | _Memory, key: int | str | None) -> _Variable | _Memory:
        return whole if isinstance(whole, _Memory) else _Variable(whole.key, (*whole.path, key))

    def _address(self, place: _Variable | _Memory) -> Value:
        if isinstance(place, _Memory):
            return place.pointer
        if isinstance(held := self.state.variables.get(place.key), Pointer) and held.place is not None:
            raise Unproved("it takes the address of a pointer to a buffer that it writes")
        self._escaped.add(place.key)
        self.state.variables[place.key] = None
        return UNSHARED

    def _load(self, place: _Variable | _Memory, node: Node) -> Value:
        if self._layout(node).is_array and node.kind != Syntax.NAME:
            return self._address(place)
        if isinstance(place, _Memory):
            self._footprint.add(*place, self.state.active, is_store=False)
            return None
        value = None if place.key in self._escaped else self.state.variables.get(place.key)
        for key in place.path:
            value = values.part(value, key)
        return value

    def _store(self, place: _Variable | _Memory, value: Value) -> None:
        if isinstance(place, _Memory):
            self._footprint.add(*place, self.state.active, is_store=True)
            return
        whole = self.state.variables.get(place.key)
        match place.path:
            case [int(lane)]:
                value = {**(whole if isinstance(whole, Mapping) else {}), lane: value}
            case [_, *_]:
                # It may be a union's member, or several lanes.
                value = None
        self.state.variables[place.key] = value

    def _built_in(self, node: Node, arguments: Sequence[Value]) -> Value:
        name, given, dtype = node.name, node.children[1:], self._number(node)[0]
        add, active = self._footprint.add, self.state.active
        if move := _VECTOR_MOVE.match(name):
            lanes, size = int(move[3] or 1), self._layout(given[-1]).pointee_size
            stride = 4 if move[2] and lanes == 3 else lanes
            start = values.advanced(arguments[-1], arguments[-2], stride * size)
            add(start, stride * size, active, is_store=move[1] == "store")
        elif name.startswith(("read_image", "write_image")):
            is_store = name.startswith("write")
            # A sampler or a level of detail leads to other pixels.
            coordinates = arguments[1] if len(arguments) == 2 + is_store else None
            add(self._pixel(arguments[0], coordinates), 1, active, is_store=is_store)
        elif name.startswith("get_"):
            return self._query(name, integers(arguments[0]) if arguments else uniform(0), dtype)
        elif name in values.FUNCTIONS:
            return computed(values.FUNCTIONS[name], dtype, *arguments)
        elif name.startswith("convert_") and "_sat" not in name:
            return values.converted(arguments[0], dtype)
        else:
            for pointer, each in zip(arguments, given, strict=True):
                if size := self._layout(each).pointee_size:
                    steps = uniform(0) if built_ins.is_atomic(name) else None
                    add(values.advanced(pointer, steps, size), size, active, is_store=True)
        return None

    def _pixel(self, image: Value, coordinates: Value) -> Value:
        """Any pitch would be safe. This one keeps apart the work-items beyond the image's edge."""
        extent = (
            self._grid.images.get(image.place, ())
            if isinstance(image, Pointer) and image.place is not None
            else ()
        )
        sides = list(map(max, extent, three_axes(self._grid.size)))
        for axis in range(len(extent)):
            at = values.part(coordinates, axis) if len(extent) > 1 else coordinates
            image = values.advanced(image, at, prod(sides[:axis]))
        return image

    def _query(self, name: str, about: Array | None, dtype: str) -> Value:
        """The kernel ignores its group, so groups of one stand for all."""
        if about is None or about.size > 1 or (axis := about.item()) not in range(3):
            return None
        extents, offset = three_axes(self._grid.size), self._grid.offset[axis]
        if name == "get_global_linear_id":
            return np.arange(prod(extents), dtype=dtype).reshape(extents[::-1])
        if name in ("get_global_id", built_ins.GROUP_ID):
            ids = np.arange(extents[axis], dtype=dtype) + (offset if name == "get_global_id" else 0)
            return np.moveaxis(ids.reshape(1, 1, -1), 2, 2 - axis)
        answers = {
            "get_global_size": extents[axis],
            "get_num_groups": extents[axis],
            "get_global_offset": offset,
            "get_work_dim": len(self._grid.size),
            built_ins.LOCAL_ID: 0,
            **dict.fromkeys(built_ins.LOCAL_SIZES, 1),
        }
        return uniform(answers[name], dtype) if name in answers else None


def not_followed(node: Node) -> Unproved:
    return Unproved(f"its addresses cannot be followed through {node.place}")


def _number(node: Node) -> tuple[str, int]:
    """NumPy's name for an integer type, or else nothing, and the lanes. What is no number has none."""
    if layout_of(node.type).pointee_size:
        return "", 0
    name = describe_data(node.type).type_name
    dtype, lanes = ("bool", 1) if name == "bool" else split_type(name) or ("", 0)
    return "" if "float" in dtype else dtype, lanes
