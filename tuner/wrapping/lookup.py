"""Decides the sizes for one call of a wrapped kernel."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal

import pyopencl as cl

from tuner.devices.kernel_limits import limits_for, read_kernel_info
from tuner.model.options import source_hash, without_macros
from tuner.model.sizes import Limits, Size, enqueued_size, format_size, is_legal, make_legal
from tuner.table import Entry
from tuner.table.entry import needs_padding
from tuner.table.neighbours import nearest
from tuner.wrapping.provenance import Provenance


@dataclass(frozen=True)
class Call:
    global_size: Size
    lws: Size | None
    local_bytes: tuple[int, ...]
    offset: Size | None


@dataclass(frozen=True)
class Decision:
    """What is enqueued for a call, and why."""

    global_size: Size
    lws: Size | None
    origin: Literal["table", "stale", "borrowed", "caller"]
    """`stale` is an entry from another driver version; `borrowed` was measured at another shape only."""
    reason: str = ""
    entry: Entry | None = None

    @property
    def is_hit(self) -> bool:
        return self.origin in ("table", "stale")


def as_called(call: Call, reason: str) -> Decision:
    return Decision(call.global_size, call.lws, "caller", reason)


def decide(provenance: Provenance, call: Call, entries: Iterable[Entry], *, borrow: bool) -> Decision:
    name = provenance.kernel.function_name
    hash_with = cache(lambda options: source_hash(provenance.code, options))

    def is_ours(entry: Entry) -> bool:
        options = without_macros(provenance.options, entry.macros) if entry.macros else provenance.options
        return options is not None and entry.source_hash == hash_with(options)

    kept = [entry for entry in entries if entry.kernel == name and entry.origin == "measured"]
    reason = f"the table has no entry for {name} on {provenance.device.id}"
    for is_fit, otherwise in (
        (is_ours, "the entries are for other source, options or macro values"),
        (lambda entry: entry.local_bytes == call.local_bytes, "the entries are for other local-memory sizes"),
        (
            lambda entry: call.lws in (None, entry.baseline_lws, entry.lws),
            f"the caller's size {format_size(call.lws)} is no entry's baseline",
        ),
        (
            lambda entry: not needs_padding(entry) or entry.global_offset == call.offset,
            "the entries' padding was checked at another global offset",
        ),
    ):
        reason = otherwise if kept else reason
        kept = list(filter(is_fit, kept))
    exact = [entry for entry in kept if entry.global_size == call.global_size]
    if exact:
        return _use(provenance, call, _safest(exact, call))
    if kept:
        reason = f"the table has no entry for the global size {format_size(call.global_size)}"
    return (_borrow(provenance, call, kept) if borrow else None) or as_called(call, reason)


def _safest(entries: list[Entry], call: Call) -> Entry:
    """Entries that differ only in their data must all be right for the call, so the least bold one rules."""
    return min(
        entries,
        key=lambda entry: (
            entry.baseline_lws != call.lws,
            entry.lws != entry.baseline_lws,
            needs_padding(entry),
        ),
    )


def _use(provenance: Provenance, call: Call, entry: Entry) -> Decision:
    limits = _limits(provenance, call, entry)
    if not is_legal(entry.lws, call.global_size, limits):
        return as_called(call, f"the stored size {format_size(entry.lws)} is illegal here")
    global_size = enqueued_size(call.global_size, entry.lws, limits)
    if entry.driver_version != provenance.device.driver_version:
        return Decision(global_size, entry.lws, "stale", f"tuned with driver {entry.driver_version}", entry)
    return Decision(global_size, entry.lws, "table", entry=entry)


def _borrow(provenance: Provenance, call: Call, entries: list[Entry]) -> Decision | None:
    found = entries and nearest(entries, entries[0].kernel, entries[0].source_hash, call.global_size)
    if not found:
        return None
    entry = _safest([entry for entry in entries if entry.global_size == found[0].global_size], call)
    # Only a size that replaced its baseline has shown that the kernel's result does not depend on it.
    if entry.lws == entry.baseline_lws:
        return None
    limits = _limits(provenance, call, entry)
    lws = entry.lws and make_legal(entry.lws, call.global_size, limits)
    local_bytes = provenance.kernel.get_work_group_info(
        cl.kernel_work_group_info.LOCAL_MEM_SIZE, provenance.handle
    )
    # A tile or a macro may be tied to the very size that was checked. NVIDIA reports 1 byte for none.
    is_tied = local_bytes > 1 or entry.local_bytes or entry.macros
    if not is_legal(lws, call.global_size, limits) or (is_tied and lws != entry.lws):
        return None
    reason = f"unmeasured at this shape; from {entry.config_id}"
    return Decision(enqueued_size(call.global_size, lws, limits), lws, "borrowed", reason, entry)


def _limits(provenance: Provenance, call: Call, entry: Entry) -> Limits:
    axes, pad = len(call.global_size), entry.pad and entry.global_offset == call.offset
    return limits_for(
        read_kernel_info(provenance.kernel, provenance.handle),
        provenance.device,
        axes=axes,
        options=provenance.options,
        pad=pad,
    )
