"""The host's end of the pipes to a runner, which any command line may start."""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Protocol, Self

import msgspec

from tuner.devices.protocol import (
    FRAME_HEAD,
    MAX_FRAME_BYTES,
    Release,
    Reply,
    RunBatch,
    StatusCode,
    Time,
    frame,
)
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

PATIENCE_S = 600.0
"""How long a runner may be silent, beyond the deadlines of its launches: builds and copies have none."""
_PIPE_BYTES = 2**16
_BACKLOG_BYTES = 2**20
_EXIT_S = 5.0
_HUNG = Failure("timeout", "it hung, or ran past its deadline (see --timeout)")
_GARBLED = Failure("crash", "the worker sent something that is not a reply")
_REPLIES = msgspec.msgpack.Decoder(Reply)


class Lifeline(Protocol):
    """The connection over which a command reaches another machine."""

    def adopt(self, process: subprocess.Popen[bytes]) -> None: ...

    def end_runner(self, before_greeting: bytes) -> None:
        """For one that is still running, and that printed this as it started."""

    def loss(self) -> Failure | None: ...


@dataclass(frozen=True)
class Transport:
    """A command whose standard input and output lead to a runner."""

    command: Sequence[str]
    environment: Mapping[str, str] | None = None
    is_local: bool = False
    """The runner is on this machine, whose idle cores further runners may then use."""
    greeting: bytes = b""
    """The replies begin after it."""
    connection: Lifeline | None = None

    @classmethod
    def local(cls, **variables: str) -> "Transport":
        """A plain subprocess: fork is unsafe once OpenCL runs, and spawn would rerun an unguarded script."""
        command = [sys.executable, "-P", "-m", "tuner.devices.local_runner"]
        variables["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        # Linux often wakes PoCL's threads on one core, which makes a short kernel's time jump by the number
        # of cores. PoCL pins them to cores 0 and up, so the process must be free to use those.
        pinned = {"POCL_AFFINITY": "1"} if _may_use_every_core() else {}
        return cls(command, {**pinned, **os.environ, **variables}, is_local=True)


def _may_use_every_core() -> bool:
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) == os.cpu_count()


class Channel(Protocol):
    """What measuring needs of a `Link`. A runner inside a program is reached in another way."""

    loss: Failure | None

    @property
    def is_alive(self) -> bool: ...

    def send(self, message: msgspec.Struct) -> "Receipt": ...

    def wait(self) -> None: ...

    def within(self, seconds: float) -> AbstractContextManager[None]: ...

    def new_handle(self) -> int: ...

    def release(self, handles: Iterable[int]) -> None: ...

    def end(self, loss: Failure | None = None) -> None: ...


class Receipt:
    """For a message that was sent. Asking for its reply waits for those of all messages so far."""

    __slots__ = ("_link", "arrived", "message")

    def __init__(self, link: Channel, message: msgspec.Struct) -> None:
        self._link = link
        self.message = message if isinstance(message, RunBatch) else None
        """Kept only for a batch, since others may hold much data."""
        self.arrived: Reply | None = None

    @property
    def reply(self) -> Reply:
        if self.arrived is None:
            self._link.wait()
        return self.arrived or Reply(StatusCode.LOST)


