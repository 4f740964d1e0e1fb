"""The interpreter's types and values, and arithmetic on them. A number has a lane for each work item."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from math import isfinite, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from clang import cindex
from numpy.typing import NDArray

from tuner.clsource import frontend
from tuner.clsource.kernel import split_type
from tuner.clsource.syntax import Function, Node, Syntax, describe_data
from tuner.model.sizes import Size

NEIGHBOURS = 8
"""Along each axis. Several tell a steady step from a jump at the end of a row."""
LANES = 1 + 3 * NEIGHBOURS
"""The first is the work item that takes the branches. Its neighbours along x, y and z go with it."""

Lanes = NDArray[np.float64]
Formula = Callable[..., Any]
_ACCESSOR = re.compile(r'"(?:\\.|[^"\\])*"|\b\d[\w.]*|(?:\.|->)([A-Za-z_]\w*)')
"""In what the compiler printed. Strings and numbers are matched only to be passed over."""
_LETTERS = re.compile(r"[xyzw]+|[rgba]+")
_DIGITS = re.compile(r"[sS][0-9a-fA-F]+")


@dataclass(frozen=True, eq=False)
class Number:
    lanes: Lanes
    """NaN where a neighbour's differs from the first by an amount that data decides."""
    is_known: bool = True
    """Otherwise only the differences between the lanes mean anything."""
    memory: str | None = None
    """The argument in which this is an offset in bytes."""

    @property
    def first(self) -> float:
        return float(self.lanes[0])

    @property
    def is_uniform(self) -> bool:
        return bool((self.lanes == self.lanes[0]).all())


@dataclass(frozen=True)
class MemoryShape:
    size: int
    """In bytes. 0 for a null buffer."""
    extent: Size = ()
    """Of an image. Its addresses are counted as if it lay row after row."""

    @property
    def pixel_bytes(self) -> int:
        return self.size // prod(self.extent)


class Slot(NamedTuple):
    """A place in a work item's own memory, or a pointer to one."""

    holder: "Parts"
    key: int | str


Parts: TypeAlias = dict[int | str, "Value"]
"""A vector, an array or a structure. A part that is missing is unknown."""
Value: TypeAlias = Number | Slot | Parts


def constant(value: float) -> Number:
    return Number(np.full(LANES, float(value))) if isfinite(value) else UNKNOWN


UNKNOWN = Number(np.zeros(LANES), is_known=False)


def number(value: Value) -> Number:
    """One number that varies wherever any part does."""
    if isinstance(value, Number):
        return value
    return derived(*value.values()) if isinstance(value, dict) else UNKNOWN


def derived(*sources: Value) -> Number:
    """Something unknown, which two work items agree on if they agree on the sources."""
    lanes = np.zeros(LANES)
    for source in map(number, sources):
        lanes[source.lanes != source.lanes[0]] = np.nan
    return Number(lanes, is_known=False)


def part(value: Value, key: int | str) -> Value:
    """A number stands for each of its own parts."""
    return value.get(key, UNKNOWN) if isinstance(value, dict) else value


def copied(value: Value) -> Value:
    return {key: copied(each) for key, each in value.items()} if isinstance(value, dict) else value


def by_part(function: Callable[..., Number], *values: Value) -> Value:
    """`function` takes numbers, and is applied to each part of any vectors."""
    keys = {key for value in values if isinstance(value, dict) for key in value}
    if not keys:
        return function(*map(number, values))
    return {key: by_part(function, *(part(value, key) for value in values)) for key in keys}


def compute(formula: Formula, *operands: Number) -> Number:
    """For a formula that makes nonsense of differences."""
    if all(operand.is_known for operand in operands):
        lanes = np.asarray(formula(*(operand.lanes for operand in operands)), np.float64)
        if np.isfinite(lanes).all():
            return Number(lanes)
    return derived(*operands)


def add(left: Number, right: Number) -> Number:
    return _checked(left.lanes + right.lanes, left.is_known and right.is_known, left.memory or right.memory)


def subtract(left: Number, right: Number) -> Number:
    memory = None if right.memory else left.memory
    return _checked(left.lanes - right.lanes, left.is_known and right.is_known, memory)


