"""A board for as long as a command needs it, across pulled cables and reboots."""

import time
import warnings
from collections.abc import Callable
from math import inf
from typing import Self, TypeVar

from tuner.devices.remote.address import RemoteAddress
from tuner.devices.remote.connection import Connection
from tuner.support.errors import TunerError

LONGEST_PAUSE_S = 60.0
_RETRY_S = 1.0
_COOLING_S = 1.0
_Done = TypeVar("_Done")


class BoardGone(ConnectionError):
    """It is no `TunerError`, because those cost one launch and this ends the run."""


class Board:
    def __init__(self, address: str, warn: Callable[[str], None] = warnings.warn) -> None:
        self.address, self.warn = RemoteAddress.parse(address), warn
        self._connection: Connection | None = None
        self._was_reached = self._stays_hot = False
        self._ready_by_s = -inf
        """Until then, a board that is back may still be starting."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connection(self) -> Connection:
        """A new one, if the last was closed or lost."""
        if self._connection is None or self._connection.is_lost:
            self._connection = self._reconnect() if self._was_reached else Connection(self.address)
            self._was_reached = True
        return self._connection

    def once_ready(self, start: Callable[[], _Done]) -> _Done:
        """After a reboot, sshd and adbd may answer before the GPU's driver does."""
        was_lost = False
        while True:
            connection = self.connection
            try:
                started = start()
            except TunerError:
                if connection.loss():
                    if was_lost:
                        raise
                    was_lost = True
                elif time.monotonic() > self._ready_by_s:
                    raise
                time.sleep(_RETRY_S)
            else:
                self._ready_by_s = -inf
                return started

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def cool_down(self, deadline: float | None = None) -> None:
        """Wait while the GPU is throttled, but for no more than a quarter of the time until `deadline`."""
        connection, began_s = self.connection, time.monotonic()
        if not connection.gpu.is_throttled or self._stays_hot:
            self._stays_hot = connection.gpu.is_throttled
            return
        longest_s = min(LONGEST_PAUSE_S, ((deadline or inf) - began_s) / 4)
        self.warn(f"the GPU of {self.address.name} is throttled ({connection.gpu}); waiting for it to cool")
        while (
            connection.gpu.is_throttled and not connection.is_lost and time.monotonic() - began_s < longest_s
        ):
            time.sleep(_COOLING_S)
        if connection.gpu.is_throttled:
            self._stays_hot = True
            self.warn("it is still throttled, so what is tuned now suits a hot board")

    def _reconnect(self) -> Connection:
        wait_s = self.address.options.wait
        if self._connection:
            self.warn(f"the connection to {self.address.name} was lost; waiting up to {wait_s:g} s for it")
        self._ready_by_s = time.monotonic() + wait_s
        while True:
            try:
                return Connection(self.address)
            except TunerError as error:
                if time.monotonic() + _RETRY_S > self._ready_by_s:
                    raise BoardGone(f"{error}. It did not come back; what was saved so far stays") from error
                time.sleep(_RETRY_S)
