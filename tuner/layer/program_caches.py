"""Gets past OpenCV's and tinygrad's caches of binaries, which are only ever read.

A capture has both build from source, and notes the name under which each would cache the result. A binary
that lies under such a name in the real cache, then or later, was built from that source.
PyOpenCL's cache needs none of this: see c/2_origins/pyopencl.c.
"""

import hashlib
import pickletools
import sqlite3
import struct
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

from tuner.inputs.capture.records import SourceOrigin
from tuner.layer import aliases
from tuner.layer.aliases import ALIASES, NAMES
from tuner.support.cache import cache_folder

OPENCV_FOLDER = "OPENCV_OPENCL_CACHE_DIR"

_Cached = Iterator[tuple[str, bytes]]
"""A hash of the name by which a cache finds a binary, and that binary."""


@contextmanager
def building_from_source(environment: Mapping[str, str], scratch: Path) -> Iterator[dict[str, str]]:
    """Yields the settings for a program that is to be captured. `scratch` is a new, empty folder."""
    started_ns = scratch.stat().st_mtime_ns
    settings = {}
    if environment.get(OPENCV_FOLDER) != "disabled":
        settings[OPENCV_FOLDER] = str(scratch.absolute())
    if any(_in_tinygrad(environment)):
        # Only then, since makefiles give the first name another meaning. The second is for older releases.
        settings |= {"CCACHE": "0", "DISABLE_COMPILER_CACHE": "1"}
    yield settings
    for name, binary in _in_opencv_folder(scratch):
        alias = aliases.recall(ALIASES, aliases.key_of_binary(binary))
        if alias and _lone_source(aliases.source_key_in(alias)):
            aliases.remember(NAMES, name, alias)
    if _tinygrad_file(environment).exists():
        for key in aliases.source_keys_used_since(started_ns):
            if (source := _lone_source(key)) and not source.options:
                aliases.remember(NAMES, _name("tinygrad", source.text), key)


def recognise_cached_binaries(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """Tell the library the source of each cached binary that has a noted name. Returns their two keys."""
    pairs: list[tuple[str, str]] = []
    noted = {file.name for file in cache_folder(NAMES).iterdir()}
    if not noted:
        return pairs
    for name, binary in chain(_in_opencv(environment), _in_tinygrad(environment)):
        if name in noted and (alias := aliases.recall(NAMES, name)):
            # Working out a key is slow in Python.
            digest = _name("binary", hashlib.sha256(binary).digest())
            key = aliases.recall(NAMES, digest) or aliases.key_of_binary(binary)
            aliases.remember(NAMES, digest, key)
            aliases.remember(ALIASES, key, alias)
            pairs.append((aliases.source_key_in(alias), key))
    return pairs


def _lone_source(key: str) -> SourceOrigin | None:
    """Neither cache notices an edited header, so a binary in them may be of an older one."""
    origin = aliases.recall_origin(key)
    return origin if isinstance(origin, SourceOrigin) and not origin.headers else None


def _name(*parts: str | bytes) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _cache_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def _in_opencv(environment: Mapping[str, str]) -> _Cached:
    given = environment.get(OPENCV_FOLDER)
    for folder in [Path(given)] if given else _cache_home(environment).glob("opencv/*/opencl_cache"):
        yield from _in_opencv_folder(folder)


def _in_opencv_folder(folder: Path) -> _Cached:
    """A folder for each device and driver, a file for each source, and an entry for each set of options."""
    for file in folder.glob("*/*.bin"):
        with suppress(OSError, struct.error):
            data = file.read_bytes()
            [length] = struct.unpack_from("=I", data)
            source_hash, chain_count = struct.unpack_from(f"={length}sI", data, 4)
            for start in struct.unpack_from(f"={chain_count}I", data, 8 + length):
                for options, binary in _opencv_chain(data, start):
                    yield _name("opencv", file.parent.name, file.name, source_hash, options), binary


def _opencv_chain(data: bytes, start: int) -> Iterator[tuple[bytes, bytes]]:
    while start:
        following, options_length, binary_length = struct.unpack_from("=3I", data, start)
        yield struct.unpack_from(f"={options_length}s{binary_length}s", data, start + 12)
        # Entries are only appended, so a step back means damage.
        start = following if following > start else 0


def _tinygrad_file(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CACHEDB") or _cache_home(environment) / "tinygrad" / "cache.db")


def _in_tinygrad(environment: Mapping[str, str]) -> _Cached:
    """A table for each device and driver, with the source as `key` and the pickled binary as `val`."""
    file = _tinygrad_file(environment).absolute()
    # A mere reader would leave a log beside a database that has none.
    address = f"{file.as_uri()}?{'mode=ro' if Path(f'{file}-wal').exists() else 'mode=ro&immutable=1'}"
    with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(address, uri=True)) as database:
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'compile_cl_*'"
        for [table] in database.execute(tables).fetchall():
            quoted = table.replace('"', '""')
            for source, pickled in database.execute(
                f"SELECT key, val FROM \"{quoted}\" WHERE typeof(val) = 'blob'"
            ):
                # Listing a pickle's steps runs none of them.
                for _, value, _ in pickletools.genops(pickled):
                    if isinstance(value, bytes):
                        yield _name("tinygrad", source), value
