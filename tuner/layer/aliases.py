"""What the user's cache remembers of programs: each binary's source key, and each captured key's source.

The library reads and writes the same files (c/2_origins/aliases.c).
"""

import os
import re
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from tuner.inputs.capture.keys import KEY_PATTERN
from tuner.inputs.capture.records import Origin, decode
from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError
from tuner.support.files import write_private

ALIASES, SOURCES, NAMES = "aliases", "sources", "cached-names"
"""Folders in the cache. The last belongs to `program_caches`."""

_LIMITS = {ALIASES: (20_000, 2**24), NAMES: (20_000, 2**24), SOURCES: (4_000, 2**28)}
"""The most files, and the most bytes."""
_MASK = 2**64 - 1


def forget_oldest() -> None:
    """Bring each folder within its limits, keeping what was used last."""
    for name, (most_files, most_bytes) in _LIMITS.items():
        total = 0
        for place, (file, status) in enumerate(_newest_first(cache_folder(name))):
            total += status.st_size
            if place >= most_files or total > most_bytes:
                with suppress(OSError):
                    file.unlink()


def recall(folder: str, name: str) -> str | None:
    return _read_alias(cache_folder(folder) / name)


def _read_alias(file: Path) -> str | None:
    try:
        # The first release stored an alias as the target of a symbolic link.
        text = str(file.readlink()) if file.is_symlink() else file.read_text(errors="replace")
    except OSError:
        return None
    return text if re.match(KEY_PATTERN, text) else None


def remember(folder: str, name: str, text: str) -> None:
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


def recall_origin(source_key: str) -> Origin | None:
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
