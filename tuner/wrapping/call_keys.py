"""Reads what tells one call of a wrapped kernel from another. This runs in users' inner loops."""

from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any

import pyopencl as cl

KeyReader = Callable[[cl.CommandQueue, Sequence[Any]], object]


class GuardedScalars:
    """The values that entries assume of a kernel's scalars."""

    def __init__(self, assumed: Sequence[Mapping[int, str]]) -> None:
        self._sizes = {place: len(value) // 2 for scalars in assumed for place, value in scalars.items()}
        self._known = {
            (place, bytes.fromhex(value)) for scalars in assumed for place, value in scalars.items()
        }

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def met_by(self, args: Sequence[Any]) -> tuple[tuple[int, bytes], ...]:
        """Only values that some entry assumes, so that a frame counter does not make every call a new one."""
        given = [
            (place, _as_bytes(args[place], size)) for place, size in self._sizes.items() if place < len(args)
        ]
        return tuple([pair for pair in given if pair in self._known])


def key_reader(args: Sequence[Any], guarded: GuardedScalars, *, several_devices: bool) -> KeyReader | None:
    """The quickest way to read what tells calls apart beyond their sizes; None if nothing does."""
    local_places = [place for place, arg in enumerate(args) if isinstance(arg, cl.LocalMemory)]
    if several_devices or len(local_places) + bool(guarded) > 1:
        return lambda queue, args: (
            several_devices and queue.device,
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
