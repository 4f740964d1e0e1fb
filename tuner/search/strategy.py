"""One search from start to end: explore, halve, check and confirm."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

from tuner.model.config import Config
from tuner.model.sizes import format_size, three_axes
from tuner.model.trial import Failure, Trial
from tuner.search.comparison import MIN_PAIRS, compare
from tuner.search.effort import Budget, Effort
from tuner.search.evaluator import AskAndTell, Build, Check, CheckReads, Prefetch, Request, Steps, Time
from tuner.search.exploration import Exploration
from tuner.search.failures import FailureIsolation
from tuner.search.history import History
from tuner.search.outcome import DRIFTED, Comparison, Outcome, Reason, unchecked_note
from tuner.search.space import Neighbourhood, Space
from tuner.support.errors import TunerError
from tuner.support.phrases import counted

_HALVING_SHARE = 0.85
"""Of the budget. The rest is for the check, whose cost is unknown."""
_FINALIST_MARGIN, _MARGIN_IN_NOISES = 0.03, 4
"""A config stays in the halving within this share of the leader's time, and this many spreads of noise."""
_NOISY = 0.025
"""Past this spread, one sample ranks configs so poorly that the halving starts from twice as many."""
_TIE = 1.002
"""The halving cannot resolve less, so a fixed rule gives the same answer from run to run."""
_WORTH_NEIGHBOURS = 1.1
"""A rewrite that takes no more than this times the baseline's time may have a neighbour that wins."""
_WORTH_ANOTHER_ROUND = 1.05
_COSTLY_NS = 1e6
"""Below this, a full search of sizes takes less time than a round's builds."""
_DRIFT_WARNING = 1.1
"""Past this, the errors of the corrections can rival the differences between good sizes."""
_BASELINE_SAMPLES = 3
"""The fewest whose median ignores an outlier, for the time of a baseline that stays."""
_FAILED_FINALISTS = 3
"""Each may cost a hang, and after this many the fault is unlikely to lie with the sizes."""
_CHECK_LAUNCHES = 2
"""A check runs the challenger and the baseline."""
_FAILED_READ_CHECKS = 12
"""Each comes after a halving and a confirmation, so they cannot go on for every config."""


