"""The user's tuner file on a board, where the agent restores it once the host is gone."""

import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from tuner.acl.lent_file import TunerFile
from tuner.devices.remote.agent import BoardFiles
from tuner.devices.remote.board import Board, Connection
from tuner.devices.remote.shells import Unreachable, retry_if_lost
from tuner.support.errors import TunerError
from tuner.table.codec import MAX_FILE_BYTES
from tuner.table.formats.cells import Warn

_PATIENCE_S = 5


class BoardFile(TunerFile):
    def __init__(self, board: Board, path: Path, warn: Warn) -> None:
        status = board.connection.files.status(str(path))
        if status is None:
            raise TunerError(f"{board.address.name} has no ordinary file {path}")
        if status.size > MAX_FILE_BYTES:
            raise TunerError(f"{path} on {board.address.name} is too large for a tuner file")
        if not status.mode & 0o222:
            raise TunerError(f"cannot write {path}: the file is read-only")
        super().__init__(path, Path(status.real_path), warn)
        self._board, self._mode = board, stat.S_IMODE(status.mode)
        self._trial: bytes | None = None
        self._lent_on: Connection | None = None

    def __enter__(self) -> Self:
        self.renew()
        return self

    def __exit__(self, *_: object) -> None:
        """Trial values are left to the agent, which first ends the program."""
        assert self._lent_on
        if self._trial is None:
            with suppress(Unreachable):
                self._lent_on.files.remove([str(self._copy)])
        elif self._lent_on.is_lost:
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
        if connection is self._lent_on:
            return
        # An agent waits twice as long for the host as the host waits for it.
        self._lock(_PATIENCE_S + 2 * connection.address.options.patience * bool(self._lent_on))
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
        self._lent_on = connection
        if self._trial is not None:
            self._write_trial()

    @property
    def _files(self) -> BoardFiles:
        return self._board.connection.files

    def _write_trial(self) -> BoardFiles:
        self.renew()
        assert self._lent_on and self._trial is not None
        self._lent_on.files.replace(str(self._real), self._trial, self._mode)
        return self._lent_on.files

    def _restore(self, left: bytes) -> None:
        self._files.replace(str(self._real), left, self._mode)

    def _lock(self, patience_s: float) -> None:
        gives_up_s = time.monotonic() + patience_s
        while not self._files.hold(str(self._copy)):
            if time.monotonic() > gives_up_s:
                raise self._in_use()
            time.sleep(0.2)
