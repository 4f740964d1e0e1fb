"""Follows group ids, local sizes and local ids to see that they only ever add up to a position in the grid.

`group_id * local_size + local_id` is the same for every local size, though none of its parts is. A part may
pass through variables, conversions and functions. Any other use of it lets the kernel see its group.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tuner.clsource.built_ins import GROUP_ID, IDIOM_PARTS, LOCAL_ID
from tuner.clsource.syntax import (
    Function,
    Location,
    Node,
    Operator,
    Syntax,
    index_type,
    is_unsigned,
    is_void,
    wide_integer_bytes,
)

_MAX_DEPTH = 160
"""Of nested nodes, through all calls. It keeps us well inside Python's stack."""
_SWIZZLE = re.compile(r"\.([xyzwrgba]{2,}|[sS][0-9a-fA-F]{2,})\b")
"""libclang shows one that keeps a vector's width as if it were a mere conversion."""
_UPDATES: dict[int, int] = {
    Operator.ADD_ASSIGN: Operator.ADD,
    Operator.SUBTRACT_ASSIGN: Operator.SUBTRACT,
    Operator.MULTIPLY_ASSIGN: Operator.MULTIPLY,
}
_Role = Literal["group", "size", "start", "item"]
"""`start` is the group's id times the size."""


@dataclass(frozen=True)
class Term:
    role: _Role
    axis: int
    function: str
    place: Location
    lane: int = 0


@dataclass(frozen=True)
class _Partial:
    """A sum that still depends on the local size."""

    terms: tuple[Term, ...]
    is_mixed: bool = False
    """Something else has been added, so the sum may have wrapped round."""
    widened: tuple[tuple[Term, bool], ...] = ()
    """A term of each mixed 32-bit sum that was widened, and whether the sum was unsigned.

    Whether such a sum wraps depends on the size, and its upper bits show it after the terms have cancelled.
    """


class Escape(Exception):
    """A part is used outside the idiom."""

    def __init__(self, function: str, place: Location) -> None:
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
        self._statements(statements, self._function.parameters)
        return self._value(last.children[0]) if last and last.children else None

    def _statements(self, statements: Sequence[Node], parameters: Sequence[Node] = ()) -> None:
        """A variable may be updated only in the straight run of statements that declares it."""
        is_straight = not self._has_labels and not _can_be_jumped_into(statements)
        declared = {parameter.identity for parameter in parameters}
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
        forms = [found.form for side in (left, right) if (found := index_type(side.type))]
        is_alike = len(forms) == 2 and (forms[0] == forms[1] or forms == ["pointer", "integer"])
        if statement.operator not in (Operator.ASSIGN, *_UPDATES) or not is_alike:
            return False
        value = self._value(right)
        before = self._partials.pop(left.target.identity, None)
        if statement.operator in _UPDATES and (before or value):
            value = self._combine(_UPDATES[statement.operator], left, right, before, value)
            value = _narrowed(value) if wide_integer_bytes(left.type) == 4 else value
        self._hold(left.target, value)
        return True

    def _hold(self, variable: Node, value: _Partial | None) -> None:
        if value is not None:
            is_private = variable.is_automatic and variable.identity not in self._aliased
            if not (is_private and self._is_index(variable)):
                _must_be_whole(value)
            self._partials[variable.identity] = value

    def _is_index(self, node: Node) -> bool:
        found = index_type(node.type)
        return found is not None and not (found.form == "vector" and _SWIZZLE.search(self._function.text))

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
        if kind == Syntax.BINARY and self._is_index(node) and node.operator in _UPDATES.values():
            return self._combine(node.operator, children[0], children[1], values[0], last)
        if kind == Syntax.SUBSCRIPT and _is_pointer(children[0]):
            _must_be_whole(self._combine(Operator.ADD, children[0], children[1], values[0], last))
            return None
        if kind == Syntax.LIST and self._is_index(node):
            return _in_lanes(node, values)
        if last and not any(others):
            if kind == Syntax.VARIABLE and node.has_initializer:
                self._hold(node, last)
                return None
            if kind == Syntax.CAST and is_void(node.type):
                return None
            is_wrapper = kind in (Syntax.IMPLICIT, Syntax.BRACKETS) and not others
            if is_wrapper or kind in (Syntax.CAST, Syntax.LITERAL):
                return _converted(last, children[-1], node)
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
            return _narrowed(result) if wide_integer_bytes(call.type) == 4 else result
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

    def _combine(
        self, operator: int, left: Node, right: Node, first: _Partial | None, second: _Partial | None
    ) -> _Partial | None:
        """`first` and `second` are the values of `left` and `right`."""
        if operator == Operator.MULTIPLY:
            return _multiply(first, second)
        if operator == Operator.SUBTRACT:
            _must_be_whole(second, first if _is_pointer(right) else None)
        if not (_is_pointer(left) or _is_pointer(right)):
            return self._add(first, second)
        address = self._add(_widened(first, left), _widened(second, right))
        # A signed sum wraps at 2**31 elements. An unsigned one does so at -1, which is an ordinary offset.
        is_whole = address and not address.terms and not any(unsigned for _, unsigned in address.widened)
        return None if is_whole else address

    def _add(self, left: _Partial | None, right: _Partial | None) -> _Partial | None:
        terms = [term for side in (left, right) if side for term in side.terms]
        for start in [term for term in terms if term.role == "start"]:
            if item := _partner(start, "item", terms):
                terms.remove(start)
                terms.remove(item)
                self._tracer.is_used = True
        widened = tuple(dict.fromkeys(each for side in (left, right) if side for each in side.widened))
        return _Partial(tuple(terms), is_mixed=True, widened=widened) if terms or widened else None