class Link:
    """One life of one runner."""

    def __init__(self, transport: Transport, patience_s: float = PATIENCE_S) -> None:
        self.loss: Failure | None = None
        """Why there will be no more replies. The first message without one is the cause."""
        self.round_trips = self.bytes_sent = 0
        self._patience_s, self._ends_s = patience_s, inf
        self._unanswered: deque[Receipt] = deque()
        self._outgoing, self._incoming = bytearray(), bytearray()
        self._awaited_greeting, self._connection = transport.greeting, transport.connection
        self._before_greeting = b""
        self._free_handles: list[int] = []
        self._last_handle = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                transport.command,
                env=transport.environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                # Ctrl-C is for the host, which then ends the runner.
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise TunerError(f"cannot start {transport.command[0]}: {error.strerror}") from error
        assert self.process.stdin and self.process.stdout
        self._to, self._from = self.process.stdin, self.process.stdout
        os.set_blocking(self._to.fileno(), False)
        if self._connection:
            self._connection.adopt(self.process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    @property
    def is_alive(self) -> bool:
        return self.loss is None and self.process.poll() is None

    def send(self, message: msgspec.Struct) -> Receipt:
        receipt = Receipt(self, message)
        if self.loss is None:
            self._outgoing += frame(message)
            self._unanswered.append(receipt)
            if len(self._outgoing) > _BACKLOG_BYTES:
                self._exchange(until_answered=False)
        return receipt

    def wait(self) -> None:
        if self._unanswered:
            self.round_trips += 1
            self._exchange(until_answered=True)

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """A runner that keeps the host waiting once this long has passed is ended, as hung."""
        outer_s = self._ends_s
        self._ends_s = min(outer_s, time.monotonic() + seconds)
        try:
            yield
        finally:
            self._ends_s = outer_s

    def new_handle(self) -> int:
        """Released handles are used again, so that a runner can keep its objects in a small array."""
        if self._free_handles:
            return self._free_handles.pop()
        self._last_handle += 1
        return self._last_handle

    def release(self, handles: Iterable[int]) -> None:
        """Sent at once, so that the device's memory is freed even if nothing follows."""
        if released := tuple(handles):
            self.send(Release(released))
            self._free_handles += released
            self._exchange(until_answered=False)

    def finish(self) -> None:
        """Let the other side end by itself, if it does so soon."""
        self._to.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2 * _EXIT_S)
        self.end()

    def end(self, loss: Failure | None = None) -> None:
        self.loss = self.loss or loss or Failure("crash", "the worker was ended")
        self._unanswered.clear()
        self._outgoing.clear()
        was_running = self.process.poll() is None
        self.process.kill()
        self.process.wait()
        for file in (self._to, self._from, self._log):
            file.close()
        if was_running and self._connection:
            self._connection.end_runner(self._before_greeting)

    def _exchange(self, *, until_answered: bool) -> None:
        try:
            while self._unanswered if until_answered else self._outgoing:
                self._write_some()
                if until_answered or self._outgoing:
                    self._read_some()
        except BaseException:
            # After an interrupt, nobody knows how much of a frame has gone.
            self.end()
            raise

    def _write_some(self) -> None:
        if self._outgoing:
            try:
                written = self._to.write(self._outgoing[:_PIPE_BYTES]) or 0
            except BrokenPipeError:
                # The replies that it gave before it ended are still to be read.
                written = len(self._outgoing)
            self.bytes_sent += written
            del self._outgoing[:written]

    def _read_some(self) -> None:
        """Wait until either pipe can move: a runner whose replies are not read stops reading too."""
        pipes = select.poll()
        pipes.register(self._from, select.POLLIN)
        if self._outgoing:
            pipes.register(self._to, select.POLLOUT)
        ready = pipes.poll(self._at_most(1000 * self._patience_s)) or pipes.poll(
            self._at_most(self._deadlines_ms())
        )
        if not ready:
            self.end((self._connection and self._connection.loss()) or _HUNG)
        elif any(descriptor == self._from.fileno() for descriptor, _ in ready):
            if data := self._from.read(_PIPE_BYTES):
                self._incoming += data
                self._take_replies()
            else:
                self.end(self._cause_of_death())

    def _take_replies(self) -> None:
        if self._awaited_greeting:
            before, greeting, rest = self._incoming.partition(self._awaited_greeting)
            if not greeting:
                return None
            self._awaited_greeting, self._before_greeting, self._incoming = b"", bytes(before), rest
        while len(self._incoming) >= FRAME_HEAD.size:
            end = FRAME_HEAD.size + FRAME_HEAD.unpack_from(self._incoming)[0]
            if end > FRAME_HEAD.size + MAX_FRAME_BYTES or not self._unanswered:
                return self.end(_GARBLED)
            if len(self._incoming) < end:
                break
            try:
                reply = _REPLIES.decode(self._incoming[FRAME_HEAD.size : end])
            except (msgspec.DecodeError, UnicodeError):
                return self.end(_GARBLED)
            self._unanswered.popleft().arrived = reply
            del self._incoming[:end]
        return None

    def _at_most(self, wait_ms: float) -> float:
        return max(0, min(wait_ms, 1000 * (self._ends_s - time.monotonic())))

    def _deadlines_ms(self) -> int:
        batch = self._unanswered[0].message
        if batch is None:
            return 0
        once_ms = sum(command.deadline_ms for command in batch.commands if isinstance(command, Time))
        return min(batch.repeats * once_ms, 2**31 - 1)

    def _cause_of_death(self) -> Failure:
        if self._connection and (loss := self._connection.loss()):
            return loss
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_S)
        code = self.process.returncode
        if code is None:
            return Failure("crash", "the worker closed its output")
        # A shell between us and the runner reports a signal as 128 more.
        number = -code if code < 0 else code - 128
        if number == signal.SIGALRM:
            return _HUNG
        if number in signal.valid_signals():
            return Failure("crash", f"it crashed the worker ({signal.strsignal(number)})")
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return Failure("crash", f"it ended the worker with status {code}: {last_words}")


class LocalRunners:
    """Lets the runners of one worker share NVIDIA's compiled code, even if the user has turned its cache off.

    NVIDIA's binaries are PTX text. Loading one compiles it again, unless another process has left the machine
    code in the driver's cache. So the runners get a cache of their own, which is emptied after each launch.
    """

    def __init__(self) -> None:
        self._cache: Path | None = None
        variables = {}
        if os.environ.get("CUDA_CACHE_DISABLE") == "1":
            folder = tempfile.mkdtemp(prefix="lwstune-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._cache = Path(folder, "cache")
            variables = {"CUDA_CACHE_DISABLE": "0", "CUDA_CACHE_PATH": str(self._cache)}
        self.transport = Transport.local(**variables)

    def forget_builds(self) -> None:
        if self._cache:
            shutil.rmtree(self._cache, ignore_errors=True)
