"""Writes a table as one C header that needs only the standard library."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner.model.sizes import Size
from tuner.support.errors import TunerError
from tuner.table import Entry, Table

_MAX_LITERAL_BYTES = 4095
# All but printable ASCII, and the quote, the backslash and the question mark that starts a trigraph.
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\?]')


def write_c_header(table: Table) -> str:
    devices: list[str] = []
    rows: list[str] = []
    local_bytes: list[int] = []
    for device in table.devices:
        entries = table.entries(device)
        devices.append(
            f"{_string(device.name)}, {_string(device.vendor)}, {device.compute_units}, "
            f"{_string(device.hardware)}, lwstune_entries + {len(rows)}, {len(entries)}"
        )
        # Code point order is UTF-8's byte order, which the header's binary search relies on.
        for config_id in sorted(entries):
            rows.append(_row(entries[config_id], len(local_bytes)))
            local_bytes += entries[config_id].local_bytes
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template("table.h.jinja")
    return template.render(devices=devices, entries=rows, local_bytes=local_bytes)


def _row(entry: Entry, local_bytes_at: int) -> str:
    local_bytes = f"lwstune_local_bytes + {local_bytes_at}" if entry.local_bytes else "NULL"
    return (
        f"{_string(entry.config_id)}, {_string(entry.kernel)}, {len(entry.lws or entry.global_size or ())}, "
        f"{_sides(entry.lws)}, {_sides(entry.global_size)}, {entry.pad:d}, "
        f"{_string(entry.build_options)}, {local_bytes}, {len(entry.local_bytes)}, "
        f"{entry.wbsm or 0}, {entry.origin == 'measured':d}"
    )


def _sides(size: Size | None) -> str:
    x, y, z = (*size, 1, 1)[:3] if size else (0, 0, 0)
    return f"{{{x}, {y}, {z}}}"


def _string(text: str) -> str:
    data = text.encode()
    if b"\0" in data or len(data) > _MAX_LITERAL_BYTES:
        raise TunerError(
            f"a C string cannot hold {text[:80]!r}: it has a NUL or is over {_MAX_LITERAL_BYTES} bytes"
        )
    # An octal escape ends after three digits, whereas a hexadecimal one swallows the digits that follow.
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], data)
    return f'"{escaped.decode()}"'
