"""Parses in a process of its own, since clang overflows its stack on a long enough expression.

No limit on the text would do: a few lines of macros can expand without bound.
"""

import atexit
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import IO, Any, TypeVar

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
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise TunerError(f"cannot start {sys.executable}: {error.strerror}") from error

    def read(
        self, reading: _Reading[_Found], units: Sequence[Unit], look_up: LookUp | None, only: str | None
    ) -> _Found:
        reply = self._exchange((reading, units, look_up is not None, only))
        while look_up and isinstance(reply, tuple):
            reply = self._exchange(look_up(*reply))
        found: _Found = reply
        return found

    def _exchange(self, message: object) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            _send(message, self._process.stdin)
            return pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise ReaderDied from error

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


_idle: dict[int, _ReaderProcess] = {}
"""By the id of the process that started it, so that a forked program starts its own."""
_lock = threading.Lock()


def read_apart(
    reading: _Reading[_Found], units: Sequence[Unit], look_up: LookUp | None, only: str | None
) -> _Found:
    """As `reading`, but raises ReaderDied where that would crash or never end."""
    with _lock:
        earlier = _idle.pop(os.getpid(), None)
    if earlier:
        # It may have ended for want of work.
        with suppress(ReaderDied):
            return _read_with(earlier, reading, units, look_up, only)
    return _read_with(_ReaderProcess(), reading, units, look_up, only)


def _read_with(
    process: _ReaderProcess,
    reading: _Reading[_Found],
    units: Sequence[Unit],
    look_up: LookUp | None,
    only: str | None,
) -> _Found:
    try:
        found = process.read(reading, units, look_up, only)
    except BaseException:
        process.close()
        raise
    with _lock:
        stop_reader()
        _idle[os.getpid()] = process
    return found


@atexit.register
def stop_reader() -> None:
    if process := _idle.pop(os.getpid(), None):
        process.close()


def serve() -> None:
    """The other process. It puts any questions for the driver, then sends what it found. An error ends it."""
    import resource

    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, _MAX_BYTES)):
        # The user's own limit may be lower.
        with suppress(ValueError):
            resource.setrlimit(kind, (limit, limit))

    def look_up(names: Collection[str], switches: Sequence[str]) -> Answers:
        _send((names, switches), replies)
        answers: Answers = pickle.load(requests)
        return answers

    while select.select([requests], [], [], _IDLE_S)[0]:
        reading, units, has_driver, only = pickle.load(requests)
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_S)
        _send(reading(units, look_up if has_driver else None, only), replies)


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
