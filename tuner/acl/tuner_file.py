"""Reads, replaces and restores the user's tuner file, so that no interruption loses the original."""

import fcntl
import os
import shutil
import stat
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self

from tuner.acl.rows import TRIAL_MARK
from tuner.devices.remote.agent import BoardFiles
from tuner.devices.remote.board import Board, Connection
from tuner.devices.remote.shells import Unreachable, retry_if_lost
from tuner.support.errors import TunerError
from tuner.support.files import copy_access, read_bytes, write_atomically
from tuner.table.codec import MAX_FILE_BYTES
from tuner.table.formats.cells import Warn

_TIMEOUT_S = 5.0
"""For the lock of another run, and for the watchdog to restore the file."""
_WATCHDOG = """
read -r _
cp -p "$1" "$2" || exec mv -f "$1" "$2"
read -r _ <&1
if cmp -s "$1" "$2"; then rm -f "$1"; elif grep -q "$3" "$2"; then mv -f "$1" "$2"; fi
"""
"""The first pipe closes when we end, however that is, and the second when the program has ended too.
A program that outlives us may save the values that it loaded."""


class BackedUpTunerFile(ABC):
    """Inside `with`, a copy of the original lies beside the file. It is put back unless `keep` is called."""

    original: bytes
    inherited_descriptors: Sequence[int] = ()
    """Descriptors for it to hold open."""

    def __init__(self, path: Path, real: Path, warn: Warn, lock_timeout_s: float) -> None:
        self.path, self._real, self._warn = path, real, warn
        self._lock_timeout_s = lock_timeout_s
        self._copy = Path(f"{real}.lwstune-original")

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def replace(self, data: bytes) -> None: ...

    @abstractmethod
    def keep(self, data: bytes) -> None: ...

    @abstractmethod
    def renew(self) -> None:
        """Called before each start of the program."""

    @abstractmethod
    def _restore(self, left: bytes) -> None: ...

    def _recover(self, left: bytes, now: bytes) -> None:
        """`left` is the copy that a power cut left behind, if one did."""
        is_trial = TRIAL_MARK.encode() in now
        # A copy that was cut short is a start of the file, but so is the original of a trial.
        if not left or (now.startswith(left) and not is_trial):
            return
        if now and not is_trial:
            raise TunerError(
                f"an interrupted run left the original of {self.path} in {self._copy}, and the file has "
                "changed since. Delete that copy, or move it back"
            )
        self._restore(left)
        self._warn(f"restored {self.path}, which an interrupted run had left with trial values")

    def _read_original(self) -> bytes:
        original = self.read()
        if TRIAL_MARK.encode() in original:
            raise TunerError(f"{self.path} holds the trial values of another run. Have ACL make it anew")
        return original

    def _in_use(self) -> TunerError:
        return TunerError(f"another `lwstune acl` is using {self.path}, or the program that it started is")


class LocalTunerFile(BackedUpTunerFile):
    """On this machine, where a watchdog restores it."""

    def __init__(self, path: Path, warn: Warn, lock_timeout_s: float = _TIMEOUT_S) -> None:
        super().__init__(path, Path(os.path.realpath(path)), warn, lock_timeout_s)

    def __enter__(self) -> Self:
        if self._real.exists() and not self._real.is_file():
            raise TunerError(f"{self.path} is not an ordinary file")
        if not self._copy.exists():
            self.read()
        if self._real.exists() and not os.access(self._real, os.W_OK):
            raise TunerError(f"cannot write {self.path}: the file is read-only")
        with ExitStack() as stack:
            copy = stack.enter_context(self._locked_copy())
            self._recover(copy.read(), self.read() if self._real.exists() else b"")
            try:
                self.original = self._save(copy)
                self._watchdog = self._start_watchdog(stack, copy)
            except BaseException:
                self._copy.unlink()
                raise
            self._held, self._is_replaced = stack.pop_all(), False
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_replaced:
            self._stop_watchdog()
        self._held.close()
        with suppress(subprocess.TimeoutExpired):
            # A watchdog that someone killed has restored nothing.
            if self._watchdog.wait(_TIMEOUT_S) and self._is_replaced and self._copy.exists():
                self._copy.replace(self._real)

    def read(self) -> bytes:
        return read_bytes(self.path, MAX_FILE_BYTES)

    def replace(self, data: bytes) -> None:
        self._is_replaced = True
        write_atomically(self.path, data)

    def keep(self, data: bytes) -> None:
        self.replace(data)
        self._stop_watchdog()

    def renew(self) -> None:
        """Nothing here takes the trial values back while we run."""

    def _stop_watchdog(self) -> None:
        self._watchdog.kill()
        self._copy.unlink(missing_ok=True)

    def _locked_copy(self) -> BinaryIO:
        """The watchdog shares the lock, so a new run waits for that of a killed one."""
        deadline = time.monotonic() + self._lock_timeout_s
        while time.monotonic() < deadline:
            try:
                copy = os.fdopen(os.open(self._copy, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
            except OSError as error:
                raise TunerError(f"cannot keep a copy of {self.path} beside it: {error.strerror}") from error
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(copy, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(copy.fileno()), self._copy.stat()):
                    return copy
            copy.close()
            time.sleep(0.05)
        raise self._in_use()

    def _restore(self, left: bytes) -> None:
        write_atomically(self.path, left)
        shutil.copymode(self._copy, self._real)

    def _save(self, copy: BinaryIO) -> bytes:
        original = self._read_original()
        try:
            self._copy.write_bytes(original)
            copy_access(self._real, self._copy)
            shutil.copystat(self._real, self._copy)
            os.fsync(copy.fileno())
        except OSError as error:
            raise TunerError(f"cannot keep a copy of {self.path} beside it: {error.strerror}") from error
        return original

    def _start_watchdog(self, stack: ExitStack, copy: BinaryIO) -> "subprocess.Popen[bytes]":
        (we_ended, ours), (all_ended, theirs) = os.pipe(), os.pipe()
        for descriptor in (we_ended, ours, all_ended, theirs):
            stack.callback(os.close, descriptor)
        self.inherited_descriptors = (theirs,)
        return subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "lwstune-watchdog", self._copy, self._real, TRIAL_MARK],
            stdin=we_ended,
            stdout=all_ended,
            stderr=subprocess.DEVNULL,
            pass_fds=[copy.fileno()],
            start_new_session=True,
        )


