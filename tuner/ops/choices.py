"""Where a step's size and variant come from: the table, a tuned neighbour, the heuristics or the driver."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tuner.heuristics import Proposal, Subject, known_tiles, propose, typical_limits
from tuner.model.device import Device
from tuner.model.sizes import Limits, Size
from tuner.model.target import Target
from tuner.ops.kernel_cache import KernelCache
from tuner.ops.plan import Step, Variant, is_tiled
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.decide import Call, decide
from tuner.table.offers import Offer
from tuner.table.shapes import NearestEntry, nearest_entries

Origin = Literal["table", "stale", "same-model", "borrowed", "suggested", "heuristic", "driver"]


@dataclass(frozen=True)
class Option:
    lws: Size | None
    variant: Variant
    source: Origin
    detail: str = ""
    reason: str = ""
    """Why the options before it were passed over."""
    batch_modifier: int = 0


def choose(
    step: Step,
    kernels: KernelCache,
    offers: Sequence[Offer] | None,
    target: Target,
    refusals: Mapping[Origin, str],
) -> Option:
    """The first option whose source the driver has not refused. `offers` is None without a table."""
    reasons = []
    for option in _options(step, kernels, offers, target):
        if isinstance(option, str):
            reasons.append(option)
        elif option.source in refusals:
            reasons.append(refusals[option.source])
        else:
            return replace(option, reason="; ".join(reasons))
    raise AssertionError("a refusal of the driver's own size is an error, and is never recorded")


def _options(
    step: Step, kernels: KernelCache, offers: Sequence[Offer] | None, target: Target
) -> Iterator[Option | str]:
    """Options, best first, and the reasons for missing ones. Nothing is built until it is reached."""
    entries = offers[0].entries if offers else {}
    if offers is None:
        yield "there is no table"
    elif step.config_id not in entries:
        yield f"the table has no entry for it on {kernels.device.id}"
    holding = [offer for offer in offers or () if step.config_id in offer.entries]
    yield from (_stored(step, kernels, offer, target) for offer in holding if offer.origin != "suggested")
    nearest = find_nearest(step, entries, kernels) if entries else None
    # On a GPU a near neighbour beat the fitted rules and a far one lost: see benchmarks/borrowing.py.
    if nearest and nearest.is_near:
        yield borrow(step, kernels, nearest.entry)
    yield from (_stored(step, kernels, offer, target) for offer in holding if offer.origin == "suggested")
    variant, proposal = suggest(step, kernels, target)
    if nearest and not nearest.is_near and proposal.origin in ("compiled", "reasoned"):
        yield borrow(step, kernels, nearest.entry)
    if proposal.lws is not None:
        yield Option(proposal.lws, variant, "heuristic", f"{proposal.rule} ({proposal.origin})")
    yield Option(None, variant, "driver")


def _call(variant: Variant, limits: Limits, device: Device) -> Call:
    """Every bundled kernel guards its edges and is right at any size."""
    return Call(
        variant.global_size,
        limits,
        any_size=True,
        driver_version=device.driver_version,
        batch_unit=device.batch_unit,
    )


def _has_key_of(step: Step, entry: Entry) -> bool:
    return entry.is_for(step.kernel, step.source_hash, {})


def _stored(step: Step, kernels: KernelCache, offer: Offer, target: Target) -> Option | str:
    entry = offer.entries[step.config_id]
    if entry.macros:
        variant = _variant_of(entry, step)
    else:
        # It was imported from a file of bare sizes, and made for a launch of three axes.
        variant = next(each for each in step.variants(target) if is_tiled(each.macros))
    if variant is None:
        return f"the entry's macros, {entry.macros}, are no variant of this kernel"
    try:
        call = _call(variant, kernels.get(step, variant).limits, kernels.device)
    except TunerError as error:
        return f"the entry's variant does not build: {error}"
    decision = decide([entry] if _has_key_of(step, entry) else [], call)
    if not decision.is_hit:
        return decision.reason
    if not offer.is_own:
        return Option(decision.lws, variant, offer.origin, offer.remark)
    if decision.origin == "stale":
        return Option(decision.lws, variant, "stale", decision.reason, "", decision.batch_modifier)
    return Option(decision.lws, variant, "table", entry.origin, "", decision.batch_modifier)


def find_nearest(step: Step, entries: Mapping[str, Entry], kernels: KernelCache) -> NearestEntry | None:
    # Some kernels serve both layouts, but the best size for one can be five times slower for the other.
    layout = f"_{step.traits['layout']}_" if "layout" in step.traits else ""
    others = [
        entry
        for entry in entries.values()
        if _has_key_of(step, entry) and layout in entry.config_id and entry.config_id != step.config_id
    ]
    # The device's limits will do for ranking, so that only the chosen variant is built.
    limits = kernels.device.widest_limits
    # Global sizes compare only within a variant, since each variant divides the outputs differently.
    pairs = (
        (entry, _call(variant, limits, kernels.device))
        for variant in _known_variants(step)
        for entry in others
        if entry.macros == variant.macros
    )
    return next(nearest_entries(pairs), None)


def borrow(step: Step, kernels: KernelCache, entry: Entry) -> Option:
    variant = _variant_of(entry, step)
    assert variant is not None
    call = _call(variant, kernels.get(step, variant).limits, kernels.device)
    (nearest,) = nearest_entries([(entry, call)])
    return Option(nearest.lws, variant, "borrowed", f"from {entry.config_id}")


def suggest(step: Step, kernels: KernelCache | None, target: Target) -> tuple[Variant, Proposal]:
    """The heuristics' pick, within the built kernel's limits or, with no device, typical ones."""
    variant = step.variants(target)[0]
    limits = kernels.get(step, variant).limits if kernels else typical_limits(target)
    return variant, propose(target, Subject(step.kernel, variant.global_size, step.all_traits), limits)[0]


def _known_variants(step: Step) -> list[Variant]:
    """Any target's variant will do: the table may have been tuned with another `--target`."""
    return [step.variant(tile) for tile in known_tiles(step.kernel, step.all_traits)]


def _variant_of(entry: Entry, step: Step) -> Variant | None:
    return next((variant for variant in _known_variants(step) if variant.macros == entry.macros), None)
