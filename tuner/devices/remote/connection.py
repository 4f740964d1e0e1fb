"""One stay on a board: from putting the runner there until the keeper has cleared it away."""

import re
import secrets
import shlex
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from math import inf
from weakref import WeakSet

from tuner.devices.link import Link, Transport
from tuner.devices.protocol import Reply
from tuner.devices.remote import keeper
from tuner.devices.remote.address import RemoteAddress
from tuner.devices.remote.compilers import RUNNER_NAME, build_runner, toolchain_for
from tuner.devices.remote.files import BoardFiles
from tuner.devices.remote.sensors import Sensors
from tuner.devices.remote.shelf import Shelf
from tuner.devices.remote.shells import GREET, GREETING, Unreachable, shell_for
from tuner.devices.remote.system import survey
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

_PULSE_S = 1.0


class Connection:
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
            unless_made.callback(self.shell.hang_up)
            self.shell.dial()
            self.system, self.folder = survey(self.shell, f"lwstune-{secrets.token_hex(8)}")
            self.toolchain = toolchain_for(self.system)
            self.runner = f"{self.folder}/{RUNNER_NAME}"
            self._start_keeper()
            unless_made.callback(self._keeper.end)
            self.files = BoardFiles(address.name, self.ask)
            self._sensors = Sensors(self.files)
            self.gpu = self.last_throttled = self._sensors.read()
            self.shelf = Shelf(self.files, self.folder, self._pulse()[1] // 2)
            unless_made.pop_all()
        threading.Thread(target=self._beat, daemon=True).start()

    @property
    def transport(self) -> Transport:
        library = self.address.options.library
        return self._transport("serve", self.folder, *[library] if library else [])

    def ask(self, messages: Sequence[keeper.KeeperMessage]) -> list[Reply]:
        with self._asking:
            replies = [receipt.reply for receipt in [self._keeper.send(each) for each in messages]]
            if self._keeper.loss:
                self._end_processes()
                raise Unreachable(f"the connection to {self.address.name} was lost")
        return replies

    def adopt(self, process: subprocess.Popen[bytes]) -> None:
        """It is ended when the connection is lost, which it may never notice itself."""
        with self._asking:
            self._processes.add(process)
            if self.is_lost:
                process.kill()

    def loss(self) -> Failure | None:
        try:
            self._pulse()
        except Unreachable as error:
            return Failure("crash", str(error))
        return None

    def clock_ns(self) -> int:
        """The board's monotonic clock."""
        return self._pulse()[0]

    def available_bytes(self) -> int | None:
        """Kernels before Linux 3.14 make no estimate of their own."""
        [text] = self.files.glance(["/proc/meminfo"])
        kib = {name: int(value) for name, value in re.findall(r"^(\w+): +(\d+) kB", text, re.MULTILINE)}
        return 1024 * kib.get("MemAvailable", kib.get("MemFree", 0) + kib.get("Cached", 0)) or None

    def _look_at_gpu(self) -> None:
        with self._asking:
            self.gpu = self._sensors.read()
            if self.gpu.is_throttled:
                self.last_throttled, self.throttled_at_s = self.gpu, time.monotonic()

    def close(self) -> None:
        """It returns once the board is clean."""
        self._closing.set()
        with self._asking:
            try:
                self._keeper.finish()
            finally:
                self._end_processes()

    def _start_keeper(self) -> None:
        folder, runner = shlex.quote(self.folder), shlex.quote(self.runner)
        complaint = f"(so the runner, built for {self.system}, does not start)"
        self.shell.run(
            f"mkdir -m 700 {folder} || exit; cat >{runner} && chmod 700 {runner} && {runner} try "
            f"|| {{ rm -r {folder}; echo '{complaint}' >&2; exit 1; }}",
            build_runner(self.toolchain).read_bytes(),
        )
        patience_s = self.address.options.patience
        # The host gives up first, so it is never waiting for a keeper that has gone in good order.
        transport = self._transport("keep", self.folder, str(round(2000 * patience_s)))
        self._keeper = Link(Transport(transport.command, greeting=GREETING), patience_s)

    def _transport(self, *arguments: str) -> Transport:
        # With `exit` the shell stays, and reports a signal as a status. ssh would say only 255.
        script = f"{GREET}; {shlex.join([self.runner, *arguments])}; exit $?"
        return Transport(self.shell.command(script), greeting=GREETING, connection=self)

    def _pulse(self) -> tuple[int, ...]:
        began_s = time.monotonic()
        [reply] = self.ask([keeper.Pulse()])
        self.round_trip_s = min(self.round_trip_s, time.monotonic() - began_s)
        return reply.numbers

    def _beat(self) -> None:
        """It shows the keeper that the host is still there, and the host that the board is."""
        with suppress(TunerError):
            while not self._closing.wait(_PULSE_S):
                self._pulse()
                self._look_at_gpu()

    def _end_processes(self) -> None:
        if not self.is_lost:
            self.is_lost = True
            for process in list(self._processes):
                process.kill()
            self.shell.hang_up()
