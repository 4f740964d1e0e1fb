"""Keeps a runner alive on one device: starts it, and starts another when it has ended."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from tuner.devices.discovery import (
    ListedDevice,
    ask_for_devices,
    cannot_build,
    choose_device,
    list_devices,
    require_runner,
)
from tuner.devices.link import Link, Transport
from tuner.devices.protocol import DeviceFacts
from tuner.devices.remote.board import Board, Connection
from tuner.measure.clock import Clock
from tuner.measure.context import DeviceContext, DeviceError
from tuner.measure.uploads import Uploads
from tuner.model.device import DeviceId
from tuner.support.errors import TunerError

_CONTROL_GROUP = Path("/sys/fs/cgroup")
_Result = TypeVar("_Result")


def examine(transport: Transport, listed: ListedDevice, facts: DeviceFacts) -> Clock | str:
    """The clock with which the device would be timed, or why it is unusable."""
    with Link(transport) as link:
        try:
            return DeviceContext(link, listed, facts, only_clock=True).clock
        except DeviceError as error:
            return _why_unusable(error)


def _why_unusable(error: DeviceError) -> str:
    return cannot_build(error) if error.failure.kind == "build" else str(error)


class Supervisor:
    def __init__(
        self,
        transport: Transport,
        wanted: str | None,
        preferred: Sequence[DeviceId] = (),
        *,
        kept_bytes: int = 0,
        board: Board | None = None,
    ) -> None:
        """`wanted` and `preferred` are `choose_device`'s. Up to `kept_bytes` of sent data are kept."""
        self.transport, self._board, self._kept_bytes = transport, board, kept_bytes
        self.connection: Connection | None = None
        self._siblings: dict[int, Supervisor] = {}
        self.skipped: list[str] = []
        """Why each device that was preferred to this one could not be used."""
        self.listed = self._start(wanted, preferred, self.skipped)

    def close(self) -> None:
        for each in (self, *self._siblings.values()):
            each.context.link.end()

    def live_context(self) -> DeviceContext:
        """The context, in a new runner if the last one has ended."""
        # Memory that a kernel damaged may end the runner only as it is released.
        self.context.link.wait()
        if not self.context.link.is_alive:
            self.context.link.end()
            if self._start(str(self.listed.index), (), []).device != self.listed.device:
                self.context.link.end()
                raise TunerError(f"a new worker does not find {self.listed.device.id} where the last one did")
        return self.context

    def retry_if_disconnected(self, action: Callable[[], _Result]) -> _Result:
        """For work that is no config's. A second lost connection is put down to that work."""
        try:
            return action()
        except TunerError:
            if not (self.connection and self.connection.loss()):
                raise
        self.context.link.end()
        return action()

    @property
    def cpus(self) -> list[ListedDevice]:
        """Those that its runner lists, its own first."""
        cpus = [listed for listed in self._devices if listed.device.kind == "cpu"]
        return sorted(cpus, key=lambda listed: listed != self.listed)

    def sibling(self, index: int) -> "Supervisor":
        """The supervisor of that device of the same machine. It is closed with this one."""
        if index != self.listed.index and index not in self._siblings:
            self._siblings[index] = Supervisor(self.transport, str(index), board=self._board)
        return self._siblings.get(index, self)

    def _start(self, wanted: str | None, preferred: Sequence[DeviceId], skipped: list[str]) -> ListedDevice:
        def attempt() -> ListedDevice:
            skipped.clear()
            return self._start_runner(wanted, preferred, skipped)

        return self._board.once_ready(attempt) if self._board else attempt()

    def _start_runner(
        self, wanted: str | None, preferred: Sequence[DeviceId], skipped: list[str]
    ) -> ListedDevice:
        if self._board:
            self.connection = self._board.connection
            self.transport = self.connection.transport
        self.link = link = Link(self.transport)

        def why_unusable(listed: ListedDevice) -> str | None:
            facts = described[listed.place]
            try:
                self.context = DeviceContext(link, listed, facts)
            except DeviceError as error:
                require_runner(link)
                return _why_unusable(error)
            shared_bytes = self.available_bytes() if facts.host_unified_memory else None
            self.uploads = Uploads(
                self.context,
                self._kept_bytes,
                shared_bytes,
                self.connection.cache if self.connection else None,
            )
            return None

        try:
            described = ask_for_devices(link).devices
            self._devices = list_devices(described)
            return choose_device(self._devices, wanted, preferred, why_unusable, skipped.append)
        except TunerError as error:
            link.end()
            raise TunerError("\n".join([*skipped, str(error)])) from error

    def available_bytes(self) -> int | None:
        """Of the memory of the device's machine."""
        if self.connection:
            return self.connection.available_bytes()
        available = psutil.virtual_memory().available
        # A container sees all of the machine's memory, and is killed for passing its own limit.
        with suppress(OSError, ValueError):
            most, statistics = ((_CONTROL_GROUP / name).read_text() for name in ("memory.max", "memory.stat"))
            used = dict(map(str.split, statistics.splitlines()))
            return min(available, max(0, int(most) - int(used["anon"]) - int(used["shmem"])))
        return available
