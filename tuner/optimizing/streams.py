"""Takes a program's streams through pipes, which no full disk can cut short."""

import fcntl
import hashlib
import os
import select
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import IO

_PIPE_BYTES = 2**20
_MOST_LINES, _MOST_BYTES = 100_000, 2**26
"""What comes later is compared as one."""
_TAIL_BYTES = 2000


class Lines:
    """They are split and digested after the run, so that the program does not wait for that."""

    def __init__(self) -> None:
        self._start, self._rest, self._lines_left = bytearray(), hashlib.sha256(), _MOST_LINES

    def add(self, data: bytes) -> None:
        kept = data[: _MOST_BYTES - len(self._start)] if self._lines_left else b""
        if (count := kept.count(b"\n")) >= self._lines_left:
            count = self._lines_left
            kept = kept[: len(kept) - len(kept.split(b"\n", count)[-1])]
        self._lines_left -= count
        self._start += kept
        self._rest.update(data[len(kept) :])

    def digests(self) -> tuple[bytes, ...]:
        """There are none for an empty stream."""
        lines = [hashlib.sha256(line).digest() for line in BytesIO(self._start)]
        return (*lines, self._rest.digest()) if lines else ()


class Tail:
    def __init__(self) -> None:
        self._data = b""

    def add(self, data: bytes) -> None:
        self._data = (self._data + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def text(self) -> str:
        return self._data.decode(errors="replace").strip()


@contextmanager
def piped_to(take: Callable[[bytes], None]) -> Iterator[IO[bytes]]:
    """`take` has had all that was written when the block ends, even if a child still holds the pipe."""
    (source, sink), ended = os.pipe(), os.eventfd(0)
    os.set_blocking(source, False)
    with suppress(OSError):
        fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def drain() -> None:
        both, has_ended = select.poll(), False
        for descriptor in (source, ended):
            both.register(descriptor, select.POLLIN)
        with os.fdopen(source, "rb", buffering=0) as reader:
            while not has_ended:
                has_ended = ended in dict(both.poll())
                take(reader.read(_PIPE_BYTES) or b"")

    with os.fdopen(sink, "wb") as writer, os.fdopen(ended, "rb"), ThreadPoolExecutor(1) as pool:
        draining = pool.submit(drain)
        try:
            yield writer
        finally:
            os.eventfd_write(ended, 1)
        draining.result()
