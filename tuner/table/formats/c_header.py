"""Writes a table as one C header that needs only the standard library."""

import re
from functools import lru_cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner.model.batch_modifier import capabilities_for
from tuner.model.identity import name_patterns
from tuner.model.sizes import Size
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.actions import size_action

_MAX_LITERAL_BYTES = 4095
# All but printable ASCII, and the quote, the backslash and the question mark that starts a trigraph.
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\?]')


def write_c_header(table: Table) -> str:
    devices: list[str] = []
    rows: list[str] = []
    local_bytes: list[int] = []
    scalars: list[str] = []
    for device in table.devices:
        entries = table.usable_on(device)
        devices.append(
            f"{_string(device.name)}, {_string(device.vendor)}, {device.compute_units}, "
            f"{_string(device.hardware)}, lwstune_entries + {len(rows)}, {len(entries)}, "
            f"{_string('|'.join(name_patterns(device.name)))}"
        )
        # Code point order is UTF-8's byte order, which the header's binary search relies on.
        for _, entry in sorted(entries.items()):
            rows.append(_row(entry, len(local_bytes), len(scalars)))
            local_bytes += entry.local_bytes
            scalars += (
                f"{place}, {len(value) // 2}, {_literal(bytes.fromhex(value))}"
                for place, value in entry.scalars.items()
            )
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template("table.h.jinja")
    shared = "\n".join(
        (files("tuner.table") / name).read_text("ascii") for name in ("decide.h", "identity.h")
    )
    return template.render(
        shared=shared, devices=devices, entries=rows, local_bytes=local_bytes, scalars=scalars
    )


def _row(entry: Entry, local_bytes_at: int, scalars_at: int) -> str:
    """A header has only the plain size, for the entry's own shape."""
    guards = size_action(entry).guards
    local_bytes = f"lwstune_local_bytes + {local_bytes_at}" if guards.local_bytes else "NULL"
    local_memory = f"{local_bytes}, {len(guards.local_bytes)}"
    scalars = f"lwstune_scalars + {scalars_at}" if guards.scalars else "NULL"
    driver = "NULL" if guards.driver is None else _string(guards.driver)
    (baseline, stored), shape = map(_sides, guards.given_sizes), _sides(entry.global_size)
    return (
        f"{_string(entry.config_id)}, {_string(entry.kernel)}, {len(entry.lws or entry.global_size or ())}, "
        f"{stored}, {shape}, {entry.pad:d}, {_string(entry.build_options)}, {local_memory}, "
        f"{entry.batch_modifier}, {guards.is_checked:d}, {entry.tied:d}, 0, "
        f"{capabilities_for(entry.batch_unit)}, "
        f"{{{driver}, {local_memory}, {{{baseline}, {stored}}}, {guards.no_given_size:d}, "
        f"{guards.any_given_size:d}, {shape}, {shape}, {guards.offset is not None:d}, "
        f"{_sides(guards.offset, missing=0)}, {scalars}, {len(guards.scalars)}}}"
    )


@lru_cache(maxsize=1024)
def _sides(size: Size | None, missing: int = 1) -> str:
    x, y, z = (*size, missing, missing)[:3] if size else (0, 0, 0)
    return f"{{{x}, {y}, {z}}}"


def _string(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    if b"\0" in data or len(data) > _MAX_LITERAL_BYTES:
        raise TunerError(
            f"a C string cannot hold {text[:80]!r}: it has a NUL or is over {_MAX_LITERAL_BYTES} bytes"
        )
    return _literal(data)


def _literal(data: bytes) -> str:
    # An octal escape ends after three digits, whereas a hexadecimal one swallows the digits that follow.
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], data)
    return f'"{escaped.decode()}"'
