"""Takes the search on from the best plain config, into rewrites of the kernel.

It is a search of its own because its reference is another: a rewrite must give that config's very bytes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tuner.clsource.rewriting import Unrewritable, cut_launch
from tuner.clsource.rewriting.transforms import transformed
from tuner.measure.evaluator import DeviceEvaluator
from tuner.measure.task import MeasureTask, Spent
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.hazards import Hazard
from tuner.model.launch import Launch
from tuner.model.sizes import divides, round_up
from tuner.model.target import Target
from tuner.model.trial import Trial
from tuner.search import Budget, Effort, Outcome, Space, search
from tuner.search.effort import Mode
from tuner.search.outcome import Comparison
from tuner.support.errors import TunerError
from tuner.table import rewrite as stored
from tuner.table.rewrite import Rewrite
from tuner.table.trials import RewriteTrial
from tuner.tuning.rewrite_space import Allowed, RewriteSpace
from tuner.tuning.rewritten_launch import kernel_source, settled_at
from tuner.tuning.rounding import Change
from tuner.tuning.safety import SizeSafety

MIN_REWRITE_GAIN = 1.03
"""Over the best plain size. A rewrite costs its program a build, and assumes more of each call."""
_ROUNDS = {"rapid": 1, "normal": 3, "exhaustive": 6}
_LAUNCHES_FOR_A_ROUND = 12
"""The fewest of the plain winner: to set up, to time it, and to confirm."""
_UNSTEADY = "its bytes differ from run to run; give rtol or atol"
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
    """Only their rounding kept rewrites from being tried."""


@dataclass(frozen=True)
class RewriteJob:
    safety: SizeSafety
    plain: Outcome
    task: MeasureTask
    effort: Effort
    budget: Budget
    target: Target
    on_trial: Callable[[Trial], None]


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
            return replace(_search(job, task, allowed, evaluator), spent=evaluator.spent)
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
    allowed = Allowed(any_size=safety.basis(macros) != "neither", padding=launch.pad)
    if not launch.tolerance.is_exact:
        return replace(task, kernel=kernel_source(launch, parts)), allowed
    made_floats, hazard = safety.data_flow(macros).made_floats, safety.moved_by(Change.REWRITE, macros)
    task = replace(task, kernel=kernel_source(launch, parts, frozenset(made_floats)))
    if hazard and (not parts.can_keep_order or safety.moved_by(Change.ORDERED_REWRITE, macros)):
        return task, hazard
    return task, replace(allowed, keeps_order=bool(hazard), constants=None not in made_floats)


def stored_form(task: MeasureTask, config: Config, plain_time_ns: float, build_ns: int = 0) -> Rewrite:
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
        zero_offset=kernel.layout is not None and not kernel.known.has_offset,
        wbsm=config.batch_modifier,
        build_ns=build_ns,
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
    rewrites = RewriteSpace(kernel, setup, allowed, job.target, _ROUNDS[job.effort.mode])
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
        space, evaluator, replace(job.effort, mode=mode, budget_s=job.budget.left_s), job.on_trial
    )
    trials = tuple(
        RewriteTrial(
            transformed(kernel, c).steps, c.lws, each.time_ns, each.samples, each.failure, c.batch_modifier
        )
        for each in outcome.trials
        if (c := each.config).transforms
    )
    if outcome.winner.transforms and outcome.comparison.speedup >= MIN_REWRITE_GAIN:
        # That the original agrees with itself is part of a rewrite's case, and takes the full rounds.
        if not is_in_doubt and evaluator.check(plain):
            return replace(_refused(_UNSTEADY), trials=trials)
        builds = len({task.program_for(each.config).compilation for each in outcome.trials})
        build_ns = round(1e9 * evaluator.spent.build_s / builds)
        rewrite = stored_form(task, outcome.winner, round(job.plain.comparison.time_ns, 1), build_ns)
        return Rewritten(rewrite, outcome.comparison, trials=trials)
    if outcome.kept == "budget":
        return Rewritten(note=_NO_TIME, trials=trials, is_finished=False)
    return Rewritten(note=_why_none_won(trials), trials=trials)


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
