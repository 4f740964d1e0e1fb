"""Python expressions over macros and the local size, evaluated for many points at once. None runs code."""

import ast
import difflib
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import simpleeval
from numpy.typing import NDArray

from tuner.support.errors import TunerError

_MAX_BITS = 1024
"""Of a power or a shift. No launch needs more, and far larger ones take minutes to work out."""
_MAX_LENGTH = 2000
_MAX_DEPTH = 100
"""Of nested operations, which are evaluated by recursion."""
_MANY_VALUES, _SAMPLED = 50_000, 1000


@dataclass(frozen=True)
class Undefined:
    """Stands where Python would raise. It counts only if `and`, `or` and `if` would have come to it."""

    reason: str


@dataclass(frozen=True, eq=False)
class Column:
    """A value for each point. Python itself works on the few distinct values, so its rules hold exactly."""

    values: Sequence[Any]
    places: NDArray[np.integer[Any]]
    """Of each point's value among `values`. Columns broadcast against each other."""

    @classmethod
    def of(cls, numbers: NDArray[np.int64]) -> "Column":
        values, places = np.unique(numbers, return_inverse=True)
        return cls(values.tolist(), places.reshape(numbers.shape))

    @cached_property
    def kinds(self) -> set[type]:
        return set(map(type, self.values))

    def map(self, function: Callable[[Any], Any], dtype: type) -> NDArray[Any]:
        return np.asarray(np.fromiter(map(function, self.values), dtype, len(self.values))[self.places])


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MAX_BITS:
        raise OverflowError("the power is too large")
    return base**exponent if exponent % 1 == 0 else math.pow(base, exponent)


def _shift_left(value: Any, bits: Any) -> Any:
    if bits > _MAX_BITS:
        raise OverflowError("the shift is too large")
    return value << bits


def _on_numbers(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if isinstance(left, str | tuple) or isinstance(right, str | tuple):
        raise TypeError(f"{left!r} and {right!r} are not both numbers")
    return function(left, right)


_NUMBERS_ONLY = (operator.mul, operator.mod)
"""On a word, these would make text of any length."""
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{kind: one for kind, one in simpleeval.DEFAULT_OPERATORS.items() if kind not in (ast.Is, ast.IsNot)},
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: _shift_left,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min, "max": max, "abs": abs, "int": int, "float": float,
    "ceil": math.ceil, "floor": math.floor, "log2": math.log2,
}  # fmt: skip
_COLLECTIONS = (ast.Tuple, ast.List, ast.Set)
_SYNTAX = (
    ast.Expression, ast.Constant, ast.Name, ast.Load, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.And, ast.Or,
    ast.Compare, ast.IfExp, ast.Call, *_COLLECTIONS, *_OPERATORS,
)  # fmt: skip


