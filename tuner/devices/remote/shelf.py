"""Data that lies on the board, so that a new runner does not need it sent again."""

import hashlib
from collections.abc import Hashable
from itertools import count
from pathlib import Path

from tuner.devices.remote.files import BoardFiles, FileRefused


class Shelf:
    def __init__(self, files: BoardFiles, folder: str, room_bytes: int) -> None:
        self._files, self._folder, self.room_bytes = files, folder, room_bytes
        self._items: dict[Hashable, tuple[str, int]] = {}
        """The least recently used first."""
        self._numbers = count()

    def find(self, key: Hashable) -> str | None:
        if key not in self._items:
            return None
        self._items[key] = self._items.pop(key)
        return self._items[key][0]

    def adopt(self, key: Hashable, path: str, nbytes: int) -> None:
        """A file that is there already."""
        self._items[key] = path, nbytes

    def put(self, key: Hashable, data: bytes) -> str | None:
        """None if the board has no room for it."""
        if len(data) > self.room_bytes:
            return None
        excess, removed = sum(nbytes for _, nbytes in self._items.values()) + len(data) - self.room_bytes, []
        while excess > 0:
            path, nbytes = self._items.pop(next(iter(self._items)))
            removed.append(path)
            excess -= nbytes
        self._files.remove(removed)
        path = f"{self._folder}/data-{next(self._numbers)}"
        try:
            self._files.write({path: data})
        except FileRefused:
            self._files.remove([path])
            return None
        self.adopt(key, path, len(data))
        return path


def identity_of(contents: bytes | Path) -> Hashable:
    if isinstance(contents, Path):
        status = contents.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(contents).digest()
