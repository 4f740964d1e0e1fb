"""The first stage of a search: one sample of each size that the sampler picks."""

from collections.abc import Iterable

from tuner.model.trial import Candidate
from tuner.search.allowances import ALLOWANCES, make_sampler
from tuner.search.budget import Budget
from tuner.search.confirm import MIN_PAIRS
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.opening import hints
from tuner.search.problem import Effort, Problem
from tuner.search.study import SizeStudy

_BUDGET_SHARE = 0.75
"""The rest is for the run-off and for the check, whose cost is unknown."""
_TRIES_PER_SIZE = 3
"""Failed sizes do not count as timed, so this ends a search in which most of them fail."""
_SECOND_LOOKS = 2
"""How many suspected outliers may prove to be none. Each true one earns as many more."""
_OUTLIER = 1.2
"""A first sample this much slower than the second is beyond ordinary noise."""


def confirmation_cost_s(samples: CorrectedSamples) -> float:
    """The least pairs, and one more for the two launches of the check."""
    return 2 * (MIN_PAIRS + 1) * samples.repeat_cost_s


class Explorer:
    def __init__(self, problem: Problem, effort: Effort, samples: CorrectedSamples, budget: Budget) -> None:
        sampler = make_sampler(problem, effort)
        self.study = SizeStudy(problem.name, effort.storage, sampler, samples)
        self.lost_launches = 0
        """Hangs and crashes."""
        self._problem, self._mode, self._samples, self._budget = problem, effort.mode, samples, budget
        self._space = sampler.space
        self._second_looks = _SECOND_LOOKS

    @property
    def gave_up(self) -> bool:
        return self.lost_launches >= ALLOWANCES[self._mode].lost_launches

    def begin(self) -> None:
        """Tell the study what is known, and time what the sampler will not offer, such as defaults."""
        problem = self._problem
        self.study.add([problem.baseline])
        self.study.add_earlier_failures(dict.fromkeys(problem.excluded, "crash"))
        starters = []
        if self._mode == "exhaustive":
            # A budget may end the sweep long before it comes to them.
            starters += [hint for hint in hints(problem) if self._space.find(hint) is not None]
        starters += [Candidate(None, v) for v in range(len(problem.grids)) if problem.offers_default(v)]
        starters = [c for c in starters if c != problem.baseline and c not in problem.excluded]
        while starters and self._may_go_on():
            count = self._batch_size(len(starters))
            batch, starters = starters[:count], starters[count:]
            self._samples.time(*batch)
            self.study.add(batch)
            self._count_failures(batch)

    def explore(self, sizes: int) -> None:
        """Time up to that many new sizes. Within reason, failed ones do not count."""
        timed, tried, ahead = 0, 0, sizes
        while (
            timed < sizes and tried < sizes * _TRIES_PER_SIZE and self.study.has_next() and self._may_go_on()
        ):
            # Once a pick depends on the times before it, all later ones do.
            ahead = ahead and self.study.picks_ahead()
            batch = self.study.try_next(self._batch_size(min(ahead, sizes - timed)))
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
        return count if self._budget.has_room_for_batch(self._cost_s(count), _BUDGET_SHARE) else 1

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
                if failure.kind == "build" and candidate.variant != self._problem.baseline.variant:
                    self.study.rule_out_variant(candidate.variant)

    def _may_go_on(self) -> bool:
        return not self.gave_up and self._budget.allows(self._cost_s(1), _BUDGET_SHARE)

    def _cost_s(self, sizes: int) -> float:
        return sizes * self._samples.first_cost_s + confirmation_cost_s(self._samples)
