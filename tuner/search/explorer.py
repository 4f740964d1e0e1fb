"""The first stage of a search: one sample of each size that the sampler picks."""

from collections.abc import Callable, Iterable, Sequence

from tuner.model.trial import Candidate
from tuner.search.allowances import ALLOWANCES, make_sampler, most_sizes
from tuner.search.budget import Budget
from tuner.search.confirm import MIN_PAIRS
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.modifiers import modified_candidates, planned_samples, values_to_try
from tuner.search.opening import hints
from tuner.search.problem import Effort, Problem, Timer
from tuner.search.sampler import SpaceSampler
from tuner.search.study import SizeStudy

BUDGET_SHARE = 0.75
"""The rest is for the run-off and for the check, whose cost is unknown."""
_MODIFIERS_SHARE = 0.2
"""The most of a budget that the sizes leave to the batch modifiers."""
TRIES_PER_SIZE = 3
"""Failed sizes do not count as timed, so this ends a search in which most of them fail."""
_SECOND_LOOKS = 2
"""How many suspected outliers may prove to be none. Each true one earns as many more."""
_SECOND_ROUND_DIVISOR = 2
"""After a ruling-out the landscape is known, so half the sizes do, and fewer for each wrong variant."""
_OUTLIER = 1.2
"""A first sample this much slower than the second is beyond ordinary noise."""


def confirmation_cost_s(samples: CorrectedSamples) -> float:
    """The least pairs, and one more for the two launches of the check."""
    return 2 * (MIN_PAIRS + 1) * samples.repeat_cost_s


