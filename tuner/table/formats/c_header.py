"""Writes a table as one C header that needs only the standard library."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner.model.batch_modifier import capabilities_for
from tuner.model.device import DeviceId
from tuner.model.identity import name_patterns, target_id, target_of
from tuner.model.sizes import Size
from tuner.model.target import Target, classify, code_names, models_of
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.actions import size_action
from tuner.table.offers import Offer, first_offers

_MAX_LITERAL_BYTES = 4095
# All but printable ASCII, and the quote, the backslash and the question mark that starts a trigraph.
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\?]')


def write_c_header(table: Table) -> str:
    rows: list[str] = []
    local_bytes: list[int] = []
    scalars: list[str] = []

    def section(device: DeviceId, patterns: Iterable[str]) -> str:
        """It holds all that the device may use, so the header need not know the order of the offers."""
        offers = first_offers(table.offers(device, target_of(device) or _mali_target(device)))
        start = len(rows)
        # Code point order is UTF-8's byte order, which the header's binary search relies on.
        for config_id in sorted(offers):
            entry = offers[config_id].entries[config_id]
            rows.append(_row(entry, offers[config_id], len(local_bytes), len(scalars)))
            local_bytes.extend(entry.local_bytes)
            scalars.extend(
                f"{place}, {len(value) // 2}, {_literal(bytes.fromhex(value))}"
                for place, value in entry.scalars.items()
            )
        return (
            f"{_string(device.name)}, {_string(device.vendor)}, {device.compute_units}, "
            f"{_string(device.hardware)}, lwstune_entries + {start}, {len(offers)}, "
            f"{_string('|'.join(patterns))}"
        )

    # A name does not tell a CPU from a GPU, so a program asks for those two targets as for devices.
    devices = [
        section(device, name_patterns(device.name))
        for device in table.devices
        if (target_of(device) or Target("generic")).family == "generic"
    ]
    models = [section(target_id(target), patterns) for target, patterns in _mali_targets(table)]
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
        shared=shared, devices=devices, models=models, entries=rows, local_bytes=local_bytes, scalars=scalars
    )


def _mali_target(device: DeviceId) -> Target | None:
    target = classify(device.name)
    return target if target.model else None


def _mali_targets(table: Table) -> Iterator[tuple[Target, list[str]]]:
    """The table's models and then every family, each with patterns for its models. The first to fit holds."""
    for target in dict.fromkeys(classify(device.name) for device in table.devices):
        if target.model:
            yield target, [target.model, *code_names(target.model)]
    yield Target("midgard"), [f"t{digit}*" for digit in range(10)]
    for target in (Target("bifrost"), Target("valhall")):
        yield target, [name for model in models_of(target.family) for name in (model, *code_names(model))]
    yield Target("fifthgen"), ["*"]


def _row(entry: Entry, offer: Offer, local_bytes_at: int, scalars_at: int) -> str:
    """A header has only the plain size, for the entry's own shape."""
    guards = size_action(entry).guards
    local_bytes = f"lwstune_local_bytes + {local_bytes_at}" if guards.local_bytes else "NULL"
    local_memory = f"{local_bytes}, {len(guards.local_bytes)}"
    scalars = f"lwstune_scalars + {scalars_at}" if guards.scalars else "NULL"
    driver = "NULL" if guards.driver is None else _string(guards.driver)
    (baseline, stored), shape = map(_sides, guards.given_sizes), _sides(entry.global_size)
    is_measured = entry.origin == "measured"
    origin = offer.origin if offer.origin == "same-model" else entry.origin
    return (
        f"{_string(entry.config_id)}, {_string(entry.kernel)}, {len(entry.lws or entry.global_size or ())}, "
        f"{stored}, {shape}, {entry.pad:d}, {_string(entry.build_options)}, {local_memory}, "
        f"{entry.batch_modifier}, {guards.is_checked and is_measured:d}, {entry.tied:d}, 0, "
        f"{capabilities_for(entry.batch_unit)}, "
        f"{{{driver}, {local_memory}, {{{baseline}, {stored}}}, {guards.no_given_size:d}, "
        f"{guards.any_given_size:d}, {shape}, {shape}, {guards.offset is not None:d}, "
        f"{_sides(guards.offset, missing=0)}, {scalars}, {len(guards.scalars)}}}, "
        f"{guards.is_checked and not is_measured:d}, {_string(origin)}, {_string(offer.owner.name)}"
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
