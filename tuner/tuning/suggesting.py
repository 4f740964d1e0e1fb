"""What the heuristics say of a Launch: the search's start, and the answer where nothing is timed."""

from dataclasses import dataclass, replace
from math import prod

from tuner.clsource import read_pattern
from tuner.heuristics import Proposal, Subject, propose, typical_limits, uses_patterns
from tuner.heuristics.rules import fills_warps
from tuner.measure.client import Worker
from tuner.model.options import Macros
from tuner.model.sizes import Size, format_size, is_legal, round_up
from tuner.model.target import Target
from tuner.model.trial import Candidate
from tuner.search.problem import Grid
from tuner.search.space import nearest_size, sizes_within
from tuner.support.errors import TunerError
from tuner.tuning.clearance import Clearance
from tuner.tuning.grids import within_restrictions


@dataclass(frozen=True)
class Suggestion:
    config_id: str
    kernel: str
    global_size: Size
    lws: Size | None
    rule: str
    origin: str
    macros: Macros
    padded_global_size: Size
    """What to enqueue with `lws`."""
    reason: str


def subject_of(clearance: Clearance, variant: int, grid: Grid, target: Target) -> Subject:
    launch = clearance.launch
    is_read = uses_patterns(target) and grid.has_choice and not launch.is_bundled
    pattern = read_pattern(launch, variant, clearance.driver) if is_read else None
    rows = sizes_within(grid)[:, : len(grid.global_size)].tolist() if grid.sizes and grid.has_choice else []
    return Subject(
        launch.kernel, grid.global_size, launch.traits, pattern, frozenset(map(tuple, rows)) or None
    )


def proposals_within(grid: Grid, subject: Subject, target: Target) -> list[Proposal]:
    """Where the owner allows only some sizes, each proposal moves to the nearest of those."""
    proposals = propose(target, subject, grid.limits)
    if not subject.allowed:
        return proposals
    allowed, warp = sizes_within(grid), grid.limits.preferred_multiple
    whole = allowed[allowed.prod(axis=1) % warp == 0]

    def nearest(lws: Size) -> Size:
        return nearest_size(lws, whole if len(whole) and fills_warps(lws, warp) else allowed)

    return [each.fitted_to(each.lws and nearest(each.lws)) for each in proposals]


def suggest(clearance: Clearance, target: Target, worker: Worker | None) -> Suggestion:
    """For the first variant. With no worker to build it, the target's usual limits are assumed."""
    launch = clearance.launch
    clearance.check_arguments()
    required = _required_size(clearance)
    if required and prod(required[len(launch.global_size) :]) > 1:
        raise TunerError(f"the kernel requires {format_size(required)}, and the launch has fewer axes")
    own = worker.built_grid(launch) if worker else _assumed_grid(clearance, target)
    grid = within_restrictions(launch, clearance.restrict(own, 0), 0)
    best, notes = _first_choice(clearance, grid, target), [clearance.why_unpadded()]
    global_size = launch.global_size_for(Candidate(best.lws))
    limits = replace(own.limits, required=None)
    if not worker and not is_legal(best.lws, global_size, limits):
        # The limits are only assumed, and the size is the owner's.
        notes.append(f"it may be refused, since on this target {limits}")
    return Suggestion(
        launch.config_id,
        launch.kernel,
        global_size,
        best.lws,
        best.rule,
        best.origin,
        launch.macros_for(0, best.lws),
        round_up(global_size, best.lws) if own.limits.edges == "pad" else global_size,
        "; ".join(filter(None, (best.reason, *notes))),
    )


def _first_choice(clearance: Clearance, grid: Grid, target: Target) -> Proposal:
    launch = clearance.launch
    if target.is_cpu and grid.has_choice and _uses_own_group(clearance) and launch.baseline:
        # The rules there ask for long rows, and each barrier then costs a pass over the whole row.
        return Proposal(
            launch.baseline, "kept", "reasoned", "no rule for CPUs covers a kernel that uses its group"
        )
    if grid.has_choice or grid.limits.required:
        subject = subject_of(clearance, 0, grid, target)
        for proposal in proposals_within(grid, subject, target):
            if (proposal.lws or grid.default_allowed) and launch.allows(Candidate(proposal.lws)):
                return proposal
    reason = clearance.why_pinned() or "no other size meets both the restrictions and the limits"
    return Proposal(launch.baseline, "kept", "reasoned", reason)


def _uses_own_group(clearance: Clearance) -> bool:
    kernel = clearance.kernel(0)
    return kernel is not None and kernel.verdict == "dependent"


def _required_size(clearance: Clearance) -> Size | None:
    """Where the size is built in by macros, the requirement follows them."""
    kernel = clearance.kernel(0)
    return kernel.required_size if kernel and not clearance.launch.local_macros else None


def _assumed_grid(clearance: Clearance, target: Target) -> Grid:
    launch, required = clearance.launch, _required_size(clearance)
    limits = replace(
        typical_limits(target),
        edges="pad" if launch.pad else "divide",
        required=required and required[: len(launch.global_size)],
    )
    return Grid(launch.global_size, limits, default_allowed=not launch.local_macros)
