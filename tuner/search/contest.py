"""One search from start to end: explore, run off, check and confirm."""

from tuner.errors import TunerError
from tuner.search.budget import Budget
from tuner.search.confirm import MIN_PAIRS, confirm, speedup, wins
from tuner.search.opening import hints
from tuner.search.plans import PLANS, make_sampler
from tuner.search.problem import Comparison, Effort, Outcome, Problem, Timer
from tuner.search.runoff import pick_finalists, run_off
from tuner.search.ties import break_tie
from tuner.search.space import overhangs
from tuner.search.stopwatch import Stopwatch
from tuner.search.study import SizeStudy
from tuner.sizes import format_size
from tuner.trial import Candidate, Failure

# The shares of the budget by which exploring and the run-off end. The rest is for the check, of unknown cost.
_EXPLORE_SHARE = 0.75
_RUN_OFF_SHARE = 0.85
_DRIFT_WARNING = 1.1
_BASELINE_SAMPLES = 3
_REFUSALS_PER_SIZE = 3
_FAILED_FINALISTS = 3
_PROMISING = 0.8
_OUTLIER = 1.35
_SECOND_LOOKS = 3
"""Suspected outliers that may prove to be none. Each true one earns as many more."""


class Contest:
    def __init__(self, problem: Problem, timer: Timer, effort: Effort) -> None:
        self._problem, self._timer, self._effort = problem, timer, effort
        self._plan = PLANS[effort.mode]
        self._budget = Budget(effort.budget_s)
        self._stopwatch = Stopwatch(timer, problem.baseline, self._budget)
        self._sampler = make_sampler(problem, effort)
        self._study = SizeStudy(problem.name, effort.storage, self._sampler, self._stopwatch)
        self._notes: list[str] = []
        self._wrong_variants: set[int] = set()
        self._whole_groups_only = False
        self._lost_launches = 0
        self._second_looks = _SECOND_LOOKS

    def run(self) -> Outcome:
        self._stopwatch.start()
        self._require_baseline()
        self._study.add(self._problem.baseline)
        for candidate in self._problem.excluded:
            self._sampler.avoid(candidate, Failure("crash", "in an earlier run"))
        self._time_starters()
        variants = sum(grid is not None for grid in self._problem.grids)
        self._explore(self._plan.sizes + self._plan.sizes_per_variant * (variants - 1))
        decision = self._decide()
        winner, comparison = self._keep_baseline(decision) if isinstance(decision, str) else decision
        self._study.conclude(winner)
        return Outcome(winner, comparison, self._stopwatch.trials(), (*self._notes, *self._warnings()))

    def _time_starters(self) -> None:
        """Time the candidates that the sampler does not offer: the driver's defaults, and unused hints."""
        problem = self._problem
        starters = hints(problem) if self._effort.mode == "exhaustive" else []
        starters = [hint for hint in starters if self._sampler.space.find(hint) is not None]
        if problem.default_allowed:
            free = (v for v, grid in enumerate(problem.grids) if grid and grid.limits.required is None)
            starters += [Candidate(None, variant) for variant in free]
        for candidate in starters:
            if candidate != problem.baseline and candidate not in problem.excluded and self._may_explore():
                self._stopwatch.time(candidate)
                self._study.add(candidate)
                self._count_failure(candidate)

    def _explore(self, sizes: int) -> None:
        """Time that many new sizes, once each. Within reason, failed ones do not count."""
        timed = 0
        for _ in range(sizes * _REFUSALS_PER_SIZE):
            if timed >= sizes or not self._sampler.has_next() or not self._may_explore():
                break
            candidate = self._study.try_next(self._measure)
            timed += candidate in self._stopwatch.times_ns
            self._count_failure(candidate)

    def _measure(self, candidate: Candidate) -> None:
        """One sample, or two if the first looks like an outlier, which would hide a good size and its like."""
        stopwatch = self._stopwatch
        stopwatch.time(candidate)
        if (first_ns := stopwatch.times_ns.get(candidate)) is None or self._second_looks <= 0:
            return
        predicted = self._sampler.predicted_speed(candidate)
        if predicted > _PROMISING and first_ns * predicted > _OUTLIER * min(stopwatch.times_ns.values()):
            stopwatch.time(candidate)
            was_outlier = stopwatch.times_ns.get(candidate, first_ns) * _OUTLIER**0.5 < first_ns
            self._second_looks += _SECOND_LOOKS if was_outlier else -1

    def _count_failure(self, candidate: Candidate) -> None:
        if failure := self._stopwatch.failures.get(candidate):
            self._lost_launches += failure.kind in ("timeout", "crash")
            if failure.kind == "build" and candidate.variant != self._problem.baseline.variant:
                self._sampler.rule_out(self._sampler.space.variants == candidate.variant)

    def _may_explore(self) -> bool:
        cost_s = self._stopwatch.first_cost_s + self._confirmation_cost_s()
        return self._lost_launches < self._plan.lost_launches and self._budget.allows(cost_s, _EXPLORE_SHARE)

    def _confirmation_cost_s(self) -> float:
        return 2 * (MIN_PAIRS + 1) * self._stopwatch.repeat_cost_s

    def _decide(self) -> tuple[Candidate, Comparison] | str:
        """The challenger that beats the baseline, or the reason why none does."""
        failed: list[str] = []
        while len(failed) < _FAILED_FINALISTS and (challenger := self._best_challenger()):
            self._require_baseline()
            if not self._budget.allows(2 * self._stopwatch.repeat_cost_s):
                return "there was no time to check a challenger"
            if failure := self._timer.check(challenger):
                self._stopwatch.fail(challenger, failure)
                if failure.kind != "wrong":
                    failed.append(f"{self._name(challenger)}: {failure.reason}")
                elif not self._rule_out_like(challenger, failure):
                    return (
                        f"the result depends on the local size ({self._name(challenger)}: {failure.reason})"
                    )
                continue
            baseline, times_ns = self._problem.baseline, self._stopwatch.times_ns
            if min(self._stopwatch.samples_ns(challenger)) >= times_ns[baseline]:
                return f"none of the {len(times_ns) - 1} other candidates was faster"
            result = confirm(self._timer, challenger, baseline, self._plan.pairs, self._budget)
            if result is None:
                return f"there was no time to confirm {self._name(challenger)}"
            if isinstance(result, Comparison):
                return (challenger, result) if wins(result) else (self._tie(challenger, result))
            self._stopwatch.fail(*result)
            self._require_baseline()
            failed.append(f"{self._name(challenger)}: {result[1].reason}")
        if failed:
            return f"the best challengers failed ({failed[-1]})"
        if len(self._stopwatch.trials()) > 1:
            return "every other candidate failed"
        return "no other size was tried" if self._budget.ran_out else self._why_alone()

    def _best_challenger(self) -> Candidate | None:
        stopwatch = self._stopwatch
        # The finalists are picked from corrected times only.
        stopwatch.settle()
        while eligible := [candidate for candidate in stopwatch.times_ns if self._is_eligible(candidate)]:
            self._sampler.learn(stopwatch.take_revised())
            expected = self._sampler.expectations()
            finalists = pick_finalists(stopwatch, eligible, expected, self._plan.finalists)
            if times_ns := run_off(
                stopwatch, finalists, expected, self._plan.run_off_samples, self._may_run_off
            ):
                return break_tie(times_ns, self._problem)
        return None

    def _may_run_off(self) -> bool:
        return self._budget.allows(self._confirmation_cost_s(), _RUN_OFF_SHARE)

    def _is_eligible(self, candidate: Candidate) -> bool:
        if candidate == self._problem.baseline or candidate.variant in self._wrong_variants:
            return False
        return not (self._whole_groups_only and overhangs(candidate, self._problem))

    def _rule_out_like(self, wrong: Candidate, failure: Failure) -> bool:
        """Drop the variant or the overhang that explains wrong outputs, if either does, and search on."""
        space = self._sampler.space
        if wrong.variant != self._problem.baseline.variant:
            self._wrong_variants.add(wrong.variant)
            self._sampler.rule_out(space.variants == wrong.variant)
            self._notes.append(f"{self._variant_name(wrong.variant)} is ruled out: {failure.reason}")
        elif overhangs(wrong, self._problem):
            self._whole_groups_only = True
            self._sampler.rule_out(space.overhanging)
            self._notes.append(
                "sizes that do not divide the global size are ruled out "
                f"({self._name(wrong)}: {failure.reason})"
            )
        else:
            return False
        # The search has so far favoured what is now ruled out.
        self._explore(self._plan.sizes // 2)
        return True

    def _keep_baseline(self, reason: str) -> tuple[Candidate, Comparison]:
        self._notes.append(f"the baseline stays: {reason}")
        baseline, stopwatch = self._problem.baseline, self._stopwatch
        for _ in range(_BASELINE_SAMPLES - stopwatch.count(baseline)):
            if self._budget.allows(stopwatch.repeat_cost_s):
                stopwatch.time(baseline)
        self._require_baseline()
        time_ns = stopwatch.current_ns(baseline)
        return baseline, Comparison(time_ns, time_ns, stopwatch.count(baseline), (1.0, 1.0))

    def _require_baseline(self) -> None:
        baseline = self._problem.baseline
        if failure := self._stopwatch.failures.get(baseline):
            raise TunerError(
                f"{self._problem.name}: the baseline ({self._name(baseline)}) failed: {failure.reason}"
            )

    def _why_alone(self) -> str:
        grid = self._problem.grids[self._problem.baseline.variant]
        if grid and grid.limits.required:
            return f"the kernel requires the size {format_size(grid.limits.required)}"
        return "there is no other size to try"

    def _tie(self, challenger: Candidate, comparison: Comparison) -> str:
        low, high = comparison.interval
        return (
            f"{self._name(challenger)} was not clearly faster when timed again "
            f"(speed-up {speedup(comparison):.2f}, interval {low:.2f} to {high:.2f})"
        )

    def _name(self, candidate: Candidate) -> str:
        variant = f" with {self._variant_name(candidate.variant)}" if len(self._problem.grids) > 1 else ""
        return format_size(candidate.lws) + variant

    def _variant_name(self, variant: int) -> str:
        grid = self._problem.grids[variant]
        return grid.label if grid and grid.label else f"variant {variant}"

    def _warnings(self) -> list[str]:
        warnings = []
        if self._stopwatch.drift >= _DRIFT_WARNING:
            warnings.append(
                f"the device's speed drifted by {self._stopwatch.drift - 1:.0%} during the search; "
                "times were corrected, but a fixed clock and an idle device give better results"
            )
        if self._lost_launches >= self._plan.lost_launches:
            warnings.append(f"the search ended early, after {self._lost_launches} sizes hung or crashed")
        if self._budget.ran_out:
            warnings.append(f"the budget of {self._budget.total_s:.3g} s cut the search short")
        return warnings
