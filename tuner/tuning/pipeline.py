"""The one function that tunes a Launch, whatever made it and wherever it runs."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median

from msgspec.structs import replace as changed

from tuner.clsource import DriverMacros
from tuner.measure.client import Worker, WorkerTimer
from tuner.measure.setup import Request
from tuner.model.arguments import ScalarArg
from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.sizes import divides
from tuner.model.target import Target
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Candidate, Failure, Kept, Trial
from tuner.search import search
from tuner.search.budget import Budget
from tuner.search.problem import Comparison, Effort, Grid, Neighbour, Outcome, Problem
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.actions import takes_any_given_size
from tuner.table.entry import BATCH_UNIT
from tuner.table.trials import TrialLog
from tuner.tuning.clearance import Clearance
from tuner.tuning.grids import Grids
from tuner.tuning.reads import ReadsCheck
from tuner.tuning.retiming import Retimer, differing_scalars
from tuner.tuning.rewriting import RewriteJob, find_rewrite
from tuner.tuning.rounding import RoundingProbe
from tuner.tuning.suggesting import proposals_within, subject_of

_BASELINE_SAMPLES = 5
_STEADY_S = 0.02
"""One sample of a launch this long tells its time well enough, where nothing competes with it."""
LAUNCHES_FOR_A_SEARCH = 20
"""The fewest, of a slow kernel: to set it up, to try a size or two, to check one and to confirm it."""
_SHARE_BEFORE_RETIMING = 0.85
_PLAIN_SHARE = 0.5
"""Of the budget, where rewrites are to follow. What the sizes leave unused goes to them too."""
_OFFERED_RTOL = 1e-3
"""Wide enough for a long sum in another order, and for a `native_` function."""
_NOTABLE_GAIN = 1.05


@dataclass(frozen=True)
class Job:
    launch: Launch
    effort: Effort
    target: Target | None = None
    """Overrides the device's own classification."""
    timeout_s: float | None = None
    similar: tuple[Entry, ...] = ()
    """Other shapes of the same kernel, nearest first."""
    lost: tuple[Trial, ...] = ()
    """Sizes that hung or crashed in an earlier run."""
    other_shapes: tuple[Launch, ...] | None = None
    """For the launch whose size may be lent to its kernel's other shapes, those that were captured."""


@dataclass(frozen=True)
class Tuned:
    entry: Entry
    log: TrialLog
    wall_s: float
    build_s: float
    """The part of `wall_s` that went into building programs."""
    others: tuple["Tuned", ...] = ()
    """For further sets of scalars, where they want other sizes."""

    @property
    def got_no_time(self) -> bool:
        """Nothing but the baseline was timed, so the entry says nothing."""
        return self.entry.kept == "budget" and len(self.log.trials) <= 1 and not self.log.rewrites


def tune_launch(
    worker: Worker,
    job: Job,
    on_loss: Callable[[TrialLog], None] = lambda _: None,
    on_trial: Callable[[Trial], None] = lambda _: None,
) -> Tuned:
    """`on_loss` gets the record so far after each hang or crash, so that no later run repeats it.

    `on_trial` hears of each candidate's first sample. Its variant is a place in the launch's.
    """
    launch, budget = job.launch, Budget(job.effort.budget_s)
    if not launch.program_keys:
        return _tune_inputs(worker, job, on_loss, on_trial)

    def tune(part: Launch, share: float) -> Tuned:
        effort = replace(job.effort, budget_s=budget.left_s and share * budget.left_s)
        return _tune_inputs(worker, replace(job, launch=part, effort=effort), on_loss, on_trial)

    has_more = launch.more_inputs or job.other_shapes is not None
    tuned, clearance = tune(launch, _SHARE_BEFORE_RETIMING if has_more else 1), clear(worker, launch)
    entry, retimer = (
        tuned.entry,
        Retimer(worker, request_for(clearance, job.effort.seed, job.timeout_s), budget),
    )
    is_searched = entry.rewrite or entry.batch_modifier or entry.kept in (None, "tie")
    if is_searched and (groups := retimer.groups_that_disagree(entry)):
        parts = []
        for number, group in enumerate(groups):
            group = replace(
                group, config_id=f"{launch.config_id}_{number + 1}" if number else launch.config_id
            )
            part = tune(group, 1 / (len(groups) - number)) if number else tuned
            scalars = {
                at: arg.data.hex()
                for at in differing_scalars(launch)
                if isinstance(arg := group.inputs.args[at], ScalarArg)
            }
            parts.append(
                replace(part, entry=changed(part.entry, scalars=scalars, occurrences=group.occurrences))
            )
        tuned = replace(parts[0], others=tuple(part for part in parts[1:] if not part.got_no_time))
    elif (
        job.other_shapes is not None
        and takes_any_given_size(entry)
        and entry.lws not in (None, launch.baseline)
    ):
        may_shrink = not (kernel := clearance.kernel(0)) or not kernel.reads_global_size
        shapes = retimer.shapes_served(entry, job.other_shapes, may_shrink=may_shrink)
        tuned = replace(tuned, entry=changed(entry, shapes=shapes))
    return replace(tuned, wall_s=budget.spent_s)


