"""Turns a table into the lines that the library reads (c/5_apply/table.c): it has no JSON parser."""

import hashlib
import re
import zlib
from collections.abc import Iterator, Mapping

from tuner.inputs.capture.records import KEY_PATTERN, is_binary_key
from tuner.model.batch_modifier import capabilities_for
from tuner.model.device import DeviceId
from tuner.model.identity import name_patterns
from tuner.model.sizes import format_size
from tuner.table import Entry, Table
from tuner.table.rewrite import MEMORY, SAMPLER, Rewrite
from tuner.table.rule import boldness, is_checked, takes_any_given_size

_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\t": "\\t"})


def applies_to_programs(entry: Entry) -> bool:
    """Only an entry tuned from a capture knows its program. The library sets no macro, and never vouches."""
    return bool(_keys(entry)) and entry.global_size is not None and not entry.macros and is_checked(entry)


def id_in_profiles(entry: Entry) -> int:
    return int(hashlib.sha256(entry.config_id.encode()).hexdigest()[:15], 16)


def encode_for_library(table: Table) -> bytes:
    rows = [row for device in table.devices for row in _rows(table, device)]
    lines = ("\t".join(re.sub(r"[\t\n\0]", " ", str(field)) for field in row) + "\n" for row in rows)
    body = "".join(lines).encode(errors="surrogateescape")
    return f"lws-tuner layer table 1 {zlib.crc32(body):08x}\n".encode() + body


def _keys(entry: Entry) -> list[str]:
    return [key for key in entry.program_keys if re.fullmatch(KEY_PATTERN, key)]


def _rows(table: Table, device: DeviceId) -> Iterator[tuple[object, ...]]:
    usable = filter(applies_to_programs, table.usable_on(device).values())
    # The library tries a launch's entries from the last to the first.
    entries = sorted(usable, key=lambda entry: (boldness(entry), entry.config_id), reverse=True)
    if not entries:
        return
    other_names = "|".join(name_patterns(device.name))
    yield "device", device.name, device.vendor, device.compute_units, device.hardware, other_names
    for version in sorted({entry.driver_version for entry in entries} - {""}):
        yield "driver", version
    if any(all(map(is_binary_key, _keys(entry))) for entry in entries):
        yield "needs", "binaries"
    pieces = dict.fromkeys(piece for entry in entries if entry.rewrite for piece in entry.rewrite.source)
    yield from (("source", piece.translate(_ESCAPES)) for piece in pieces)
    numbers = {piece: number for number, piece in enumerate(pieces)}
    for entry in entries:
        sizes = map(format_size, (entry.global_size, entry.baseline_lws, entry.lws))
        fields = (entry.kernel, *sizes, *entry.local_bytes)
        for key in _keys(entry):
            yield "launch", key, *fields
            yield "id", f"{id_in_profiles(entry):x}"
            if takes_any_given_size(entry):
                yield ("any-given-size",)
            if entry.driver_bound:
                yield "only-driver", entry.driver_version
            if entry.pad:
                yield "pad", *(entry.global_offset or ())
            yield from (("scalar", place, value) for place, value in entry.scalars.items())
            if entry.batch_modifier:
                yield "batch-modifier", entry.batch_modifier, capabilities_for(entry.batch_unit)
            if entry.shapes:
                yield "shapes", *map(format_size, entry.shapes)
            if entry.rewrite:
                yield from _rewrite_rows(entry.rewrite, entry.driver_version, numbers)


def _rewrite_rows(
    rewrite: Rewrite, driver_version: str, numbers: Mapping[str, int]
) -> Iterator[tuple[object, ...]]:
    letters = {MEMORY: "m", SAMPLER: "s"}
    parameters = "".join(
        "d" if place in rewrite.distinct else letters.get(kind, "v")
        for place, kind in enumerate(rewrite.parameters)
    )
    built_from = f"{rewrite.options}\0{rewrite.code}".encode(errors="surrogateescape")
    digest = hashlib.sha256(built_from).hexdigest()[:16]
    sizes = map(format_size, (rewrite.global_size, rewrite.lws))
    assumed = parameters, int(rewrite.zero_offset), driver_version
    yield (
        "rewrite",
        *sizes,
        *assumed,
        rewrite.options.translate(_ESCAPES),
        digest,
        *map(numbers.get, rewrite.source),
    )
    yield from (("constant", place, value) for place, value in rewrite.scalars.items())
    if rewrite.wbsm:
        yield "rewrite-batch-modifier", rewrite.wbsm
