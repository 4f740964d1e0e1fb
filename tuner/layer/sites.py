"""Where a user's program runs, and where its files are."""

import hashlib
import os
import subprocess
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Timer
from typing import IO, NamedTuple, Protocol

from tuner.layer.environment import program_environment
from tuner.layer.process import supervise
from tuner.layer.watchdog import Watchdog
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

    @cached_property
    def _watchdog(self) -> Watchdog:
        return Watchdog()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        return supervise(command, environment)

    def start_timed(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Streams,
        deadline_s: float | None,
    ) -> tuple[int, float]:
        watchdog = self._watchdog
        began_s = time.perf_counter()
        try:
            child = subprocess.Popen(
                command,
                env={**environment, **watchdog.environment},
                stdin=streams.stdin,
                stdout=streams.stdout,
                stderr=streams.stderr,
                pass_fds=streams.inherited,
            )
        except OSError as error:
            raise TunerError(f"cannot run {command[0]}: {error.strerror}") from error

        def end() -> None:
            if child.returncode is None:
                watchdog.end_program(child.pid)

        with child, ended_after(deadline_s, end):
            try:
                watchdog.watch(child.pid)
                return child.wait(), time.perf_counter() - began_s
            finally:
                end()
                watchdog.watch(0)

    def stamp(self, path: Path) -> Hashable:
        if not path.is_file():
            return None
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def digest(self, path: Path) -> bytes:
        disk = os.statvfs(path)
        if disk.f_blocks and not (disk.f_bavail if os.geteuid() else disk.f_bfree):
            raise TunerError(f"the disk is full, so {path} may have been cut short, and cannot be compared")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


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
