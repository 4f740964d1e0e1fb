"""Reads and writes the tuner file of Arm Compute Library (ACL) and Arm NN, with ACL's meaning.

Where ACL would lose or misread rows that have one clear meaning, they are read with a warning.
"""

import csv
import re
from dataclasses import dataclass

from tuner.model.sizes import three_axes
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, first_few
from tuner.table import Entry, Table
from tuner.table.entry import needs_padding
from tuner.table.formats.cells import LineWarnings, Warn, whole_number
from tuner.table.selection import UNKNOWN_DEVICE, device_listing

BOM = "\ufeff"
MAX_VALUE = 2**31 - 1

_STOPS = "ACL stops loading there and loses every later row"
_HEADER = re.compile(r"lws( wbsm)?|wbsm", re.IGNORECASE)
# Only after a digit: on its own, `#` starts a spreadsheet's error value.
_COMMENT = re.compile(r"(?<=\d)\s*#.*")
_QUOTED_SEMICOLON = re.compile(r'"[^";]*;[^"]*"[;,\t]')
_GAP = re.compile(r'([;,\t])[ "]*\1[ "]*[-\d]')
_UNFIT_KEY = re.compile(f"[;\r\n\0]|^{BOM}")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(frozen=True, slots=True)
class _AclRow:
    line: int
    key: str
    values: list[str]
    has_wbsm: bool
    """It stands under a header that announces a fifth column."""


def looks_like_header(line: str) -> bool:
    """ACL's own test of a file's first line."""
    return "lws" in line or "wbsm" in line


def read_acl(text: str, warnings: LineWarnings) -> list[Entry]:
    rows = _rows(text, warnings)
    every_key_is_quoted = all(_QUOTED.fullmatch(row.key) for row in rows)
    entries: dict[str, Entry] = {}
    for row in rows:
        key = row.key
        if quoted := _QUOTED.fullmatch(key):
            # A spreadsheet quotes all text, or only text with quotes in it. Other quotes belong to the key.
            if every_key_is_quoted or '"' in quoted[1]:
                key = quoted[1].replace('""', '"')
                warnings.add(row.line, "removed a spreadsheet's quotes; ACL takes them as part of the key")
            else:
                warnings.add(row.line, "kept the quotes as part of the key, as ACL does")
        if key != key.strip():
            warnings.add(row.line, "kept the spaces around the key, as ACL does")
        if key.lower() in ("total", "sum"):
            warnings.add(row.line, f"read {key!r} as a key, as ACL does; delete the row if it holds totals")
        try:
            entry = _entry(key, row, warnings)
        except ValueError as error:
            raise TunerError(f"line {row.line}: {error}") from error
        if entries.setdefault(key, entry) is not entry:
            warnings.add(row.line, "skipped a duplicate key; the first wins, as in ACL")
    return list(entries.values())


def _rows(text: str, warnings: LineWarnings) -> list[_AclRow]:
    rows: list[_AclRow] = []
    has_wbsm = False
    for number, line in enumerate(re.split(r"\r\n?|\n", text.removesuffix("\n").removesuffix("\r")), 1):
        if line.startswith(BOM):
            line = line.lstrip(BOM)
            if number > 1 or not looks_like_header(line):
                warnings.add(number, "removed a byte order mark; ACL loses the row that it starts")
        try:
            key, values, is_native = _split(line)
        except (csv.Error, ValueError) as error:
            raise TunerError(f"line {number}: {error}") from error
        if not values and not key.strip():
            warnings.add(number, f"skipped an empty row; {_STOPS}")
        elif _is_header(key, values, is_first=not rows):
            has_wbsm = "wbsm" in line.lower()
            if number > 1 or not looks_like_header(line):
                warnings.add(number, f"a header that is not a lower-case first line; {_STOPS}")
        elif _is_prose(key, values, is_first=not rows):
            warnings.add(number, f"skipped a title or comment; {_STOPS}")
        else:
            if has_wbsm and len(values) == 3 and _GAP.search(line, len(key)):
                raise TunerError(f"line {number}: one of the four values after the key is empty")
            if number == 1 and looks_like_header(line):
                warnings.add(number, "ACL takes this row for a header and loses it: it has 'lws' or 'wbsm'")
            if not is_native:
                warnings.add(number, "read a spreadsheet's separators or quotes, which ACL cannot load")
            rows.append(_AclRow(number, key, values, has_wbsm))
    if re.search(r"\r(?!\n|$)", text):
        warnings.add(1, "some lines end in a lone CR; ACL loses the rows that follow one")
    return rows


def _split(line: str) -> tuple[str, list[str], bool]:
    """The key, the values after it, and whether they are written as ACL writes them."""
    # A spreadsheet that did not split the line saves it as one cell, perhaps with empty ones after it.
    bare = line.rstrip(",;\t")
    if cell := _QUOTED.fullmatch(bare):
        bare = cell[1].replace('""', '"')
    elif _QUOTED_SEMICOLON.match(bare):
        raise ValueError("the quoted key has a semicolon in it, which ACL's format cannot hold")
    if ";" in bare:
        key, _, rest = bare.partition(";")
        values = _COMMENT.sub("", rest).replace(";", " ").replace('"', " ").split()
        return key, values, not cell and '"' not in rest
    cells = next(csv.reader([bare], delimiter="\t" if "\t" in bare else ","), None) or [""]
    return cells[0], " ".join(cells[1:]).split(), False


