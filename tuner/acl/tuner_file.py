"""The user's tuner file. It is written once, when the tuning is over."""

import os
import stat
from abc import ABC, abstractmethod
from pathlib import Path

from tuner.acl.rows import TRIAL_MARK
from tuner.devices.remote.agent import BoardFiles
from tuner.devices.remote.board import Board
from tuner.devices.remote.shells import retry_if_lost
from tuner.support.errors import TunerError
from tuner.support.files import read_bytes, write_atomically
from tuner.table.codec import MAX_FILE_BYTES
from tuner.table.formats.cells import Warn


class TunerFile(ABC):
    """One that could not be written in the end is refused at once."""

    def __init__(self, path: Path, real_path: Path) -> None:
        self.path, self.real_path = path, real_path

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Whole or not at all."""

    @abstractmethod
    def _read_if_there(self, path: Path) -> bytes: ...

    @abstractmethod
    def _remove(self, path: Path) -> None: ...

    def read_original(self, warn: Warn) -> bytes:
        """An earlier release tried its values in the file itself, where a power cut could leave them."""
        copy = Path(f"{self.real_path}.lwstune-original")
        now = self._read_if_there(self.real_path)
        if (not now or TRIAL_MARK.encode() in now) and (left := self._read_if_there(copy)):
            self.write(left)
            self._remove(copy)
            warn(f"restored {self.path}, which an interrupted run had left with trial values")
        if TRIAL_MARK.encode() in (original := self.read()):
            raise TunerError(f"{self.path} holds the trial values of another run. Have ACL make it anew")
        return original


class LocalTunerFile(TunerFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path, real := Path(os.path.realpath(path)))
        if not real.exists():
            return
        if not real.is_file():
            raise TunerError(f"{path} is not an ordinary file")
        for name, each in (("the file", real), ("its folder", real.parent)):
            if not os.access(each, os.W_OK):
                raise TunerError(f"cannot write {path}: {name} is read-only")

    def read(self) -> bytes:
        return read_bytes(self.path, MAX_FILE_BYTES)

    def write(self, data: bytes) -> None:
        write_atomically(self.path, data)

    def _read_if_there(self, path: Path) -> bytes:
        return read_bytes(path, MAX_FILE_BYTES) if path.is_file() else b""

    def _remove(self, path: Path) -> None:
        path.unlink()


class RemoteTunerFile(TunerFile):
    def __init__(self, board: Board, path: Path) -> None:
        status = board.connection.files.status(str(path))
        if status is None:
            raise TunerError(f"{board.address.name} has no ordinary file {path}")
        if status.size > MAX_FILE_BYTES:
            raise TunerError(f"{path} on {board.address.name} is too large for a tuner file")
        if not status.mode & 0o222:
            raise TunerError(f"cannot write {path}: the file is read-only")
        super().__init__(path, Path(status.real_path))
        self._board, self._mode = board, stat.S_IMODE(status.mode)
        # Only an attempt tells whether the board's user may write to the folder.
        self._files.write({(beside := f"{self.real_path}.lwstune.tmp"): b""})
        self._files.remove([beside])

    def read(self) -> bytes:
        return retry_if_lost(lambda: self._files.read_whole(str(self.real_path)))

    def write(self, data: bytes) -> None:
        retry_if_lost(lambda: self._files.replace(str(self.real_path), data, self._mode))

    def _read_if_there(self, path: Path) -> bytes:
        return self._files.read_whole(str(path)) if self._files.status(str(path)) else b""

    def _remove(self, path: Path) -> None:
        self._files.remove([str(path)])

    @property
    def _files(self) -> BoardFiles:
        return self._board.connection.files
