"""Parses in a process of its own, since clang overflows its stack on a long enough expression.

No limit on the text would do: a few lines of macros can expand without bound.

The process is a plain subprocess. A `multiprocessing.Process`, and so every pool built on one, would run a
script that has no `__main__` guard again, and cannot be started from a daemon such as a Dask worker.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from tuner.clsource.predefined import Answers, LookUp
from tuner.model.launch import Unit
from tuner.support.errors import TunerError

_IDLE_S = 10
"""After so long with nothing to read, it gives its memory back by ending."""
_MAX_CPU_S = 60
_MAX_BYTES = 4 * 2**30

_Found = TypeVar("_Found")
_Reading = Callable[[Sequence[Unit], LookUp | None, str | None], _Found]
"""A module's function of a program, its driver and a kernel's name. It returns anything but a tuple."""


class ReaderDied(TunerError):
    def __init__(self) -> None:
        super().__init__("clang gave up on the source, which may be too long or too deeply nested for it")


class _ReaderProcess:
    def __init__(self) -> None:
        paths = os.pathsep.join(map(str, sys.path))
        self._pipe, theirs = Pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise TunerError(f"cannot start {sys.executable}: {error.strerror}") from error
        finally:
            theirs.close()

    def read(
        self, reading: _Reading[_Found], units: Sequence[Unit], look_up: LookUp | None, only: str | None
    ) -> _Found:
        """Afterwards the process is either idle or ended."""
        try:
            reply = self._exchange((reading, units, look_up is not None, only))
            while look_up and isinstance(reply, tuple):
                reply = self._exchange(look_up(*reply))
        except BaseException:
            self.close()
            raise
        with _lock:
            stop_reader()
            _idle[os.getpid()] = self
        found: _Found = reply
        return found

    def _exchange(self, message: object) -> Any:
        try:
            self._pipe.send(message)
            return self._pipe.recv()
        except (OSError, EOFError) as error:
            raise ReaderDied from error

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


_idle: dict[int, _ReaderProcess] = {}
"""By the id of the process that started it, so that a forked program starts its own."""
_lock = threading.Lock()


def read_in_subprocess(
    reading: _Reading[_Found], units: Sequence[Unit], look_up: LookUp | None, only: str | None
) -> _Found:
    """As `reading`, but raises ReaderDied where that would crash or never end."""
    with _lock:
        earlier = _idle.pop(os.getpid(), None)
    if earlier:
        # It may have ended for want of work.
        with suppress(ReaderDied):
            return earlier.read(reading, units, look_up, only)
    return _ReaderProcess().read(reading, units, look_up, only)


@atexit.register
def stop_reader() -> None:
    if process := _idle.pop(os.getpid(), None):
        process.close()


def serve() -> None:
    """The other process. It puts any questions for the driver, then sends what it found. An error ends it."""
    import resource

    pipe = Connection(sys.stdin.fileno())
    for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, _MAX_BYTES)):
        # The user's own limit may be lower.
        with suppress(ValueError):
            resource.setrlimit(kind, (limit, limit))

    def look_up(names: Collection[str], switches: Sequence[str]) -> Answers:
        pipe.send((names, switches))
        answers: Answers = pipe.recv()
        return answers

    while pipe.poll(_IDLE_S):
        reading, units, has_driver, only = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_S)
        pipe.send(reading(units, look_up if has_driver else None, only))
