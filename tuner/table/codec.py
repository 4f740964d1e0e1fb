"""The table's file format: JSON with one line per entry, sorted, so that it diffs well."""

import hashlib
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import lru_cache
from math import prod

import msgspec
from msgspec.structs import replace

from tuner.model.device import DeviceId
from tuner.support.errors import TunerError
from tuner.table.entry import Entry, with_each_rewrite

FORMAT = "lws-tuner table"
VERSION = 3
MAX_FILE_BYTES = 512 * 2**20
MAX_ENTRIES = 1_000_000

_VERSION_1_WRONG_NOTES = (
    "the baseline stays: the result depends on the local size",
    "sizes that do not divide the global size are ruled out",
)
_VERSION_1_REQUIRED_NOTE = "the baseline stays: the kernel requires the size"


class _Section(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    vendor: str
    compute_units: int
    hardware: str
    entries: list[Entry]


class _Document(msgspec.Struct):
    format: str
    version: int
    # Left undecoded until the version is known: a newer one may look different.
    devices: msgspec.Raw = msgspec.Raw(b"null")
    sources: msgspec.Raw = msgspec.Raw(b"{}")
    """The lines of each piece of rewritten source, by the name that entries know it by."""


def decode(data: bytes) -> dict[DeviceId, dict[str, Entry]]:
    """All of the file or an error, never a part of it."""
    # Counted before any is built, so that a huge file is refused at once.
    check_entry_count(data.count(b'"config_id"'))
    try:
        document = msgspec.json.decode(data.decode("utf-8-sig"), type=_Document)
        if document.format != FORMAT or document.version < 1:
            raise TunerError(f"not a tuning table: it says {document.format!r}, version {document.version}")
        if document.version > VERSION:
            raise TunerError(
                f"its format version {document.version} is newer than this release reads ({VERSION}); "
                "upgrade lws-tuner"
            )
        sections = msgspec.json.decode(document.devices, type=list[_Section])
        sources = msgspec.json.decode(document.sources, type=dict[str, list[str]])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        hint = "" if b"{" in data[:100] else ". An ACL or CSV file is read by `lwstune import`"
        raise TunerError(f"damaged, or not a tuning table: {_located(error, data)}{hint}") from error
    pieces = {name: "\n".join(lines) for name, lines in sources.items()}

    def piece_named(name: str) -> str:
        # The name is a hash, so an edited kernel cannot run as if it had been checked.
        if name not in pieces or _name_of(pieces[name]) != name:
            raise TunerError(f"damaged: the rewritten source {name!r} is missing, or has been edited")
        return pieces[name]

    devices: dict[DeviceId, dict[str, Entry]] = {}
    for section in sections:
        device = DeviceId(section.name, section.vendor, section.compute_units, section.hardware)
        entries = devices.setdefault(device, {})
        for entry in section.entries:
            entry = _with_source(_converted(entry, document.version), piece_named)
            if entries.setdefault(entry.config_id, entry) is not entry:
                raise TunerError(f"damaged: {entry.config_id!r} appears twice for {device}")
    return devices


def _converted(entry: Entry, version: int) -> Entry:
    """An entry of an earlier version in today's terms. No other code knows of versions."""
    if version == VERSION or entry.origin != "measured":
        return entry
    if version == 1:
        return _from_version_1(entry)
    # The proofs of version 2 overlooked rounding and atomics, and its rewrites could mean something else.
    return replace(entry, outdated=True) if entry.safety == "proved" or entry.rewrite else entry


def _from_version_1(entry: Entry) -> Entry:
    """It read no kernel. It had two facts only in notes, and not that a kernel was built for its size."""
    saw_wrong = any(note.startswith(_VERSION_1_WRONG_NOTES) for note in entry.notes)
    if any(note.startswith(_VERSION_1_REQUIRED_NOTE) for note in entry.notes):
        entry = replace(entry, kept="required")
    if entry.lws and entry.lws != entry.baseline_lws:
        in_macros = bool(entry.macros) and set(entry.lws) - {1} <= set(entry.macros.values())
        in_memory = not entry.program_keys and any(size % prod(entry.lws) == 0 for size in entry.local_bytes)
        entry = replace(entry, tied=in_macros or in_memory)
    # That a size must not change is all that still holds.
    forbids_change = entry.kept == "required" or (saw_wrong and entry.lws == entry.baseline_lws)
    return replace(entry, saw_wrong=saw_wrong, outdated=not forbids_change)


def encode(devices: Mapping[DeviceId, Mapping[str, Entry]]) -> bytes:
    check_entry_count(sum(map(len, devices.values())))
    sections, pieces = [], {}

    def name_of(piece: str) -> str:
        pieces[name := _name_of(piece)] = piece
        return name

    for device, entries in sorted(devices.items()):
        head = "".join(f"      {_line(key)}: {_line(value)},\n" for key, value in asdict(device).items())
        rows = ",\n".join(
            f"        {_line(_with_source(entries[config_id], name_of))}" for config_id in sorted(entries)
        )
        sections.append(f'    {{\n{head}      "entries": [\n{rows}\n      ]\n    }}')
    body = ",\n".join(sections)
    heading = f'{{\n  "format": "{FORMAT}",\n  "version": {VERSION},\n'
    data = f'{heading}  "devices": [\n{body}\n  ]{_listed(pieces)}\n}}\n'.encode()
    if len(data) > MAX_FILE_BYTES:
        raise TunerError(f"{len(data):,} bytes are over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return data


def _with_source(entry: Entry, change: Callable[[str], str]) -> Entry:
    return with_each_rewrite(
        entry, lambda rewrite: replace(rewrite, source=tuple(map(change, rewrite.source)))
    )


@lru_cache(maxsize=1024)
def _name_of(piece: str) -> str:
    return hashlib.sha256(piece.encode()).hexdigest()[:12]


def _listed(pieces: Mapping[str, str]) -> str:
    if not pieces:
        return ""
    lines = msgspec.json.encode({name: pieces[name].split("\n") for name in sorted(pieces)})
    return ',\n  "sources": ' + msgspec.json.format(lines).decode().replace("\n", "\n  ")


def check_entry_count(count: int) -> None:
    if count > MAX_ENTRIES:
        raise TunerError(f"{count:,} entries are over the limit of {MAX_ENTRIES:,}")


def _located(error: Exception, data: bytes) -> str:
    """The parser's complaint, with a line for its byte offset and a path from the top of the file."""
    message = str(error).replace("`$[", "`$.devices[")
    if offset := re.search(r"\(byte (\d+)\)$", message):
        line = data.removeprefix(BOM_UTF8).count(b"\n", 0, int(offset[1])) + 1
        return f"{message[: offset.start()]}on line {line}"
    return message


def _line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