def _partner(term: Term, role: _Role, among: Sequence[Term]) -> Term | None:
    return next(
        (each for each in among if (each.role, each.axis, each.lane) == (role, term.axis, term.lane)), None
    )


def _multiply(left: _Partial | None, right: _Partial | None) -> _Partial:
    """Each lane that has a part must have a group's id on one side and its size on the other."""
    terms = [term for side in (left, right) if side for term in side.terms]
    groups = [term for term in terms if term.role == "group" and _partner(term, "size", terms)]
    if 2 * len(groups) != len(terms) or any(side and side.is_mixed for side in (left, right)):
        _must_be_whole(left, right)
    return _Partial(tuple(replace(group, role="start") for group in groups))


def _in_lanes(vector: Node, values: Sequence[_Partial | None]) -> _Partial:
    found = index_type(vector.type)
    is_plain = found and found.form == "vector" and found.lanes == len(values)
    if not is_plain or any(value and value.widened for value in values):
        _must_be_whole(*values)
    terms = [replace(term, lane=lane) for lane, value in enumerate(values) if value for term in value.terms]
    return _Partial(tuple(terms), any(value.is_mixed for value in values if value))


def _converted(value: _Partial, source: Node, result: Node) -> _Partial | None:
    before, after = index_type(source.type), index_type(result.type)
    if before and after and before.form == after.form == "integer":
        return _narrowed(value) if after.size == 4 else _widened(value, source)
    if before is None or before != after:
        _must_be_whole(value)
    return value


def _widened(value: _Partial | None, source: Node) -> _Partial | None:
    """A part fits 32 bits, so only a mixed sum can have wrapped."""
    if value and value.is_mixed and wide_integer_bytes(source.type) == 4:
        return replace(value, widened=((value.terms[0], is_unsigned(source.type)),))
    return value


def _narrowed(value: _Partial | None) -> _Partial | None:
    """The lower 32 bits are right whether or not a sum has wrapped."""
    return replace(value, widened=()) if value and value.terms else None


def _is_pointer(node: Node) -> bool:
    found = index_type(node.type)
    return found is not None and found.form == "pointer"


def _matches(function: Function, arguments: Sequence[Node]) -> bool:
    """A call through a declaration in another unit may convert its arguments to other types."""
    wanted = [index_type(parameter.type) for parameter in function.parameters]
    return wanted == [index_type(argument.type) for argument in arguments]


def _must_be_whole(*values: _Partial | None) -> None:
    for value in values:
        if value is not None:
            term = value.terms[0] if value.terms else value.widened[0][0]
            raise Escape(term.function, term.place)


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
