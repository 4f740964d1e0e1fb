"""Takes the search on from the best plain size, into rewrites of the kernel.

Each rewrite costs a build, so they are offered in rounds: every round is a search against the winner so far.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import msgspec

from tuner.clsource.built_ins import GLOBAL_SIZE_READERS
from tuner.clsource.rewriting import Layout, Parts, Recipe, Unrewritable, cut_launch
from tuner.heuristics import Subject, propose
from tuner.measure.client import Worker, WorkerTimer
from tuner.measure.setup import Request, Spent
from tuner.model.hazards import Hazard
from tuner.model.launch import Launch
from tuner.model.sizes import divides, make_legal
from tuner.model.target import Target
from tuner.model.trial import Candidate, Failure, Trial
from tuner.search import search
from tuner.search.allowances import ALLOWANCES
from tuner.search.budget import Budget
from tuner.search.confirm import confirm, speedup, wins
from tuner.search.problem import Comparison, Effort, Grid, Outcome, Problem
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.rewrite import Rewrite
from tuner.table.trials import RewriteTrial
from tuner.tuning.clearance import Clearance
from tuner.tuning.recipes import Allowed, Recipes
from tuner.tuning.rewritten_launch import RewrittenLaunch, settled_at
from tuner.tuning.rounding import Change

MIN_REWRITE_GAIN = 1.03
"""Over the best plain size. A rewrite costs its program a build, and assumes more of each call."""
_ROUNDS = {"rapid": 1, "normal": 3, "exhaustive": 6}
_WORTH_NEIGHBOURS = 1.1
"""A rewrite that takes no more than this times the winner's time may have a neighbour that wins."""
_WORTH_ANOTHER_ROUND = 1.05
_COSTLY_NS = 1e6
"""Below this, a full search takes less time than the round's builds."""
_MOST_ITEMS = 2**31
"""The new kernel counts its work items in 32 bits."""
_LAUNCHES_FOR_A_ROUND = 12
"""The fewest of the winner so far: to set up, to time it, and to confirm."""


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

    def added_to(self, plain: Entry) -> Entry:
        entry = msgspec.structs.replace(
            plain,
            launches=plain.launches + self.spent.launches,
            check_launches=plain.check_launches + self.spent.check_launches,
            notes=(*plain.notes, *filter(None, [self.note])),
            rewrites_tried=self.is_finished,
        )
        if self.rewrite is None or self.gain is None:
            return entry
        # Both comparisons had fresh samples, so their ratios multiply.
        low, high = (a * b for a, b in zip(plain.interval or (1, 1), self.gain.interval, strict=True))
        return msgspec.structs.replace(
            entry,
            rewrite=self.rewrite,
            tolerance=plain.tolerance or self.rewrite.tolerance,
            time_ns=round(self.rewrite.plain_time_ns / speedup(self.gain), 1),
            interval=(round(low, 3), round(high, 3)),
            notes=tuple(
                re.sub("the (baseline|size) stays", "the original keeps its size", note)
                for note in entry.notes
            ),
        )


@dataclass(frozen=True)
class RewriteJob:
    clearance: Clearance
    plain: Outcome
    request: Request
    effort: Effort
    target: Target
    on_trial: Callable[[Trial], None]


def find_rewrite(worker: Worker, job: RewriteJob) -> Rewritten:
    budget, clearance, plain = Budget(job.effort.budget_s), job.clearance, job.plain
    if reason := why_not_tried(clearance, plain):
        return Rewritten(note=f"it was not rewritten: {reason}")
    if not budget.allows(_LAUNCHES_FOR_A_ROUND * plain.comparison.time_ns / 1e9):
        return Rewritten(note="there was no time to try rewrites; another run does", is_finished=False)
    settled = settled_at(clearance.launch, plain.winner)
    assert clearance.driver is not None
    if isinstance(parts := cut_launch(settled, clearance.driver), Unrewritable):
        return Rewritten(note=f"it was not rewritten: {parts.reason}")
    allowed = allowed_steps(clearance, plain.winner.variant, settled, parts)
    if isinstance(allowed, Hazard):
        reason = f"{allowed}, which this driver may round otherwise in a rewrite"
        return Rewritten(note=f"it was not rewritten: {reason}", is_held_back=True)
    if settled.tolerance.is_exact:
        unfolded = {
            place for place in clearance.data_flow(plain.winner.variant).made_floats if place is not None
        }
        settled = replace(settled, varying=settled.varying | unfolded)
    rewritten = RewrittenLaunch(settled, parts)
    try:
        with worker.timer(replace(job.request, launch=rewritten.launch)) as timer:
            return _Rounds(job, rewritten, timer, budget, allowed).run()
    except TunerError as error:
        # The plain size has been checked already, and is worth keeping.
        return Rewritten(note=f"it was not rewritten: {str(error).splitlines()[0]}")