class Search(AskAndTell[Outcome]):
    """Its result is the baseline, or a config that gives the same outputs and beats it on fresh samples.

    `on_trial` hears of each config when it is first tried. `tell` raises `TunerError` if the baseline cannot
    be launched, or if the storage cannot be used.
    """

    def __init__(
        self, space: Space, effort: Effort, on_trial: Callable[[Trial], None] = lambda _: None
    ) -> None:
        self._space, self._effort, self._baseline = space, effort, space.baseline
        self._budget = Budget(effort.budget_s)
        self._history = History(space.baseline, self._budget, on_trial)
        self._failures = FailureIsolation(space, self._history, effort.limits.builds)
        self._explore = Exploration(space, effort, self._budget, self._history, self._failures)
        super().__init__(self._phases())

    def tell(self, answer: object) -> None:
        self._history.builds.update(map(self._space.build_key, _configs_in(self.ask())))
        super().tell(answer)

    def _phases(self) -> Steps[Outcome]:
        yield from self._history.start()
        self._require_baseline()
        self._explore.study.add([self._baseline])
        if self._space.neighbourhood:
            yield from self._climb(self._space.neighbourhood)
        elif self._space.grids:
            yield from self._explore.sizes()
        else:
            yield from self._explore.macros(self._screen)
        decision, reason = (yield from self._decide()), None
        if isinstance(decision, Reason):
            reason, decision = decision, (yield from self._keep_baseline())
        elif decision[0].unmodified == self._baseline:
            reason = self._why_only_modified(decision[0])
        winner, comparison = decision
        self._explore.study.conclude(winner)
        return self._outcome(winner, comparison, reason)

    def _climb(self, neighbourhood: Neighbourhood) -> Steps[None]:
        """Explores the neighbours of the baseline, and then those of each leader while that pays."""
        leader, effort, times_ns = self._baseline, self._effort, self._history.times_ns
        for _ in range(neighbourhood.rounds):
            if not (yield from self._explore.neighbours(leader, neighbourhood.around(leader), effort)):
                return
            best = yield from self._checked_leader()
            if leader == self._baseline and self._has_failed_variants() and not self._seems_faster(best):
                yield from self._explore.neighbours(leader, neighbourhood.safer(), effort)
                best = yield from self._checked_leader()
            needed_gain = 1 / _WORTH_NEIGHBOURS if leader == self._baseline else _WORTH_ANOTHER_ROUND
            if best is None or times_ns[best] * needed_gain > times_ns.get(leader, float("inf")):
                return
            # Later rounds start from a size that suits the kernel.
            leader, effort = best, replace(effort, mode="rapid") if times_ns[best] > _COSTLY_NS else effort

    def _checked_leader(self) -> Steps[Config | None]:
        failed = 0
        while failed < _FAILED_FINALISTS and not self._explore.gave_up:
            if not (best := (yield from self._fastest_challenger())) or not self._may_halve():
                return best
            if not (failure := (yield from self._check(best))):
                return best
            if failure.kind == "wrong":
                yield from self._explore.more_sizes()
            else:
                failed += 1
        return None

    def _has_failed_variants(self) -> bool:
        """A size that the driver refuses says nothing against its variant."""
        return any(failure.kind != "refused" for failure in self._history.failures.values())

    def _seems_faster(self, config: Config | None) -> bool:
        times_ns = self._history.times_ns
        return config is not None and times_ns[config] < times_ns.get(self._baseline, 0)

    def _screen(self) -> Steps[list[Config]]:
        """The configs that may win, fastest first, once a challenger at their head has been checked."""
        for _ in range(len(self._history.times_ns)):
            ranked = self._ranked()
            if not ranked or ranked[0] == self._baseline or not self._may_halve():
                return ranked
            failure = yield from self._check(ranked[0])
            if failure is None or failure.kind != "wrong":
                return ranked[bool(failure) :]
        return []

    def _ranked(self) -> list[Config]:
        """The baseline and the configs that may beat it with no modifier, fastest first."""
        return [
            config
            for config in self._history.fastest_first()
            if config == self._baseline or (not config.batch_modifier and self._failures.may_win(config))
        ]

    def _decide(self) -> Steps[tuple[Config, Comparison] | Reason]:
        """The challenger that beats the baseline, or the reason why none does."""
        failed: list[str] = []
        failures, read_checks = self._failures, 0
        while len(failed) < _FAILED_FINALISTS:
            if not (challenger := (yield from self._fastest_challenger())):
                break
            self._require_baseline()
            if challenger.batch_modifier and not (yield from self._modifier_helps(challenger)):
                failures.skip_modifiers(challenger)
                continue
            is_checked = Check(challenger) in failures.passed
            if not is_checked and not self._budget.allows(_CHECK_LAUNCHES * self._history.repeat_cost_s):
                return Reason("budget", "there was no time to check a challenger")
            exclusions = failures.exclusions
            if not (failure := (yield from self._check(challenger))):
                result = yield from self._confirm(challenger)
                if isinstance(result, Reason):
                    return result
                if isinstance(result, Failure):
                    failure = result
                elif not (failure := (yield from self._check_reads(challenger))):
                    return challenger, result
                else:
                    read_checks += 1
            if failure.kind != "wrong" or read_checks >= _FAILED_READ_CHECKS:
                failed.append(f"{self._space.name_of(challenger)}: {failure.reason}")
            elif failures.exclusions > exclusions and not failures.size_dependence:
                yield from self._explore.more_sizes()
        return self._why_no_challenger(failed)

    def _fastest_challenger(self) -> Steps[Config | None]:
        """Successive halving: each finalist gets another sample, and the slower half goes."""
        history = self._history
        if self._failures.allows_modifiers:
            yield from history.settle()
            yield from self._explore.modifiers(self._ranked())
        # The finalists are picked from corrected times only.
        yield from history.settle()
        while eligible := list(filter(self._failures.may_win, history.times_ns)):
            most = self._effort.limits.finalists * (2 if history.noise > _NOISY else 1)
            survivors = finalists = self._near_the_lead(eligible)[:most]
            # Even a lone finalist gets a second sample, or a delay could lose it to the baseline unheard.
            while survivors and (survivors[1:] or history.count(survivors[0]) == 1) and self._may_halve():
                yield from self._sample_again(survivors)
                survivors = self._near_the_lead(survivors)[: ceil(len(survivors) / 2)]
            yield from history.settle()
            if survivors := self._near_the_lead(survivors):
                best_ns = history.mean_ns(survivors[0])
                alive = (config for config in finalists if config in history.times_ns)
                return min(
                    (c for c in alive if 1 <= history.mean_ns(c) / best_ns <= _TIE), key=self._preference
                )
        return None

    def _near_the_lead(self, configs: list[Config]) -> list[Config]:
        """Fastest first."""
        times_ns = self._history.times_ns
        alive = sorted((config for config in configs if config in times_ns), key=self._history.mean_ns)
        margin = 1 + _FINALIST_MARGIN + _MARGIN_IN_NOISES * self._history.noise
        return [config for config in alive if times_ns[config] <= margin * times_ns[alive[0]]]

    def _sample_again(self, configs: list[Config]) -> Steps[None]:
        if self._fits_one_trip(len(configs)):
            yield from self._history.time(*configs)
            return
        for config in configs:
            if self._may_halve():
                yield from self._history.time(config)

    def _preference(self, config: Config) -> tuple[int, ...]:
        """Ties go to no modifier, the baseline's variant, whole groups, smaller, and then wider ones."""
        x, y, z = three_axes(config.lws or (0,))
        is_other, number = config.variant != self._baseline.variant, self._space.number_of(config.variant)
        return (
            abs(config.batch_modifier),
            is_other,
            self._space.overhangs(config),
            x * y * z,
            -x,
            -y,
            number or 0,
        )

    def _check(self, config: Config, kind: type[Check] | type[CheckReads] = Check) -> Steps[Failure | None]:
        failure = yield from self._failures.check(config, kind)
        if failure and failure.kind == "wrong":
            yield from self._explore.at_own_size()
        return failure

    def _check_reads(self, challenger: Config) -> Steps[Failure | None]:
        """It costs more than the other check, and looks at what work items do, which no modifier changes."""
        config = challenger.unmodified
        if config == self._baseline or not self._space.safety.may_read_out_of_bounds(config):
            return None
        return (yield from self._check(config, CheckReads))

    def _modifier_helps(self, challenger: Config) -> Steps[bool]:
        """Against itself without one, since a good size would beat the baseline with any value."""
        if not self._budget.allows(2 * self._explore.confirmation_cost_s()):
            return False
        # The other half is for the baseline, without which nothing wins.
        left_s = self._budget.left_s
        result = yield from self._compare(challenger, challenger.unmodified, Budget(left_s and left_s / 2))
        return isinstance(result, Comparison) and result.is_win

    def _confirm(self, challenger: Config) -> Steps[Comparison | Failure | Reason]:
        history, name = self._history, self._space.name_of(challenger)
        if min(history.of(challenger)) >= history.times_ns[self._baseline]:
            others = sum(map(self._failures.may_win, history.times_ns))
            return Reason("tie", f"none of the {others} other candidates was faster")
        budget = self._budget
        if self._space.neighbourhood and budget.left_s is not None:
            # Rounds of builds would all be lost for want of the fewest pairs.
            least_s = (MIN_PAIRS + 1) * (history.cost_s(challenger) + history.cost_s(self._baseline))
            budget = Budget(max(budget.left_s, least_s))
        if (result := (yield from self._compare(challenger, self._baseline, budget))) is None:
            return Reason("budget", f"there was no time to confirm {name}")
        if isinstance(result, Failure) or result.is_win:
            return result
        low, high = result.interval
        figures = f"speed-up {result.speedup:.2f}, interval {low:.2f} to {high:.2f}"
        return Reason("tie", f"{name} was not clearly faster when timed again ({figures})")

    def _compare(self, config: Config, rival: Config, budget: Budget) -> Steps[Comparison | Failure | None]:
        per_trip = self._effort.samples_per_trip
        result = yield from compare(
            config,
            rival,
            self._effort.limits.pairs,
            budget,
            pair_cost_s=self._history.cost_s(config) + self._history.cost_s(rival),
            pairs_per_trip=max(1, per_trip // 2) if self._fits_one_trip(per_trip) else 1,
        )
        if not isinstance(result, tuple):
            return result
        self._history.fail(*result)
        self._require_baseline()
        return result[1]

    def _may_halve(self) -> bool:
        return self._budget.allows(self._explore.confirmation_cost_s(), _HALVING_SHARE)

    def _fits_one_trip(self, samples: int) -> bool:
        cost_s = samples * self._history.repeat_cost_s + self._explore.confirmation_cost_s()
        return self._budget.has_room_for_batch(cost_s, _HALVING_SHARE)

    def _keep_baseline(self) -> Steps[tuple[Config, Comparison]]:
        baseline, history = self._baseline, self._history
        for _ in range(_BASELINE_SAMPLES - history.count(baseline)):
            if self._budget.allows(history.repeat_cost_s):
                yield from history.time(baseline)
        self._require_baseline()
        time_ns = history.current_ns(baseline)
        return baseline, Comparison(time_ns, time_ns, history.count(baseline), (1.0, 1.0))

    def _require_baseline(self) -> None:
        if failure := self._history.failures.get(self._baseline):
            name = self._space.name_of(self._baseline)
            raise TunerError(f"{self._space.name}: the baseline ({name}) failed: {failure.reason}")

    def _why_no_challenger(self, failed: list[str]) -> Reason:
        space, dependence = self._space, self._failures.size_dependence
        others = [trial.config for trial in self._history.trials()][1:]
        if dependence and not space.has_variants:
            return Reason("wrong", dependence)
        if failed:
            return Reason("failed", f"the best challengers failed ({failed[-1]})")
        if any(not config.batch_modifier for config in others):
            return Reason("wrong" if dependence else "failed", "every other candidate failed")
        grid = space.grid_of(self._baseline.variant)
        had_no_choice = others and not space.has_variants and (grid.limits.required or not grid.has_choice)
        if self._budget.ran_out and not had_no_choice:
            return Reason("budget", "no other size was tried")
        if grid.limits.required:
            return Reason("required", f"the kernel requires the size {format_size(grid.limits.required)}")
        if grid.has_choice:
            return Reason("required", "there is no other size to try")
        pin = space.safety.why_pinned()
        return Reason(pin.code if pin else "required", "no other size is allowed")

    def _why_only_modified(self, winner: Config) -> Reason:
        if len(self._ranked()) > 1 and not self._failures.size_dependence:
            return Reason("tie", f"no other candidate was faster than {self._space.name_of(winner)}")
        return self._why_no_challenger([])

    def _outcome(self, winner: Config, comparison: Comparison, reason: Reason | None) -> Outcome:
        space, trials, passed = self._space, self._history.trials(), self._failures.passed
        notes = [*self._failures.notes(), *self._remarks(trials)]
        is_required = reason is not None and reason.code == "required"
        has_one_size = all(trial.config.lws == winner.lws for trial in trials)
        if has_one_size and not is_required and (pin := space.safety.why_pinned()):
            is_modifier = space.batch_unit and not space.has_variants
            notes.append(
                f"only the {'batch modifier was' if is_modifier else 'macros were'} tuned: {pin.sentence}"
            )
        if unchecked := passed.get(reads := CheckReads(winner.unmodified)):
            notes.append(unchecked_note(unchecked.reason))
        reads_checked = not unchecked if reads in passed else None
        return Outcome(
            winner, comparison, trials, reason, tuple(notes), self._failures.saw_wrong_size, reads_checked
        )

    def _remarks(self, trials: tuple[Trial, ...]) -> list[str]:
        space, history, remarks = self._space, self._history, []
        tried = len({trial.config.variant for trial in trials})
        if self._explore.has_pool and tried < (count := len(space.choices or ())):
            remarks.append(f"{tried:,} of the {count:,} combinations of macros were tried")
        if unbuilt := [item for item in history.failures.items() if item[1].kind == "build"]:
            (config, failure), builds = unbuilt[0], counted(len(unbuilt), "build")
            reason = failure.reason.removeprefix("the build failed: ")
            remarks.append(f"{builds} failed, the first for {space.name_of(config)}: {reason}")
        if history.drift >= _DRIFT_WARNING:
            remarks.append(
                f"{DRIFTED} by {history.drift - 1:.0%} during the search; "
                "times were corrected, but a fixed clock and an idle device give better results"
            )
        if self._explore.gave_up:
            remarks.append(
                f"the search ended early, after {self._explore.lost_launches} sizes hung or crashed"
            )
        if self._budget.ran_out:
            remarks.append(
                f"its share of the budget, {self._budget.total_s:.3g} s, cut the search short; "
                "--retune with more time may find a better size"
            )
        return remarks


def _configs_in(request: Request | None) -> list[Config]:
    if isinstance(request, Prefetch | Time):
        return list(request.configs)
    return [request.config] if isinstance(request, Build | Check | CheckReads) else []
