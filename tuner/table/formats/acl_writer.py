"""Writes the tuner file of Arm Compute Library (ACL) and Arm NN."""

import re

from tuner.model.sizes import three_axes
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, first_few
from tuner.table import Entry, Table
from tuner.table.entry import needs_padding
from tuner.table.formats.acl_reader import BOM, MAX_VALUE, looks_like_header
from tuner.table.formats.cells import Warn
from tuner.table.selection import UNKNOWN_DEVICE, device_listing

_UNFIT_KEY = re.compile(f"[;\r\n\0]|^{BOM}")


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
    if measured := sum(entry.origin == "measured" for entry in entries):
        warn(
            f"{counted(measured, 'size')} tuned here will not speed up ACL's own kernels: "
            "those are other code, and ACL looks up only its own ids"
        )
