"""A restriction that is a Python function, called once at every point and kept as a table of its answers."""

import hashlib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tuner.model.restrictions import Column, Undefined, name_hint
from tuner.support.errors import TunerError

MAX_CALLS = 2_000_000
_ANSWERS = (False, True, Undefined("it divides by zero"))

Dimension = Mapping[str, Sequence[Any]]
"""Names whose values go together, as the sides of the sizes do. Each has a value for every choice."""


class _Point(Mapping[str, Any]):
    """What the function is given. It notes the names that are read, since the others need not be varied."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.chosen = values
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        value = self.chosen[name]
        self.read.add(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self.chosen)

    def __len__(self) -> int:
        return len(self.chosen)


class FunctionRestriction:
    """Evaluates as an `Expression` does. It keeps no function, so a launch stays plain data."""

    def __init__(self, function: Callable[..., Any], dimensions: Sequence[Dimension]) -> None:
        self._name = _describe(function)
        point = _Point({name: values[0] for each in dimensions for name, values in each.items()})
        call = self._taking_a_point(function, point.keys())
        # Each pass varies what the last one read, until the function reads nothing new.
        while True:
            self.names = frozenset(point.read)
            choices = [_choices(each, self.names) for each in dimensions]
            if (answers := self._call_everywhere(call, point, choices)) is not None:
                break
        self._levels = {
            name: {text: level for level, text in enumerate(dict.fromkeys(map(str, values)))}
            for each in dimensions
            for name, values in each.items()
            if name in self.names
        }
        codes = np.zeros(1, np.int64)
        for each in choices:
            codes = np.add.outer(codes, [self._code(choice) for choice in each]).ravel()
        order = np.argsort(codes)
        self._codes, self._answers = codes[order], np.array(answers, np.int8)[order]

    def __str__(self) -> str:
        return f"the restriction {self._name}"

    @property
    def digest(self) -> str:
        """Of its answers, which follow any change to the function or to the variables that it uses."""
        table = repr(self._levels).encode() + self._codes.tobytes() + self._answers.tobytes()
        return hashlib.sha256(table).hexdigest()[:16]

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        """False at a size that the function was not asked about."""
        codes, is_known = np.zeros((), np.int64), np.ones((), np.bool_)
        for name, levels in self._levels.items():
            column = columns[name]
            level = np.array([levels.get(str(value), -1) for value in column.values])[column.places]
            codes, is_known = codes * len(levels) + level, is_known & (level >= 0)
        places = np.minimum(self._codes.searchsorted(codes), len(self._codes) - 1)
        return Column(_ANSWERS, np.where(is_known & (self._codes[places] == codes), self._answers[places], 0))

    def _code(self, choice: Mapping[str, Any]) -> int:
        code = 0
        for name, levels in self._levels.items():
            code = code * len(levels) + (levels[str(choice[name])] if name in choice else 0)
        return code

    def _taking_a_point(
        self, function: Callable[..., Any], known: Collection[str]
    ) -> Callable[[_Point], Any]:
        parameters: list[inspect.Parameter] = []
        with suppress(ValueError):
            parameters = list(inspect.signature(function).parameters.values())
        if any(each.kind == each.VAR_KEYWORD for each in parameters):
            return lambda point: function(**point)
        required = [each.name for each in parameters if each.default is each.empty]
        if len(required) == 1 and required[0] not in known:
            return function
        if unknown := [name for name in required if name not in known]:
            raise TunerError(f"{self} has the unknown parameter {unknown[0]}; {name_hint(unknown[0], known)}")
        names = [each.name for each in parameters if each.name in known]
        return lambda point: function(**{name: point[name] for name in names})

    def _call_everywhere(
        self, call: Callable[[_Point], Any], point: _Point, choices: Sequence[Sequence[Mapping[str, Any]]]
    ) -> list[int] | None:
        """Places in `_ANSWERS`. None as soon as it reads a name that is not being varied."""
        if (count := prod(map(len, choices))) > MAX_CALLS:
            raise TunerError(
                f"{self} would be called {count:,} times, and the limit is {MAX_CALLS:,}; "
                "give local_sizes or fewer values, split it into several functions, or write it as text"
            )
        answers = []
        for combination in product(*filter(any, choices)):
            for choice in combination:
                point.chosen.update(choice)
            answers.append(self._ask(call, point))
            if len(point.read) > len(self.names):
                return None
        return answers

    def _ask(self, call: Callable[[_Point], Any], point: _Point) -> int:
        try:
            answer = call(point)
        except ZeroDivisionError:
            # As in an expression, another restriction may rule this point out.
            return len(_ANSWERS) - 1
        except Exception as error:
            if isinstance(error, KeyError) and isinstance(name := next(iter(error.args), None), str):
                raise TunerError(f"{self} reads the unknown name {name}; {name_hint(name, point)}") from error
            values = ", ".join(f"{name}={point.chosen[name]!r}" for name in sorted(point.read))
            raise TunerError(f"{self} fails{f' at {values}' * bool(values)}: {error!r}") from error
        if not isinstance(answer, int | float | np.bool_ | np.number):
            raise TunerError(f"{self} must return True or False, not {answer!r:.60}")
        return bool(answer)


def _choices(dimension: Dimension, names: Collection[str]) -> list[dict[str, Any]]:
    """The distinct values of those of its names. One empty choice if it has none of them."""
    own = [name for name in dimension if name in names]
    rows = {tuple(map(str, row)): row for row in zip(*map(dimension.__getitem__, own), strict=True)}
    return [dict(zip(own, row, strict=True)) for row in rows.values()] or [{}]


def _describe(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return f"{name} at line {code.co_firstlineno}" if code else name
