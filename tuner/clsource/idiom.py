"""Follows group ids, local sizes and local ids to see that they only ever add up to a position in the grid.

`group_id * local_size + local_id` is the same for every local size, though none of its parts is. A part may
pass through variables, conversions and functions. Any other use of it lets the kernel see its group.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tuner.clsource.built_ins import GROUP_ID, IDIOM_PARTS, LOCAL_ID
from tuner.clsource.parameter_types import is_void, wide_integer_bytes
from tuner.clsource.syntax import Function, Node, Operator, Place, Syntax

_MAX_DEPTH = 160
"""Of nested nodes, through all calls. It keeps us well inside Python's stack."""
_Role = Literal["group", "size", "start", "item"]
"""`start` is the group's id times the size."""


@dataclass(frozen=True)
class Term:
    role: _Role
    axis: int
    function: str
    place: Place


@dataclass(frozen=True)
class _Partial:
    """A sum that still depends on the local size."""

    terms: tuple[Term, ...]
    is_mixed: bool = False
    """Something else has been added, so the sum may have wrapped round."""


class Escape(Exception):
    """A part is used outside the idiom."""

    def __init__(self, function: str, place: Place) -> None:
        self.function, self.place = function, place


class TooDeep(Exception):
    """The functions call themselves, or are nested beyond `_MAX_DEPTH`."""


_Argument = _Partial | int | None
"""A partial sum, a constant that may serve as an axis, or anything else."""


class IdiomTracer:
    def __init__(
        self, callees: Callable[[Function, str], Sequence[Function]], has_parts: Callable[[Function], bool]
    ) -> None:
        """`has_parts` tells whether a function, or one that it calls, reads a part."""
        self.callees, self.has_parts = callees, has_parts
        self.is_used = False
        self.depth = 0
        self._results: dict[tuple[Function, tuple[_Argument, ...]], _Partial | None] = {}

    def trace(self, kernel: Function) -> None:
        """Raises Escape for the first part that is used in another way."""
        _must_be_whole(self.call(kernel, ()))

    def call(self, function: Function, arguments: tuple[_Argument, ...]) -> _Partial | None:
        if not self.has_parts(function) and not any(isinstance(each, _Partial) for each in arguments):
            return None
        if (function, arguments) not in self._results:
            self._results[function, arguments] = _Invocation(self, function, arguments).result()
        return self._results[function, arguments]