def _tune_inputs(
    worker: Worker, job: Job, on_loss: Callable[[TrialLog], None], on_trial: Callable[[Trial], None]
) -> Tuned:
    """Times the first set of inputs, and checks them all."""
    began_s = time.monotonic()
    launch, device = job.launch, worker.device
    log = TrialLog(
        device.id,
        launch.config_id,
        launch.source_hash,
        device.driver_version,
        (),
        Candidate(launch.baseline),
        job.lost,
    )

    def remember(candidate: Candidate, failure: Failure) -> None:
        nonlocal log
        log = replace(log, trials=(*log.trials, Trial(candidate, failure=failure)))
        on_loss(log.with_variants_from(launch))

    def effort_left(share: float) -> Effort:
        if job.effort.budget_s is None:
            return job.effort
        spent_s = time.monotonic() - began_s
        return replace(job.effort, budget_s=max(0.0, share * job.effort.budget_s - spent_s))

    if launch.rewrite:
        worker.keep_builders()
    clearance, target = clear(worker, launch), job.target or device.target
    request = request_for(clearance, job.effort.seed, job.timeout_s)
    plain_share = _PLAIN_SHARE if launch.rewrite else 1.0
    with worker.timer(request, remember) as timer:
        heuristic, reads = None, ReadsCheck(clearance, timer)
        if (outcome := _unsearched(timer, clearance, effort_left(plain_share).budget_s)) is None:
            problem = _problem(replace(job, effort=effort_left(plain_share)), timer, clearance, target)
            outcome = search(replace(problem, last_check=reads), timer, effort_left(plain_share), on_trial)
            outcome, heuristic = _explained(outcome, clearance, problem), next(iter(problem.proposals), None)
        reads.check_if_chosen_by_us(outcome.winner.unmodified)
        entry = _entry(clearance, device, timer, outcome, reads)
        log = replace(
            log,
            baseline=timer.setup.baseline,
            trials=(*job.lost, *outcome.trials),
            heuristic=heuristic,
            winner=outcome.winner,
        )
        build_s = timer.spent.build_s
    is_held_back = entry.kept == "rounding"
    if launch.rewrite:
        found = find_rewrite(
            worker, RewriteJob(clearance, outcome, request, effort_left(1.0), target, on_trial)
        )
        entry, log = found.added_to(entry), replace(log, rewrites=found.trials)
        build_s += found.spent.build_s
        is_held_back |= found.is_held_back
    if is_held_back:
        entry = _with_forgone_gain(entry, worker, replace(job, effort=effort_left(1.0)), clearance)
    return Tuned(entry, log.with_variants_from(launch), time.monotonic() - began_s, build_s)


def _with_forgone_gain(entry: Entry, worker: Worker, job: Job, clearance: Clearance) -> Entry:
    """Tunes quickly as if a tolerance were given, only to say what one would gain."""
    launch = replace(job.launch, tolerance=Tolerance(_OFFERED_RTOL, 0))
    quick = replace(job, launch=launch, effort=replace(job.effort, mode="rapid", storage=None))
    try:
        speedup = _tune_inputs(worker, quick, lambda _: None, lambda _: None).entry.speedup or 1
    except TunerError:
        return entry
    if speedup < _NOTABLE_GAIN * (entry.speedup or 1):
        return entry
    note = f"with {clearance.how_to_tolerate(_OFFERED_RTOL)} it would be {speedup:.2f}x faster"
    return changed(entry, speedup_with_tolerance=round(speedup, 2), notes=(*entry.notes, note))


def driver_macros(worker: Worker) -> DriverMacros:
    return DriverMacros(worker.device, worker.evaluate)


def clear(worker: Worker, launch: Launch) -> Clearance:
    driver = driver_macros(worker)
    return Clearance(launch, driver, RoundingProbe(worker, driver))