def allowed_steps(clearance: Clearance, variant: int, settled: Launch, parts: Parts) -> Allowed | Hazard:
    """Those that have a reason to give the same bytes on any data, unless the owner gave a tolerance."""
    if not settled.tolerance.is_exact:
        return Allowed()
    hazard = clearance.moved_by(Change.REWRITE, variant)
    if hazard and (not parts.can_keep_order or clearance.moved_by(Change.ORDERED_REWRITE, variant)):
        return hazard
    return Allowed(keeps_order=bool(hazard), constants=None not in clearance.data_flow(variant).made_floats)


def why_not_tried(clearance: Clearance, plain: Outcome) -> str | None:
    kernel = clearance.kernel(plain.winner.variant)
    if kernel is None:
        return "the bundled operators have variants of their own"
    if kernel.verdict == "unknown":
        return kernel.reason
    if plain.kept == "unverifiable":
        return "its outputs cannot be checked"
    if kernel.depends_on_order and not clearance.launch.is_vouched:
        return "a rewrite may run its work items in another order"
    if clearance.rounding_obstacle(plain.winner.variant):
        return "that could change its rounding too"
    if plain.saw_wrong and kernel.verdict == "independent":
        if _is_wrong_only_padded(clearance.launch, plain):
            return "it does not guard its edges, as pad says; without pad, a rewrite adds the guard"
        return "its result changed with the size, so it has a race"
    if plain.winner.lws is None and clearance.safety(plain.winner.variant) == "neither":
        return "it looks at its group, and the driver might give a rewritten kernel another size"
    return None


def _is_wrong_only_padded(launch: Launch, plain: Outcome) -> bool:
    wrong = [trial.candidate for trial in plain.trials if trial.failure and trial.failure.kind == "wrong"]
    return launch.pad and all(
        each.lws and not divides(each.lws, launch.global_size_for(each)) for each in wrong
    )


