"""One search from start to end: explore, run off, check and confirm."""

from collections.abc import Callable
from dataclasses import dataclass

from tuner.model.sizes import format_size
from tuner.model.trial import Candidate, Failure, Kept, Trial
from tuner.search.allowances import ALLOWANCES
from tuner.search.blame import Blame
from tuner.search.budget import Budget
from tuner.search.confirm import confirm, speedup, wins
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.explorer import Explorer, confirmation_cost_s
from tuner.search.macro_explorer import MacroExplorer
from tuner.search.problem import DRIFTED, Comparison, Effort, Outcome, Problem, Timer
from tuner.search.runoff import pick_finalists, run_off
from tuner.search.ties import break_tie
from tuner.support.errors import TunerError
from tuner.support.phrases import counted

_RUN_OFF_SHARE = 0.85
"""Of the budget. The rest is for the check, whose cost is unknown."""
_DRIFT_WARNING = 1.1
"""Past this, the errors of the corrections can rival the differences between good sizes."""
_BASELINE_SAMPLES = 3
"""The fewest whose median ignores an outlier, for the time of a baseline that stays."""
_FAILED_FINALISTS = 3
"""Each may cost a hang, and after this many the fault is unlikely to lie with the sizes."""
_CHECK_LAUNCHES = 2
"""A check runs the challenger and the baseline."""
_FAILED_LAST_CHECKS = 12
"""Each comes after a run-off and a confirmation, so they cannot go on for every candidate."""


@dataclass(frozen=True)
class _Stay:
    """Why the baseline stays."""

    code: Kept
    sentence: str


