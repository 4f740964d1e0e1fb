"""Where a call's size and variant come from: the table, a tuned neighbour, the heuristics or the driver."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from tuner.heuristics import Proposal, Subject, known_tiles, propose, typical_limits
from tuner.model.launch import Variant
from tuner.model.sizes import Size, format_size, is_legal, make_legal
from tuner.model.target import Target
from tuner.ops.kernel_cache import KernelCache
from tuner.ops.plan import Step
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.neighbours import distance, nearest

Origin = Literal["table", "stale", "borrowed", "heuristic", "driver"]


@dataclass(frozen=True)
class Option:
    lws: Size | None
    variant: Variant
    source: Origin
    detail: str = ""
    reason: str = ""
    """Why the options before it were passed over."""


def choose(
    step: Step,
    kernels: KernelCache,
    entries: Mapping[str, Entry] | None,
    target: Target,
    refusals: Mapping[Origin, str],
) -> Option:
    """The first option whose source the driver has not refused. `entries` is None without a table."""
    reasons = []
    for option in _options(step, kernels, entries, target):
        if isinstance(option, str):
            reasons.append(option)
        elif option.source in refusals:
            reasons.append(refusals[option.source])
        else:
            return replace(option, reason="; ".join(reasons))
    raise AssertionError("a refusal of the driver's own size is an error, and is never recorded")


def _options(
    step: Step, kernels: KernelCache, entries: Mapping[str, Entry] | None, target: Target
) -> Iterator[Option | str]:
    """Options, best first, and the reasons for missing ones. Nothing is built until it is reached."""
    if entries is None:
        yield "there is no table"
    elif step.config_id not in entries:
        yield f"the table has no entry for it on {kernels.device.id}"
    else:
        yield _stored(step, kernels, entries[step.config_id], target)
    loan = find_loan(step, entries) if entries else None
    # On a GPU a near neighbour beat the fitted rules and a far one lost: see benchmarks/borrowing.py.
    if loan and loan.is_near:
        yield borrow(step, kernels, loan)
    variant, proposal = suggest(step, kernels, target)
    if loan and not loan.is_near and proposal.origin == "reasoned":
        yield borrow(step, kernels, loan)
    if proposal.lws is not None:
        yield Option(proposal.lws, variant, "heuristic", f"{proposal.rule} ({proposal.origin})")
    yield Option(None, variant, "driver")


def _stored(step: Step, kernels: KernelCache, entry: Entry, target: Target) -> Option | str:
    # An entry imported from a file of bare sizes has no hash and no macros.
    if entry.source_hash not in (step.source_hash, ""):
        return "the kernel's source has changed since the entry was tuned"
    variant = _variant_of(entry, step) if entry.macros else step.variants(target)[0]
    if variant is None:
        return f"the entry's macros, {entry.macros}, are no variant of this kernel"
    try:
        limits = kernels.get(step, variant).limits
    except TunerError as error:
        return f"the entry's variant does not build: {error}"
    if not is_legal(entry.lws, variant.global_size, limits):
        return (
            f"the stored size {format_size(entry.lws)} is illegal here: the limits are "
            f"{limits.max_items} work items and {format_size(limits.max_axes)}"
        )
    if entry.driver_version not in (kernels.device.driver_version, ""):
        detail = f"tuned on driver {entry.driver_version}, not {kernels.device.driver_version}"
        return Option(entry.lws, variant, "stale", detail)
    return Option(entry.lws, variant, "table", entry.origin)


@dataclass(frozen=True)
class Loan:
    """A tuned shape of the same kernel, and its variant at the borrower's shape."""

    lender: str
    lws: Size
    tuned_size: Size
    variant: Variant

    @property
    def is_near(self) -> bool:
        """Within one doubling on the first two axes. The third, planes or images, matters little."""
        return distance(self.tuned_size[:2], self.variant.global_size[:2]) <= 1


def find_loan(step: Step, entries: Mapping[str, Entry]) -> Loan | None:
    # Some kernels serve both layouts, but the best size for one can be five times slower for the other.
    layout = f"_{step.traits['layout']}_" if "layout" in step.traits else ""
    others = [
        entry
        for entry in entries.values()
        if entry.kernel == step.kernel and layout in entry.config_id and entry.config_id != step.config_id
    ]
    loans = []
    # Global sizes compare only within a variant, since each variant divides the outputs differently.
    for variant in map(step.variant, known_tiles(step.kernel, step.all_traits)):
        # That the driver's default won at one shape says nothing about another.
        alike = (entry for entry in others if entry.macros == variant.macros and entry.lws)
        for entry in nearest(alike, step.kernel, step.source_hash, variant.global_size):
            assert entry.lws and entry.global_size
            loans.append(Loan(entry.config_id, entry.lws, entry.global_size, variant))
    return min(
        loans,
        key=lambda loan: (not loan.is_near, distance(loan.tuned_size, loan.variant.global_size), loan.lender),
        default=None,
    )


def borrow(step: Step, kernels: KernelCache, loan: Loan) -> Option:
    lws = make_legal(loan.lws, loan.variant.global_size, kernels.get(step, loan.variant).limits)
    return Option(lws, loan.variant, "borrowed", f"from {loan.lender}")


def suggest(step: Step, kernels: KernelCache | None, target: Target) -> tuple[Variant, Proposal]:
    """The heuristics' pick, within the built kernel's limits or, with no device, typical ones."""
    variant = step.variants(target)[0]
    limits = kernels.get(step, variant).limits if kernels else typical_limits(target)
    return variant, propose(target, Subject(step.kernel, variant.global_size, step.all_traits), limits)[0]


def _variant_of(entry: Entry, step: Step) -> Variant | None:
    """Any target's variant will do: the table may have been tuned with another `--target`."""
    variants = map(step.variant, known_tiles(step.kernel, step.all_traits))
    return next((variant for variant in variants if variant.macros == entry.macros), None)
