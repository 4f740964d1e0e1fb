"""Runs a kernel for all work-items at once. Where data decides a branch, they take both ways."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tuner.clsource.races import forms, values
from tuner.clsource.races.expressions import Expressions, Grid, State, not_followed, nowhere
from tuner.clsource.races.footprint import Footprint, UnknownAddress
from tuner.clsource.races.values import UNSHARED, Pointer, Value
from tuner.clsource.syntax import Function, Node, Syntax

_RESULT = "result"


class Statements(Expressions):
    def __init__(self, find: Callable[[str], Sequence[Function]], grid: Grid, footprint: Footprint) -> None:
        super().__init__(grid, footprint)
        self._find = find
        self._entered: set[Function] = set()
        self._heads: dict[Node, forms.Heads] = {}
        self._jumped: dict[int, State] = defaultdict(nowhere)
        """The work-items that wait at the end of the function, the loop or the round, by their jump."""

    def enter(self, function: Function, arguments: Sequence[Value]) -> Value:
        if function not in self._entered:
            self._entered.add(function)
            self._heads |= forms.loop_heads(function)
            self._selections |= forms.selections(function, self._number)
        for parameter, argument in zip(function.parameters, arguments, strict=False):
            self.state.variables[parameter.identity] = argument
        with self._target_of(Syntax.RETURN):
            self._run(*(each for each in function.tree.children if each.kind == Syntax.COMPOUND))
        return self.state.variables.pop(_RESULT, None)

    def _call(self, node: Node, arguments: Sequence[Value]) -> Value:
        if not (overloads := self._find(node.name)):
            return self._built_in(node, arguments)
        for function in overloads:
            if function.tree.type.spelling == node.target.type.spelling:
                return self.enter(function, arguments)
        raise not_followed(node)

    @contextmanager
    def _target_of(self, jump: Syntax) -> Iterator[None]:
        outer, self._jumped[jump] = self._jumped[jump], nowhere()
        try:
            yield
            self.state = self.state.merged(self._jumped[jump])
        finally:
            self._jumped[jump] = outer

    def _jump(self, kind: int, state: State) -> None:
        self._jumped[kind] = self._jumped[kind].merged(state)

    def _run(self, *statements: Node | None) -> None:
        for node in statements:
            if node is not None and self.state.active.any():
                self._statement(node)

    def _statement(self, node: Node) -> None:
        inner = node.children
        match node.kind:
            case Syntax.COMPOUND:
                self._run(*inner)
            case Syntax.HINTED:
                self._run(inner[-1])
            case Syntax.DECLARATIONS:
                self._run(*(each for each in inner if each.kind == Syntax.VARIABLE))
            case Syntax.VARIABLE:
                value = self._value(inner[-1]) if node.has_initializer else None
                is_array = self._layout(node).is_array and not isinstance(value, Pointer)
                self.state.variables[node.identity] = UNSHARED if is_array else value
            case Syntax.IF:
                self.state, others = self._split(inner[0])
                self._run(inner[1])
                taken, self.state = self.state, others
                self._run(*inner[2:])
                self.state = taken.merged(self.state)
            case Syntax.SWITCH:
                self._switch(
                    inner[0], inner[-1].children if inner[-1].kind == Syntax.COMPOUND else inner[-1:]
                )
            case Syntax.WHILE:
                self._loop(inner[0], inner[1], None)
            case Syntax.DO:
                with self._target_of(Syntax.BREAK):
                    self._round(None, inner[0], None)
                    self._loop(inner[1], inner[0], None)
            case Syntax.FOR if node in self._heads:
                start, condition, step = self._heads[node]
                self._run(start)
                self._loop(condition, inner[-1], step)
            case Syntax.RETURN | Syntax.BREAK | Syntax.CONTINUE:
                if inner:
                    value = self._value(inner[0])
                    self.state.variables[_RESULT] = value
                self._jump(node.kind, self.state)
                self.state = nowhere()
            case kind if kind != Syntax.EMPTY:
                self._value(node)

    def _switch(self, subject: Node, statements: Sequence[Node]) -> None:
        value = values.integers(self._value(subject))
        before, self.state = self.state, nowhere()
        labelled = [_labels(each) for each in statements]
        for _, statement in labelled:
            _require_no_label(statement)
        matches = {
            label: None if value is None else value == values.uniform(number, value.dtype.name)
            for labels, _ in labelled
            for label in labels
            if label.kind == Syntax.CASE and (number := label.children[0].constant) is not None
        }
        others = before.where(None)
        for match in matches.values():
            others = others.where(None if match is None else np.logical_not(match))
        with self._target_of(Syntax.BREAK):
            for labels, statement in labelled:
                for label in labels:
                    if label.kind == Syntax.DEFAULT:
                        self.state, others = self.state.merged(others), nowhere()
                    else:
                        self.state = self.state.merged(before.where(matches.get(label)))
                self._run(statement)
        self.state = self.state.merged(others)

    def _loop(self, condition: Node | None, body: Node, step: Node | None) -> None:
        """It is run round by round only if what changes in it feeds an address that matters."""
        before = self.state.where(None)
        try:
            with self._target_of(Syntax.BREAK):
                self._summarise(condition, body, step)
        except UnknownAddress:
            self.state = before
            with self._target_of(Syntax.BREAK):
                while self.state.active.any():
                    if not self._round(condition, body, step):
                        raise

    def _summarise(self, condition: Node | None, body: Node, step: Node | None) -> None:
        """Forgets each variable that a round changes, until one round stands for all."""
        start = self.state
        while True:
            self.state = start.where(None)
            self._round(condition, body, step)
            after = self.state.variables if self.state.active.any() else start.variables
            widened = {
                key: values.joined(each, after.get(key), None) for key, each in start.variables.items()
            }
            if all(widened[key] is each for key, each in start.variables.items()):
                self.state = nowhere()
                return
            start = State(start.active, widened)

    def _round(self, condition: Node | None, body: Node, step: Node | None) -> bool:
        """Whether it was known which work-items go on."""
        self.state, finished = self._split(condition)
        is_known = not (self.state.active & finished.active).any()
        self._jump(Syntax.BREAK, finished)
        self._footprint.spend(10_000)
        with self._target_of(Syntax.CONTINUE):
            self._run(body)
        self._run(step)
        return is_known


def _labels(statement: Node) -> tuple[list[Node], Node]:
    """A range of cases has a third child, and stays a statement."""
    labels = []
    while (statement.kind, len(statement.children)) in ((Syntax.CASE, 2), (Syntax.DEFAULT, 1)):
        labels.append(statement)
        statement = statement.children[-1]
    return labels, statement


def _require_no_label(node: Node) -> None:
    """Work-items would enter there, even if none comes to the statement's start."""
    if node.kind in (Syntax.CASE, Syntax.DEFAULT):
        raise not_followed(node)
    if node.kind != Syntax.SWITCH:
        for child in node.children:
            _require_no_label(child)
