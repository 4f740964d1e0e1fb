"""The user's cache remembers each binary's source key, and each captured key's source.

The library reads and writes the same files (c/2_origins/aliases.c).
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError
from tuner.support.files import write_private

ALIASES, SOURCES = "aliases", "sources"
"""Folders in the cache."""

_LIMITS = {ALIASES: (20_000, 2**24), SOURCES: (4_000, 2**28)}
"""The most files, and the most bytes."""
_KEY = "[0-9a-f]{16}"


def evict_oldest() -> None:
    """Bring each folder within its limits, keeping what was used last."""
    for name, (most_files, most_bytes) in _LIMITS.items():
        total = 0
        for place, (file, status) in enumerate(_newest_first(cache_folder(name))):
            total += status.st_size
            if place >= most_files or total > most_bytes:
                with suppress(OSError):
                    file.unlink()


def _read_alias(file: Path) -> str | None:
    try:
        # The first release stored an alias as the target of a symbolic link.
        text = str(file.readlink()) if file.is_symlink() else file.read_text(errors="replace")
    except OSError:
        return None
    return text if re.match(_KEY, text) else None


def store_alias(binary_key: str, alias: str) -> None:
    """A full disk costs a later hit, and must not stop the program."""
    file = cache_folder(ALIASES) / binary_key
    if _read_alias(file) != alias:
        with suppress(TunerError):
            write_private(file, alias.encode())


def source_key_in(alias: str) -> str:
    """An alias is a source key, and then what else a binary inherits from its source."""
    return alias.partition(" ")[0]


def aliases_of(source_keys: Collection[str]) -> dict[str, str]:
    """By the key of the binary."""
    files = (file for file in cache_folder(ALIASES).iterdir() if re.fullmatch(_KEY, file.name))
    found = {file.name: _read_alias(file) for file in files}
    return {name: alias for name, alias in found.items() if alias and source_key_in(alias) in source_keys}


def _newest_first(folder: Path) -> list[tuple[Path, os.stat_result]]:
    files = []
    for file in folder.iterdir():
        # Another process may be clearing the folder too.
        with suppress(OSError):
            files.append((file, file.lstat()))
    return sorted(files, key=lambda pair: -pair[1].st_mtime_ns)
