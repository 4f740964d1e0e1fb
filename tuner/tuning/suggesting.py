"""What the heuristics say of a Launch: the search's start, and the answer where nothing is timed."""

from dataclasses import dataclass, replace

from tuner.clsource import read_pattern
from tuner.heuristics import Proposal, Subject, propose, typical_limits, uses_patterns
from tuner.measure.client import Worker
from tuner.model.options import Macros
from tuner.model.sizes import Size, round_up
from tuner.model.target import Target
from tuner.model.trial import Candidate
from tuner.search.problem import Grid
from tuner.search.space import nearest_size, sizes_within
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
    return Subject(launch.kernel, grid.global_size, launch.traits, pattern)


def proposals_within(grid: Grid, subject: Subject, target: Target) -> list[Proposal]:
    """Where the owner allows only some sizes, each proposal moves to the nearest of those."""
    proposals = propose(target, subject, grid.limits)
    if not (grid.sizes and grid.has_choice):
        return proposals
    allowed = sizes_within(grid)
    return [replace(each, lws=each.lws and nearest_size(each.lws, allowed)) for each in proposals]


def suggest(clearance: Clearance, target: Target, worker: Worker | None) -> Suggestion:
    """For the first variant. With no worker to build it, the target's usual limits are assumed."""
    launch = clearance.launch
    clearance.check_arguments()
    own = worker.built_grid(launch) if worker else _assumed_grid(clearance, target)
    grid = within_restrictions(launch, clearance.restrict(own, 0), 0)
    best, notes = _first_choice(clearance, grid, target), (clearance.why_unpadded(),)
    global_size = launch.global_size_for(Candidate(best.lws))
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
    if grid.has_choice or grid.limits.required:
        subject = subject_of(clearance, 0, grid, target)
        for proposal in proposals_within(grid, subject, target):
            if (proposal.lws or grid.default_allowed) and launch.allows(Candidate(proposal.lws)):
                return proposal
    reason = clearance.why_pinned() or "the restrictions allow no other size"
    return Proposal(launch.baseline, "kept", "reasoned", reason)


def _assumed_grid(clearance: Clearance, target: Target) -> Grid:
    launch, kernel = clearance.launch, clearance.kernel(0)
    required = kernel.required_size if kernel and not launch.local_macros else None
    limits = replace(
        typical_limits(target),
        edges="pad" if launch.pad else "divide",
        required=required and required[: len(launch.global_size)],
    )
    return Grid(launch.global_size, limits, default_allowed=not launch.local_macros)
