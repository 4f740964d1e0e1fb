"""Finds a launch's `Pattern` by running its statements. Of a long loop it runs only the first iterations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from math import ceil, isclose
from typing import Literal

import numpy as np

from tuner.clsource.access_patterns import values
from tuner.clsource.access_patterns.access_log import AccessLog
from tuner.clsource.access_patterns.expressions import BuiltIns, Expressions, Position
from tuner.clsource.access_patterns.values import (
    NEIGHBOURS,
    UNKNOWN,
    MemoryShape,
    Number,
    Parts,
    TypeLayout,
    Value,
    find_swizzles,
    number,
)
from tuner.clsource.kernel import Field, Parameter, split_type
from tuner.clsource.predefined import LookUp
from tuner.clsource.program import UnitReader, function_finder
from tuner.clsource.syntax import Function, Node, Operator, Syntax, describe_parameter
from tuner.model.arguments import Argument, Image, Inputs, MemoryArg, ScalarArg
from tuner.model.image_formats import size_in_bytes
from tuner.model.launch import Unit
from tuner.model.pattern import Pattern
from tuner.model.sizes import Size, three_axes

_FOLLOWED_ITERATIONS = 8
"""Enough for a filter's window, and for a walk along a row to fill a sector of the cache.

A loop whose end data decides is taken to have this many.
"""
_UNEVEN_ITERATIONS = 64
"""A counter that doubles or halves is followed to its end."""
_AMPLE_NODES = 10_000
"""Once so many are evaluated, a loop is followed for one iteration."""
_MOST_NODES = 200_000
_COMPARISONS = range(Operator.LESS, Operator.UNEQUAL + 1)
_JUMPS = (Syntax.BREAK, Syntax.CONTINUE, Syntax.RETURN)

_Jump = int | None
"""The kind of statement that left a block early."""
_SAMPLE_POINTS = ((0.5, 0.5, 0.5), (0.2, 0.7, 0.2), (0.7, 0.2, 0.7), (0, 0, 0))
"""Tried in turn until a work item there stores something: a guard may idle half the grid, or nearly all."""
_MOST_ELEMENTS = 64
"""Of an array inside a structure that is passed by value."""

Neighbours = Literal["in the grid", "in the group", "across groups"]
"""Which work items count as the followed one's neighbours. Those across groups have its local id."""

_Argument = bytes | MemoryShape | None
"""Bytes are a scalar's, and None is a sampler or local memory."""


class TooLong(Exception):
    """The calls multiply beyond what is worth following."""