class Explorer:
    def __init__(
        self,
        problem: Problem,
        effort: Effort,
        timer: Timer,
        samples: CorrectedSamples,
        budget: Budget,
        sampler: SpaceSampler | None = None,
    ) -> None:
        sampler = sampler or make_sampler(problem, effort)
        self.study = SizeStudy(problem.name, effort.storage, sampler, samples)
        self.lost_launches = 0
        """Hangs and crashes."""
        self._problem, self._mode, self._samples, self._budget = problem, effort.mode, samples, budget
        self._timer, self._space = timer, sampler.space
        self._sizes = most_sizes(effort)
        self._second_looks = _SECOND_LOOKS
        self._modifiers_are_due = bool(problem.batch_unit)

    @property
    def gave_up(self) -> bool:
        return self.lost_launches >= ALLOWANCES[self._mode].lost_launches

    @property
    def _builds_left(self) -> int:
        return ALLOWANCES[self._mode].builds - self._timer.builds

    def begin(self) -> None:
        """Tell the study what is known, and time what the sampler will not offer, such as defaults."""
        problem = self._problem
        self.study.add([problem.baseline])
        self.study.add_earlier_failures(dict.fromkeys(problem.excluded, "crash"))
        starters = []
        if self._mode == "exhaustive":
            # A budget may end the sweep long before it comes to them.
            starters += [hint for hint in hints(problem) if self._space.find(hint) is not None]
        self.time_outright(
            [*starters, *(Candidate(None, v) for v in problem.grids if problem.offers_default(v))]
        )

    def explore(self, screen: Callable[[], list[Candidate]]) -> None:
        """`screen` checks the leaders until one is right, and ranks the candidates that may still win."""
        allowance = ALLOWANCES[self._mode]
        self._explore(self._sizes + allowance.sizes_per_variant * (len(self._problem.grids) - 1))

    def explore_again(self, ruled_out: int) -> None:
        """The search has so far favoured something that is now ruled out, beside that many variants."""
        self._explore(self._sizes // (_SECOND_ROUND_DIVISOR + ruled_out))

    def explore_modifiers(self, ranked: Sequence[Candidate]) -> None:
        """Around those, which have none and come fastest first. What has been timed is not timed again."""
        self._modifiers_are_due = False
        for candidates in modified_candidates(self._problem, ALLOWANCES[self._mode], self._samples, ranked):
            self.time_outright(candidates)
            if not self._may_go_on():
                break

    def keep_own_size(self) -> None:
        """From now on only the baseline's size can win."""
        at_own_size = (Candidate(self._problem.baseline.lws, variant) for variant in self._problem.grids)
        self.time_outright(filter(self.offers, at_own_size))

    def offers(self, candidate: Candidate) -> bool:
        return self._problem.offers(candidate)

    def time_outright(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Time those that are new, without asking the sampler."""
        samples, excluded = self._samples, self._problem.excluded
        left = new = [c for c in dict.fromkeys(candidates) if not samples.has_tried(c) and c not in excluded]
        while left and self._may_go_on():
            count = self._batch_size(len(left))
            batch, left = left[:count], left[count:]
            self.study.add(self._time_together(batch))
            self._count_failures(batch)
        return new

    def _time_together(self, batch: list[Candidate]) -> list[Candidate]:
        self._timer.expect(batch)
        self._samples.time(*batch)
        return batch

    def _explore(self, sizes: int) -> None:
        """Time up to that many new sizes. Within reason, failed ones do not count."""
        timed, tried, ahead = 0, 0, sizes
        while (
            timed < sizes and tried < sizes * TRIES_PER_SIZE and self.study.has_next() and self._may_go_on()
        ):
            if self._problem.builds_each_size and self._builds_left <= 0:
                break
            # Once a pick depends on the times before it, all later ones do.
            ahead = ahead and self.study.picks_ahead()
            batch = self.study.try_next(self._batch_size(min(ahead, sizes - timed)), self._time_together)
            tried += len(batch)
            timed += sum(candidate in self._samples.times_ns for candidate in batch)
            self._count_failures(batch)
            for _ in batch:
                if self._second_looks <= 0 or not self._look_again():
                    break

    def _batch_size(self, wanted: int) -> int:
        """How many new sizes to time in one round trip."""
        samples = self._samples
        # Until a second candidate has run, or once one has failed, any result may change what is safe.
        if wanted <= 1 or samples.failures or len(samples.times_ns) == 1:
            return 1
        count = min(wanted, samples.room_in_block, ALLOWANCES[self._mode].lost_launches)
        return count if self._budget.has_room_for_batch(self._cost_s(count), BUDGET_SHARE) else 1

    def _look_again(self) -> bool:
        """Take a second sample if some first one looks like an outlier, which would hide a whole region."""
        samples = self._samples
        suspect = next((c for c in self.study.suspects() if samples.count(c) == 1), None)
        if suspect not in samples.times_ns or not self._may_go_on():
            return False
        first_ns = samples.times_ns[suspect]
        samples.time(suspect)
        was_outlier = samples.times_ns.get(suspect, first_ns) * _OUTLIER < first_ns
        self._second_looks += _SECOND_LOOKS if was_outlier else -1
        self.study.add_second_look(suspect)
        self._count_failures([suspect])
        return True

    def _count_failures(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if failure := self._samples.failures.get(candidate):
                self.lost_launches += failure.kind in ("timeout", "crash")
                is_of_variant = failure.kind == "build" and not self._problem.builds_each_size
                if is_of_variant and candidate.variant != self._problem.baseline.variant:
                    self.study.rule_out_variant(candidate.variant)

    def _may_go_on(self) -> bool:
        return not self.gave_up and self._budget.allows(self._cost_s(1), BUDGET_SHARE)

    def _cost_s(self, sizes: int) -> float:
        return sizes * self._samples.first_cost_s + confirmation_cost_s(self._samples) + self._reserve_s()

    def _reserve_s(self) -> float:
        """To try the modifiers and confirm one. Nothing, if the budget is too short for one size's values."""
        if not self._modifiers_are_due:
            return 0.0
        samples, unit = self._samples, self._problem.batch_unit
        least_s, wanted_s = (
            count * samples.repeat_cost_s + confirmation_cost_s(samples)
            for count in (len(values_to_try(unit)), planned_samples(unit, ALLOWANCES[self._mode]))
        )
        most_s = _MODIFIERS_SHARE * self._budget.total_s
        return min(wanted_s, most_s) if least_s <= most_s else 0.0