class Expression:
    def __init__(self, text: str, known: Collection[str], role: str) -> None:
        """`role` is what messages call it, such as `the restriction`."""
        self.text, self._role = text, role
        if not isinstance(text, str):
            raise TunerError(f'{role} {text!r} must be text, such as "local_x >= 8"')
        if len(text) > _MAX_LENGTH:
            raise TunerError(f"{role} {text[:30]!r}... is longer than {_MAX_LENGTH} characters")
        try:
            self._tree = ast.parse(" ".join(text.split()), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            hint = "; write `and`, `or` and `not`" if any(sign in text for sign in ("&&", "||", "!")) else ""
            raise TunerError(f"{self} is not a Python expression{hint}") from error
        self.names = frozenset(self._names_in(self._tree, known, 0))

    def __str__(self) -> str:
        return f"{self._role} {self.text!r}"

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        return _column(_Evaluator(columns).eval(self.text, self._tree.body))

    def _names_in(self, node: ast.AST, known: Collection[str], depth: int) -> set[str]:
        """Also refuses all that is not plain arithmetic, even where no point would come to it."""
        if depth > _MAX_DEPTH:
            raise TunerError(f"{self} is nested too deeply")
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            if getattr(node.func, "id", None) not in _FUNCTIONS:
                raise TunerError(f"{self} may call only {', '.join(_FUNCTIONS)}")
            children.remove(node.func)
        elif isinstance(node, ast.Name):
            if node.id not in known:
                hint = name_hint(node.id, known)
                raise TunerError(f"{self} has the unknown name {node.id} (a word needs quotes); {hint}")
            return {node.id}
        elif not isinstance(node, _SYNTAX) or not isinstance(getattr(node, "value", 0), int | float | str):
            raise TunerError(
                f"{self} may hold only numbers, quoted words, names, arithmetic and comparisons, "
                f"not `{ast.unparse(node) or type(node).__name__.lower()}`"
            )
        return {name for child in children for name in self._names_in(child, known, depth + 1)}


def name_hint(unknown: str, known: Collection[str]) -> str:
    near = [name for name in known if name.lower() == unknown.lower()]
    near += difflib.get_close_matches(unknown, known, 1)
    return f"did you mean {near[0]}?" if near else f"the names here are {', '.join(known)}"


class _Evaluator(simpleeval.SimpleEval):  # type: ignore[misc]
    """Takes columns for names. What Python cuts short is worked out in full, and chosen point by point."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        super().__init__(
            {kind: partial(_apply, function) for kind, function in _OPERATORS.items()},
            {name: partial(_apply, function) for name, function in _FUNCTIONS.items()},
            columns,
        )
        self.nodes |= dict.fromkeys(_COLLECTIONS, self._eval_collection)

    def _eval_collection(self, node: ast.Tuple) -> Column:
        return _apply(lambda *items: items, *map(self._eval, node.elts))

    def _eval_boolop(self, node: ast.BoolOp) -> Column:
        return _column(
            reduce(_both if isinstance(node.op, ast.And) else _either, map(self._eval, node.values))
        )

    def _eval_compare(self, node: ast.Compare) -> Column:
        terms = [self._eval(term) for term in (node.left, *node.comparators)]
        links = zip(node.ops, terms, terms[1:], strict=False)
        return reduce(_both, (_apply(_OPERATORS[type(kind)], left, right) for kind, left, right in links))

    def _eval_ifexp(self, node: ast.IfExp) -> Column:
        return _choose(*map(self._eval, (node.test, node.body, node.orelse)))


def _column(value: Any) -> Column:
    return value if isinstance(value, Column) else Column([value], np.zeros((), np.int32))


def _both(left: Any, right: Any) -> Column:
    return _choose(left, right, left)


def _either(left: Any, right: Any) -> Column:
    return _choose(left, left, right)


def _choose(*operands: Any) -> Column:
    test, then, otherwise = map(_column, operands)
    branch = test.map(lambda value: 2 if isinstance(value, Undefined) else not value, np.int8)
    skipped = np.cumsum([len(then.values), len(otherwise.values)], dtype=np.int32)
    places = np.choose(branch, [then.places, otherwise.places + skipped[0], test.places + skipped[1]])
    return _distinct([*then.values, *otherwise.values, *test.values], places)


def _apply(function: Callable[..., Any], *operands: Any) -> Column:
    """Calls the function once for each combination of values that occurs."""
    columns = [_column(operand) for operand in operands]
    kinds = {kind for column in columns for kind in column.kinds}
    if function in _NUMBERS_ONLY and kinds & {str, tuple}:
        function = partial(_on_numbers, function)
    places: NDArray[Any] = np.zeros((), np.int32)
    picks = np.zeros((0, 1), np.int32)
    for column in columns:
        count = len(column.values)
        possible = picks.shape[1] * count
        places = places.astype(np.int32 if possible < 2**31 else np.int64)
        places = places * count + column.places
        if possible > places.size:
            pairs, inverse = np.unique(places, return_inverse=True)
            places = inverse.reshape(places.shape)
        else:
            pairs = np.arange(possible, dtype=np.int32)
        picks = np.vstack([picks[:, pairs // count], pairs % count])
    arguments = [
        np.fromiter(column.values, object, len(column.values))[chosen]
        for column, chosen in zip(columns, picks, strict=True)
    ]
    if arguments and Undefined not in kinds:
        with suppress(ArithmeticError, TypeError, ValueError):
            return _distinct(list(map(function, *arguments)), places)
    rows = zip(*arguments, strict=True) if arguments else [()]
    return _distinct([_attempt(function, row) for row in rows], places)


def _attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    for argument in arguments:
        if isinstance(argument, Undefined):
            return argument
    try:
        return function(*arguments)
    except ZeroDivisionError:
        return Undefined("it divides by zero")
    except (ArithmeticError, TypeError, ValueError) as error:
        return Undefined(str(error))


def _distinct(values: list[Any], places: NDArray[Any]) -> Column:
    if len(values) > _MANY_VALUES and len(set(values[:: len(values) // _SAMPLED])) > _SAMPLED // 2:
        # Merging so many would cost more than it saves.
        return Column(values, places)
    # 1, 1.0 and True are equal, yet not alike to every operator.
    is_mixed = len(set(map(type, values))) > 1
    keys = list(zip(map(type, values), values, strict=True)) if is_mixed else values
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    renumbered = np.fromiter(map(numbers.__getitem__, keys), np.int32, len(keys))
    return Column([key[1] for key in numbers] if is_mixed else list(numbers), np.asarray(renumbered[places]))
