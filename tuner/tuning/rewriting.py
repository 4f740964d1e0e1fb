"""Takes the search on from the best plain config, into rewrites of the kernel.

It is a search of its own because its reference is another: a rewrite must give that config's very bytes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from msgspec.structs import replace as changed

from tuner.clsource.rewriting import Unrewritable, cut_launch
from tuner.clsource.rewriting.transforms import transformed
from tuner.measure.evaluator import DeviceEvaluator
from tuner.measure.precompiling import compiles_for_each_size
from tuner.measure.task import MeasureTask, Spent
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.hazards import Hazard
from tuner.model.launch import Launch
from tuner.model.sizes import divides, round_up
from tuner.model.target import Target
from tuner.model.trial import Trial
from tuner.search import Budget, Effort, Outcome, Space, search
from tuner.search.comparison import Confirmation
from tuner.search.effort import Mode
from tuner.search.evaluator import Check, run
from tuner.search.outcome import Comparison
from tuner.support.errors import TunerError
from tuner.table import rewrite as stored
from tuner.table.rewrite import Rewrite
from tuner.table.trials import RewriteTrial
from tuner.tuning.coalescing import lines_by_direction
from tuner.tuning.rewrite_space import Allowed, RewriteSpace
from tuner.tuning.rewritten_launch import kernel_source, settled_at
from tuner.tuning.rounding import Change
from tuner.tuning.safety import SizeSafety

MIN_REWRITE_GAIN = 1.03
"""Over the best plain size. A rewrite costs its program a build, and assumes more of each call."""
_ROUNDS = {"rapid": 1, "normal": 3, "exhaustive": 6}
_LAUNCHES_FOR_A_ROUND = 12
"""The fewest of the plain winner: to set up, to time it, and to confirm."""
_SEARCH_SHARE = 0.75
"""Of the time. The rest is for the winner's general form, and the shapes that this serves."""
_UNSTEADY = "its bytes differ from run to run; give rtol or atol"
_NOT_REGROUPED = "; it cannot be regrouped as written, as when its body declares local or constant memory"
_NO_TIME = "there was no time to try rewrites; another run does"


@dataclass(frozen=True)
class Rewritten:
    rewrite: Rewrite | None = None
    gain: Comparison | None = None
    """Over the best plain size."""
    note: str | None = None
    trials: tuple[RewriteTrial, ...] = ()
    spent: Spent = field(default_factory=Spent)
    is_finished: bool = True
    """False if the budget left no time to try any."""
    is_held_back: bool = False
    """Only their rounding kept rewrites, or regrouping, from being tried."""
    guarded: Rewrite | None = None


@dataclass(frozen=True)
class RewriteJob:
    safety: SizeSafety
    plain: Outcome
    task: MeasureTask
    effort: Effort
    budget: Budget
    target: Target
    on_trial: Callable[[Trial], None]
    is_one_of_many: bool = False
    """Its kernel spends most of its time at other shapes."""
    seeks_general_forms: bool = True


def find_rewrite(worker: Worker, job: RewriteJob) -> Rewritten:
    if not (reason := why_not_tried(job.safety, job.plain)) and not job.budget.allows(
        _LAUNCHES_FOR_A_ROUND * job.plain.comparison.time_ns / 1e9
    ):
        return Rewritten(note=_NO_TIME, is_finished=False)
    prepared = Unrewritable(reason) if reason else prepare(job.safety, job.task, job.plain.winner)
    if isinstance(prepared, Unrewritable):
        return _refused(prepared.reason)
    task, allowed = prepared
    if isinstance(allowed, Hazard):
        return replace(
            _refused(f"{allowed}, which this driver may round otherwise in a rewrite"), is_held_back=True
        )
    try:
        with worker.evaluator(task) as evaluator:
            found = _search(job, task, allowed, evaluator)
            return replace(found, spent=evaluator.spent, is_held_back=allowed.is_held_back)
    except TunerError as error:
        # The plain size has been checked already, and is worth keeping.
        return _refused(str(error).splitlines()[0])


def why_not_tried(safety: SizeSafety, plain: Outcome) -> str | None:
    macros = plain.winner.macros
    if (kernel := safety.kernel(macros)) is None:
        return "the bundled operators have variants of their own"
    if kernel.verdict == "unknown":
        return kernel.reason
    if plain.kept == "unverifiable":
        return "its outputs cannot be checked"
    if kernel.depends_on_order and not safety.launch.is_vouched:
        return "a rewrite may run its work items in another order"
    if safety.rounding_obstacle(macros):
        return "that could change its rounding too"
    if plain.saw_wrong and kernel.verdict == "independent":
        if _is_wrong_only_padded(safety.launch, plain):
            return "it does not guard its edges, as pad says; without pad, a rewrite adds the guard"
        return "its result changed with the size, so it may have a race"
    if plain.winner.lws is None and safety.basis(macros) == "neither":
        return "it looks at its group, and the driver might give a rewritten kernel another size"
    return None


