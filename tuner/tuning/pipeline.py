"""The one function that tunes a Launch, whatever made it and wherever it runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median

from msgspec.structs import replace as changed

from tuner.measure.evaluator import DeviceEvaluator
from tuner.measure.task import MeasureTask, OutputCheck
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.launch import Launch
from tuner.model.target import Target
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Failure, Trial
from tuner.search import Budget, Effort, Outcome, search
from tuner.search.outcome import Comparison, Reason, unchecked_note
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.trials import TrialLog
from tuner.tuning.entries import notes_of, plain_entry, with_rewrite
from tuner.tuning.plain_space import plain_space
from tuner.tuning.retiming import Retimer, differing_scalars, for_own_scalars
from tuner.tuning.rewriting import RewriteJob, Rewritten, find_rewrite
from tuner.tuning.rewritten_launch import settled_at
from tuner.tuning.safety import SizeSafety
from tuner.tuning.shape_ranges import OtherShape, ShapeRanges, is_one_of_many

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
    check: OutputCheck | None = None
    family: tuple[OtherShape, ...] = ()
    """Its kernel's launches at other shapes, in a program."""
    before_rewrites: Callable[[Entry], Entry] | None = None
    """Gets the entry for the best size as soon as there is one, and may add to it."""
    says_tolerance_gain: bool = True
    is_only_an_estimate: bool = False
    """Its entry will not be kept, and so needs to serve no other call."""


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

    `on_trial` hears of each config's first sample.
    """
    launch, budget = job.launch, Budget(job.effort.budget_s)
    if not launch.program_keys:
        return _tune_inputs(worker, job, on_loss, on_trial)

    def tune(part: Launch, share: float) -> Tuned:
        effort = replace(job.effort, budget_s=budget.left_s and share * budget.left_s)
        return _tune_inputs(worker, replace(job, launch=part, effort=effort), on_loss, on_trial)

    has_more = launch.more_inputs or job.other_shapes is not None
    tuned, safety = tune(launch, _SHARE_BEFORE_RETIMING if has_more else 1), SizeSafety.on(worker, launch)
    entry, retimer = tuned.entry, Retimer(worker, safety.task(job.effort.seed, job.timeout_s), budget)
    is_searched = entry.rewrite or entry.batch_modifier or entry.kept in (None, "tie")
    if is_searched and (groups := retimer.groups_that_disagree(entry)):
        parts = []
        for number, group in enumerate(groups):
            group = replace(
                group, config_id=f"{launch.config_id}_{number + 1}" if number else launch.config_id
            )
            part = tune(group, 1 / (len(groups) - number)) if number else tuned
            parts.append(replace(part, entry=for_own_scalars(part.entry, group, differing_scalars(launch))))
        tuned = replace(parts[0], others=tuple(part for part in parts[1:] if not part.got_no_time))
    elif job.other_shapes is not None and not entry.shapes:
        tuned = replace(tuned, entry=ShapeRanges(retimer, safety, job.other_shapes).for_size(entry))
    return replace(tuned, wall_s=budget.spent_s)


def _tune_inputs(
    worker: Worker, job: Job, on_loss: Callable[[TrialLog], None], on_trial: Callable[[Trial], None]
) -> Tuned:
    """Times the first set of inputs, and checks them all."""
    launch, device, budget = job.launch, worker.device, Budget(job.effort.budget_s)
    baseline = launch.at(launch.baseline)
    log = TrialLog(device.id, launch.config_id, launch.source_hash, device.driver_version, baseline, job.lost)

    def remember(config: Config, failure: Failure) -> None:
        nonlocal log
        log = replace(log, trials=(*log.trials, Trial(config, failure=failure)))
        on_loss(log.with_sizes_from(launch))

    if launch.rewrite:
        worker.keep_builders()
    safety, target = SizeSafety.on(worker, launch), job.target or device.target
    task = safety.task(job.effort.seed, job.timeout_s, job.check)
    with worker.evaluator(task, remember) as evaluator:
        effort = replace(job.effort, samples_per_trip=evaluator.samples_per_trip)
        plain_budget = Budget(budget.left_of(_PLAIN_SHARE if launch.rewrite else 1))
        heuristic = None
        if (outcome := _unsearched(evaluator, safety, plain_budget.left_s)) is None:
            lost, is_sweep = [trial.config for trial in job.lost], effort.mode == "exhaustive"
            space = plain_space(
                safety,
                evaluator,
                target,
                plain_budget,
                similar=job.similar,
                excluded=lost,
                every_size=is_sweep,
            )
            outcome = search(space, evaluator, replace(effort, budget_s=plain_budget.left_s), on_trial)
            heuristic = next(iter(space.proposals), None)
        outcome = _with_later_findings(outcome, safety, evaluator)
        entry, build_s = plain_entry(safety, device, evaluator, outcome), evaluator.spent.build_s
        trials = (*job.lost, *outcome.trials)
        log = replace(
            log, baseline=evaluator.setup.baseline, trials=trials, heuristic=heuristic, winner=outcome.winner
        )
    rewritten = Rewritten()
    if job.before_rewrites:
        entry = job.before_rewrites(changed(entry, notes=notes_of(safety, outcome, rewritten)))
    if launch.rewrite:
        rewritten = find_rewrite(
            worker,
            RewriteJob(
                safety,
                outcome,
                task,
                effort,
                budget,
                target,
                on_trial,
                is_one_of_many=is_one_of_many(launch, job.family),
                seeks_general_forms=not job.is_only_an_estimate,
            ),
        )
        entry, log = with_rewrite(entry, rewritten, safety), replace(log, rewrites=rewritten.trials)
    entry = changed(entry, notes=notes_of(safety, outcome, rewritten))
    if entry.rewrites and not job.is_only_an_estimate:
        entry = _with_ranges(entry, worker, job, settled_at(task, outcome.winner), safety, budget)
    if job.says_tolerance_gain and (outcome.kept == "rounding" or rewritten.is_held_back):
        entry = _with_tolerance_gain(
            entry, worker, replace(job, effort=replace(effort, budget_s=budget.left_s)), safety
        )
    return Tuned(entry, log.with_sizes_from(launch), budget.spent_s, build_s + rewritten.spent.build_s)


def _with_ranges(
    entry: Entry, worker: Worker, job: Job, settled: MeasureTask, safety: SizeSafety, budget: Budget
) -> Entry:
    """At other shapes a rewrite is held against the caller's launch, not against the best size."""
    launch = job.launch
    tolerance = Tolerance(*launch.tolerance_in_force.bounds)
    as_called = replace(
        settled, launch=replace(settled.launch, baseline=launch.baseline, tolerance=tolerance)
    )
    # The range is all that one shape of many is tuned for.
    retimer = Retimer(worker, as_called, Budget(None) if is_one_of_many(launch, job.family) else budget)
    ranges = ShapeRanges(retimer, safety, job.other_shapes or (), job.family)
    entry = ranges.for_rewrite(entry)
    # Idle work items cost time, so the guard is only for shapes that the size cannot be cut to fit.
    return ranges.for_size(entry) if entry.guarded else entry