class Interpreter:
    def __init__(
        self,
        find: Callable[[str], Sequence[Function]],
        position: Position,
        memories: Mapping[str, MemoryShape],
    ) -> None:
        self.log = AccessLog(position.rows[: position.axes])
        self._find, self._built_ins = find, BuiltIns(position, memories, self.log)
        self._expressions = Expressions(self.log, self._call, self._run)
        self._entered: set[Function] = set()
        self._result: Value = UNKNOWN

    def enter(self, function: Function, arguments: Sequence[Value]) -> Value:
        if function not in self._entered:
            self._entered.add(function)
            self._expressions.swizzles |= find_swizzles(function)
        for parameter, argument in zip(function.parameters, arguments, strict=False):
            self._expressions.variables[parameter.identity] = values.copied(argument)
        self._result = UNKNOWN
        self._block([child for child in function.tree.children if child.kind == Syntax.COMPOUND])
        return self._result

    def _call(
        self, name: str, arguments: Sequence[Value], layouts: Sequence[TypeLayout], result: TypeLayout
    ) -> Value:
        if not (overloads := self._find(name)):
            return self._built_ins.call(name, arguments, layouts, result)
        fitting = (
            each for each in overloads if list(map(self._expressions.layout, _parameters(each))) == layouts
        )
        return self.enter(next(fitting, overloads[0]), arguments)

    def _block(self, statements: Sequence[Node]) -> _Jump:
        return next(filter(None, map(self._run, statements)), None)

    def _run(self, node: Node) -> _Jump:
        expressions, inner = self._expressions, node.children
        if expressions.nodes > _MOST_NODES:
            raise TooLong
        match node.kind:
            case Syntax.COMPOUND | Syntax.DECLARATIONS:
                return self._block(inner)
            case Syntax.HINTED | Syntax.LABEL | Syntax.CASE | Syntax.DEFAULT:
                return self._block(inner[-1:])
            case Syntax.VARIABLE:
                value = expressions.value(inner[-1]) if node.has_initializer else UNKNOWN
                expressions.variables[node.identity] = values.copied(value)
            case Syntax.IF:
                return self._branch(inner[0], inner[1:])
            case Syntax.SWITCH:
                return self._switch(inner[0], inner[-1].children)
            case Syntax.WHILE:
                return self._loop(inner[0], inner[1], ())
            case Syntax.DO:
                jump = self._run(inner[0])
                if jump in (None, Syntax.CONTINUE):
                    return self._loop(inner[1], inner[0], ())
                return jump if jump == Syntax.RETURN else None
            case Syntax.FOR:
                return self._for(inner[:-1], inner[-1])
            case Syntax.RETURN if inner:
                self._result = expressions.value(inner[0])
            case _ if node.is_expression:
                expressions.value(node)
        return node.kind if node.kind in _JUMPS else None

    def _truth(self, condition: Node | None) -> bool | None:
        value = number(self._expressions.value(condition)) if condition else values.constant(1)
        return bool(value.first or value.memory) if value.is_known else None

    def _branch(self, condition: Node, arms: Sequence[Node]) -> _Jump:
        if (truth := self._truth(condition)) is not None:
            return self._block(arms[:1] if truth else arms[1:])
        variables = self._expressions.variables
        mark, before = self.log.mark(), dict(variables)
        other_jump, others = self._block(arms[1:]), dict(variables)
        variables.update(before)
        jump = self._run(arms[0])
        self.log.scale(mark, 0.5)
        for key, other in others.items():
            if (
                (mine := variables[key]) is not other
                and isinstance(mine, Number)
                and isinstance(other, Number)
            ):
                variables[key] = values.choose(UNKNOWN, mine, other)
        return jump if jump == other_jump else None

    def _switch(self, subject: Node, statements: Sequence[Node]) -> _Jump:
        value = number(self._expressions.value(subject))
        starts: dict[float | None, int] = {}
        for place, label in enumerate(statements):
            while label.kind in (Syntax.CASE, Syntax.DEFAULT):
                starts[label.children[0].constant if label.kind == Syntax.CASE else None] = place
                label = label.children[-1]
        start = starts.get(value.first, starts.get(None, len(statements))) if value.is_known else 0
        jump = self._block(statements[start:])
        return None if jump == Syntax.BREAK else jump

    def _for(self, heads: Sequence[Node], body: Node) -> _Jump:
        """libclang leaves out the empty heads, so the condition is known by changing nothing."""
        tests = [place for place, head in enumerate(heads) if len(heads) == 3 or not _has_effect(head)]
        at = 1 if len(heads) == 3 else tests[0] if tests else None
        if at is None:
            self._block(heads[:1])
            return self._loop(None, body, heads[1:])
        self._block(heads[:at])
        return self._loop(heads[at], body, heads[at + 1 :])

    def _loop(self, condition: Node | None, body: Node, steps: Sequence[Node]) -> _Jump:
        expressions = self._expressions
        bound = _exit_condition(body) if condition is None or condition.constant else condition
        gaps = [self._gap(bound)]
        for done in range(1, _UNEVEN_ITERATIONS + 1):
            mark, before = self.log.mark(), dict(expressions.variables)
            if self._truth(condition) is False:
                break
            if (jump := self._run(body)) in (Syntax.BREAK, Syntax.RETURN):
                return None if jump == Syntax.BREAK else jump
            self._block(steps)
            gaps.append(self._gap(bound))
            if expressions.nodes > _AMPLE_NODES or (
                done >= _FOLLOWED_ITERATIONS and not _is_uneven(gaps[-3:])
            ):
                left = self._iterations_left(condition, gaps, done)
                self.log.scale(mark, 1 + left)
                self.log.rounds = max(self.log.rounds, done + left)
                _run_ahead(expressions.variables, before, left)
                break
        return None

    def _iterations_left(self, condition: Node | None, gaps: Sequence[float | None], done: int) -> int:
        with self._undone():
            if self._truth(condition) is False:
                return 0
        earlier, gap = gaps[-2:]
        if gap is None or earlier is None or gap >= earlier:
            return max(0, _FOLLOWED_ITERATIONS - done)
        return max(1, ceil(gap / (earlier - gap)))

    def _gap(self, condition: Node | None) -> float | None:
        """How far the condition is from failing."""
        if condition is None:
            return None
        test = condition.bare()
        operator = test.operator if test.kind == Syntax.BINARY else None
        if operator == Operator.BOTH:
            return next((gap for gap in map(self._gap, test.children) if gap is not None), None)
        with self._undone():
            operands = test.children if operator in _COMPARISONS else [test]
            distance = reduce(values.subtract, map(number, map(self._expressions.value, operands)))
        is_inclusive = operator in (Operator.AT_MOST, Operator.AT_LEAST)
        return abs(distance.first) + is_inclusive if distance.is_known else None

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """For a look at a condition, which may count or load."""
        mark, before = self.log.mark(), dict(self._expressions.variables)
        yield
        self.log.scale(mark, 0)
        self._expressions.variables.update(before)


