"""Our own CSV: a row per entry, safe to open in a spreadsheet and to save from one."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import msgspec.inspect

from tuner.model.batch_modifier import CL_INTS
from tuner.model.device import DeviceId
from tuner.model.sizes import Size, format_size
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.entry import DECIDING_FIELDS
from tuner.table.formats.cells import LineWarnings, whole_number
from tuner.table.selection import UNKNOWN_DEVICE
from tuner.table.table import to_record

_FIRST_COLUMNS = (
    "config_id", "device", "lws", "speedup", "time_ns", "baseline_time_ns", "speedup_low", "speedup_high",
    "baseline_lws", "kernel", "global_size", "pad", "macros", "local_bytes", "wbsm", "occurrences", "samples",
    "launches", "vendor", "compute_units", "hardware", "driver_version", "source_hash", "program_keys",
    "origin",
)  # fmt: skip
"""Released in this order."""
LOST_ON_IMPORT = ("origin", "safety", "rewrite")
"""With the times and counts: a row may have been edited since it was measured."""
_RESTORED = (*(name for name in DECIDING_FIELDS if name not in LOST_ON_IMPORT), "occurrences", "setup_hash")
# The last column is never empty, so a row that was cut short shows.
COLUMNS = tuple(dict.fromkeys((*_FIRST_COLUMNS, *_RESTORED, "safety")))

_SIZES = ("lws", "baseline_lws", "global_size")
_SEPARATORS = ",;\t"
_MAX_TITLE_LINES = 20
_MAX_SNIFFED = 1000
"""Characters. On a long line the sniffer's patterns can take very long."""
# Text that a spreadsheet would run as a formula, turn into a number or date, or trim.
_NEEDS_APOSTROPHE = re.compile(
    r"[=+\-@'\s\uff1d\uff0b\uff0d\uff20].*|.*\s|[\d.,:/e%+\- ]+|true|false", re.I | re.S
)
# Where another separator is in force, unquoted text after one of these would start a cell of its own.
_NEEDS_QUOTES = re.compile(r"[;\t\r]")


def write_csv(table: Table) -> str:
    out = io.StringIO()
    plain = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    plain.writerow(COLUMNS)
    for device, entry in table:
        cells = _cells(device, entry)
        (quoted if _NEEDS_QUOTES.search("".join(cells)) else plain).writerow(cells)
    return out.getvalue()


def _cells(device: DeviceId, entry: Entry) -> list[str]:
    record = to_record(device, entry)
    record["speedup_low"], record["speedup_high"] = entry.interval or (None, None)
    if entry.rewrite:
        # A row holds the plain size, so its figures are that size's.
        record |= {"speedup": entry.plain_speedup, "time_ns": entry.rewrite.plain_time_ns}
        record["speedup_low"] = record["speedup_high"] = None
    if entry.global_size is None:
        del record["global_size"]
    return [_cell(name, record[name]) if name in record else "" for name in COLUMNS]


