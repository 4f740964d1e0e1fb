"""Keeps what reading told in the user's cache folder, for other processes."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tuner.clsource.frontend import library_file
from tuner.model import options
from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError
from tuner.support.files import write_private

SLOTS = 2048
"""A key has one file that it may use, and displaces what is there. So the folder needs no sweeping."""
_MAX_BYTES = 2**16

_Found = TypeVar("_Found")


def cached(key: object, kind: Any, read: Callable[[], _Found]) -> _Found:
    """`key` holds all that `read` depends on, besides our own code and libclang. `kind` is its type."""
    digest = hashlib.sha256(_reader_version() + ascii(key).encode()).hexdigest()
    name = f"{int(digest, 16) % SLOTS}.msgpack"
    with suppress(OSError, ValueError, msgspec.DecodeError, TunerError):
        known, data = msgspec.msgpack.decode(
            (cache_folder("verdicts") / name).read_bytes(), type=tuple[str, msgspec.Raw]
        )
        if known == digest:
            recalled: _Found = msgspec.msgpack.decode(data, type=kind)
            return recalled
    found = read()
    # A cache that cannot be written costs only time.
    with suppress(OSError, UnicodeError, TunerError):
        record = msgspec.msgpack.encode((digest, found))
        if len(record) <= _MAX_BYTES:
            write_private(cache_folder("verdicts") / name, record)
    return found


@cache
def _reader_version() -> bytes:
    sources = [*sorted(Path(__file__).parent.rglob("*.py")), Path(options.__file__)]
    library = library_file().stat()
    stamp = f"{library.st_size} {library.st_mtime_ns}".encode()
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + stamp).digest()
