"""A board for as long as a command needs it, across pulled cables and reboots."""

import os
import re
import secrets
import shlex
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from math import inf
from typing import Self, TypeVar
from weakref import WeakSet

from tuner.devices.link import Link, Transport
from tuner.devices.protocol import Reply
from tuner.devices.remote import agent
from tuner.devices.remote.agent import BoardFiles, RemoteCache
from tuner.devices.remote.compilers import RUNNER_NAME, build_runner, toolchain_for
from tuner.devices.remote.sensors import Sensors
from tuner.devices.remote.shells import GREET, GREETING, RemoteAddress, Unreachable, shell_for
from tuner.devices.remote.system import inspect_board
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

_HEARTBEAT_S = 1.0
LONGEST_PAUSE_S = 60.0
_RETRY_S = 1.0
_COOLING_S = 1.0
_SIGKILL = 9
_Result = TypeVar("_Result")


class Connection:
    """Lasts from putting the runner on the board until the agent has removed it."""

    def __init__(self, address: RemoteAddress) -> None:
        self.address, self.shell = address, shell_for(address)
        self.is_lost = False
        self.round_trip_s = inf
        """The shortest seen."""
        self.throttled_at_s = -inf
        """When the GPU was last seen throttled, by `time.monotonic`."""
        self._asking, self._closing = threading.RLock(), threading.Event()
        self._processes: WeakSet[subprocess.Popen[bytes]] = WeakSet()
        with ExitStack() as unless_made:
            unless_made.callback(self.shell.disconnect)
            self.shell.connect()
            self.system, self.folder = inspect_board(self.shell, f"lwstune-{secrets.token_hex(8)}")
            self.toolchain = toolchain_for(self.system)
            self.runner = f"{self.folder}/{RUNNER_NAME}"
            self._variables_file = f"{self.folder}/variables.sh"
            self._start_agent()
            unless_made.callback(self._agent.end)
            self.files = BoardFiles(address.name, self.ask)
            # In a file for sh, so that no login shell reads the values, and no command line shows them.
            self.files.write({self._variables_file: os.fsencode(address.options.exports)})
            self._sensors = Sensors(self.files)
            self.gpu = self.last_throttled = self._sensors.read()
            self.cache = RemoteCache(self.files, self.folder, self._heartbeat()[1] // 2)
            unless_made.pop_all()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    @property
    def transport(self) -> Transport:
        library = self.address.options.library
        # The inner shell becomes the runner, and so can tell its id ahead of the greeting.
        inner = f'. "$0"; echo; echo $$ {GREETING.decode().strip()}; exec "$@"'
        words = ["sh", "-c", inner, self._variables_file, self.runner, "serve", self.folder]
        return self._transport_for(shlex.join([*words, *filter(None, [library])]))

    def ask(self, messages: Sequence[agent.AgentMessage]) -> list[Reply]:
        with self._asking:
            replies = [receipt.reply for receipt in [self._agent.send(each) for each in messages]]
            if self._agent.loss:
                self._end_processes()
                raise Unreachable(f"the connection to {self.address.name} was lost")
        return replies

    def adopt(self, process: subprocess.Popen[bytes]) -> None:
        """It is ended when the connection is lost, which it may never notice itself."""
        with self._asking:
            self._processes.add(process)
            if self.is_lost:
                process.kill()

    def end_runner(self, before_greeting: bytes) -> None:
        """Closing its streams is not enough: Dropbear keeps them open until the command has ended."""
        if announced := re.search(rb"\n(\d+) \Z", before_greeting):
            with suppress(Unreachable):
                self.ask([agent.SignalGroup(int(announced[1]), _SIGKILL)])

    def loss(self) -> Failure | None:
        try:
            self._heartbeat()
        except Unreachable as error:
            return Failure("crash", str(error))
        return None

    def clock_ns(self) -> int:
        """The board's monotonic clock."""
        return self._heartbeat()[0]

    def available_bytes(self) -> int | None:
        """Kernels before Linux 3.14 make no estimate of their own."""
        [text] = self.files.read_heads(["/proc/meminfo"])
        kib = {name: int(value) for name, value in re.findall(r"^(\w+): +(\d+) kB", text, re.MULTILINE)}
        return 1024 * kib.get("MemAvailable", kib.get("MemFree", 0) + kib.get("Cached", 0)) or None

    def _read_sensors(self) -> None:
        with self._asking:
            self.gpu = self._sensors.read()
            if self.gpu.is_throttled:
                self.last_throttled, self.throttled_at_s = self.gpu, time.monotonic()

    def close(self) -> None:
        """It returns once the board is clean."""
        self._closing.set()
        with self._asking:
            try:
                self._agent.finish()
            finally:
                self._end_processes()

    def _start_agent(self) -> None:
        folder, runner = shlex.quote(self.folder), shlex.quote(self.runner)
        complaint = f"(so the runner, built for {self.system}, does not start)"
        self.shell.run(
            f"mkdir -m 700 {folder} || exit; cat >{runner} && chmod 700 {runner} && {runner} try "
            f"|| {{ rm -r {folder}; echo '{complaint}' >&2; exit 1; }}",
            build_runner(self.toolchain).read_bytes(),
        )
        patience_s = self.address.options.patience
        # The host gives up first, so it is never waiting for an agent that has gone in good order.
        transport = self.runner_with("keep", self.folder, str(round(2000 * patience_s)))
        self._agent = Link(Transport(transport.command, greeting=GREETING), patience_s)

    def runner_with(self, *arguments: str) -> Transport:
        return self._transport_for(f"{GREET}; {shlex.join([self.runner, *arguments])}")

    def _transport_for(self, script: str) -> Transport:
        # With `exit` the shell stays, and reports a signal as a status. ssh would say only 255.
        return Transport(self.shell.command(f"{script}; exit $?"), greeting=GREETING, connection=self)

    def _heartbeat(self) -> tuple[int, ...]:
        began_s = time.monotonic()
        [reply] = self.ask([agent.Pulse()])
        self.round_trip_s = min(self.round_trip_s, time.monotonic() - began_s)
        return reply.numbers

    def _send_heartbeats(self) -> None:
        """It shows the agent that the host is still there, and the host that the board is."""
        with suppress(TunerError):
            while not self._closing.wait(_HEARTBEAT_S):
                self._heartbeat()
                self._read_sensors()

    def _end_processes(self) -> None:
        if not self.is_lost:
            self.is_lost = True
            for process in list(self._processes):
                process.kill()
            self.shell.disconnect()


class BoardGone(ConnectionError):
    """It is no `TunerError`, because those cost one launch and this ends the run."""


class Board:
    def __init__(self, address: str, warn: Callable[[str], None] = warnings.warn) -> None:
        self.address, self.warn = RemoteAddress.parse(address), warn
        self._connection: Connection | None = None
        self._was_reached = self._stays_throttled = False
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

    def once_ready(self, start: Callable[[], _Result]) -> _Result:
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
        if not connection.gpu.is_throttled or self._stays_throttled:
            self._stays_throttled = connection.gpu.is_throttled
            return
        longest_s = min(LONGEST_PAUSE_S, ((deadline or inf) - began_s) / 4)
        self.warn(f"the GPU of {self.address.name} is throttled ({connection.gpu}); waiting for it to cool")
        while (
            connection.gpu.is_throttled and not connection.is_lost and time.monotonic() - began_s < longest_s
        ):
            time.sleep(_COOLING_S)
        if connection.gpu.is_throttled:
            self._stays_throttled = True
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
