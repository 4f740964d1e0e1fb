"""The messages of a board's agent (c/agent.c), and the board's files through them.

What can be asked together costs one round trip.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from tuner.devices.protocol import Reply
from tuner.support.errors import TunerError

_PIECE_BYTES = 2**20
"""Small enough that a slow link brings a reply within the patience."""
_PIECES_AT_ONCE = 16
_PRIVATE = 0o600


class AgentMessage(Struct, array_like=True):
    pass


class Pulse(AgentMessage, tag=40):
    pass


class SignalGroup(AgentMessage, tag=41):
    group: int
    number: int


class AboutPath(AgentMessage):
    path: bytes


class PutFile(AboutPath, tag=42):
    offset: int
    data: bytes
    mode: int
    is_durable: bool


class GetFile(AboutPath, tag=43):
    offset: int
    nbytes: int


class ListFolder(AboutPath, tag=44):
    pass


class ExaminePath(AboutPath, tag=45):
    pass


class ScanFile(AboutPath, tag=46):
    sought: bytes


class MakeFolder(AboutPath, tag=47):
    pass


class RemoveTree(AboutPath, tag=48):
    pass


class MovePath(AboutPath, tag=49):
    target: bytes


class RemoteFileError(TunerError):
    pass


class FileStatus(NamedTuple):
    mode: int
    size: int
    inode: int
    modified_ns: int
    changed_ns: int
    real_path: str


class BoardFiles:
    def __init__(self, board_name: str, ask: Callable[[Sequence[AgentMessage]], list[Reply]]) -> None:
        self._name, self._ask = board_name, ask

    def write(self, files: Mapping[str, bytes], mode: int = _PRIVATE, *, is_durable: bool = False) -> None:
        pieces = (
            PutFile(os.fsencode(path), at, data[at : at + _PIECE_BYTES], mode, is_durable)
            for path, data in files.items()
            for at in range(0, len(data) or 1, _PIECE_BYTES)
        )
        for _ in self._in_batches("write", pieces):
            pass

    def replace(self, path: str, data: bytes, mode: int) -> None:
        """Whole or not at all, even across a loss of power."""
        scratch = f"{path}.lwstune.tmp"
        try:
            self.write({scratch: data}, mode, is_durable=True)
            self._require("replace", [MovePath(os.fsencode(scratch), os.fsencode(path))])
        except RemoteFileError:
            self._ask([RemoveTree(os.fsencode(scratch))])
            raise

    def read(self, sizes: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
        """Each file of these sizes, in order."""
        starts = {path: range(0, size, _PIECE_BYTES) for path, size in sizes.items()}
        asked = (
            GetFile(os.fsencode(path), at, min(_PIECE_BYTES, sizes[path] - at))
            for path in sizes
            for at in starts[path]
        )
        replies = self._in_batches("read", asked)
        for path in sizes:
            yield path, b"".join(next(replies).data for _ in starts[path])

    def read_whole(self, path: str) -> bytes:
        [examined] = self._require("read", [ExaminePath(os.fsencode(path))])
        return dict(self.read({path: examined.numbers[1]}))[path]

    def read_at(self, path: str, offset: int, nbytes: int) -> bytes:
        asked = (
            GetFile(os.fsencode(path), offset + at, min(_PIECE_BYTES, nbytes - at))
            for at in range(0, nbytes, _PIECE_BYTES)
        )
        return b"".join(reply.data for reply in self._in_batches("read", asked))

    def read_heads(self, paths: Sequence[str]) -> list[str]:
        """The start of each as text, or nothing if it cannot be read."""
        replies = self._ask([GetFile(os.fsencode(path), 0, 4096) for path in paths])
        return ["" if reply.status else reply.data.decode(errors="replace").strip() for reply in replies]

    def listings(self, folders: Sequence[str]) -> list[dict[str, int | None]]:
        """For each folder the sizes of its files by their paths, with None for a folder in it."""
        replies = self._ask([ListFolder(os.fsencode(folder)) for folder in folders])
        return [
            {
                f"{folder}/{name}": None if stat.S_ISDIR(mode) else size
                for name, mode, size in zip(
                    os.fsdecode(reply.data).split("\0"), reply.numbers[::2], reply.numbers[1::2], strict=False
                )
                # These names become paths on this machine.
                if "/" not in name and name not in ("", ".", "..")
            }
            for folder, reply in zip(folders, replies, strict=True)
        ]

    def walk(self, folder: str) -> dict[str, int]:
        """The sizes of all files under it."""
        sizes: dict[str, int] = {}
        folders = [folder]
        while folders:
            found = {path: size for listing in self.listings(folders) for path, size in listing.items()}
            sizes |= {path: size for path, size in found.items() if size is not None}
            folders = [path for path, size in found.items() if size is None]
        return sizes

    def status(self, path: str) -> FileStatus | None:
        """None unless it is a plain file."""
        [reply] = self._ask([ExaminePath(os.fsencode(path))])
        if reply.status or not stat.S_ISREG(reply.numbers[0]):
            return None
        return FileStatus._make([*reply.numbers, os.fsdecode(reply.data)])

    def digest(self, path: str) -> int:
        return self._require("read", [ScanFile(os.fsencode(path), b"")])[0].numbers[0]

    def holds(self, path: str, sought: bytes) -> bool:
        return bool(self._require("read", [ScanFile(os.fsencode(path), sought)])[0].numbers[1])

    def make_folders(self, paths: Iterable[str]) -> None:
        self._require("make", [MakeFolder(os.fsencode(path)) for path in paths])

    def remove(self, paths: Iterable[str]) -> None:
        self._require("remove", [RemoveTree(os.fsencode(path)) for path in paths])

    def _in_batches(self, verb: str, messages: Iterable[PutFile | GetFile]) -> Iterator[Reply]:
        """A few MiB at a time, so that neither side holds much."""
        turn, nbytes = [], 0
        for message in messages:
            turn.append(message)
            nbytes += len(message.data) if isinstance(message, PutFile) else message.nbytes
            if nbytes >= _PIECES_AT_ONCE * _PIECE_BYTES:
                yield from self._require(verb, turn)
                turn, nbytes = [], 0
        yield from self._require(verb, turn)

    def _require(self, verb: str, messages: Sequence[AboutPath]) -> list[Reply]:
        replies = self._ask(messages)
        for message, reply in zip(messages, replies, strict=True):
            if reply.status:
                cause = reply.data.decode(errors="replace")
                raise RemoteFileError(f"cannot {verb} {os.fsdecode(message.path)} on {self._name}: {cause}")
        return replies


class RemoteCache:
    """Data that lies on the board, so that a new runner does not need it sent again."""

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
        except RemoteFileError:
            self._files.remove([path])
            return None
        self.adopt(key, path, len(data))
        return path


def identity_of(contents: bytes | Path) -> Hashable:
    if isinstance(contents, Path):
        status = contents.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(contents).digest()