def _with_later_findings(outcome: Outcome, safety: SizeSafety, evaluator: DeviceEvaluator) -> Outcome:
    choices, unread = safety.launch.choices, None
    # No program has ever run a baseline that the restrictions picked.
    if outcome.winner.unmodified == evaluator.setup.baseline and choices and choices.baseline_note:
        verdict = evaluator.check_reads(evaluator.setup.baseline)
        outcome = replace(outcome, reads_checked=verdict is None)
        unread = unchecked_note(verdict.reason) if verdict else None
    unpadded = safety.why_unpadded() if len(outcome.trials) > 1 else None
    return replace(outcome, notes=(*outcome.notes, *filter(None, (unpadded, unread, evaluator.clock_note()))))


def _with_tolerance_gain(entry: Entry, worker: Worker, job: Job, safety: SizeSafety) -> Entry:
    """Tunes quickly as if a tolerance were given, only to say what one would gain."""
    launch = replace(job.launch, tolerance=Tolerance(_OFFERED_RTOL, 0))
    effort = replace(job.effort, mode="rapid", storage=None)
    quick = replace(job, launch=launch, effort=effort, is_only_an_estimate=True)
    try:
        speedup = _tune_inputs(worker, quick, lambda _: None, lambda _: None).entry.speedup or 1
    except TunerError:
        return entry
    if speedup < _NOTABLE_GAIN * (entry.speedup or 1):
        return entry
    note = f"with {safety.how_to_tolerate(_OFFERED_RTOL)} it would be {speedup:.2f}x faster"
    return changed(entry, speedup_with_tolerance=round(speedup, 2), notes=(*entry.notes, note))


