"""Where a call's size and variant come from: the table, a tuned neighbour, the heuristics or the driver."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from tuner.errors import TunerError
from tuner.heuristics import Shape, known_tiles, propose
from tuner.launch import Variant
from tuner.ops.plan import Call
from tuner.ops.programs import Programs
from tuner.sizes import Size, format_size, is_legal, make_legal
from tuner.table import Entry
from tuner.table.neighbours import distance, nearest
from tuner.target import Target

Source = Literal["table", "stale", "borrowed", "heuristic", "driver"]


@dataclass(frozen=True)
class Option:
    lws: Size | None
    variant: Variant
    source: Source
    detail: str = ""
    reason: str = ""
    """Why the options before it were passed over."""


def choose(
    call: Call,
    programs: Programs,
    entries: Mapping[str, Entry] | None,
    target: Target,
    refusals: Mapping[Source, str],
) -> Option:
    """The first option whose source the driver has not refused. `entries` is None without a table."""
    reasons = []
    for option in _options(call, programs, entries, target):
        if isinstance(option, str):
            reasons.append(option)
        elif option.source in refusals:
            reasons.append(refusals[option.source])
        else:
            return replace(option, reason="; ".join(reasons))
    raise AssertionError("a refusal of the driver's own size is an error, and is never recorded")


def _options(
    call: Call, programs: Programs, entries: Mapping[str, Entry] | None, target: Target
) -> Iterator[Option | str]:
    """Options, best first, and the reasons for missing ones. Nothing is built until it is reached."""
    if entries is None:
        yield "there is no table"
    elif call.config_id not in entries:
        yield f"the table has no entry for it on {programs.device.id}"
    else:
        yield _stored(call, programs, entries[call.config_id], target)
    if entries and (option := borrowed(call, programs, entries, target)):
        yield option
    option = heuristic(call, programs, target)
    if option.lws is not None:
        yield option
    yield Option(None, option.variant, "driver")


def _stored(call: Call, programs: Programs, entry: Entry, target: Target) -> Option | str:
    # An entry imported from a file of bare sizes has no hash and no macros.
    if entry.source_hash not in (call.source_hash, ""):
        return "the kernel's source has changed since the entry was tuned"
    variant = _variant_of(entry, call) if entry.macros else call.variants(target)[0]
    if variant is None:
        return f"the entry's macros, {entry.macros}, are no variant of this kernel"
    try:
        limits = programs.get(call, variant).limits
    except TunerError as error:
        return f"the entry's variant does not build: {error}"
    if not is_legal(entry.lws, variant.global_size, limits):
        return (
            f"the stored size {format_size(entry.lws)} is illegal here: the limits are "
            f"{limits.max_items} work items and {format_size(limits.max_axes)}"
        )
    if entry.driver_version not in (programs.device.driver_version, ""):
        detail = f"tuned on driver {entry.driver_version}, not {programs.device.driver_version}"
        return Option(entry.lws, variant, "stale", detail)
    return Option(entry.lws, variant, "table", entry.origin)


def borrowed(call: Call, programs: Programs, entries: Mapping[str, Entry], target: Target) -> Option | None:
    """The variant and size of the nearest tuned shape of this kernel, made legal."""
    others = [
        entry
        for entry in entries.values()
        # The driver's default says nothing about another shape.
        if entry.kernel == call.kernel and entry.config_id != call.config_id and entry.lws
    ]
    found: list[tuple[float, str, Size, Variant]] = []
    # Global sizes compare only within a variant, since each variant divides the outputs differently.
    for variant in map(call.variant, known_tiles(call.kernel, call.all_traits)):
        alike = (entry for entry in others if entry.macros == variant.macros)
        for entry in nearest(alike, call.kernel, call.source_hash, variant.global_size):
            assert entry.global_size and entry.lws
            found.append(
                (distance(entry.global_size, variant.global_size), entry.config_id, entry.lws, variant)
            )
    if not found:
        return None
    _, lender, lws, variant = min(found, key=lambda item: item[:2])
    limits = programs.get(call, variant).limits
    return Option(make_legal(lws, variant.global_size, limits), variant, "borrowed", f"from {lender}")


def heuristic(call: Call, programs: Programs, target: Target) -> Option:
    variant = call.variants(target)[0]
    shape = Shape(call.kernel, variant.global_size, call.all_traits)
    proposal = propose(target, shape, programs.get(call, variant).limits)[0]
    return Option(proposal.lws, variant, "heuristic", f"{proposal.rule} ({proposal.origin})")


def _variant_of(entry: Entry, call: Call) -> Variant | None:
    """Any target's variant will do: the table may have been tuned with another `--target`."""
    variants = map(call.variant, known_tiles(call.kernel, call.all_traits))
    return next((variant for variant in variants if variant.macros == entry.macros), None)