class Contest:
    def __init__(
        self, problem: Problem, timer: Timer, effort: Effort, on_trial: Callable[[Trial], None]
    ) -> None:
        self._problem, self._timer = problem, timer
        self._allowance = ALLOWANCES[effort.mode]
        self._budget = Budget(effort.budget_s)
        self._samples = CorrectedSamples(timer, problem.baseline, self._budget, on_trial)
        explorer = MacroExplorer if problem.unbuilt else Explorer
        self._explorer = explorer(problem, effort, timer, self._samples, self._budget)
        self._blame = Blame(problem, self._samples, self._explorer)
        self._name = problem.name_of

    def run(self) -> Outcome:
        self._samples.start()
        self._require_baseline()
        self._explorer.begin()
        self._explorer.explore(self._screen)
        decision = self._decide()
        notes, kept = self._blame.notes(), None
        if isinstance(decision, _Stay):
            notes.append(f"the baseline stays: {decision.sentence}")
            kept, decision = decision.code, self._keep_baseline()
        elif decision[0].unmodified == self._problem.baseline:
            stay = self._why_only_modified(decision[0])
            notes.append(f"the size stays: {stay.sentence}")
            kept = stay.code
        winner, comparison = decision
        self._explorer.study.conclude(winner)
        notes += self._remarks()
        return Outcome(
            winner, comparison, self._samples.trials(), tuple(notes), kept, self._blame.saw_wrong_size
        )

    def _screen(self) -> list[Candidate]:
        """The candidates that may win, fastest first, once a challenger at their head has been checked."""
        for _ in range(len(self._samples.times_ns)):
            ranked = self._ranked()
            if not ranked or ranked[0] == self._problem.baseline or not self._may_run_off():
                return ranked
            failure = self._blame.try_out(ranked[0], self._timer.check)
            if failure is None or failure.kind != "wrong":
                return ranked[bool(failure) :]
        return []

    def _ranked(self) -> list[Candidate]:
        """The baseline and the candidates that may beat it with no modifier, fastest first."""
        times_ns, baseline = self._samples.times_ns, self._problem.baseline
        ranked = (
            c for c in times_ns if c == baseline or (not c.batch_modifier and self._blame.is_eligible(c))
        )
        return sorted(ranked, key=times_ns.__getitem__)

    def _decide(self) -> tuple[Candidate, Comparison] | _Stay:
        """The challenger that beats the baseline, or the reason why none does."""
        failed: list[str] = []
        blame, last_checks = self._blame, 0
        while len(failed) < _FAILED_FINALISTS and (challenger := self._best_challenger()):
            self._require_baseline()
            if challenger.batch_modifier and not self._earns_its_modifier(challenger):
                blame.pass_over_modifiers(challenger)
                continue
            if not self._budget.allows(_CHECK_LAUNCHES * self._samples.repeat_cost_s):
                return _Stay("budget", "there was no time to check a challenger")
            rulings = blame.rulings
            if not (failure := blame.try_out(challenger, self._timer.check)):
                result = self._confirm(challenger)
                if isinstance(result, _Stay):
                    return result
                if isinstance(result, Failure):
                    failure = result
                elif not (failure := self._last_check(challenger)):
                    return challenger, result
                else:
                    last_checks += 1
            if failure.kind != "wrong" or last_checks >= _FAILED_LAST_CHECKS:
                failed.append(f"{self._name(challenger)}: {failure.reason}")
            elif blame.rulings > rulings and not blame.size_dependence:
                self._explorer.explore_again(blame.wrong_variants)
        return self._why_no_challenger(failed)

    def _why_no_challenger(self, failed: list[str]) -> _Stay:
        blame, tried = self._blame, [trial.candidate for trial in self._samples.trials()]
        if blame.size_dependence and not self._problem.has_variants:
            return _Stay("wrong", blame.size_dependence)
        if failed:
            return _Stay("failed", f"the best challengers failed ({failed[-1]})")
        if any(each != self._problem.baseline and not each.batch_modifier for each in tried):
            return _Stay("wrong" if blame.size_dependence else "failed", "every other candidate failed")
        grid = self._problem.grids[self._problem.baseline.variant]
        had_no_choice = (
            tried[1:] and not self._problem.has_variants and (grid.limits.required or not grid.has_choice)
        )
        if self._budget.ran_out and not had_no_choice:
            return _Stay("budget", "no other size was tried")
        return self._why_alone()

    def _why_only_modified(self, winner: Candidate) -> _Stay:
        if len(self._ranked()) > 1 and not self._blame.size_dependence:
            return _Stay("tie", f"no other candidate was faster than {self._name(winner)}")
        return self._why_no_challenger([])

    def _last_check(self, challenger: Candidate) -> Failure | None:
        """It looks at what work items do, which no modifier changes."""
        if challenger.unmodified == self._problem.baseline:
            return None
        return self._blame.try_out(challenger.unmodified, self._problem.last_check)

    def _earns_its_modifier(self, challenger: Candidate) -> bool:
        """Against itself without one, since a good size would beat the baseline with any value."""
        budget = self._budget
        if not budget.allows(2 * confirmation_cost_s(self._samples)):
            return False
        # The other half is for the baseline, without which nothing wins.
        result = self._compare(challenger, challenger.unmodified, Budget(budget.left_s and budget.left_s / 2))
        return isinstance(result, Comparison) and wins(result)

    def _confirm(self, challenger: Candidate) -> Comparison | Failure | _Stay:
        samples, baseline = self._samples, self._problem.baseline
        if min(samples.of(challenger)) >= samples.times_ns[baseline]:
            others = sum(map(self._blame.is_eligible, samples.times_ns))
            return _Stay("tie", f"none of the {others} other candidates was faster")
        result = self._compare(challenger, baseline, self._budget)
        if result is None:
            return _Stay("budget", f"there was no time to confirm {self._name(challenger)}")
        return (
            self._tie(challenger, result) if isinstance(result, Comparison) and not wins(result) else result
        )

    def _compare(
        self, challenger: Candidate, rival: Candidate, budget: Budget
    ) -> Comparison | Failure | None:
        samples = self._samples
        pair_cost_s = samples.cost_s(challenger) + samples.cost_s(rival)
        step = max(1, self._at_once() // 2)
        result = confirm(self._timer, challenger, rival, self._allowance.pairs, budget, pair_cost_s, step)
        if not isinstance(result, tuple):
            return result
        samples.fail(*result)
        self._require_baseline()
        return result[1]

    def _best_challenger(self) -> Candidate | None:
        samples = self._samples
        if self._blame.allows_modifiers:
            samples.settle()
            self._explorer.explore_modifiers(self._ranked())
        # The finalists are picked from corrected times only.
        samples.settle()
        while eligible := [candidate for candidate in samples.times_ns if self._blame.is_eligible(candidate)]:
            expected = self._explorer.study.expectations()
            finalists = pick_finalists(samples, eligible, expected, self._allowance.finalists)
            if times_ns := run_off(
                samples,
                finalists,
                expected,
                self._allowance.run_off_samples,
                self._may_run_off,
                self._at_once,
            ):
                return break_tie(times_ns, self._problem)
        return None

    def _may_run_off(self) -> bool:
        return self._budget.allows(confirmation_cost_s(self._samples), _RUN_OFF_SHARE)

    def _at_once(self) -> int:
        samples, count = self._samples, self._problem.samples_per_trip
        cost_s = count * samples.repeat_cost_s + confirmation_cost_s(samples)
        return count if self._budget.has_room_for_batch(cost_s, _RUN_OFF_SHARE) else 1

    def _keep_baseline(self) -> tuple[Candidate, Comparison]:
        baseline, samples = self._problem.baseline, self._samples
        for _ in range(_BASELINE_SAMPLES - samples.count(baseline)):
            if self._budget.allows(samples.repeat_cost_s):
                samples.time(baseline)
        self._require_baseline()
        time_ns = samples.current_ns(baseline)
        return baseline, Comparison(time_ns, time_ns, samples.count(baseline), (1.0, 1.0))

    def _require_baseline(self) -> None:
        baseline = self._problem.baseline
        if failure := self._samples.failures.get(baseline):
            raise TunerError(
                f"{self._problem.name}: the baseline ({self._name(baseline)}) failed: {failure.reason}"
            )

    def _why_alone(self) -> _Stay:
        grid = self._problem.grids[self._problem.baseline.variant]
        if grid.limits.required:
            return _Stay("required", f"the kernel requires the size {format_size(grid.limits.required)}")
        if not grid.has_choice:
            return _Stay("unproved", "no other size is allowed")
        return _Stay("required", "there is no other size to try")

    def _tie(self, challenger: Candidate, comparison: Comparison) -> _Stay:
        low, high = comparison.interval
        return _Stay(
            "tie",
            f"{self._name(challenger)} was not clearly faster when timed again "
            f"(speed-up {speedup(comparison):.2f}, interval {low:.2f} to {high:.2f})",
        )

    def _remarks(self) -> list[str]:
        remarks = []
        tried = len({trial.candidate.variant for trial in self._samples.trials()})
        if self._problem.unbuilt and tried < (count := len(self._problem.choices or ())):
            remarks.append(f"{tried:,} of the {count:,} combinations of macros were tried")
        if unbuilt := [item for item in self._samples.failures.items() if item[1].kind == "build"]:
            candidate, failure = unbuilt[0]
            builds = counted(len(unbuilt), "build")
            reason = failure.reason.removeprefix("the build failed: ")
            remarks.append(f"{builds} failed, the first for {self._name(candidate)}: {reason}")
        if self._samples.drift >= _DRIFT_WARNING:
            remarks.append(
                f"{DRIFTED} by {self._samples.drift - 1:.0%} during the search; "
                "times were corrected, but a fixed clock and an idle device give better results"
            )
        if self._explorer.gave_up:
            remarks.append(
                f"the search ended early, after {self._explorer.lost_launches} sizes hung or crashed"
            )
        if self._budget.ran_out:
            remarks.append(
                f"its share of the budget, {self._budget.total_s:.3g} s, cut the search short; "
                "--retune with more time may find a better size"
            )
        return remarks
