"""Runs a kernel's statements for the followed work items. Of a long loop it runs only the first rounds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from math import ceil, isclose

from tuner.clsource.syntax import Function, Node, Operator, Syntax
from tuner.clsource.walking import values
from tuner.clsource.walking.expressions import Expressions
from tuner.clsource.walking.forms import Form, find_swizzles
from tuner.clsource.walking.ledger import Ledger
from tuner.clsource.walking.library import Library, Position
from tuner.clsource.walking.values import UNKNOWN, MemoryShape, Number, Parts, Value, number

_FOLLOWED_ROUNDS = 8
"""Enough for a filter's window, and for a walk along a row to fill a sector of the cache.

A loop whose end data decides is taken to have this many.
"""
_UNEVEN_ROUNDS = 64
"""A counter that doubles or halves is followed to its end."""
_AMPLE_NODES = 10_000
"""Once so many are evaluated, a loop is followed for one round."""
_MOST_NODES = 200_000
_COMPARISONS = range(Operator.LESS, Operator.UNEQUAL + 1)
_JUMPS = (Syntax.BREAK, Syntax.CONTINUE, Syntax.RETURN)

_Jump = int | None
"""The kind of statement that left a block early."""


class TooLong(Exception):
    """The calls multiply beyond what is worth following."""


class Walker:
    def __init__(
        self,
        find: Callable[[str], Sequence[Function]],
        position: Position,
        memories: Mapping[str, MemoryShape],
    ) -> None:
        self.ledger = Ledger(position.global_size[: position.axes])
        self._find, self._library = find, Library(position, memories, self.ledger)
        self._expressions = Expressions(self.ledger, self._call, self._run)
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

    def _call(self, name: str, arguments: Sequence[Value], forms: Sequence[Form], result: Form) -> Value:
        if not (overloads := self._find(name)):
            return self._library.call(name, arguments, forms, result)
        fitting = (
            each for each in overloads if list(map(self._expressions.form, _parameters(each))) == forms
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
        mark, before = self.ledger.mark(), dict(variables)
        other_jump, others = self._block(arms[1:]), dict(variables)
        variables.update(before)
        jump = self._run(arms[0])
        self.ledger.scale(mark, 0.5)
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
        bound = _way_out(body) if condition is None or condition.constant else condition
        gaps = [self._gap(bound)]
        for done in range(1, _UNEVEN_ROUNDS + 1):
            mark, before = self.ledger.mark(), dict(expressions.variables)
            if self._truth(condition) is False:
                break
            if (jump := self._run(body)) in (Syntax.BREAK, Syntax.RETURN):
                return None if jump == Syntax.BREAK else jump
            self._block(steps)
            gaps.append(self._gap(bound))
            if expressions.nodes > _AMPLE_NODES or (done >= _FOLLOWED_ROUNDS and not _is_uneven(gaps[-3:])):
                left = self._rounds_left(condition, gaps, done)
                self.ledger.scale(mark, 1 + left)
                self.ledger.rounds = max(self.ledger.rounds, done + left)
                _run_ahead(expressions.variables, before, left)
                break
        return None

    def _rounds_left(self, condition: Node | None, gaps: Sequence[float | None], done: int) -> int:
        with self._undone():
            if self._truth(condition) is False:
                return 0
        earlier, gap = gaps[-2:]
        if gap is None or earlier is None or gap >= earlier:
            return max(0, _FOLLOWED_ROUNDS - done)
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
        mark, before = self.ledger.mark(), dict(self._expressions.variables)
        yield
        self.ledger.scale(mark, 0)
        self._expressions.variables.update(before)


def _way_out(body: Node) -> Node | None:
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