def multiply(left: Number, right: Number) -> Number:
    for factor, other in ((left, right), (right, left)):
        if factor.is_known and (other.is_known or factor.is_uniform):
            return _checked(factor.lanes * other.lanes, other.is_known, None)
    return derived(left, right)


def _checked(lanes: Lanes, is_known: bool, memory: str | None) -> Number:
    """Hashes and runaway loops outgrow what a float holds exactly."""
    if abs(lanes[0]) < 2**53:
        return Number(lanes, is_known, memory)
    return replace(derived(Number(np.nan_to_num(lanes))), memory=memory)


def bounded(formula: Formula, *operands: Number) -> Number:
    """For `min`, `clamp` and their kin. An unknown bound is taken to be out of reach."""
    varying = [operand for operand in operands if not operand.is_uniform]
    if len(varying) == 1 and not all(operand.is_known for operand in operands):
        return replace(varying[0], is_known=False)
    return compute(formula, *operands)


def choose(condition: Number, chosen: Number, other: Number) -> Number:
    if not condition.is_known:
        arm = other if chosen.is_uniform and not chosen.memory else chosen
        return add(arm, derived(condition) if arm.is_uniform else UNKNOWN)
    arm = chosen if condition.first else other
    if chosen.is_known and other.is_known and chosen.memory == other.memory:
        return replace(arm, lanes=np.where(condition.lanes, chosen.lanes, other.lanes))
    return arm


def on_integers(formula: Formula) -> Formula:
    return lambda *operands: reduce(formula, (operand.astype(np.int64) for operand in operands))


@dataclass(frozen=True)
class TypeLayout:
    size: int
    """In bytes."""
    lanes: int = 1
    is_integer: bool = False
    is_array: bool = False
    pointee_size: int = 0
    """0 for anything but a pointer or an array."""
    members: tuple[str, ...] = ()


def layout_of(type_: cindex.Type) -> TypeLayout:
    size = max(type_.get_size(), 1)
    if (element := type_.get_array_element_type())._kind_id:
        return TypeLayout(size, is_array=True, pointee_size=max(element.get_size(), 1))
    if (pointee := type_.get_pointee())._kind_id:
        return TypeLayout(size, pointee_size=max(pointee.get_size(), 1))
    data = describe_data(type_)
    dtype, lanes = split_type(data.type_name) or ("", 1)
    return TypeLayout(size, lanes, "int" in dtype, members=tuple(member.name for member in data.fields))


def find_swizzles(function: Function) -> dict[Node, list[int]]:
    """libclang does not say which lanes, but prints the accessors in the order in which their nodes end."""
    names = accessors_in(function)
    swizzles = {}
    for node in in_order_of_ends(function.tree):
        if node.kind == Syntax.MEMBER and (member := frontend.spelling(node.cursor)):
            next((name for name in names if name == member), None)
        elif node.kind == Syntax.IMPLICIT and len(node.children) == 1:
            whole = node.children[0].type
            if whole._kind_id == cindex.TypeKind.EXTVECTOR.value:
                before, after = whole.element_count, layout_of(node.type).lanes
                picks = (picked_lanes(name, before) for name in names)
                # One that keeps the width looks like a conversion, and is taken for one.
                if after != before and (lanes := next((each for each in picks if len(each) == after), None)):
                    swizzles[node] = lanes
    return swizzles


def accessors_in(function: Function) -> Iterator[str]:
    """The names of the members and the lanes that it selects."""
    return (found[1] for found in _ACCESSOR.finditer(function.text) if found[1])


def in_order_of_ends(root: Node) -> Iterator[Node]:
    found, waiting = [], [root]
    while waiting:
        found.append(waiting.pop())
        waiting += found[-1].children
    return reversed(found)


def picked_lanes(name: str, width: int) -> list[int]:
    if _LETTERS.fullmatch(name):
        return ["xyzwrgba".index(letter) % 4 for letter in name]
    if _DIGITS.fullmatch(name):
        return [int(digit, 16) for digit in name[1:]]
    lanes = list(range(width + width % 2))
    half = len(lanes) // 2
    return {"lo": lanes[:half], "hi": lanes[half:], "even": lanes[::2], "odd": lanes[1::2]}.get(name, [])