class _Invocation:
    """One function, with what is known of its arguments."""

    def __init__(self, tracer: IdiomTracer, function: Function, arguments: Sequence[_Argument]) -> None:
        self._tracer, self._function = tracer, function
        nodes = list(function.tree.walk())
        self._has_labels = any(node.kind == Syntax.LABEL for node in nodes)
        self._returns = [node for node in nodes if node.kind == Syntax.RETURN]
        self._changed, self._aliased = _written_variables(nodes)
        self._partials: dict[int, _Partial] = {}
        self._constants: dict[int, int] = {}
        for parameter, argument in zip(function.parameters, arguments, strict=False):
            if isinstance(argument, _Partial):
                self._hold(parameter, argument)
            elif argument is not None and parameter.identity not in self._changed:
                self._constants[parameter.identity] = argument

    def result(self) -> _Partial | None:
        body = next(node for node in self._function.tree.children if node.kind == Syntax.COMPOUND)
        statements = list(body.children)
        # With one return at the very end, the result cannot depend on the path taken.
        last = statements.pop() if statements and self._returns == statements[-1:] else None
        self._statements(statements)
        return self._value(last.children[0]) if last and last.children else None

    def _statements(self, statements: Sequence[Node]) -> None:
        """A variable may be updated only in the straight run of statements that declares it."""
        is_straight = not self._has_labels and not _can_be_jumped_into(statements)
        declared: set[int] = set()
        for statement in statements:
            if statement.kind == Syntax.DECLARATIONS:
                declared.update(node.identity for node in statement.children if node.kind == Syntax.VARIABLE)
            if not (is_straight and self._update(statement, declared)):
                _must_be_whole(self._value(statement))

    def _update(self, statement: Node, declared: set[int]) -> bool:
        if statement.kind not in (Syntax.BINARY, Syntax.UPDATE):
            return False
        left, right = statement.children
        if left.kind != Syntax.NAME or left.target.identity not in declared:
            return False
        if statement.operator not in (Operator.ASSIGN, Operator.ADD_ASSIGN) or not wide_integer_bytes(
            right.type
        ):
            return False
        value = self._value(right)
        before = self._partials.pop(left.target.identity, None)
        if statement.operator == Operator.ADD_ASSIGN:
            value = self._add(before, value)
        self._hold(left.target, value)
        return True

    def _hold(self, variable: Node, value: _Partial | None) -> None:
        if value is not None:
            is_private = variable.is_automatic and variable.identity not in self._aliased
            if not (is_private and wide_integer_bytes(variable.type)):
                _must_be_whole(value)
            self._partials[variable.identity] = value

    def _value(self, node: Node) -> _Partial | None:
        self._tracer.depth += 1
        if self._tracer.depth > _MAX_DEPTH:
            raise TooDeep
        value = self._evaluated(node)
        self._tracer.depth -= 1
        return value

    def _evaluated(self, node: Node) -> _Partial | None:
        kind, children = node.kind, node.children
        if kind == Syntax.NAME:
            return self._partials.get(node.target.identity) if self._partials else None
        if kind == Syntax.CALL:
            return self._called(node)
        if kind == Syntax.COMPOUND:
            self._statements(children)
            return None
        if kind == Syntax.STATEMENT_EXPRESSION:
            # Its last statement is its value, so an assignment there is more than an update.
            children = [statement for compound in children for statement in compound.children]
        values = [self._value(child) for child in children]
        if not any(values):
            return None
        *others, last = values
        if kind == Syntax.BINARY and wide_integer_bytes(node.type):
            if node.operator == Operator.ADD:
                return self._add(*values)
            if node.operator == Operator.MULTIPLY:
                return _multiply(*values)
        elif last and not any(others):
            if kind == Syntax.VARIABLE and node.has_initializer:
                self._hold(node, last)
                return None
            if kind == Syntax.CAST and is_void(node.type):
                return None
            is_conversion = kind == Syntax.CAST or (kind in (Syntax.IMPLICIT, Syntax.BRACKETS) and not others)
            if is_conversion and _keeps(last, children[-1], node):
                return last
        _must_be_whole(*values)
        return None

    def _called(self, call: Node) -> _Partial | None:
        callee, *arguments = call.children
        name = callee.bare().name
        values = [self._value(argument) for argument in arguments]
        definitions = self._tracer.callees(self._function, name)
        if len(definitions) == 1 and _matches(definitions[0], arguments):
            known = (value or self._axis(node) for value, node in zip(values, arguments, strict=True))
            result = self._tracer.call(definitions[0], tuple(known))
            if not wide_integer_bytes(call.type):
                _must_be_whole(result)
            return result
        _must_be_whole(*values, *(self._tracer.call(each, ()) for each in definitions))
        if name not in IDIOM_PARTS:
            return None
        axis = self._axis(arguments[0]) if arguments else None
        if axis is None:
            raise Escape(name, call.place)
        role: _Role = "group" if name == GROUP_ID else "item" if name == LOCAL_ID else "size"
        return _Partial((Term(role, axis, name, call.place),))

    def _axis(self, node: Node) -> int | None:
        bare = node.bare()
        if bare.kind == Syntax.NAME and bare.target.identity in self._constants:
            return self._constants[bare.target.identity] if wide_integer_bytes(node.type) else None
        value = node.constant if wide_integer_bytes(node.type) else None
        return value if value in (0, 1, 2) else None

    def _add(self, left: _Partial | None, right: _Partial | None) -> _Partial | None:
        terms = [term for side in (left, right) if side for term in side.terms]
        for start in [term for term in terms if term.role == "start"]:
            item = next((term for term in terms if (term.role, term.axis) == ("item", start.axis)), None)
            if item:
                terms.remove(start)
                terms.remove(item)
                self._tracer.is_used = True
        return _Partial(tuple(terms), is_mixed=True) if terms else None


def _multiply(left: _Partial | None, right: _Partial | None) -> _Partial:
    factors = {side.terms[0].role: side.terms[0] for side in (left, right) if side and not side.is_mixed}
    if factors.keys() != {"group", "size"} or factors["group"].axis != factors["size"].axis:
        _must_be_whole(left, right)
    return _Partial((replace(factors["group"], role="start"),))


def _keeps(value: _Partial, source: Node, result: Node) -> bool:
    """A part fits 32 bits. Whether a mixed sum wraps depends on the size, and widening would show it."""
    before, after = wide_integer_bytes(source.type), wide_integer_bytes(result.type)
    return bool(before and after and (after <= before or not value.is_mixed))


def _matches(function: Function, arguments: Sequence[Node]) -> bool:
    """A call through a declaration in another unit may convert its arguments to other types."""
    wanted = [wide_integer_bytes(parameter.type) for parameter in function.parameters]
    return wanted == [wide_integer_bytes(argument.type) for argument in arguments]


def _must_be_whole(*values: _Partial | None) -> None:
    for value in values:
        if value is not None:
            raise Escape(value.terms[0].function, value.terms[0].place)


def _written_variables(nodes: Sequence[Node]) -> tuple[set[int], set[int]]:
    """The variables that are named other than to be read, and those of them that are not just assigned to."""
    changed, aliased = set(), set()
    for node in nodes:
        if node.kind == Syntax.BRACKETS or (node.kind == Syntax.IMPLICIT and len(node.children) == 1):
            continue
        for child in node.children:
            while child.kind == Syntax.BRACKETS:
                child = child.children[0]
            if child.kind == Syntax.NAME:
                changed.add(child.target.identity)
                is_step = node.kind == Syntax.UNARY and node.is_step
                if not is_step and node.kind not in (Syntax.BINARY, Syntax.UPDATE):
                    aliased.add(child.target.identity)
    return changed, aliased


def _can_be_jumped_into(statements: Sequence[Node]) -> bool:
    """By an enclosing switch."""
    waiting = list(statements)
    for node in waiting:
        if node.kind in (Syntax.CASE, Syntax.DEFAULT):
            return True
        if node.is_statement and node.kind != Syntax.SWITCH:
            waiting += node.children
    return False