def _cell(name: str, value: Any) -> str:
    if name in _SIZES:
        return format_size(value)
    if isinstance(value, str):
        return _escaped(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(round(value, 4))
    return msgspec.json.encode(value).decode() if value else ""


@lru_cache(maxsize=64)
def _escaped(text: str) -> str:
    return f"'{text}" if text and _NEEDS_APOSTROPHE.fullmatch(text) else text


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") else cell.strip()


@lru_cache(maxsize=4096)
def _size(cell: str) -> Size | None:
    if cell.strip().lower() == "default":
        return None
    try:
        return tuple(whole_number(side.strip()) for side in re.split("[xX\u00d7]", cell))
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is neither a size such as 16x4x1 nor 'default'") from None


def _integer(cell: str) -> int:
    return whole_number(cell.strip())


def _flag(cell: str) -> bool:
    word = cell.strip().lower()
    if word not in ("true", "yes", "1", "false", "no", "0"):
        raise ValueError(f"{cell[:40]!r} is neither true nor false")
    return word in ("true", "yes", "1")


def _reader_for(field: msgspec.inspect.Field) -> Callable[[str], Any]:
    kind = field.type.types[0] if isinstance(field.type, msgspec.inspect.UnionType) else field.type
    plain: dict[type, Callable[[str], Any]] = {
        msgspec.inspect.StrType: _text,
        msgspec.inspect.IntType: _integer,
        msgspec.inspect.BoolType: _flag,
    }
    return _size if field.name in _SIZES else plain.get(type(kind), msgspec.json.decode)


_ENTRY_TYPE = msgspec.inspect.type_info(Entry)
assert isinstance(_ENTRY_TYPE, msgspec.inspect.StructType)
_READERS: dict[str, Callable[[str], Any]] = {
    **{field.name: _reader_for(field) for field in _ENTRY_TYPE.fields if field.name in _RESTORED},
    **dict.fromkeys(("device", "vendor", "hardware"), _text),
    "compute_units": _integer,
}


def find_header(text: str) -> tuple[int, str] | None:
    """The number of lines above our header, and its separator. None if the text is not our CSV."""
    for above, line in enumerate(islice(io.StringIO(text[:100_000], newline=""), _MAX_TITLE_LINES)):
        with suppress(csv.Error):
            separator = csv.Sniffer().sniff(line[:_MAX_SNIFFED], _SEPARATORS).delimiter
            names = _column_names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if "config_id" in names and {"lws", "device"}.intersection(names):
                return above, separator
    return None


def read_csv(text: str, above: int, separator: str, warnings: LineWarnings, device: DeviceId | None) -> Table:
    """The rows as imported entries. `device`, if given, takes the place of the file's own."""
    lines = islice(io.StringIO(text, newline=""), above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    table = Table()
    try:
        header = _column_names(next(reader))
        for cells in reader:
            line = above + reader.line_num
            # Files that were joined end to end repeat the header.
            is_header = _column_names(cells[:1]) == header[:1] and _column_names(cells) == header
            if is_header or not "".join(cells).strip() or cells == ["```"]:
                continue
            named, entry = _parse(header, cells)
            if entry.config_id.lower() in ("total", "sum"):
                warnings.add(line, f"read {entry.config_id!r} as an id; delete the row if it holds totals")
            if table.get(device or named, entry.config_id):
                warnings.add(line, "skipped a duplicate config_id; the first wins")
            else:
                table.put(device or named, entry)
    except (ValueError, csv.Error) as error:
        raise TunerError(f"line {above + reader.line_num}: {error}") from error
    return table


def _column_names(cells: list[str]) -> list[str]:
    names = [cell.strip('\ufeff" \r\n').lower().replace(" ", "_").replace("-", "_") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _parse(header: list[str], cells: list[str]) -> tuple[DeviceId, Entry]:
    if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
        raise ValueError(f"{len(cells)} cells, but the header names {len(header)} columns")
    fields: dict[str, Any] = {"origin": "imported"}
    for name, cell in zip(header, cells, strict=False):
        if cell and name in _READERS and not cell.isspace():
            if name in fields:
                raise ValueError(f"two columns are named {name}")
            try:
                fields[name] = _READERS[name](cell)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise ValueError(f"column {name}: {error}") from error
    for name in ("config_id", "lws"):
        if name not in fields:
            raise ValueError(f"no value for {name}" if name in header else f"no column is named {name}")
    if fields.get("wbsm", 0) not in CL_INTS:
        raise ValueError(f"column wbsm: {fields['wbsm']} does not fit OpenCL's 32-bit numbers")
    device = DeviceId(
        fields.pop("device", UNKNOWN_DEVICE.name),
        fields.pop("vendor", ""),
        fields.pop("compute_units", 0),
        fields.pop("hardware", ""),
    )
    try:
        return device, msgspec.convert(fields, Entry, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("$.", "")) from error
