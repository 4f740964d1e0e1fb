"""Lends a wrapped kernel the table's batch modifier for one launch."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import pyopencl as cl

from tuner.devices.local import set_batch_modifier
from tuner.devices.protocol import status_name
from tuner.support.errors import TunerError


class OwnModifier:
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
