"""Bringing an ACL file or our own CSV into a table."""

import re
from dataclasses import dataclass
from pathlib import Path

from tuner.model.device import DeviceId
from tuner.support.errors import TunerError
from tuner.support.files import read_bytes
from tuner.support.phrases import counted, first_few
from tuner.table import Table, codec
from tuner.table.actions import is_measured
from tuner.table.diff import changed_fields
from tuner.table.formats.acl import read_acl
from tuner.table.formats.cells import LineWarnings, Warn
from tuner.table.formats.spreadsheet import LOST_ON_IMPORT, find_header, read_csv
from tuner.table.selection import UNKNOWN_DEVICE, device_labels, device_listing
from tuner.table.store import editing

# The margin is for headers and empty rows.
_MAX_LINES = codec.MAX_ENTRIES + 100
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"
_KERNEL_TUNER = rb'\{(?s:.*?)"(tune_params_keys|tunable_parameters|invalidity)"\s*:'
_FOREIGN_FILES = {
    _TEXT_START + _KERNEL_TUNER: "a cache or results of Kernel Tuner, which cannot become entries. "
    "Tune the kernel with `tuner.tune` or a launch file instead",
    _TEXT_START + rb'(\[\s*)?\{\s*"': "JSON, not an ACL file or CSV. To join tables, use `lwstune merge`",
    _TEXT_START + rb"<(header|heuristics-table)>": "an MLGO heuristics file, which picks ACL's GEMM kernels "
    "and holds no local sizes. Import the tuner file (acl_tuner.csv) instead",
    _TEXT_START
    + rb"(#[^\n]*\n\s*)*\[\[(launch|layer)\]\]": "a launch file or a workload; `lwstune tune` takes it",
    _TEXT_START + rb"<(\?xml|!doctype|html)[^;\n]*>": "XML or a web page, not an ACL file or CSV",
    rb"lws-tuner layer table": "a deployed table, which cannot be read back; use the table that it came from",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or an archive; save the sheet as CSV in UTF-8",
    rb"\x1f\x8b": "compressed; unpack it first",
    rb"SQLite format 3": "a database, such as an Optuna storage, not an ACL file or CSV",
}


@dataclass(frozen=True)
class Imported:
    devices: list[DeviceId]
    added: int
    replaced: int
    unchanged: int


def import_file(
    source: Path, path: Path, warn: Warn, *, device: str | None = None, replace: bool = False
) -> Imported:
    """Add the file's entries to the table at `path`: all of them, or on any error none."""
    text = verbatim_text(source, read_bytes(source, codec.MAX_FILE_BYTES))
    with editing(path) as table:
        incoming = _parse(source, text, None if device is None else _device_named(table, device), warn)
        added, replaced, kept = 0, [], []
        for owner, entry in incoming:
            held = table.get(owner, entry.config_id)
            if held is None:
                added += 1
            elif set(changed_fields(held, entry)) <= set(LOST_ON_IMPORT):
                continue
            elif is_measured(held) and not replace:
                kept.append(entry.config_id)
                continue
            else:
                replaced.append(entry.config_id)
            table.put(owner, entry)
    if replaced:
        warn(f"replaced the table's entry for {first_few(replaced)}")
    if kept:
        warn(
            f"kept {counted(len(kept), 'measured entry')} where the file differs: {first_few(kept)}. "
            "--replace takes the file's"
        )
    return Imported(incoming.devices, added, len(replaced), len(incoming) - added - len(replaced))


def holds_sizes(source: Path) -> bool:
    """Whether it is a file that `import_file` takes."""
    try:
        _parse(source, verbatim_text(source, read_bytes(source, codec.MAX_FILE_BYTES)), None, lambda _: None)
    except TunerError:
        return False
    return True


def verbatim_text(source: Path, data: bytes) -> str:
    """Line ends and byte order marks stay, since they decide what ACL makes of a file."""
    for signature, kind in _FOREIGN_FILES.items():
        if re.match(signature, data, re.I):
            raise TunerError(f"{source} is {kind}")
    if max(data.count(b"\n"), data.count(b"\r")) > _MAX_LINES:
        raise TunerError(f"cannot import {source}: its rows are over the limit of {codec.MAX_ENTRIES:,}")
    try:
        return data.decode()
    except UnicodeError as error:
        raise TunerError(f"{source} is not UTF-8 text; save it as CSV with the encoding UTF-8") from error


def _parse(source: Path, text: str, device: DeviceId | None, warn: Warn) -> Table:
    warnings = LineWarnings()
    try:
        if (at := text.find("\0")) >= 0:
            line = text.count("\n", 0, at) + 1
            raise TunerError(f"line {line}: a NUL byte; save the file as CSV with the encoding UTF-8")
        if header := find_header(text):
            table = read_csv(text, *header, warnings, device)
        else:
            table = Table()
            for entry in read_acl(text, warnings):
                table.put(device or UNKNOWN_DEVICE, entry)
    except TunerError as error:
        raise TunerError(f"{source}, {error}") from error
    if not len(table):
        raise TunerError(f"{source} holds no entries, so the table was not changed")
    for message in warnings.messages():
        warn(f"{source}, {message}")
    return table


def _device_named(table: Table, name: str) -> DeviceId:
    """Only a whole name means one of the table's devices: a Mali-G71 is not a Mali-G710."""
    name = name.strip()
    if not name:
        raise TunerError("--device needs a name")
    labels = device_labels(table)
    matches = [device for device, label in labels.items() if label.casefold() == name.casefold()] or [
        device for device in labels if device.name.casefold() == name.casefold()
    ]
    if len(matches) > 1:
        raise TunerError(f"several devices are named {name!r}; give one in full: {device_listing(table)}")
    return matches[0] if matches else DeviceId(name)
