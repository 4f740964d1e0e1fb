"""Callables that stand in for a kernel: with a batch modifier for one launch, or as its rewrite."""

import struct
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.devices.local import set_batch_modifier
from tuner.devices.protocol import status_name
from tuner.model.grid_formula import extents_argument
from tuner.model.sizes import Size
from tuner.support.errors import TunerError
from tuner.table.rewrite import NOT_NUMBERS, Rewrite
from tuner.wrapping.overlap import DistinctBuffers


class BatchModifier:
    """The value that the kernel holds between launches. No driver can be asked for it."""

    def __init__(self, kernel: cl.Kernel) -> None:
        self._kernel, self._value = kernel, 0

    def set(self, value: int) -> None:
        if not isinstance(value, Integral):
            raise TypeError(f"a batch modifier is a whole number, not {type(value).__name__}")
        if status := set_batch_modifier(self._kernel, int(value)):
            raise TunerError(f"the device does not take the batch modifier {value} ({status_name(status)})")
        self._value = int(value)

    def around(self, launch: Callable[..., cl.Event], value: int) -> Callable[..., cl.Event]:
        """`launch` with that modifier, or without if the driver refuses it. For 0 it is `launch` itself."""
        if not value:
            return launch

        def modified(*args: Any, **keywords: Any) -> cl.Event:
            set_batch_modifier(self._kernel, value)
            try:
                return launch(*args, **keywords)
            finally:
                # At once, since its owner may launch the bare kernel next.
                set_batch_modifier(self._kernel, self._value)

        return modified


class RewriteLauncher:
    """One rewrite's kernel, for all the shapes that it serves. The caller has tested all but the memory."""

    def __init__(
        self, original: cl.Kernel, device: cl.Device, rewrite: Rewrite, count: Callable[[], None]
    ) -> None:
        self._original, self._device, self._rewrite, self._count = original, device, rewrite, count
        self._dtypes = [None if kind in NOT_NUMBERS else np.dtype(kind) for kind in rewrite.parameters]
        self._suits: dict[tuple[type, ...], bool] = {}
        self._buffers = DistinctBuffers(rewrite.memory_places if rewrite.distinct else [], rewrite.distinct)
        self.failure: str | None = None

    def at(self, global_size: Size, fallback: Callable[..., cl.Event]) -> Callable[..., cl.Event]:
        """It is called as the original is. `fallback` launches the next rewrite or the original."""
        rewrite, suits, are_distinct = self._rewrite, self._suits, self._buffers.holds_for
        sizes = rewrite.enqueued_size(global_size), rewrite.lws
        extents = (extents_argument(global_size),) if rewrite.formula else ()
        set_args, count = self._original.set_args, self._count

        # This is in users' inner loops.
        def launch(queue: cl.CommandQueue, size: Any, lws: Any, *args: Any, **keywords: Any) -> cl.Event:
            refusal = None
            takes = (suits.get(tuple(map(type, args))) or self._takes(args)) and are_distinct(args)
            if takes and not self.failure and (kernel := self._kernel) is not None:
                # A later enqueue of the original may count on these.
                set_args(*args)
                try:
                    event = kernel(*(queue, *sizes, *args, *extents), **keywords)
                except cl.Error as error:
                    refusal = error
                except (TypeError, OverflowError, RuntimeError, struct.error):
                    # PyOpenCL could not convert a number, which it passes to the original as it is.
                    pass
                else:
                    count()
                    return event
            # If this fails too, the fault is the call's.
            event = fallback(queue, size, lws, *args, **keywords)
            if refusal:
                self._give_up(f"the driver refused it: {refusal}")
            return event

        return launch

    @cached_property
    def _kernel(self) -> cl.Kernel | None:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self._original.context, self._rewrite.code)
                # PyOpenCL would take the quotes out of a plain string.
                self._program = program.build([self._rewrite.options], [self._device])
            kernel = cl.Kernel(self._program, self._original.function_name)
            dtypes = self._dtypes + [None] * bool(self._rewrite.formula)
            if kernel.num_args != len(dtypes):
                raise ValueError("it has other parameters than the table says")
        except (cl.Error, ValueError) as error:
            self._give_up(f"it does not build: {str(error).splitlines()[0]}")
            return None
        kernel.set_scalar_arg_dtypes(dtypes)
        if self._rewrite.wbsm:
            # It is right without the value too, so a refusal does no harm.
            set_batch_modifier(kernel, self._rewrite.wbsm)
        return kernel

    def _give_up(self, reason: str) -> None:
        self.failure = reason
        warnings.warn(
            f"{self._original.function_name} runs without its rewrite, since {reason}", stacklevel=2
        )

    def _takes(self, args: Sequence[Any]) -> bool:
        if (types := tuple(map(type, args))) not in self._suits:
            self._suits[types] = len(types) == len(self._dtypes) and not any(
                map(_is_ambiguous, types, self._dtypes)
            )
        return self._suits[types]


def _is_ambiguous(given: type, wanted: np.dtype[Any] | None) -> bool:
    """Whether the original takes such a value by its bits or converts it is not ours to see."""
    if wanted is None or given in (int, float, bool):
        return False
    if not issubclass(given, np.integer | np.floating):
        return True
    return np.dtype(given).itemsize == wanted.itemsize and (np.dtype(given).kind == "f") != (
        wanted.kind == "f"
    )
