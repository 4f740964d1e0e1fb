"""What the heuristics say of a Launch: the search's start, and the answer where nothing is timed."""

from dataclasses import dataclass, replace
from math import prod

from tuner.clsource import read_pattern
from tuner.heuristics import Proposal, Subject, propose, typical_limits, uses_patterns
from tuner.heuristics.rules import fills_warps
from tuner.measure.worker import Worker
from tuner.model.config import MacroValues
from tuner.model.options import Macros
from tuner.model.sizes import Size, format_size, is_legal, round_up
from tuner.model.target import Target
from tuner.search import Space
from tuner.search.grid import Grid, nearest_size, sizes_within
from tuner.support.errors import TunerError
from tuner.tuning.safety import SizeSafety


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
    stored: bool | None = None
    """None where no table was given."""


def subject_of(safety: SizeSafety, macros: MacroValues, grid: Grid, target: Target) -> Subject:
    launch = safety.launch
    is_read = uses_patterns(target) and grid.has_choice and not launch.is_bundled
    pattern = read_pattern(launch, macros, safety.driver) if is_read else None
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


def suggest(safety: SizeSafety, target: Target, worker: Worker | None) -> Suggestion:
    """For the first variant. With no worker to build it, the target's usual limits are assumed."""
    launch = safety.launch
    safety.check_arguments()
    required = _required_size(safety)
    if required and prod(required[len(launch.global_size) :]) > 1:
        raise TunerError(f"the kernel requires {format_size(required)}, and the launch has fewer axes")
    own = worker.built_grid(launch) if worker else _assumed_grid(safety, target)
    space = Space(launch.config_id, launch.at(launch.baseline), own, choices=launch.choices, safety=safety)
    grid = space.narrowed(own, launch.macros)
    best, notes = _first_choice(safety, grid, target), [safety.why_unpadded()]
    global_size = launch.global_size_for(launch.at(best.lws))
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
        launch.macros_for(launch.at(best.lws)),
        round_up(global_size, best.lws) if own.limits.edges == "pad" else global_size,
        "; ".join(filter(None, (best.reason, *notes))),
    )


def _first_choice(safety: SizeSafety, grid: Grid, target: Target) -> Proposal:
    launch = safety.launch
    if target.is_cpu and grid.has_choice and _uses_own_group(safety) and launch.baseline:
        # The rules there ask for long rows, and each barrier then costs a pass over the whole row.
        return Proposal(
            launch.baseline, "kept", "reasoned", "no rule for CPUs covers a kernel that uses its group"
        )
    if grid.has_choice or grid.limits.required:
        subject = subject_of(safety, launch.macros, grid, target)
        for proposal in proposals_within(grid, subject, target):
            if (proposal.lws or grid.default_allowed) and launch.allows(launch.at(proposal.lws)):
                return proposal
    pin = safety.why_pinned()
    reason = pin.sentence if pin else "no other size meets both the restrictions and the limits"
    return Proposal(launch.baseline, "kept", "reasoned", reason)


def _uses_own_group(safety: SizeSafety) -> bool:
    kernel = safety.kernel(safety.launch.macros)
    return kernel is not None and kernel.verdict == "dependent"


def _required_size(safety: SizeSafety) -> Size | None:
    """Where the size is built in by macros, the requirement follows them."""
    kernel = safety.kernel(safety.launch.macros)
    return kernel.required_size if kernel and not safety.launch.local_macros else None


def _assumed_grid(safety: SizeSafety, target: Target) -> Grid:
    launch, required = safety.launch, _required_size(safety)
    limits = replace(
        typical_limits(target),
        edges="pad" if launch.pad else "divide",
        required=required and required[: len(launch.global_size)],
    )
    return Grid(launch.global_size, limits, default_allowed=not launch.local_macros)
