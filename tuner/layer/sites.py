"""Where a user's program runs, and where its files are."""

import hashlib
import signal
import subprocess
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Timer
from typing import IO, NamedTuple, Protocol

from tuner.layer.environment import program_environment
from tuner.layer.process import supervise
from tuner.support.errors import TunerError


class Streams(NamedTuple):
    stdin: int
    stdout: IO[bytes]
    stderr: IO[bytes]
    inherited: Sequence[int] = ()
    """Further descriptors, for a program on this machine."""


class Site(Protocol):
    environment: Mapping[str, str]
    """What a session adds its settings to."""

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        """With the user's own streams and signals. Gives the exit code, or minus the signal."""

    def start_timed(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Streams,
        deadline_s: float | None,
    ) -> tuple[int, float]:
        """Also gives the wall time."""

    def stamp(self, path: Path) -> Hashable:
        """It changes whenever the file is written, and is None if there is no file."""

    def digest(self, path: Path) -> bytes: ...


class LocalSite:
    def __init__(self, vendor: Path | None = None) -> None:
        self.environment: Mapping[str, str] = program_environment(vendor)

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        return supervise(command, environment)

    def start_timed(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Streams,
        deadline_s: float | None,
    ) -> tuple[int, float]:
        began_s = time.perf_counter()
        try:
            child = subprocess.Popen(
                command,
                env=environment,
                stdin=streams.stdin,
                stdout=streams.stdout,
                stderr=streams.stderr,
                pass_fds=streams.inherited,
            )
        except OSError as error:
            raise TunerError(f"cannot run {command[0]}: {error.strerror}") from error
        with child, ended_after(deadline_s, lambda: _kill_family(child)):
            try:
                return child.wait(), time.perf_counter() - began_s
            finally:
                _kill_family(child)

    def stamp(self, path: Path) -> Hashable:
        if not path.is_file():
            return None
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def digest(self, path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


def _kill_family(child: "subprocess.Popen[bytes]") -> None:
    """A script's own children do the work, and would keep the device busy."""
    if child.returncode is None:
        # Only a run that must be ended waits for this import.
        import psutil

        # A script that saw its child die would go on to its next line, or end with status 0.
        child.send_signal(signal.SIGSTOP)
        with suppress(psutil.Error):
            for process in psutil.Process(child.pid).children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
        child.kill()


@contextmanager
def ended_after(deadline_s: float | None, end: Callable[[], object]) -> Iterator[None]:
    """`Popen.wait` polls when it has a deadline, which would round the wall time."""
    alarm = Timer(deadline_s or 0, end)
    try:
        if deadline_s:
            alarm.start()
        yield
    finally:
        alarm.cancel()
