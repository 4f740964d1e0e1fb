"""Whether an entry still describes its launch: it must apply to it, and come from the same question."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from tuner.devices.kernel_limits import unpadded_edges
from tuner.model.arguments import ScalarArg
from tuner.model.config import Config, MacroValues
from tuner.model.device import Device, DeviceId
from tuner.model.launch import Launch
from tuner.model.sizes import Limits, format_size
from tuner.table import Entry, Table
from tuner.table.decide import Call, Decision, Refusal, decide, other_driver
from tuner.table.offers import Offer
from tuner.table.table import remove_entry
from tuner.tuning.safety import SizeSafety

_NO_LIMITS = Limits(sys.maxsize, (sys.maxsize,) * 3, edges="pad")


def call_of(
    launch: Launch, entry: Entry, variant: MacroValues, limits: Limits, device: Device | None
) -> Call:
    """The launch as its owner makes it, with the entry's macros and local memory.

    With no device, it is made on the entry's own.
    """
    args = launch.inputs.args
    return Call(
        global_size=launch.global_size_for(Config(entry.lws if _fits(entry, launch) else None, variant)),
        limits=limits,
        lws=launch.baseline,
        offset=launch.inputs.global_offset,
        local_bytes=launch.local_bytes_for(entry.lws) if entry.lws else entry.local_bytes,
        scalars={place: arg.data for place, arg in enumerate(args) if isinstance(arg, ScalarArg)},
        driver_version=(device or entry).driver_version,
        any_size=launch.is_bundled and entry.origin == "measured",
        batch_unit=(device or entry).batch_unit,
    )


def has_key_of(launch: Launch, entry: Entry) -> bool:
    return entry.is_for(launch.kernel, launch.source_hash, launch.headers)


def decision_for(launch: Launch, entry: Entry, limits: Limits, device: Device | None) -> Decision:
    """Whether the entry serves the launch at its own shape, with a kernel that has these limits."""
    call = call_of(launch, entry, launch.variant_with(entry.macros) or launch.macros, limits, device)
    return decide([structs.replace(entry, shapes=None)] if has_key_of(launch, entry) else [], call)


def entry_by_range(launch: Launch, entries: Iterable[Entry], device: Device) -> Entry | None:
    """For a launch with no entry of its own, the one whose general rewrite has it in its range."""
    general = [
        each for each in entries if any(one.shapes for one in each.rewrites) and has_key_of(launch, each)
    ]
    if not general or not launch.program_keys:
        return None
    return decide(general, call_of(launch, general[0], launch.macros, device.widest_limits, device)).entry


def _fits(entry: Entry, launch: Launch) -> bool:
    return len(entry.lws or ()) == len(launch.global_size)


def why_stale(entry: Entry, safety: SizeSafety, device: Device | None) -> str | None:
    """With no device, only what has changed in the launch is found."""
    launch = safety.launch
    variant = launch.variant_with(entry.macros)
    if variant is None and entry.macros:
        return "its macro values are no longer among the choices, or break a restriction"
    if variant is not None and not launch.allows(Config(entry.lws, variant)):
        return f"its size {format_size(entry.lws)} no longer meets the restrictions or local_sizes"
    # A kernel that requires a size has that as its baseline, whether or not the launch gives it.
    if (
        entry.origin != "imported"
        and entry.baseline_lws != launch.baseline
        and (launch.baseline or entry.kept != "required")
    ):
        return f"it was tuned against the baseline {format_size(entry.baseline_lws)}"
    decision = decision_for(launch, entry, device.widest_limits if device else _NO_LIMITS, device)
    if decision.refusal not in (None, Refusal.ILLEGAL):
        return decision.reason
    if variant is None:
        return "it was tuned before the launch had macro choices"
    if entry.setup_hash != launch.setup_hash:
        return "the arguments, the data, the tolerance or the macro choices have changed"
    if device and (stale := other_driver(entry, device.driver_version)):
        return f"it was {stale}, and this is {device.driver_version}"
    if device and decision.is_hit and decision.batch_modifier != entry.batch_modifier:
        return f"its batch modifier, {entry.batch_modifier}, has another meaning on this device, or none"
    return _why_uncleared(entry, safety, variant)


def needs_tuning(entry: Entry | None, safety: SizeSafety, device: Device) -> bool:
    if entry is None or entry.origin == "suggested" or why_stale(entry, safety, device):
        return True
    launch = safety.launch
    if launch.rewrite and not entry.rewrites_tried:
        return True
    if device.batch_unit not in (None, entry.batch_unit):
        return True
    # The kernel's own limits would take a build; `lwstune check` goes that far.
    limits = replace(device.widest_limits, edges=unpadded_edges(device, launch.options))
    return not decision_for(launch, entry, limits, device).is_hit


def starting_entries(offers: Sequence[Offer], launch: Launch) -> tuple[Entry, ...]:
    """What serves the launch until it is tuned here, if anything. `wrap` has other ids than a launch file."""
    for offer in offers[1:]:
        for entry in offer.entries.values():
            is_alike = entry.global_size == launch.global_size and has_key_of(launch, entry)
            if is_alike or entry.config_id == launch.config_id:
                return (entry,)
    return ()


def refuted_suggestions(table: Table) -> dict[tuple[DeviceId, str], str]:
    """Why each no longer holds: tuning on some device has cast doubt on its kernel, vouched for or not."""
    # The bundled kernels have no verdict, and a driver that gets them wrong says nothing of other drivers.
    doubts = [
        (device, each) for device, each in table if each.kept in ("wrong", "unverifiable") and each.verdict
    ]
    return {
        (owner, entry.config_id): f"tuning {doubt.config_id} on {device} found the kernel {doubt.kept}"
        for device, doubt in doubts
        for owner, entry in table
        if entry.origin == "suggested" and entry.is_for(doubt.kernel, doubt.source_hash, doubt.headers)
    }


def withdraw_refuted(table: Table) -> dict[tuple[DeviceId, str], str]:
    """Removes the `refuted_suggestions`, and returns them."""
    for owner, config_id in (refuted := refuted_suggestions(table)):
        remove_entry(table, owner, config_id)
    return refuted


def _why_uncleared(entry: Entry, safety: SizeSafety, variant: MacroValues) -> str | None:
    """The kernel is read only for an entry that does not already hold the answer."""
    launch = safety.launch
    if entry.pad != launch.pad and (entry.pad or (entry.origin != "suggested" and safety.may_pad(variant))):
        return "the padding has changed"
    if entry.driver_bound and safety.driver and safety.basis(variant) == "neither":
        return "the kernel is no longer proved right at any size"
    if entry.safety == "vouched" and not launch.is_vouched:
        return "it was tuned on its owner's word that any size is right, which is no longer given"
    return "its owner now vouches for any size" if entry.safety == "neither" and launch.is_vouched else None