def total_cost_ns(worker: Worker, job: Job) -> float:
    """What all occurrences of the launch take today; 0 if it cannot run, which tuning will report."""
    try:
        with worker.evaluator(
            MeasureTask(job.launch, job.effort.seed, job.timeout_s, check=job.check)
        ) as evaluator:
            return _baseline_time_ns(evaluator) * job.launch.occurrences
    except TunerError:
        return 0.0


def _unsearched(evaluator: DeviceEvaluator, safety: SizeSafety, budget_s: float | None) -> Outcome | None:
    """The outcome, where no search could change it."""
    setup = evaluator.setup
    if setup.unverifiable:
        return _baseline_alone(evaluator, Reason("unverifiable", setup.unverifiable.reason))
    # No result rests on the batch modifier, so it is searched even where the size must stay.
    has_more = safety.launch.has_variants or setup.batch_unit or setup.grid.limits.required
    if not has_more and (pin := safety.why_pinned()):
        return _baseline_alone(evaluator, pin)
    if budget_s is not None and budget_s < (needed_s := LAUNCHES_FOR_A_SEARCH * setup.launch_s):
        return _baseline_alone(
            evaluator, Reason("budget", f"a search of its sizes needs at least {needed_s:.2g} s")
        )
    if disagreement := _self_disagreement(evaluator, safety.launch):
        return _baseline_alone(evaluator, Reason("unverifiable", disagreement))
    return None


def _self_disagreement(evaluator: DeviceEvaluator, launch: Launch) -> str | None:
    failure = evaluator.check(evaluator.setup.baseline)
    if failure is None:
        return None
    if failure.kind != "wrong":
        raise TunerError(f"the baseline itself failed: {failure.reason}")
    if launch.has_oracle:
        raise TunerError(f"the baseline is wrong on some runs: {failure.reason}")
    return f"it disagrees with itself from run to run ({failure.reason})"


def _baseline_samples(evaluator: DeviceEvaluator) -> int:
    return _BASELINE_SAMPLES if evaluator.setup.launch_s < _STEADY_S else 1


def _baseline_time_ns(evaluator: DeviceEvaluator) -> float:
    times_ns = []
    for sample in evaluator.time([evaluator.setup.baseline] * _baseline_samples(evaluator)):
        if isinstance(sample, Failure):
            raise TunerError(f"the baseline itself failed: {sample.reason}")
        times_ns.append(sample)
    return median(times_ns)


def _baseline_alone(evaluator: DeviceEvaluator, reason: Reason) -> Outcome:
    baseline, time_ns, samples = (
        evaluator.setup.baseline,
        _baseline_time_ns(evaluator),
        _baseline_samples(evaluator),
    )
    comparison = Comparison(time_ns, time_ns, samples, (1.0, 1.0))
    trials = (Trial(baseline, time_ns, samples),)
    return Outcome(baseline, comparison, trials, reason)
