"""Turns a table into the lines that the library reads (c/table.c), so that it needs no JSON parser."""

import re
import zlib
from collections.abc import Iterator

from tuner.inputs.capture.keys import KEY_PATTERN, is_binary_key
from tuner.model.device import DeviceId
from tuner.model.sizes import format_size
from tuner.table import Entry, Table


def applies_to_programs(entry: Entry) -> bool:
    """Only an entry tuned from a capture knows its program, and the library changes only the size."""
    return bool(_keys(entry)) and entry.global_size is not None and not entry.pad and not entry.macros


def encode_for_library(table: Table) -> bytes:
    rows = [row for device in table.devices for row in _rows(table, device)]
    lines = ("\t".join(re.sub(r"[\t\n\0]", " ", str(field)) for field in row) + "\n" for row in rows)
    body = "".join(lines).encode()
    return f"lws-tuner layer table 1 {zlib.crc32(body):08x}\n".encode() + body


def _keys(entry: Entry) -> list[str]:
    return [key for key in entry.program_keys if re.fullmatch(KEY_PATTERN, key)]


def _rows(table: Table, device: DeviceId) -> Iterator[tuple[object, ...]]:
    entries = list(filter(applies_to_programs, table.entries(device).values()))
    if not entries:
        return
    yield "device", device.name, device.vendor, device.compute_units, device.hardware
    for version in sorted({entry.driver_version for entry in entries} - {""}):
        yield "driver", version
    if any(all(map(is_binary_key, _keys(entry))) for entry in entries):
        yield "needs", "binaries"
    for entry in entries:
        sizes = map(format_size, (entry.global_size, entry.baseline_lws, entry.lws))
        fields = (entry.kernel, *sizes, *entry.local_bytes)
        for key in _keys(entry):
            yield "launch", key, *fields
