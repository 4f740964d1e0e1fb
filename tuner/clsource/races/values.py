"""Exact values, with an element for each work-item. None is a value that data or floats decide."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tuner.clsource.kernel import Field, Parameter, split_type
from tuner.clsource.syntax import Operator

Array = NDArray[Any]
"""It has three axes, and is broadcast along those on which it does not vary."""


class Pointer(NamedTuple):
    place: int | None
    """Of the argument. None for private memory, and for any that the kernel never writes."""
    offset: Array | None = None
    """In bytes."""


Value: TypeAlias = Array | Pointer | Mapping[int | str, "Value"] | None
"""A mapping holds a vector's lanes or a structure's members."""
UNSHARED = Pointer(None)


def uniform(number: int, dtype: str = "int64") -> Array:
    return np.full((1, 1, 1), number % 2**64, np.uint64).astype(dtype)


def part(value: Value, key: int | str | None) -> Value:
    return value.get(key) if isinstance(value, Mapping) and key is not None else None


def decoded(layout: Parameter | Field, data: bytes) -> Value:
    if layout.fields:
        return {each.name: decoded(each, data[each.offset :]) for each in layout.fields if each.count == 1}
    dtype, lanes = split_type(layout.type_name) or ("", 0)
    if "int" not in dtype or len(data) < layout.size:
        return None
    numbers = [uniform(each, dtype) for each in np.frombuffer(data, dtype, lanes).tolist()]
    return dict(enumerate(numbers)) if lanes > 1 else numbers[0]


def joined(first: Value, second: Value, is_first: Array | None) -> Value:
    """Without `is_first`, any work-item may have either. It gives `first` itself if that covers both."""
    if first is second:
        return first
    if isinstance(first, Pointer) and isinstance(second, Pointer) and first.place == second.place:
        offset = integers(joined(first.offset, second.offset, is_first))
        return first if offset is first.offset else Pointer(first.place, offset)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        parts = {key: joined(each, second.get(key), is_first) for key, each in first.items()}
        return first if all(parts[key] is each for key, each in first.items()) else parts
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and is_first is not None:
        return np.where(is_first, first, second)
    return None


def integers(value: Value) -> Array | None:
    return value if isinstance(value, np.ndarray) else None


def advanced(pointer: Value, steps: Value, size: int) -> Pointer | None:
    if not isinstance(pointer, Pointer):
        return None
    if pointer.offset is None or not isinstance(steps, np.ndarray):
        return Pointer(pointer.place)
    return Pointer(pointer.place, pointer.offset + steps.astype(np.int64) * size)


def computed(formula: Callable[..., Array | None], dtype: str, *operands: Value) -> Value:
    """Lane by lane, wrapped to `dtype`. An empty one stands for any type that is no integer."""
    if keys := [key for each in operands if isinstance(each, Mapping) for key in each]:
        return {
            key: computed(
                formula, dtype, *(each.get(key) if isinstance(each, Mapping) else each for each in operands)
            )
            for key in set(keys)
        }
    if not dtype or not all(isinstance(each, np.ndarray) for each in operands):
        return None
    result = formula(*operands)
    return None if result is None else result.astype(dtype, copy=False)


def _portable(formula: Callable[..., Array | None]) -> Callable[..., Array | None]:
    """For a formula that shows whether `size_t` has wrapped, which it does at 32 bits on some devices."""
    return lambda *operands: (
        None
        if any(each.dtype == np.uint64 and each.max() >= 2**32 for each in operands)
        else formula(*operands)
    )


def converted(value: Value, dtype: str) -> Value:
    """A narrower integer keeps only the bits that `size_t` has on every device."""
    return computed(_portable(np.asarray) if dtype in ("int64", "bool") else np.asarray, dtype, value)


def _shift(formula: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda left, right: formula(left, right.astype(left.dtype) % (8 * left.itemsize))


def _multiply_24(left: Array, right: Array) -> Array | None:
    fits = all(each.min() >= -(2**23) and each.max() < 2**23 for each in (left, right))
    return left * right if fits else None


COMPARISONS: dict[int, Callable[..., Array | None]] = {
    Operator.LESS: _portable(np.less),
    Operator.GREATER: _portable(np.greater),
    Operator.AT_MOST: _portable(np.less_equal),
    Operator.AT_LEAST: _portable(np.greater_equal),
    Operator.EQUAL: _portable(np.equal),
    Operator.UNEQUAL: _portable(np.not_equal),
}
OPERATORS: dict[int, Callable[..., Array | None]] = {
    Operator.ADD: np.add,
    Operator.SUBTRACT: np.subtract,
    Operator.MULTIPLY: np.multiply,
    Operator.DIVIDE: _portable(lambda a, b: (a - np.fmod(a, b)) // b if b.all() else None),
    Operator.REMAINDER: _portable(lambda a, b: np.fmod(a, b) if b.all() else None),
    Operator.SHIFT_LEFT: _shift(np.left_shift),
    Operator.SHIFT_RIGHT: _portable(_shift(np.right_shift)),
    Operator.AND: np.bitwise_and,
    Operator.XOR: np.bitwise_xor,
    Operator.OR: np.bitwise_or,
    **COMPARISONS,
}
FUNCTIONS: dict[str, Callable[..., Array | None]] = {
    "min": _portable(np.minimum),
    "max": _portable(np.maximum),
    "clamp": _portable(lambda x, low, high: np.clip(x, low, high) if (low <= high).all() else None),
    "mul24": _multiply_24,
    "mad24": lambda a, b, c: None if (product := _multiply_24(a, b)) is None else product + c,
}
