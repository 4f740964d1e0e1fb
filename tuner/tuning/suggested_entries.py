"""Puts the heuristics' sizes in a table, for devices on which nothing will be probed, timed or checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from msgspec import structs

from tuner.clsource import read_races
from tuner.heuristics import typical_limits
from tuner.model.hazards import Hazard, Operation
from tuner.model.identity import target_id
from tuner.model.launch import Launch
from tuner.model.sizes import format_size, is_legal
from tuner.model.target import Target
from tuner.table import Entry
from tuner.table.store import editing
from tuner.table.table import remove_entry
from tuner.tuning.entries import untimed_entry
from tuner.tuning.safety import SizeSafety
from tuner.tuning.staleness import withdraw_refuted
from tuner.tuning.suggesting import Suggestion

_STEADY_ON_A_GPU = frozenset(
    {
        Operation.MULTIPLY_ADD,
        Operation.CONTRACTION,
        Operation.DIVISION,
        Operation.SUM_IN_MEMORY,
        Operation.INTERPOLATION,
    }
)
"""A GPU runs the same instructions for every work item, and no probed driver moves these with the size.

Some driver does move each of the others, and the target's has not been asked.
"""


@dataclass(frozen=True)
class Stored:
    written: int
    left_out: dict[str, str]
    """The reason, by `config_id`."""


def without_unchecked_padding(launch: Launch) -> Launch:
    """Only a run shows that a kernel guards its edges. The tests make that run for the bundled ones."""
    return launch if launch.is_bundled else replace(launch, pad=False)


def store_suggestions(path: Path, target: Target, suggestions: Iterable[tuple[Launch, Suggestion]]) -> Stored:
    """An earlier suggestion is replaced, or removed if its kernel no longer qualifies. Other entries stay."""
    owner, left_out, entries = target_id(target), {}, {}
    for launch, suggestion in suggestions:
        # The proof must hold whichever macros the target's driver defines, so no driver is asked.
        safety = SizeSafety(launch, None)
        if reason := _why_left_out(safety, suggestion, target):
            left_out[launch.config_id] = reason
        else:
            entries[launch.config_id] = _entry(safety, suggestion)
    with editing(path) as table:
        held: Mapping[str, Entry] = dict(table.entries(owner))
        for config_id in (*left_out, *entries):
            if config_id in held and held[config_id].origin != "suggested":
                left_out[config_id] = f"its {held[config_id].origin} entry for {owner} stays"
            elif config_id in left_out:
                remove_entry(table, owner, config_id)
            else:
                table.put(owner, entries[config_id])
        refuted = withdraw_refuted(table)
    left_out |= {each: refuted[owner, each] for each in entries if (owner, each) in refuted}
    return Stored(len(entries.keys() - left_out.keys()), left_out)


def _why_left_out(safety: SizeSafety, suggestion: Suggestion, target: Target) -> str | None:
    launch, lws, limits = safety.launch, suggestion.lws, typical_limits(target)
    if launch.is_bundled:
        return None
    if not launch.is_vouched and (reason := _why_unproved(safety, target)):
        return reason
    if suggestion.rule == "kept":
        return suggestion.reason
    if not is_legal(lws, suggestion.global_size, replace(limits, edges="divide")):
        return f"a device of this target may refuse the size {format_size(lws)}"
    # A driver that allows a smaller last group would do far better by itself.
    if lws and 2 * prod(lws) <= min(limits.preferred_multiple, prod(launch.global_size)):
        return f"its size, {format_size(lws)}, would leave most SIMD lanes idle; tune it on a device"
    return None


def _why_unproved(safety: SizeSafety, target: Target) -> str | None:
    launch, kernel = safety.launch, safety.kernel(safety.launch.macros)
    if safety.basis(launch.macros) != "proved":
        pin = safety.why_pinned()
        return pin.sentence if pin else "it has only one size to choose from"
    if kernel is None or not kernel.holds_for_any_driver:
        return "its proof rests on macros that another driver may define otherwise"
    if hazard := _unprobed_hazard(safety, target):
        remedy = "vouch with --any-size" if launch.program_keys else "give rtol or atol in the launch file"
        return f"{hazard}, which some drivers round otherwise at another size. To allow that, {remedy}"
    if obstacle := read_races(launch, launch.macros).obstacle:
        how = "--any-size" if launch.program_keys else "any_size = true"
        return f"it may have a data race, since {obstacle}. Tune it on a device, or vouch with {how}"
    return None


def _unprobed_hazard(safety: SizeSafety, target: Target) -> Hazard | None:
    if not safety.launch.tolerance_in_force.is_exact:
        return None
    steady = frozenset() if target.is_cpu else _STEADY_ON_A_GPU
    hazards = safety.data_flow(safety.launch.macros).hazards
    return min((hazard for hazard in hazards if hazard.operation not in steady), default=None)


def _entry(safety: SizeSafety, suggestion: Suggestion) -> Entry:
    launch = safety.launch
    is_proved = not (launch.is_vouched or launch.is_bundled)
    needed = read_races(launch, launch.macros).scalars if is_proved else ()
    return structs.replace(
        untimed_entry(safety, launch.at(suggestion.lws), suggestion.global_size),
        pad=launch.pad,
        local_bytes=launch.local_bytes_for(suggestion.lws),
        origin="suggested",
        notes=(f"{suggestion.rule} ({suggestion.origin})",),
        safety="proved" if is_proved else "vouched",
        scalars={
            place: value for place, value in safety.assumed_scalars(launch.macros).items() if place in needed
        },
        needs_given_size=bool(launch.program_keys),
    )
