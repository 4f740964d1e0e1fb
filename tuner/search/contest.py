"""One search from start to end: explore, run off, check and confirm."""

from dataclasses import dataclass

from tuner.model.sizes import format_size
from tuner.model.trial import Candidate, Failure, Kept
from tuner.search.allowances import ALLOWANCES
from tuner.search.budget import Budget
from tuner.search.confirm import confirm, speedup, wins
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.explorer import Explorer, confirmation_cost_s
from tuner.search.problem import Comparison, Effort, Outcome, Problem, Timer
from tuner.search.runoff import pick_finalists, run_off
from tuner.search.space import overhangs
from tuner.search.ties import break_tie
from tuner.support.errors import TunerError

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
_SECOND_ROUND_DIVISOR = 2
"""After a ruling-out the landscape is known, so half the sizes do, and fewer for each wrong variant."""


@dataclass(frozen=True)
class _Stay:
    """Why the baseline stays."""

    code: Kept
    sentence: str


class Contest:
    def __init__(self, problem: Problem, timer: Timer, effort: Effort) -> None:
        self._problem, self._timer = problem, timer
        self._allowance = ALLOWANCES[effort.mode]
        self._budget = Budget(effort.budget_s)
        self._samples = CorrectedSamples(timer, problem.baseline, self._budget)
        self._explorer = Explorer(problem, effort, self._samples, self._budget)
        self._notes: list[str] = []
        self._wrong_variants: set[int] = set()
        self._whole_groups_only = False

    def run(self) -> Outcome:
        self._samples.start()
        self._require_baseline()
        self._explorer.begin()
        variants = sum(grid is not None for grid in self._problem.grids)
        self._explorer.explore(self._allowance.sizes + self._allowance.sizes_per_variant * (variants - 1))
        decision = self._decide()
        kept = decision.code if isinstance(decision, _Stay) else None
        winner, comparison = self._keep_baseline(decision) if isinstance(decision, _Stay) else decision
        self._explorer.study.conclude(winner)
        saw_wrong = any(
            failure.kind == "wrong" and candidate.variant == self._problem.baseline.variant
            for candidate, failure in self._samples.failures.items()
        )
        notes = (*self._notes, *self._warnings())
        return Outcome(winner, comparison, self._samples.trials(), notes, kept, saw_wrong)

    def _decide(self) -> tuple[Candidate, Comparison] | _Stay:
        """The challenger that beats the baseline, or the reason why none does."""
        failed: list[str] = []
        while len(failed) < _FAILED_FINALISTS and (challenger := self._best_challenger()):
            self._require_baseline()
            if not self._budget.allows(_CHECK_LAUNCHES * self._samples.repeat_cost_s):
                return _Stay("budget", "there was no time to check a challenger")
            if failure := self._timer.check(challenger):
                self._samples.fail(challenger, failure)
                if failure.kind != "wrong":
                    failed.append(f"{self._name(challenger)}: {failure.reason}")
                elif not self._rule_out_like(challenger, failure):
                    return _Stay(
                        "wrong",
                        f"the result depends on the local size ({self._name(challenger)}: {failure.reason})",
                    )
                continue
            baseline, times_ns = self._problem.baseline, self._samples.times_ns
            if min(self._samples.of(challenger)) >= times_ns[baseline]:
                return _Stay("tie", f"none of the {len(times_ns) - 1} other candidates was faster")
            pair_cost_s = self._samples.cost_s(challenger) + self._samples.cost_s(baseline)
            result = confirm(
                self._timer, challenger, baseline, self._allowance.pairs, self._budget, pair_cost_s
            )
            if result is None:
                return _Stay("budget", f"there was no time to confirm {self._name(challenger)}")
            if isinstance(result, Comparison):
                return (challenger, result) if wins(result) else self._tie(challenger, result)
            self._samples.fail(*result)
            self._require_baseline()
            failed.append(f"{self._name(challenger)}: {result[1].reason}")
        if failed:
            return _Stay("failed", f"the best challengers failed ({failed[-1]})")
        if len(self._samples.trials()) > 1:
            return _Stay("failed", "every other candidate failed")
        return _Stay("budget", "no other size was tried") if self._budget.ran_out else self._why_alone()

    def _best_challenger(self) -> Candidate | None:
        samples = self._samples
        # The finalists are picked from corrected times only.
        samples.settle()
        while eligible := [candidate for candidate in samples.times_ns if self._is_eligible(candidate)]:
            expected = self._explorer.study.expectations()
            finalists = pick_finalists(samples, eligible, expected, self._allowance.finalists)
            if times_ns := run_off(
                samples, finalists, expected, self._allowance.run_off_samples, self._may_run_off
            ):
                return break_tie(times_ns, self._problem)
        return None

    def _may_run_off(self) -> bool:
        return self._budget.allows(confirmation_cost_s(self._samples), _RUN_OFF_SHARE)

    def _is_eligible(self, candidate: Candidate) -> bool:
        if candidate == self._problem.baseline or candidate.variant in self._wrong_variants:
            return False
        return not (self._whole_groups_only and overhangs(candidate, self._problem))

    def _rule_out_like(self, wrong: Candidate, failure: Failure) -> bool:
        """Drop the variant or the overhang that explains wrong outputs, if either does, and search on."""
        if wrong.variant != self._problem.baseline.variant:
            self._wrong_variants.add(wrong.variant)
            self._explorer.study.rule_out_variant(wrong.variant)
            self._notes.append(f"{self._variant_name(wrong.variant)} is ruled out: {failure.reason}")
        elif overhangs(wrong, self._problem):
            self._whole_groups_only = True
            self._explorer.study.rule_out_overhang()
            self._notes.append(
                "sizes that do not divide the global size are ruled out "
                f"({self._name(wrong)}: {failure.reason})"
            )
        else:
            return False
        # The search has so far favoured what is now ruled out.
        self._explorer.explore(self._allowance.sizes // (_SECOND_ROUND_DIVISOR + len(self._wrong_variants)))
        return True

    def _keep_baseline(self, stay: _Stay) -> tuple[Candidate, Comparison]:
        self._notes.append(f"the baseline stays: {stay.sentence}")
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
        if grid and grid.limits.required:
            return _Stay("required", f"the kernel requires the size {format_size(grid.limits.required)}")
        if grid and not grid.has_choice:
            return _Stay("unproved", "no other size is allowed")
        return _Stay("required", "there is no other size to try")

    def _tie(self, challenger: Candidate, comparison: Comparison) -> _Stay:
        low, high = comparison.interval
        return _Stay(
            "tie",
            f"{self._name(challenger)} was not clearly faster when timed again "
            f"(speed-up {speedup(comparison):.2f}, interval {low:.2f} to {high:.2f})",
        )

    def _name(self, candidate: Candidate) -> str:
        variant = f" with {self._variant_name(candidate.variant)}" if len(self._problem.grids) > 1 else ""
        return format_size(candidate.lws) + variant

    def _variant_name(self, variant: int) -> str:
        grid = self._problem.grids[variant]
        return grid.label if grid and grid.label else f"variant {variant}"

    def _warnings(self) -> list[str]:
        warnings = []
        if self._samples.drift >= _DRIFT_WARNING:
            warnings.append(
                f"the device's speed drifted by {self._samples.drift - 1:.0%} during the search; "
                "times were corrected, but a fixed clock and an idle device give better results"
            )
        if self._explorer.gave_up:
            warnings.append(
                f"the search ended early, after {self._explorer.lost_launches} sizes hung or crashed"
            )
        if self._budget.ran_out:
            warnings.append(
                f"its share of the budget, {self._budget.total_s:.3g} s, cut the search short; "
                "--retune with more time may find a better size"
            )
        return warnings