def prepare(
    safety: SizeSafety, task: MeasureTask, plain: Config
) -> tuple[MeasureTask, Allowed | Hazard] | Unrewritable:
    """A task that can build rewrites, and those that have a reason to be exact on any data."""
    task, macros = settled_at(task, plain), plain.macros
    launch = task.launch
    assert safety.driver is not None
    if isinstance(parts := cut_launch(launch, safety.driver), Unrewritable):
        return parts
    is_exact = launch.tolerance.is_exact
    made_floats = safety.data_flow(macros).made_floats if is_exact else frozenset()
    has_floats_of_ids = is_exact and safety.data_flow(macros).has_floats_of_ids
    kernel = kernel_source(launch, parts, made_floats, hides_ids=has_floats_of_ids or None in made_floats)
    task, any_size, is_held_back = replace(task, kernel=kernel), safety.basis(macros) != "neither", False
    if parts.needs_its_group:
        # A compiler that knew the original's size may have worked out floats from it, or from a local id.
        knew_size = parts.requires_size or compiles_for_each_size(safety.driver.device)
        is_folded = knew_size and kernel.known.hides_ids
        is_held_back = is_exact and bool(is_folded or safety.moved_by(Change.SIZE, macros))
        any_size = None not in (safety.launch.baseline, plain.lws) and not is_held_back
    allowed = Allowed(
        any_size=any_size,
        any_shape=kernel.known.extents == launch.global_size,
        padding=launch.pad,
        constants=None not in made_floats,
        is_held_back=is_held_back and safety.launch.baseline is not None,
    )
    hazard = safety.moved_by(Change.REWRITE, macros) if is_exact else None
    if hazard and (not parts.can_keep_order or safety.moved_by(Change.ORDERED_REWRITE, macros)):
        return task, hazard
    return task, replace(allowed, keeps_order=bool(hazard))


def stored_form(task: MeasureTask, config: Config, plain_time_ns: float) -> Rewrite:
    assert task.kernel is not None
    kernel, program = transformed(task.kernel, config), task.program_for(config)
    kinds = {"buffer": stored.MEMORY, "image": stored.MEMORY, "sampler": stored.SAMPLER}
    kinds["local memory"] = stored.LOCAL_MEMORY
    tolerance = task.launch.tolerance
    return Rewrite(
        steps=kernel.steps,
        global_size=round_up(program.global_size, config.lws) if program.pads else program.global_size,
        lws=config.lws,
        plain_time_ns=plain_time_ns,
        parameters=tuple(
            kinds.get(each.kind)
            or (each.element[0] if each.element and each.element[1] == 1 else stored.OTHER_VALUE)
            for each in kernel.parts.parameters
        ),
        source=kernel.pieces,
        options=kernel.parts.options,
        scalars={place: data.hex() for place, data in sorted(kernel.assumed_scalars.items())},
        tolerance=None if tolerance.is_exact else tolerance.bounds,
        distinct=tuple(sorted(kernel.assumed_distinct)),
        zero_offset=not kernel.takes_offset,
        wbsm=config.batch_modifier,
        formula=kernel.formula,
        group=kernel.assumed_group,
    )


