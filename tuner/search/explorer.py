"""The first stage of a search: one sample of each size that the sampler picks."""

from tuner.model.trial import Candidate, Failure
from tuner.search.budget import Budget
from tuner.search.confirm import MIN_PAIRS
from tuner.search.opening import hints
from tuner.search.plans import PLANS, make_sampler
from tuner.search.problem import Effort, Problem
from tuner.search.stopwatch import Stopwatch
from tuner.search.study import SizeStudy

_BUDGET_SHARE = 0.75
"""The rest is for the run-off and for the check, whose cost is unknown."""
_TRIES_PER_SIZE = 3
_SECOND_LOOKS = 2
"""How many suspected outliers may prove to be none. Each true one earns as many more."""
_OUTLIER = 1.2


def confirmation_cost_s(stopwatch: Stopwatch) -> float:
    return 2 * (MIN_PAIRS + 1) * stopwatch.repeat_cost_s


class Explorer:
    def __init__(self, problem: Problem, effort: Effort, stopwatch: Stopwatch, budget: Budget) -> None:
        self.sampler = make_sampler(problem, effort)
        self.study = SizeStudy(problem.name, effort.storage, self.sampler, stopwatch)
        self.lost_launches = 0
        """Hangs and crashes."""
        self._problem, self._mode, self._stopwatch, self._budget = problem, effort.mode, stopwatch, budget
        self._second_looks = _SECOND_LOOKS

    @property
    def gave_up(self) -> bool:
        return self.lost_launches >= PLANS[self._mode].lost_launches

    def begin(self) -> None:
        """Tell the sampler what is known, and time what it will not offer, such as the driver's defaults."""
        problem = self._problem
        self.study.add(problem.baseline)
        for candidate in problem.excluded:
            self.sampler.avoid(candidate, Failure("crash", "in an earlier run"))
        starters = []
        if self._mode == "exhaustive":
            # A budget may end the sweep long before it comes to them.
            starters += [hint for hint in hints(problem) if self.sampler.space.find(hint) is not None]
        starters += [Candidate(None, v) for v in range(len(problem.grids)) if problem.offers_default(v)]
        for candidate in starters:
            if candidate != problem.baseline and candidate not in problem.excluded and self._may_go_on():
                self._stopwatch.time(candidate)
                self.study.add(candidate)
                self._count_failure(candidate)

    def explore(self, sizes: int) -> None:
        """Time up to that many new sizes. Within reason, failed ones do not count."""
        timed = 0
        for _ in range(sizes * _TRIES_PER_SIZE):
            if timed >= sizes or not self.sampler.has_next() or not self._may_go_on():
                break
            candidate = self.study.try_next()
            timed += candidate in self._stopwatch.times_ns
            self._count_failure(candidate)
            if self._second_looks > 0:
                self._look_again()

    def _look_again(self) -> None:
        """Take a second sample where the first looks like an outlier, which would hide a whole region."""
        stopwatch = self._stopwatch
        suspect = next((c for c in self.sampler.suspects() if stopwatch.count(c) == 1), None)
        if suspect in stopwatch.times_ns and self._may_go_on():
            first_ns = stopwatch.times_ns[suspect]
            stopwatch.time(suspect)
            was_outlier = stopwatch.times_ns.get(suspect, first_ns) * _OUTLIER < first_ns
            self._second_looks += _SECOND_LOOKS if was_outlier else -1
            self.study.teach(suspect)
            self._count_failure(suspect)

    def _count_failure(self, candidate: Candidate) -> None:
        if failure := self._stopwatch.failures.get(candidate):
            self.lost_launches += failure.kind in ("timeout", "crash")
            if failure.kind == "build" and candidate.variant != self._problem.baseline.variant:
                self.sampler.rule_out(self.sampler.space.variants == candidate.variant)

    def _may_go_on(self) -> bool:
        cost_s = self._stopwatch.first_cost_s + confirmation_cost_s(self._stopwatch)
        return not self.gave_up and self._budget.allows(cost_s, _BUDGET_SHARE)
