"""Evaluates expressions for the followed work items, and enters what they touch in the ledger."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from tuner.clsource import frontend
from tuner.clsource.parameters import VECTOR_WIDTHS
from tuner.clsource.syntax import Node, Operator, Syntax, Unary
from tuner.clsource.walking import values
from tuner.clsource.walking.forms import Form, form_of
from tuner.clsource.walking.ledger import Ledger
from tuner.clsource.walking.library import converted
from tuner.clsource.walking.values import UNKNOWN, Number, Parts, Slot, Value, by_part, constant, number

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

Call = Callable[[str, Sequence[Value], Sequence[Form], Form], Value]


class Expressions:
    def __init__(self, ledger: Ledger, call: Call, run: Callable[[Node], object]) -> None:
        """`run` is for the statements inside an expression."""
        self._ledger, self._call, self._run = ledger, call, run
        self.variables: Parts = {}
        """By their declarations. OpenCL C has no recursion, so one set serves all functions."""
        self.swizzles: dict[Node, list[int]] = {}
        self.nodes = 0
        """Evaluated so far."""
        # Each of these is a call into libclang, and loops come back to the same nodes.
        self.form = cache(lambda node: form_of(node.type))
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
                return self._cast(inner[0], self.form(node))
            case Syntax.CAST | Syntax.BRACKETS | Syntax.LITERAL if inner:
                return self._cast(inner[-1], self.form(node))
            case Syntax.UNARY:
                return self._unary(node)
            case Syntax.BINARY | Syntax.UPDATE:
                return self._binary(node)
            case Syntax.CONDITIONAL if len(inner) == 3:
                return self._conditional(*inner)
            case Syntax.CALL if inner:
                arguments = inner[1:]
                given, forms = list(map(self.value, arguments)), list(map(self.form, arguments))
                return self._call(node.name, given, forms, self.form(node))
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

    def _cast(self, node: Node, form: Form) -> Value:
        value = self.value(node)
        return value if self.form(node).is_integer else converted(value, form)

    def _conditional(self, condition: Node, chosen: Node, other: Node) -> Value:
        truth = self.value(condition)
        if isinstance(truth, Number) and truth.is_known and truth.is_uniform:
            return self.value(chosen if truth.first or truth.memory else other)
        return by_part(values.choose, truth, self.value(chosen), self.value(other))

    def _list(self, node: Node) -> Value:
        form, parts, named = self.form(node), list[Value](), dict[int | str, Value]()
        for child in node.children:
            if (
                child.kind == Syntax.IMPLICIT
                and child.children
                and child.children[0].kind == Syntax.DESIGNATOR
            ):
                named[child.children[0].name] = self.value(child.children[-1])
                continue
            value, lanes = self.value(child), self.form(child).lanes
            parts += [values.part(value, lane) for lane in range(lanes)] if form.lanes > 1 else [value]
        keys: Sequence[int | str] = form.members or range(len(parts))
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
        after = self._combine(Operator.ADD, before, step, self.form(operand), Form(4))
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
                    plain, self._load(place, left), result, self.form(left), self.form(right)
                )
            self._store(place, left, result)
            return result
        first = self.value(left)
        is_plain = operator in (Operator.BOTH, Operator.EITHER) and isinstance(first, Number)
        if is_plain and number(first).is_known and bool(number(first).first) == (operator == Operator.EITHER):
            return constant(operator == Operator.EITHER)
        return self._combine(operator, first, self.value(right), self.form(left), self.form(right))

    def _combine(self, operator: int, left: Value, right: Value, left_form: Form, right_form: Form) -> Value:
        if operator == Operator.ADD and right_form.pointee_size:
            left, right, left_form, right_form = right, left, right_form, left_form
        # What all work items have in common, a compiler folds or moves out of the way.
        if not all(isinstance(each, Number) and each.is_known and each.is_uniform for each in (left, right)):
            self._ledger.operations += left_form.lanes
        if left_form.pointee_size and not right_form.pointee_size and operator not in _FORMULAS:
            sign = -1 if operator == Operator.SUBTRACT else 1
            return _advanced(left, values.multiply(number(right), constant(sign)), left_form.pointee_size)
        if operator in (Operator.EQUAL, Operator.UNEQUAL) and isinstance(left, Number) and left.memory:
            # At offset 0 it would pass for a null pointer.
            return constant(operator == Operator.UNEQUAL)
        result = by_part(_BINARY[operator], left, right)
        return converted(result, left_form) if operator == Operator.DIVIDE else result

    def _place(self, node: Node) -> Slot | Number:
        """Where an expression lies: in the work item's own memory, or at an address."""
        inner = node.children
        if node in self.swizzles:
            lane = self.swizzles[node][0]
            return _within(self._place(inner[0]), lane, lane * self.form(node).size // self.form(node).lanes)
        match node.kind:
            case Syntax.NAME:
                return Slot(self.variables, self._target(node).identity)
            case Syntax.BRACKETS | Syntax.IMPLICIT if len(inner) == 1:
                return self._place(inner[0])
            case Syntax.UNARY if self.operator(node) == Unary.DEREFERENCE:
                return _pointed_at(self.value(inner[0]))
            case Syntax.SUBSCRIPT:
                base, index = inner[::-1] if self.form(inner[1]).pointee_size else inner
                start = self.value(base) if self.form(base).pointee_size else _within(self._place(base), 0, 0)
                return _advanced(start, number(self.value(index)), self.form(node).size)
            case Syntax.MEMBER if inner:
                is_arrow = self.form(inner[0]).pointee_size
                whole = _pointed_at(self.value(inner[0])) if is_arrow else self._place(inner[0])
                return _within(whole, node.name, self._target(node).cursor.get_field_offsetof() // 8)
        return Slot({0: self.value(node)}, 0)

    def _load(self, place: Slot | Number, node: Node) -> Value:
        form = self.form(node)
        if isinstance(place, Slot):
            held = place.holder.get(place.key, UNKNOWN)
            # An array parameter holds a pointer.
            is_pointer = isinstance(held, Slot) or (isinstance(held, Number) and held.memory)
            return _within(place, 0, 0) if form.is_array and not is_pointer else held
        if form.is_array:
            return place
        self._ledger.touch(place, form.size, is_store=False)
        return values.derived(place)

    def _store(self, place: Slot | Number, node: Node, value: Value) -> None:
        if isinstance(place, Number):
            self._ledger.touch(place, self.form(node).size, is_store=True)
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