def _search(job: RewriteJob, task: MeasureTask, allowed: Allowed, evaluator: DeviceEvaluator) -> Rewritten:
    setup, kernel = evaluator.setup, task.kernel
    assert kernel is not None
    plain = replace(setup.baseline, batch_modifier=job.plain.winner.batch_modifier)
    if setup.unverifiable:
        return _refused(setup.unverifiable.reason)
    is_stricter = task.launch.tolerance != job.safety.launch.tolerance_in_force
    is_in_doubt = is_stricter or job.plain.kept == "budget"
    if is_in_doubt and evaluator.check(plain):
        return _refused(_UNSTEADY)
    has_orders = allowed.any_size and kernel.parts.for_any_item is not None
    regroups, rounds = kernel.parts.needs_its_group, _ROUNDS[job.effort.mode]
    lines = lines_by_direction(task.launch, job.safety.driver, regroups=regroups) if has_orders else {}
    rewrites = RewriteSpace(
        kernel, setup, allowed, job.target, rounds, lines, is_one_of_many=job.is_one_of_many
    )
    if not rewrites.around(plain):
        return Rewritten(note="no rewrite suits it")
    grid = rewrites.pinned(plain.lws, setup.grid.global_size)
    name = f"{task.launch.config_id} rewrites"
    space = Space(
        name, plain, grid, {plain.variant: grid}, neighbourhood=rewrites, batch_unit=setup.batch_unit
    )
    # A sweep of padded sizes would never end.
    mode: Mode = "rapid" if job.effort.mode == "rapid" else "normal"
    outcome = search(
        space,
        evaluator,
        replace(job.effort, mode=mode, budget_s=job.budget.left_s and _SEARCH_SHARE * job.budget.left_s),
        job.on_trial,
    )
    trials = tuple(
        RewriteTrial(
            transformed(kernel, c).steps, c.lws, each.time_ns, each.samples, each.failure, c.batch_modifier
        )
        for each in outcome.trials
        if (c := each.config).transforms
    )
    forms = _GeneralForms(job, task, evaluator, rewrites, plain)
    has_winner = bool(outcome.winner.transforms) and outcome.comparison.speedup >= MIN_REWRITE_GAIN
    scattered = rewrites.scattered_form(outcome.winner) if has_winner else None
    general = rewrites.general_form(outcome.winner) if has_winner and job.seeks_general_forms else None
    evaluator.prefetch(list(filter(None, (scattered, general))))
    if scattered and (failure := evaluator.check(replace(scattered, lws=plain.lws))):
        found = _refused(f"its work items may share memory, since in another order {failure.reason}")
    elif has_winner:
        found = forms.with_general_form(outcome.winner, outcome.comparison, general)
    elif outcome.kept == "budget":
        return Rewritten(note=_NO_TIME, trials=trials, is_finished=False)
    else:
        found = Rewritten(
            note=_why_none_won(trials) + _NOT_REGROUPED * (regroups and not kernel.parts.for_any_item)
        )
    if not (found.rewrite and found.rewrite.chain[-1].formula):
        found = replace(found, guarded=forms.guarded())
    # That the original agrees with itself is part of a rewrite's case, and takes the full rounds.
    if (found.rewrite or found.guarded) and not is_in_doubt and evaluator.check(plain):
        found = _refused(_UNSTEADY)
    return replace(found, trials=trials)


@dataclass(frozen=True)
class _GeneralForms:
    """Confirms and stores the forms that serve more calls than the one that was searched."""

    job: RewriteJob
    task: MeasureTask
    evaluator: DeviceEvaluator
    space: RewriteSpace
    plain: Config

    def with_general_form(self, winner: Config, gain: Comparison, general: Config | None) -> Rewritten:
        general_gain = self._gain(general) if general != winner else None
        if not (
            general and general_gain and general_gain.is_win and general_gain.speedup >= MIN_REWRITE_GAIN
        ):
            return Rewritten(self._stored(winner), gain)
        if general_gain.speedup * MIN_REWRITE_GAIN >= gain.speedup:
            return Rewritten(self._stored(general), general_gain)
        return Rewritten(changed(self._stored(winner), fallback=self._stored(general, general_gain)), gain)

    def guarded(self) -> Rewrite | None:
        """Where the size alone gains enough to bear a guard."""
        size_gain = self.job.plain.comparison.speedup
        config = self.space.guarded_form(self.plain) if size_gain >= MIN_REWRITE_GAIN else None
        gain = self._gain(config)
        is_worth = gain and gain.speedup * size_gain >= MIN_REWRITE_GAIN and gain.interval[0] * size_gain > 1
        return self._stored(config, gain) if config and is_worth else None

    def _gain(self, config: Config | None) -> Comparison | None:
        if config is None or not (self.job.seeks_general_forms and self.job.budget.allows(0)):
            return None
        result = run(Confirmation(config, self.plain, [Check(config)]), self.evaluator)
        return result if isinstance(result, Comparison) else None

    def _stored(self, config: Config, own_gain: Comparison | None = None) -> Rewrite:
        plain_ns = round(self.job.plain.comparison.time_ns, 1)
        return changed(
            stored_form(self.task, config, plain_ns),
            time_ns=own_gain and round(plain_ns / own_gain.speedup, 1),
            build_ns=round(1e9 * self.evaluator.mean_build_s),
            load_ns=round(1e9 * self.evaluator.median_load_s),
        )


def _why_none_won(trials: tuple[RewriteTrial, ...]) -> str:
    note = f"no rewrite was {MIN_REWRITE_GAIN - 1:.0%} faster than the best size"
    # A size that the driver refuses says nothing against its rewrite.
    failures = [trial.failure for trial in trials if trial.failure and trial.failure.kind != "refused"]
    if wrong := [failure for failure in failures if failure.kind == "wrong"]:
        return f"{note} with the same outputs ({wrong[0].reason})"
    return f"{note}, and some failed ({failures[0].reason})" if failures else note


def _refused(reason: str) -> Rewritten:
    return Rewritten(note=f"it was not rewritten: {reason}")


def _is_wrong_only_padded(launch: Launch, plain: Outcome) -> bool:
    wrong = [trial.config for trial in plain.trials if trial.failure and trial.failure.kind == "wrong"]
    return launch.pad and all(
        each.lws and not divides(each.lws, launch.global_size_for(each)) for each in wrong
    )