class _Rounds:
    def __init__(
        self,
        job: RewriteJob,
        rewritten: RewrittenLaunch,
        timer: WorkerTimer,
        budget: Budget,
        allowed: Allowed,
    ) -> None:
        self._job, self._rewritten, self._timer, self._budget = job, rewritten, timer, budget
        self._plain = self._winner = replace(
            timer.setup.baseline, batch_modifier=job.plain.winner.batch_modifier
        )
        self._comparison = job.plain.comparison
        """The winner's, against the winner before it."""
        self._wins = 0
        self._trials: dict[Candidate, Trial] = {}
        launch, parts, grid = rewritten.launch, rewritten.writer.parts, timer.setup.grid
        lws = self._plain.lws
        may_lay_out = (
            parts.for_any_item is not None
            and job.clearance.safety(job.plain.winner.variant) != "neither"
            and (allowed.constants or parts.built_ins.isdisjoint(GLOBAL_SIZE_READERS))
            and prod(rewritten.writer.givens.extents) < _MOST_ITEMS
        )
        is_whole = lws is not None and (launch.pad or divides(lws, launch.global_size))
        self._recipes = Recipes(
            rewritten.writer,
            grid.limits.compute_units,
            allowed,
            may_lay_out=may_lay_out,
            may_know_size=may_lay_out or (is_whole and allowed.constants),
        )

    def run(self) -> Rewritten:
        if doubt := self._timer.setup.unverifiable:
            return self._without(f"it was not rewritten: {doubt}")
        is_stricter = self._rewritten.launch.tolerance != self._job.clearance.launch.tolerance_in_force
        if (is_stricter or self._job.plain.kept == "budget") and self._timer.check(self._plain):
            return self._without("it was not rewritten: its bytes differ from run to run; give rtol or atol")
        if not (opening := self._recipes.opening()):
            return self._without("no rewrite suits it")
        self._contest(opening, self._plain)
        if self._winner == self._plain and self._failures():
            self._contest(self._recipes.retreat(), self._plain)
        for _ in range(_ROUNDS[self._job.effort.mode] - 1):
            if (leader := self._leader()) is None:
                break
            wins = self._wins
            self._contest(self._recipes.around(self._rewritten.recipes[leader.variant]), leader)
            if self._wins == wins or speedup(self._comparison) < _WORTH_ANOTHER_ROUND:
                break
        return self._verdict()

    def _contest(self, recipes: Sequence[Recipe], near: Candidate) -> None:
        """`near` lends its size to each recipe, to start from or to be built for."""
        known = self._rewritten.recipes.values()
        recipes = [recipe for recipe in recipes if recipe not in known]
        if not recipes or not self._budget.allows(_LAUNCHES_FOR_A_ROUND * self._comparison.time_ns / 1e9):
            return
        grids, proposals = {self._winner.variant: self._pinned(self._winner)}, []
        for recipe in recipes:
            variant = self._rewritten.add(recipe)
            start = Candidate(near.lws, variant)
            grids[variant] = grid = (
                self._pinned(start) if recipe.knows_size or not recipe.layout else self._free(variant)
            )
            proposals.append(self._first_guess(start, grid, near))
        self._timer.expect(proposals)
        job, is_first = self._job, not self._trials
        problem = Problem(
            f"{job.clearance.launch.config_id} rewrites from {min(grids.keys() - {self._winner.variant})}",
            grids,
            self._winner,
            tuple(proposals),
            batch_unit=self._timer.setup.batch_unit,
            is_baseline_settled=True,
            samples_per_trip=self._timer.samples_per_trip,
        )
        # Later rounds start from a size that suits the kernel, and a sweep of padded sizes would never end.
        is_costly = self._comparison.time_ns > _COSTLY_NS and not is_first
        is_rapid = job.effort.mode == "rapid" or (job.effort.mode == "normal" and is_costly)
        effort = replace(job.effort, mode="rapid" if is_rapid else "normal", budget_s=self._budget.left_s)
        outcome = search(problem, self._timer, effort, job.on_trial)
        self._trials |= {trial.candidate: trial for trial in outcome.trials if trial.candidate.variant}
        # A rewrite that is wrong at any size is not trusted at another.
        is_doubted = any(each.variant == outcome.winner.variant for each in self._failures("wrong"))
        if outcome.winner.variant != self._winner.variant and not is_doubted:
            self._winner, self._comparison = outcome.winner, outcome.comparison
            self._wins += 1

    def _free(self, variant: int) -> Grid:
        steps = self._rewritten.writer.steps(self._rewritten.recipes[variant]) if variant else ()
        limits = replace(self._timer.setup.grid.limits, edges="pad", required=None)
        global_size = self._rewritten.launch.variants[variant].global_size
        return Grid(global_size, limits, label=", ".join(steps), default_allowed=False)

    def _pinned(self, candidate: Candidate) -> Grid:
        """Such a size has run, whatever limit the driver claims."""
        grid = self._free(candidate.variant)
        most = max(grid.limits.max_items, prod(candidate.lws or ()))
        return replace(grid, limits=replace(grid.limits, max_items=most)).pinned_to(candidate.lws)

    def _first_guess(self, start: Candidate, grid: Grid, near: Candidate) -> Candidate:
        if not grid.has_choice:
            return start
        layout = self._rewritten.recipes[start.variant].layout
        theirs = self._rewritten.recipes.get(near.variant, Recipe()).layout or Layout()
        if start.lws and layout and (layout.order, layout.is_flat) == (theirs.order, theirs.is_flat):
            return Candidate(make_legal(start.lws, grid.global_size, grid.limits), start.variant)
        proposed = propose(
            self._job.target, Subject(self._rewritten.launch.kernel, grid.global_size, None), grid.limits
        )
        return Candidate(next(each.lws for each in proposed if each.lws), start.variant)

    def _leader(self) -> Candidate | None:
        if self._winner != self._plain:
            return self._winner
        failed = {candidate.variant for candidate in self._failures()}
        times_ns = {c: t.time_ns for c, t in self._trials.items() if t.time_ns and c.variant not in failed}
        best = min(times_ns, key=times_ns.__getitem__, default=None)
        return best if best and times_ns[best] <= _WORTH_NEIGHBOURS * self._comparison.time_ns else None

    def _failures(self, *kinds: str) -> dict[Candidate, Failure]:
        """A size that the driver refuses says nothing against its rewrite."""
        return {
            candidate: trial.failure
            for candidate, trial in self._trials.items()
            if trial.failure and trial.failure.kind in (kinds or ("wrong", "build", "crash", "timeout"))
        }

    def _verdict(self) -> Rewritten:
        gain = self._gain()
        if gain and wins(gain) and speedup(gain) >= MIN_REWRITE_GAIN:
            rewrite = self._rewritten.as_stored(self._winner, round(self._job.plain.comparison.time_ns, 1))
            return Rewritten(rewrite, gain, None, self._recorded(), self._timer.spent)
        if self._budget.ran_out and not self._trials:
            return replace(
                self._without("there was no time to try rewrites; another run does"), is_finished=False
            )
        note = f"no rewrite was {MIN_REWRITE_GAIN - 1:.0%} faster than the best size"
        if wrong := self._failures("wrong"):
            note = f"{note} with the same outputs ({next(iter(wrong.values())).reason})"
        elif failed := self._failures():
            note = f"{note}, and some failed ({next(iter(failed.values())).reason})"
        return self._without(note)

    def _gain(self) -> Comparison | None:
        """Of the winner over the plain size. Wins that follow each other are timed again as one."""
        if self._wins <= 1:
            return self._comparison if self._wins else None
        pair_cost_s = (self._job.plain.comparison.time_ns + self._comparison.time_ns) / 1e9
        pairs = ALLOWANCES[self._job.effort.mode].pairs
        # The rounds kept to the budget, and all their work would be lost for want of these few launches.
        result = confirm(self._timer, self._winner, self._plain, pairs, Budget(None), pair_cost_s)
        return result if isinstance(result, Comparison) else None

    def _without(self, note: str) -> Rewritten:
        return Rewritten(
            note=self._job.clearance.with_argument_names(note),
            trials=self._recorded(),
            spent=self._timer.spent,
        )

    def _recorded(self) -> tuple[RewriteTrial, ...]:
        steps, recipes = self._rewritten.writer.steps, self._rewritten.recipes
        return tuple(
            RewriteTrial(
                steps(recipes[c.variant]),
                c.lws,
                trial.time_ns,
                trial.samples,
                trial.failure,
                c.batch_modifier,
            )
            for c, trial in self._trials.items()
        )