def _is_header(key: str, values: list[str], *, is_first: bool) -> bool:
    if not values:
        return bool(_HEADER.fullmatch(key.strip('" ')))
    # Column names that someone added, such as `config_id;lws_x;lws_y;lws_z`.
    return is_first and looks_like_header(" ".join(values).lower()) and not any(map(_is_number, values))


def _is_prose(key: str, values: list[str], *, is_first: bool) -> bool:
    if key.lstrip().startswith(("#", "```")):
        return len(values) < 3 or not all(map(_is_number, values[:3]))
    return is_first and not values


def _is_number(cell: str) -> bool:
    return cell.lstrip("+-")[:1].isdigit()


def _entry(key: str, row: _AclRow, warnings: LineWarnings) -> Entry:
    if not key:
        raise ValueError("the key is empty")
    if len(row.values) < 3:
        raise ValueError(f"expected key;x;y;z, but {key[:80]!r} is followed by {len(row.values)} of 3 values")
    cells = row.values[: 4 if row.has_wbsm else 3]
    numbers = [whole_number(cell) for cell in cells]
    lws = tuple(numbers[:3])
    if any(lws) and min(lws) < 1:
        raise ValueError(
            f"{';'.join(cells[:3])} is not a local size: every side must be 1 or more, "
            "or all three 0 for the driver's default"
        )
    if not -MAX_VALUE - 1 <= min(numbers) <= max(numbers) <= MAX_VALUE:
        raise ValueError(f"{';'.join(cells)} does not fit ACL's 32-bit numbers")
    if "e" in "".join(cells).lower():
        warnings.add(row.line, "read a number with an exponent; ACL reads only its leading digits")
    if len(row.values) > len(cells):
        warnings.add(row.line, "ignored further columns, as ACL does; WBSM values need the header 'lws wbsm'")
    if row.has_wbsm and len(cells) == 3:
        warnings.add(row.line, f"no WBSM value under a 'wbsm' header; {_STOPS}")
    return Entry(key, lws if any(lws) else None, origin="imported", wbsm=numbers[3] if numbers[3:] else None)


def write_acl(table: Table, warn: Warn) -> str:
    """The form that every ACL release loads, with a header only if the contents need one."""
    entries = _entries_of_one_device(table, warn)
    _refuse_what_does_not_fit(entries)
    _warn_of_losses(entries, warn)
    has_wbsm = any(entry.wbsm is not None for entry in entries)
    # ACL takes a first line with `lws` in it for a header, so another row goes first if there is one.
    safe = next((at for at, entry in enumerate(entries) if not looks_like_header(entry.config_id)), None)
    if has_wbsm or safe is None:
        lines = ["lws wbsm" if has_wbsm else "lws"]
        warn(f"the file needs the header {lines[0]!r}, so only ACL 21.02 and later can load it")
    else:
        lines = []
        entries.insert(0, entries.pop(safe))
    for entry in entries:
        x, y, z = three_axes(entry.lws) if entry.lws else (0, 0, 0)
        lines.append(f"{entry.config_id};{x};{y};{z}" + (f";{entry.batch_modifier}" if has_wbsm else ""))
    return "\n".join(lines) + "\n"


def _entries_of_one_device(table: Table, warn: Warn) -> list[Entry]:
    named = [device for device in table.devices if device != UNKNOWN_DEVICE and table.entries(device)]
    if len(named) > 1:
        raise TunerError(
            "an ACL file has room for one device; pick one with --device. "
            f"The table holds {device_listing(table)}"
        )
    entries = dict(table.entries(UNKNOWN_DEVICE))
    for device in named:
        if entries:
            warn(f"the entries of '{UNKNOWN_DEVICE}' go along with those of {device}; --device picks one")
        entries |= table.entries(device)
    if not entries:
        raise TunerError("the table has no entries, and an empty ACL file would tune nothing")
    return [entries[config_id] for config_id in sorted(entries)]


def _refuse_what_does_not_fit(entries: list[Entry]) -> None:
    if unfit := [entry.config_id for entry in entries if _UNFIT_KEY.search(entry.config_id)]:
        raise TunerError(
            f"ACL's format cannot hold the id {first_few(unfit)}: a key has no semicolon, line break, NUL or "
            "leading byte order mark. Export other entries with --only, or use another format"
        )
    if huge := [entry.config_id for entry in entries if max(entry.lws or (0,)) > MAX_VALUE]:
        raise TunerError(f"the size of {first_few(huge)} does not fit ACL's 32-bit numbers")


def _warn_of_losses(entries: list[Entry], warn: Warn) -> None:
    if partial := [entry.config_id for entry in entries if entry.macros or needs_padding(entry)]:
        warn(
            f"ACL's format cannot hold padding or macros, so it has only the size of "
            f"{first_few(partial, 3)}. --format c-header keeps both"
        )
    if ours := sum(entry.origin != "imported" for entry in entries):
        warn(
            f"{counted(ours, 'size')} tuned or suggested here will not speed up ACL's own kernels: "
            "those are other code, and ACL looks up only its own ids"
        )
