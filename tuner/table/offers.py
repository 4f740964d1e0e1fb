"""Which entries a device may use, and in which order: its own, those of its model, and suggested ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tuner.model.device import DeviceId
from tuner.model.identity import closeness, target_id, target_of
from tuner.model.target import Target, classify
from tuner.table.actions import is_measured
from tuner.table.entry import Entry, without_rewrites


class Offer(NamedTuple):
    """The entries that one of a table's devices has for the device at hand."""

    origin: Literal["table", "same-model", "suggested"]
    owner: DeviceId
    entries: Mapping[str, Entry]

    @property
    def is_own(self) -> bool:
        return self.origin == "table"

    @property
    def remark(self) -> str:
        """Where an entry that is not the device's own comes from."""
        if self.origin == "same-model":
            return f"measured on {self.owner} with {self.owner.compute_units} compute units"
        return f"suggested for {self.owner}" if self.origin == "suggested" else ""


def other_offers(
    devices: Mapping[DeviceId, Mapping[str, Entry]], own: Offer, target: Target | None
) -> Iterator[Offer]:
    """Those that come after `own`, best first. `target` picks the suggestions."""
    present, model = own.owner, classify(own.owner.name).model
    same_model = [
        stored
        for stored in sorted(devices, key=lambda each: (-each.compute_units, each))
        if model and classify(stored.name).model == model
        if not target_of(stored) and not closeness(stored, present)
    ]
    # One size that changed a kernel's outputs on this hardware undoes the reason to trust any other.
    size_dependent = {
        key
        for entries in (own.entries, *(devices[stored] for stored in same_model))
        for entry in entries.values()
        if entry.saw_wrong or entry.kept == "rounding"
        for key in _kernel_keys(entry)
    }

    def sizes_of(stored: DeviceId) -> dict[str, Entry]:
        """Rewrites and batch modifiers hold only where they were checked and timed."""
        return {
            config_id: replace(without_rewrites(entry), wbsm=None)
            for config_id, entry in dict(devices.get(stored, {})).items()
            if size_dependent.isdisjoint(_kernel_keys(entry))
        }

    for stored in same_model:
        if lent := {config_id: entry for config_id, entry in sizes_of(stored).items() if _may_lend(entry)}:
            yield Offer("same-model", stored, lent)
    targets = (target, Target(target.family, is_cpu=target.is_cpu)) if target else ()
    for stored in dict.fromkeys(map(target_id, targets)):
        if suggested := sizes_of(stored):
            yield Offer("suggested", stored, suggested)


def _may_lend(entry: Entry) -> bool:
    """A search that ran out of time has found nothing, and would only hide a suggestion."""
    is_safe = is_measured(entry) and entry.safety != "neither"
    return is_safe and not (entry.kept == "budget" and entry.lws == entry.baseline_lws)


def first_offers(offers: Sequence[Offer]) -> dict[str, Offer]:
    """For each `config_id`, the first offer that has it."""
    return {config_id: offer for offer in reversed(offers) for config_id in offer.entries}


def _kernel_keys(entry: Entry) -> list[tuple[str, str]]:
    """With and without the source's comments."""
    return [(entry.kernel, each) for each in entry.source_hash.split("-")]
