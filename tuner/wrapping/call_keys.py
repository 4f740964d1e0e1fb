"""Reads what tells one call of a wrapped kernel from another. This runs in users' inner loops."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Integral
from operator import index, itemgetter
from typing import Any

import pyopencl as cl

from tuner.wrapping.overlap import DistinctBuffers

KeyReader = Callable[[cl.CommandQueue, Sequence[Any]], object]
_Met = tuple[tuple[int, bytes], ...]
_MOST_REMEMBERED = 1024
_MEMORY = (cl.MemoryObjectHolder, cl.SVMPointer, type(None))


class GuardedScalars:
    """The values that entries assume of a kernel's scalars."""

    def __init__(self, assumed: Sequence[Mapping[int, str]]) -> None:
        self._sizes = {place: len(value) // 2 for scalars in assumed for place, value in scalars.items()}
        self._known = {
            (place, bytes.fromhex(value)) for scalars in assumed for place, value in scalars.items()
        }
        # With the first twice, it gives a tuple even for one.
        self._values_in = itemgetter(*self._sizes, min(self._sizes)) if self._sizes else lambda _: ()
        self._remembered: dict[tuple[object, ...], _Met] = {}

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def met_by(self, args: Sequence[Any]) -> _Met:
        """Only values that some entry assumes, so that a frame counter does not make every call a new one."""
        try:
            values = self._values_in(args)
            return self._remembered[values + tuple(map(type, values))]
        except (IndexError, TypeError):
            values = None
        except KeyError:
            pass
        given = [
            (place, _as_bytes(args[place], size)) for place, size in self._sizes.items() if place < len(args)
        ]
        met = tuple([pair for pair in given if pair in self._known])
        # Floats that are equal may have other bytes.
        if values is not None and all(isinstance(each, Integral) for each in values):
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[values + tuple(map(type, values))] = met
        return met


def overlap_test(args: Sequence[Any]) -> DistinctBuffers:
    """For all the buffers of calls like this one."""
    return _overlap_test(tuple(place for place, arg in enumerate(args) if isinstance(arg, _MEMORY)))


@cache
def _overlap_test(places: tuple[int, ...]) -> DistinctBuffers:
    return DistinctBuffers(places, places) if len(places) > 1 else DistinctBuffers((), ())


def key_reader(
    args: Sequence[Any], guarded: GuardedScalars, *, several_devices: bool, minds_overlap: bool
) -> KeyReader | None:
    """The quickest way to read what tells calls apart beyond their sizes; None if nothing does."""
    local_places = [place for place, arg in enumerate(args) if isinstance(arg, cl.LocalMemory)]
    if several_devices or minds_overlap or len(local_places) + bool(guarded) > 1:
        are_distinct = overlap_test(args).holds_for
        return lambda queue, args: (
            several_devices and queue.device,
            minds_overlap and are_distinct(args),
            guarded.met_by(args),
            *[args[place].size for place in local_places],
        )
    if guarded:
        return lambda _, args: guarded.met_by(args)
    return (lambda _, args: args[local_places[0]].size) if local_places else None


def _as_bytes(value: Any, size: int) -> bytes:
    try:
        # After `set_scalar_arg_dtypes`, PyOpenCL converts any integer to the parameter's type.
        number = index(value)
        return number.to_bytes(size, "little", signed=number < 0)
    except (TypeError, OverflowError):
        return value if isinstance(value, bytes) else getattr(value, "tobytes", bytes)()