def _exit_condition(body: Node) -> Node | None:
    """The condition of the first `if` that leaves an endless loop."""
    for statement in body.children:
        arm = statement.children[1] if statement.kind == Syntax.IF else None
        if arm and any(each.kind in (Syntax.BREAK, Syntax.RETURN) for each in (arm, *arm.children)):
            return statement.children[0]
    return None


def _is_uneven(gaps: Sequence[float | None]) -> bool:
    first, second, third = gaps
    if first is None or second is None or third is None:
        return False
    return not isclose(first - second, second - third, rel_tol=0.1)


def _parameters(function: Function) -> list[Node]:
    return [child for child in function.tree.children if child.kind == Syntax.PARAMETER]


def _has_effect(node: Node) -> bool:
    if node.kind == Syntax.BINARY:
        return node.operator in (Operator.ASSIGN, Operator.COMMA)
    return node.kind in (Syntax.DECLARATIONS, Syntax.UPDATE) or (node.kind == Syntax.UNARY and node.is_step)


def _run_ahead(variables: Parts, before: Parts, rounds: int) -> None:
    """Counters and pointers go on as in the last round, so that a loop over the remainder starts right."""
    for key, earlier in before.items():
        now = variables[key]
        if now is not earlier and isinstance(now, Number) and isinstance(earlier, Number):
            step = replace(values.subtract(now, earlier), memory=None)
            variables[key] = values.add(now, values.multiply(step, values.constant(rounds)))


@dataclass(frozen=True)
class PatternAnalysis:
    """All that a pattern depends on besides the source. It holds no buffer's contents."""

    global_size: Size
    local_size: Size | None
    offset: Size | None
    arguments: tuple[_Argument, ...]
    neighbours: Neighbours

    @classmethod
    def of(
        cls,
        global_size: Size,
        local_size: Size | None,
        inputs: Inputs,
        neighbours: Neighbours = "in the grid",
    ) -> "PatternAnalysis":
        arguments = tuple(_given(arg, inputs) for arg in inputs.args)
        return cls(global_size, local_size, inputs.global_offset, arguments, neighbours)

    def __call__(self, units: Sequence[Unit], look_up: LookUp | None, kernel: str | None) -> Pattern | None:
        """None if the kernel cannot be followed, or accesses no memory."""
        find = function_finder([UnitReader(unit, look_up).parsed for unit in units])
        function = next((each for each in find(kernel or "") if each.is_kernel and each.is_valid), None)
        if function is None or function.errors or len(function.parameters) != len(self.arguments):
            return None
        named = list(zip(map(describe_parameter, function.parameters), self.arguments, strict=True))
        memories = {parameter.name: given for parameter, given in named if isinstance(given, MemoryShape)}
        with suppress(TooLong, RecursionError), np.errstate(all="ignore"):
            for spot in self._sample_positions():
                interpreter = Interpreter(find, spot, memories)
                interpreter.enter(function, [_argument(parameter, given) for parameter, given in named])
                pattern = interpreter.log.pattern(memories)
                if any(stream.is_store for stream in pattern.streams):
                    return replace(
                        pattern, is_mostly_idle=not any(spot.item) and max(self.global_size) > 2 * NEIGHBOURS
                    )
        return None

    def _sample_positions(self) -> Iterator[Position]:
        extents, offset = three_axes(self.global_size), (*(self.offset or ()), 0, 0, 0)
        local_size = three_axes(self.local_size or (1,))
        groups = tuple(-(-extent // side) for extent, side in zip(extents, local_size, strict=True))
        rows = {"in the grid": extents, "in the group": local_size, "across groups": groups}[self.neighbours]
        strides = local_size if self.neighbours == "across groups" else (1, 1, 1)
        starts, steps = (extents, strides) if self.neighbours == "in the grid" else (groups, local_size)
        for spot in _SAMPLE_POINTS:
            x, y, z = (
                int(share * max(count - NEIGHBOURS, 0)) * step
                for share, count, step in zip(spot, starts, steps, strict=True)
            )
            # A guard may also pass every other work item.
            for item in ((x, y, z), (x - steps[0], y, z))[: 2 if x else 1]:
                yield Position(item, extents, local_size, offset, len(self.global_size), strides, rows)


def _given(arg: Argument, inputs: Inputs) -> _Argument:
    if isinstance(arg, MemoryArg):
        memory = inputs.memories[arg.index]
        size = arg.region[1] if arg.region else size_in_bytes(memory)
        return MemoryShape(size, memory.extent if isinstance(memory, Image) else ())
    return arg.data if isinstance(arg, ScalarArg) else MemoryShape(0) if arg is None else None


def _argument(parameter: Parameter, given: _Argument) -> Value:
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