def request_for(clearance: Clearance, seed: int = 0, timeout_s: float | None = None) -> Request:
    """Raises `TunerError` for arguments that do not suit the kernel, which not every driver would notice."""
    clearance.check_arguments()
    read_only, uses = clearance.unwritten_arguments(), clearance.argument_uses()
    return Request(clearance.launch, seed, timeout_s, read_only, clearance.is_proved, uses)


def total_cost_ns(worker: Worker, job: Job) -> float:
    """What all occurrences of the launch take today; 0 if it cannot run, which tuning will report."""
    try:
        with worker.timer(Request(job.launch, job.effort.seed, job.timeout_s)) as timer:
            return _baseline_time_ns(timer) * job.launch.occurrences
    except TunerError:
        return 0.0


def _unsearched(timer: WorkerTimer, clearance: Clearance, budget_s: float | None) -> Outcome | None:
    """The outcome, where no search could change it."""
    if doubt := timer.setup.unverifiable:
        return _baseline_alone(timer, "unverifiable", doubt.reason)
    # No result rests on the batch modifier, so it is searched even where the size must stay.
    has_more = len(clearance.launch.variants) > 1 or timer.setup.batch_unit
    is_alone = not has_more and not timer.setup.grid.limits.required
    if is_alone and _has_other_sizes(clearance.launch) and (pin := clearance.why_pinned()):
        return _baseline_alone(timer, "rounding" if clearance.rounding_obstacle(0) else "unproved", pin)
    if budget_s is not None and budget_s < (needed_s := LAUNCHES_FOR_A_SEARCH * timer.setup.launch_s):
        return _baseline_alone(timer, "budget", f"a search of its sizes needs at least {needed_s:.2g} s")
    if disagreement := _self_disagreement(timer, clearance.launch):
        return _baseline_alone(timer, "unverifiable", disagreement)
    return None


def _problem(job: Job, timer: WorkerTimer, clearance: Clearance, target: Target) -> Problem:
    launch, baseline = job.launch, timer.setup.baseline
    offered = Grids(clearance, timer, every_size=job.effort.mode == "exhaustive")
    grids = {0: offered.first()} if offered.are_many else offered.all(job.effort.budget_s)
    return Problem(
        name=launch.config_id,
        grids=grids,
        baseline=baseline,
        proposals=()
        if offered.are_many
        else tuple(filter(launch.allows, _proposals(clearance, grids, target))),
        neighbours=tuple(_neighbours(job)),
        excluded=frozenset(trial.candidate for trial in job.lost) - {baseline},
        choices=launch.choices,
        unbuilt=offered if offered.are_many else None,
        builds_each_size=bool(launch.local_macros),
        has_referee=bool(launch.answer or launch.check),
        batch_unit=timer.setup.batch_unit,
        samples_per_trip=timer.samples_per_trip,
    )


def _has_other_sizes(launch: Launch) -> bool:
    return not (launch.choices and launch.choices.local_sizes == (launch.baseline,))


def _explained(outcome: Outcome, clearance: Clearance, problem: Problem) -> Outcome:
    """With what the search could not know of why it had no more sizes."""
    pin = clearance.why_pinned() if _has_other_sizes(clearance.launch) else None
    if outcome.kept == "unproved" and not pin:
        return replace(outcome, kept="required")
    if outcome.kept == "unproved" and clearance.rounding_obstacle(0):
        outcome = replace(outcome, kept="rounding")
    if pin and (
        outcome.kept == "required" or any(t.candidate.lws != outcome.winner.lws for t in outcome.trials)
    ):
        return outcome
    tuned = "the batch modifier was" if problem.batch_unit and not problem.has_variants else "the macros were"
    limit = f"only {tuned} tuned: {pin}" if pin else clearance.why_unpadded()
    return replace(outcome, notes=(*outcome.notes, limit)) if limit else outcome


def _proposals(clearance: Clearance, grids: Mapping[int, Grid], target: Target) -> Iterator[Candidate]:
    """All that the heuristics say of the first variant, then their first choice for each other one."""
    for variant, grid in grids.items():
        proposals = proposals_within(grid, subject_of(clearance, variant, grid, target), target)
        yield from (Candidate(proposal.lws, variant) for proposal in proposals[: 1 if variant else None])


