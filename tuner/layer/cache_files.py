"""Picks out a program's cache of binaries among the files that it read, whatever their format.

A wrong pick does no harm: it is hidden only from a run that leaves no trace, and what that run builds is
compared with the cached binaries.
"""

import base64
import bz2
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from gzip import GzipFile
from pathlib import Path

from tuner.layer.file_log import FileLog, LoadedBinary, ReadFile

_MOST_BYTES = 2**29
"""Of one file, packed or unpacked."""
_MOST_SEARCHED_BYTES = 2**28
"""A large file is searched for fewer of the binaries, since any one of them shows it to be a cache."""
_CODE = {".c", ".cl", ".h", ".hpp", ".icd", ".inc", ".py", ".pyc", ".sh", ".so"}
_INSTALLED = {"etc", "lib", "lib64", "usr", "vendor"}
"""Drivers and libraries read files of their own under folders of these names."""
_SQLITE, _SQLITE_JOURNALS = b"SQLite format 3\0", ("-wal", "-shm", "-journal")
_BEST_RATIO = 50
"""No compressor makes a binary smaller by more than this."""
_TOGETHER_NS = 50_000_000
_STAMP_BYTES = 4096

Read = Callable[[Path], bytes]
"""It gives nothing for a file that cannot be read."""


def find_cache_files(log: FileLog, binaries: Sequence[LoadedBinary], read: Read) -> list[Path]:
    """The files that hold the binaries come first, and then those that would say that they are there."""
    last = max(binary.files_before for binary in binaries)
    first_opened: dict[ReadFile, int] = {}
    for place, file in enumerate(log.read[:last]):
        if 0 < file.size <= _MOST_BYTES and file.path.suffix not in _CODE:
            first_opened.setdefault(file, place)
    holders, databases = [], []
    for file, place in first_opened.items():
        later = [binary for binary in binaries if place < binary.files_before]
        data = read(file.path)
        if any(_holds_any(form, later) for form in _unpacked(data)):
            holders.append(file)
        elif data.startswith(_SQLITE):
            databases.append(file)
    holders = holders or [*databases, *_last_opened(log, binaries, first_opened)]
    paths = [file.path for file in holders]
    paths += [
        file.path for file in first_opened if _is_stamp(file, holders) or _is_index(file, holders, read)
    ]
    for path in map(str, paths[:]):
        database = next((path.removesuffix(end) for end in _SQLITE_JOURNALS if path.endswith(end)), path)
        paths += [Path(database + end) for end in ("", *_SQLITE_JOURNALS)]
    opened = {file.path for file in log.read}
    return [path for path in dict.fromkeys(paths) if path in opened]


def _unpacked(data: bytes) -> Iterator[bytes]:
    yield data
    packed = io.BytesIO(data)
    with suppress(
        OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
    ):
        if data.startswith(b"\x1f\x8b"):
            yield GzipFile(fileobj=packed).read(_MOST_BYTES)
        elif data.startswith(b"\xfd7zXZ"):
            yield lzma.LZMADecompressor().decompress(data, _MOST_BYTES)
        elif data.startswith(b"BZh"):
            yield bz2.BZ2Decompressor().decompress(data, _MOST_BYTES)
        elif data.startswith(b"PK\3\4"):
            archive = zipfile.ZipFile(packed)
            yield from (archive.open(member).read(_MOST_BYTES) for member in archive.infolist())
        else:
            yield zlib.decompressobj().decompress(data, _MOST_BYTES)


def _holds_any(data: bytes, binaries: Sequence[LoadedBinary]) -> bool:
    spellings = (_as_bytes, _as_base64, _as_hex) if data.isascii() else (_as_bytes,)
    step = 1 + len(data) * len(binaries) // _MOST_SEARCHED_BYTES
    return any(_holds(data, binary, spell) for binary in binaries[::step] for spell in spellings)


def _holds(data: bytes, binary: LoadedBinary, spell: Callable[[bytes], list[bytes]]) -> bool:
    """A few samples may be missing, where a page of a database ends."""
    if len(data) < binary.size or not binary.samples:
        return False
    spare = len(binary.samples) // 4
    for sample in binary.samples:
        spare -= not any(spelling in data for spelling in spell(sample))
        if spare < 0:
            return False
    return True


def _as_bytes(sample: bytes) -> list[bytes]:
    return [sample]


def _as_base64(sample: bytes) -> list[bytes]:
    return [base64.b64encode(sample[start : start + 15]) for start in range(3)]


def _as_hex(sample: bytes) -> list[bytes]:
    return [sample.hex().encode()]


def _last_opened(
    log: FileLog, binaries: Sequence[LoadedBinary], candidates: dict[ReadFile, int]
) -> Iterator[ReadFile]:
    """For a cache that is encrypted or packed in another way: the last file before each binary."""
    own = {file for file in candidates if _INSTALLED.isdisjoint(file.path.parts)}
    for binary in binaries:
        for file in reversed(log.read[: binary.files_before]):
            if file in own and file.size * _BEST_RATIO >= binary.size:
                yield file
                break


def _is_stamp(file: ReadFile, holders: Sequence[ReadFile]) -> bool:
    """A small file that was written with a binary, such as a hash of its source."""
    return (
        file.size <= _STAMP_BYTES
        # The files there are more likely to be inputs.
        and file.path.parent != Path.cwd()
        and any(
            file.path.parent == holder.path.parent
            and abs(file.modified_ns - holder.modified_ns) < _TOGETHER_NS
            for holder in holders
        )
    )


def _is_index(file: ReadFile, holders: Sequence[ReadFile], read: Read) -> bool:
    """It lies near a binary, was written with it or later, and shares its name or lists it."""
    stems = {
        holder.path.name.partition(".")[0] or holder.path.name
        for holder in holders
        if file.path.parent in holder.path.parents[:3]
        and file.modified_ns > holder.modified_ns - _TOGETHER_NS
    }
    if file in holders or not stems:
        return False
    if file.path.name.partition(".")[0] in stems:
        return True
    text = read(file.path)
    # A short name turns up by chance in data.
    is_list = text.isascii() or text.startswith(_SQLITE)
    return any(stem.encode(errors="replace") in text for stem in stems if is_list or len(stem) > 5)
