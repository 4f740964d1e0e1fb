"""A board's files. What can be asked together costs one round trip."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tuner.devices.protocol import Reply
from tuner.devices.remote import keeper
from tuner.support.errors import TunerError

_PIECE_BYTES = 2**20
"""Small enough that a slow link brings a reply within the patience."""
_PIECES_AT_ONCE = 16
_PRIVATE = 0o600
_HELD_BY_ANOTHER = -11
"""Linux's EAGAIN, whatever this machine's is."""


class FileRefused(TunerError):
    pass


class FileStatus(NamedTuple):
    mode: int
    size: int
    inode: int
    modified_ns: int
    changed_ns: int
    real_path: str


class BoardFiles:
    def __init__(self, board_name: str, ask: Callable[[Sequence[keeper.KeeperMessage]], list[Reply]]) -> None:
        self._name, self._ask = board_name, ask

    def write(self, files: Mapping[str, bytes], mode: int = _PRIVATE, *, is_durable: bool = False) -> None:
        pieces = (
            keeper.PutFile(os.fsencode(path), at, data[at : at + _PIECE_BYTES], mode, is_durable)
            for path, data in files.items()
            for at in range(0, len(data) or 1, _PIECE_BYTES)
        )
        for _ in self._in_turns("write", pieces):
            pass

    def replace(self, path: str, data: bytes, mode: int) -> None:
        """Whole or not at all, even across a loss of power."""
        scratch = f"{path}.lwstune.tmp"
        try:
            self.write({scratch: data}, mode, is_durable=True)
            self._require("replace", [keeper.MovePath(os.fsencode(scratch), os.fsencode(path))])
        except FileRefused:
            self._ask([keeper.RemoveTree(os.fsencode(scratch))])
            raise

    def hold(self, path: str, target: str = "") -> bool:
        """Locks it, unless another keeper has. The keeper moves it over any `target` as it ends."""
        message = keeper.HoldFile(os.fsencode(path), os.fsencode(target))
        if self._ask([message])[0].status == _HELD_BY_ANOTHER:
            return False
        self._require("write", [message])
        return True

    def read(self, sizes: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
        """Each file of these sizes, in order."""
        starts = {path: range(0, size, _PIECE_BYTES) for path, size in sizes.items()}
        asked = (
            keeper.GetFile(os.fsencode(path), at, min(_PIECE_BYTES, sizes[path] - at))
            for path in sizes
            for at in starts[path]
        )
        replies = self._in_turns("read", asked)
        for path in sizes:
            yield path, b"".join(next(replies).data for _ in starts[path])

    def read_whole(self, path: str) -> bytes:
        [examined] = self._require("read", [keeper.ExaminePath(os.fsencode(path))])
        return dict(self.read({path: examined.numbers[1]}))[path]

    def glance(self, paths: Sequence[str]) -> list[str]:
        """The start of each as text, or nothing if it cannot be read."""
        replies = self._ask([keeper.GetFile(os.fsencode(path), 0, 4096) for path in paths])
        return ["" if reply.status else reply.data.decode(errors="replace").strip() for reply in replies]

    def listings(self, folders: Sequence[str]) -> list[dict[str, int | None]]:
        """For each folder the sizes of its files by their paths, with None for a folder in it."""
        replies = self._ask([keeper.ListFolder(os.fsencode(folder)) for folder in folders])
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
        [reply] = self._ask([keeper.ExaminePath(os.fsencode(path))])
        if reply.status or not stat.S_ISREG(reply.numbers[0]):
            return None
        return FileStatus._make([*reply.numbers, os.fsdecode(reply.data)])

    def digest(self, path: str) -> int:
        return self._require("read", [keeper.ScanFile(os.fsencode(path), b"")])[0].numbers[0]

    def holds(self, path: str, sought: bytes) -> bool:
        return bool(self._require("read", [keeper.ScanFile(os.fsencode(path), sought)])[0].numbers[1])

    def make_folders(self, paths: Iterable[str]) -> None:
        self._require("make", [keeper.MakeFolder(os.fsencode(path)) for path in paths])

    def remove(self, paths: Iterable[str]) -> None:
        self._require("remove", [keeper.RemoveTree(os.fsencode(path)) for path in paths])

    def _in_turns(self, verb: str, messages: Iterable[keeper.PutFile | keeper.GetFile]) -> Iterator[Reply]:
        """A few MiB at a time, so that neither side holds much."""
        turn, nbytes = [], 0
        for message in messages:
            turn.append(message)
            nbytes += len(message.data) if isinstance(message, keeper.PutFile) else message.nbytes
            if nbytes >= _PIECES_AT_ONCE * _PIECE_BYTES:
                yield from self._require(verb, turn)
                turn, nbytes = [], 0
        yield from self._require(verb, turn)

    def _require(self, verb: str, messages: Sequence[keeper.AboutPath]) -> list[Reply]:
        replies = self._ask(messages)
        for message, reply in zip(messages, replies, strict=True):
            if reply.status:
                cause = reply.data.decode(errors="replace")
                raise FileRefused(f"cannot {verb} {os.fsdecode(message.path)} on {self._name}: {cause}")
        return replies
