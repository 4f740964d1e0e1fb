"""Reads the log of a captured program's files and binaries. Each record ends in a zero byte.

preload/file_log.c writes the records of files, and c/2_origins/source_search.c those of binaries.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ReadFile:
    path: Path
    size: int
    modified_ns: int


@dataclass(frozen=True)
class LoadedBinary:
    """One whose source is not known."""

    program: str
    """The key by which the capture names its program."""
    key: str
    machine_code_key: str
    size: int
    samples: tuple[bytes, ...]
    files_before: int
    """How many of the files had been opened when it was loaded."""


@dataclass(frozen=True)
class BuiltBinary:
    key: str
    machine_code_key: str
    alias: str
    origin: bytes
    """As a capture stores it."""


@dataclass
class FileLog:
    read: list[ReadFile] = field(default_factory=list)
    earlier_sizes: dict[Path, int | None] = field(default_factory=dict)
    """Of the files that the program appended to, and None for those that it made."""
    loaded: list[LoadedBinary] = field(default_factory=list)
    built: list[BuiltBinary] = field(default_factory=list)
    files_before_loading: int = 0
    """Of the latest binary. A driver opens files of its own as it takes one."""


def parse_file_log(data: bytes) -> FileLog:
    log = FileLog()
    for record in data.split(b"\0")[:-1]:
        # A full disk may have cut a record short.
        with suppress(ValueError):
            _add_record(log, *os.fsdecode(record).split(" ", 3))
    return log


def _add_record(log: FileLog, *words: str) -> None:
    match words:
        case "read", size, modified_ns, path:
            log.read.append(ReadFile(Path(path), int(size), int(modified_ns)))
        case "made", _, _, path:
            log.earlier_sizes.setdefault(Path(path), None)
        case "appended", size, _, path:
            log.earlier_sizes.setdefault(Path(path), int(size))
        case ["loading"]:
            log.files_before_loading = len(log.read)
        case "loaded", program, key, rest:
            code, size, *digits = rest.split()
            samples = tuple(map(bytes.fromhex, digits))
            log.loaded.append(LoadedBinary(program, key, code, int(size), samples, log.files_before_loading))
        case "built", key, code, rest:
            alias, origin = rest.split("\n", 1)
            log.built.append(BuiltBinary(key, code, alias, os.fsencode(origin)))