def _neighbours(job: Job) -> Iterator[Neighbour]:
    for entry in job.similar:
        variant = job.launch.variant_with(entry.macros)
        if variant is not None and entry.global_size is not None:
            yield Neighbour(entry.global_size, Candidate(entry.lws, variant))


def _self_disagreement(timer: WorkerTimer, launch: Launch) -> str | None:
    failure = timer.check(timer.setup.baseline)
    if failure is None:
        return None
    if failure.kind != "wrong":
        raise TunerError(f"the baseline itself failed: {failure.reason}")
    if launch.answer or launch.check:
        raise TunerError(f"the baseline is wrong on some runs: {failure.reason}")
    return f"it disagrees with itself from run to run ({failure.reason})"


def _baseline_samples(timer: WorkerTimer) -> int:
    return _BASELINE_SAMPLES if timer.setup.launch_s < _STEADY_S else 1


def _baseline_time_ns(timer: WorkerTimer) -> float:
    times_ns = []
    for sample in timer.samples([timer.setup.baseline] * _baseline_samples(timer)):
        if isinstance(sample, Failure):
            raise TunerError(f"the baseline itself failed: {sample.reason}")
        times_ns.append(sample)
    return median(times_ns)


def _baseline_alone(timer: WorkerTimer, kept: Kept, reason: str) -> Outcome:
    baseline, time_ns, samples = timer.setup.baseline, _baseline_time_ns(timer), _baseline_samples(timer)
    comparison = Comparison(time_ns, time_ns, samples, (1.0, 1.0))
    trials = (Trial(baseline, time_ns, samples),)
    return Outcome(baseline, comparison, trials, (f"the baseline stays: {reason}",), kept)


def _entry(
    clearance: Clearance, device: Device, timer: WorkerTimer, outcome: Outcome, reads: ReadsCheck
) -> Entry:
    launch = clearance.launch
    winner, comparison = outcome.winner.unmodified, outcome.comparison
    grid = timer.setup.grid if winner == timer.setup.baseline else timer.grid_for(winner)
    if isinstance(grid, Failure):
        raise TunerError(f"the winner no longer builds: {grid.reason}")
    choices = launch.choices
    notes = (
        choices.baseline_note if choices else None,
        *outcome.notes,
        reads.note(winner),
        timer.clock_note(),
    )
    kernel, tolerance = clearance.kernel(winner.variant), launch.tolerance_in_force
    is_padded = launch.pad and winner.lws is not None and not divides(winner.lws, grid.global_size)
    follows_size = bool(launch.local_macros) or any(arg.bytes_per_item for arg in launch.local_args)
    follows_size |= bool(choices and choices.limits_size)
    return Entry(
        config_id=launch.config_id,
        lws=winner.lws,
        kernel=launch.kernel,
        global_size=grid.global_size,
        global_offset=launch.inputs.global_offset,
        pad=is_padded or clearance.may_pad(winner.variant),
        macros=launch.macros_for(winner.variant, winner.lws),
        local_bytes=launch.local_bytes_for(winner.lws or (grid.limits.max_items,)),
        baseline_lws=launch.baseline,
        time_ns=round(comparison.time_ns, 1),
        baseline_time_ns=round(comparison.baseline_time_ns, 1),
        interval=(round(comparison.interval[0], 3), round(comparison.interval[1], 3)),
        samples=comparison.samples,
        launches=timer.spent.launches,
        check_launches=timer.spent.check_launches,
        occurrences=launch.occurrences,
        driver_version=device.driver_version,
        source_hash=launch.source_hash,
        setup_hash=launch.setup_hash,
        program_keys=launch.program_keys,
        wbsm=outcome.winner.batch_modifier or None,
        extensions={BATCH_UNIT: device.batch_unit} if device.batch_unit else {},
        notes=tuple(map(clearance.with_argument_names, filter(None, notes))),
        safety=clearance.safety(winner.variant),
        verdict=kernel.verdict if kernel else None,
        kept=outcome.kept,
        saw_wrong=outcome.saw_wrong,
        headers=dict(launch.headers),
        scalars=clearance.assumed_scalars(winner.variant) if is_padded else {},
        tied=follows_size and winner.lws is not None,
        local_macros=launch.local_macros,
        driver_bound=clearance.is_driver_bound(winner.variant, device),
        needs_given_size=bool(clearance.rounding_obstacle(winner.variant)),
        tolerance=tolerance.bounds
        if not tolerance.is_exact and (not kernel or clearance.may_round(winner.variant))
        else None,
        reads_checked=reads.was_checked(winner),
    )
