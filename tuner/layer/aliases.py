"""Finds the source of a program that was loaded as a binary.

The user's cache remembers each binary's source key, and each captured key's source. The library reads and
writes the same files (c/2_origins/aliases.c).

OpenCV's and tinygrad's caches of binaries are only ever read. A capture has both build from source, and notes
the name under which each would cache the result. A binary that lies under such a name in the real cache, then
or later, was built from that source. PyOpenCL's cache needs none of this: see c/2_origins/pyopencl.c.
"""

import hashlib
import os
import re
import struct
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

import msgspec

from tuner.inputs.capture.records import KEY_PATTERN, Origin, SourceOrigin, decode
from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError
from tuner.support.files import write_private

ALIASES, SOURCES, NAMES = "aliases", "sources", "cached-names"
"""Folders in the cache. The last is for OpenCV's and tinygrad's names."""

_LIMITS = {ALIASES: (20_000, 2**24), NAMES: (20_000, 2**24), SOURCES: (4_000, 2**28)}
"""The most files, and the most bytes."""
_MASK = 2**64 - 1
OPENCV_FOLDER = "OPENCV_OPENCL_CACHE_DIR"

_Cached = Iterator[tuple[str, bytes]]
"""A hash of the name by which a cache finds a binary, and that binary."""


def evict_oldest() -> None:
    """Bring each folder within its limits, keeping what was used last."""
    for name, (most_files, most_bytes) in _LIMITS.items():
        total = 0
        for place, (file, status) in enumerate(_newest_first(cache_folder(name))):
            total += status.st_size
            if place >= most_files or total > most_bytes:
                with suppress(OSError):
                    file.unlink()


def load_alias(folder: str, name: str) -> str | None:
    return _read_alias(cache_folder(folder) / name)


def _read_alias(file: Path) -> str | None:
    try:
        # The first release stored an alias as the target of a symbolic link.
        text = str(file.readlink()) if file.is_symlink() else file.read_text(errors="replace")
    except OSError:
        return None
    return text if re.match(KEY_PATTERN, text) else None


def store_alias(folder: str, name: str, text: str) -> None:
    """A full disk costs a later hit, and must not stop the program."""
    file = cache_folder(folder) / name
    if _read_alias(file) != text:
        with suppress(TunerError):
            write_private(file, text.encode())


def source_key_in(alias: str) -> str:
    """An alias is a source key, and then what else a binary inherits from its source."""
    return alias.partition(" ")[0]


def aliases_of(source_keys: Collection[str]) -> dict[str, str]:
    """By the key of the binary."""
    files = (file for file in cache_folder(ALIASES).iterdir() if re.fullmatch(KEY_PATTERN, file.name))
    found = {file.name: _read_alias(file) for file in files}
    return {name: alias for name, alias in found.items() if alias and source_key_in(alias) in source_keys}


def load_origin(source_key: str) -> Origin | None:
    try:
        origin: Origin = decode((cache_folder(SOURCES) / source_key).read_bytes(), Origin)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return origin


def source_keys_used_since(time_ns: int) -> Iterator[str]:
    return (
        file.name for file, status in _newest_first(cache_folder(SOURCES)) if status.st_mtime_ns >= time_ns
    )


def key_of_binary(binary: bytes) -> str:
    """As in c/2_origins/origin.c and c/1_base/hash.h."""
    if len(binary) > 77 and binary.startswith(b"poclbin\0") and binary[38:39] == b"/":
        binary = binary[:77]
    words = struct.iter_unpack("=Q", binary + bytes(8 - len(binary) % 8))
    value = 0
    for (word,) in [(len(binary),), *words]:
        value = (value ^ word) + 0x9E3779B97F4A7C15 & _MASK
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        value = (value ^ value >> 27) * 0x94D049BB133111EB & _MASK
        value ^= value >> 31
    return f"{value | 1:016x}"


def _newest_first(folder: Path) -> list[tuple[Path, os.stat_result]]:
    files = []
    for file in folder.iterdir():
        # Another process may be clearing the folder too.
        with suppress(OSError):
            files.append((file, file.lstat()))
    return sorted(files, key=lambda pair: -pair[1].st_mtime_ns)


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
        alias = load_alias(ALIASES, key_of_binary(binary))
        if alias and _source_without_headers(source_key_in(alias)):
            store_alias(NAMES, name, alias)
    if _tinygrad_file(environment).exists():
        for key in source_keys_used_since(started_ns):
            if (source := _source_without_headers(key)) and not source.options:
                store_alias(NAMES, _name("tinygrad", source.text), key)


def recognise_cached_binaries(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """Tell the library the source of each cached binary that has a noted name. Returns their two keys."""
    pairs: list[tuple[str, str]] = []
    noted = {file.name for file in cache_folder(NAMES).iterdir()}
    if not noted:
        return pairs
    for name, binary in chain(_in_opencv(environment), _in_tinygrad(environment)):
        if name in noted and (alias := load_alias(NAMES, name)):
            # Working out a key is slow in Python.
            digest = _name("binary", hashlib.sha256(binary).digest())
            key = load_alias(NAMES, digest) or key_of_binary(binary)
            store_alias(NAMES, digest, key)
            store_alias(ALIASES, key, alias)
            pairs.append((source_key_in(alias), key))
    return pairs


def _source_without_headers(key: str) -> SourceOrigin | None:
    """Neither cache notices an edited header, so a binary in them may be of an older one."""
    origin = load_origin(key)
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
    # Most runs never get here, and should not wait for these imports.
    import pickletools
    import sqlite3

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