class RemoteTunerFile(BackedUpTunerFile):
    """On a board, where the agent restores it once the host is gone."""

    def __init__(self, board: Board, path: Path, warn: Warn, lock_timeout_s: float = _TIMEOUT_S) -> None:
        status = board.connection.files.status(str(path))
        if status is None:
            raise TunerError(f"{board.address.name} has no ordinary file {path}")
        if status.size > MAX_FILE_BYTES:
            raise TunerError(f"{path} on {board.address.name} is too large for a tuner file")
        if not status.mode & 0o222:
            raise TunerError(f"cannot write {path}: the file is read-only")
        super().__init__(path, Path(status.real_path), warn, lock_timeout_s)
        self._board, self._mode = board, stat.S_IMODE(status.mode)
        self._trial: bytes | None = None
        self._connection: Connection | None = None

    def __enter__(self) -> Self:
        self.renew()
        return self

    def __exit__(self, *_: object) -> None:
        """Trial values are left to the agent, which first ends the program."""
        assert self._connection
        if self._trial is None:
            with suppress(Unreachable):
                self._connection.files.remove([str(self._copy)])
        elif self._connection.is_lost:
            self._warn(
                f"if {self._board.address.name} lost power, {self.path} holds trial values until this "
                f"command is run again. The original is {self._copy}"
            )

    def read(self) -> bytes:
        return self._files.read_whole(str(self._real))

    def replace(self, data: bytes) -> None:
        self._trial = data
        retry_if_lost(self._write_trial)

    def keep(self, data: bytes) -> None:
        def write_and_let_go() -> None:
            # On one connection, since the agent of a lost one restores the file.
            self._write_trial().remove([str(self._copy)])

        self._trial = data
        retry_if_lost(write_and_let_go)
        self._trial = None

    def renew(self) -> None:
        """After a lost connection the last agent has restored the file, or a reboot has left its copy."""
        connection = self._board.connection
        if connection is self._connection:
            return
        # An agent waits twice as long for the host as the host waits for it.
        self._lock(self._lock_timeout_s + 2 * connection.address.options.patience * bool(self._connection))
        files, copy = connection.files, str(self._copy)
        left, now = files.read_whole(copy), self.read() if files.status(str(self._real)) else b""
        if left and now == self._trial:
            self._restore(left)
        else:
            self._recover(left, now)
        try:
            self.original = self._read_original()
            files.write({copy: self.original}, self._mode, is_durable=True)
        except TunerError:
            files.remove([copy])
            raise
        files.hold(copy, str(self._real))
        self._connection = connection
        if self._trial is not None:
            self._write_trial()

    @property
    def _files(self) -> BoardFiles:
        return self._board.connection.files

    def _write_trial(self) -> BoardFiles:
        self.renew()
        assert self._connection and self._trial is not None
        self._connection.files.replace(str(self._real), self._trial, self._mode)
        return self._connection.files

    def _restore(self, left: bytes) -> None:
        self._files.replace(str(self._real), left, self._mode)

    def _lock(self, timeout_s: float) -> None:
        gives_up_s = time.monotonic() + timeout_s
        while not self._files.hold(str(self._copy)):
            if time.monotonic() > gives_up_s:
                raise self._in_use()
            time.sleep(0.2)
