"""Keeps the samples of one search comparable while the device's clock moves."""

from collections import deque
from itertools import islice
from math import exp, log
from statistics import median, median_low

from tuner.model.trial import Candidate, Failure, Trial
from tuner.search.budget import Budget
from tuner.search.problem import Timer

_BLOCK = 10
"""Samples between two timings of the reference."""
_MIN_SHIFT = 0.02
_JUMP = 0.1
"""Past this shift within a block, it matters when the clock moved, so the block is timed again."""
_HAND_OVER = 1.5
"""The reference gives way to a leader that is this much faster, to save device time."""
_ASSUMED_NOISE = 0.01
_MAX_NOISE = 0.12
"""Repeats on either side of a jump look like noise, and must not hide that jump."""

_Block = list[tuple[Candidate, int]]
"""Samples in the order taken: whose they are, and their places in its list."""


class Stopwatch:
    """Samples, failures and their cost. Times are in nanoseconds at the clock's first speed."""

    def __init__(self, timer: Timer, reference: Candidate, budget: Budget) -> None:
        self.times_ns: dict[Candidate, float] = {}
        """The best estimate for each candidate that has run and never failed."""
        self.failures: dict[Candidate, Failure] = {}
        self.first_cost_s = 0.0
        """The wall time to expect of a new size, which some drivers compile for."""
        self._timer, self._reference, self._budget = timer, reference, budget
        self._samples_ns: dict[Candidate, list[float]] = {}
        self._block: _Block = []
        """The samples taken since the reference's last."""
        self._levels = [1.0]
        """How long a launch takes now and took before, relative to the start."""
        self._steps = deque([_ASSUMED_NOISE], maxlen=64)
        self._repeat_costs_s: deque[float] = deque(maxlen=9)
        self._costs_s: dict[Candidate, float] = {}
        self._revised: dict[Candidate, float] = {}
        self._may_hand_over = True

    @property
    def noise(self) -> float:
        """The relative spread of one sample, judged from repeated ones and blind to outliers."""
        return min(median(self._steps), _MAX_NOISE)

    @property
    def drift(self) -> float:
        """The slowest speed of the clock over the fastest."""
        return max(self._levels) / min(self._levels)

    @property
    def repeat_cost_s(self) -> float:
        """The wall time to expect of a size that has run before."""
        return median(self._repeat_costs_s or [0.0])

    @property
    def _tolerance(self) -> float:
        return max(_MIN_SHIFT, 2 * self.noise)

    def count(self, candidate: Candidate) -> int:
        return len(self._samples_ns.get(candidate, ()))

    def cost_s(self, candidate: Candidate) -> float:
        """The wall time of its latest sample."""
        return self._costs_s.get(candidate, self.first_cost_s)

    def samples_ns(self, candidate: Candidate) -> tuple[float, ...]:
        return tuple(self._samples_ns[candidate])

    def current_ns(self, candidate: Candidate) -> float:
        """The estimate at the clock's last speed."""
        return median_low(self._samples_ns[candidate]) * self._levels[-1]

    def start(self) -> None:
        """Time the reference twice: the first launch is often a slow one, and the estimate leans low."""
        self._record(self._reference)
        if self._budget.allows(0.0):
            self._record(self._reference)

    def time(self, candidate: Candidate) -> None:
        """Take one more sample, and the reference's when it is due."""
        is_settled = self.count(candidate) > 0 and all(candidate != other for other, _ in self._block)
        if not self._record(candidate):
            return
        self._block.append((candidate, self.count(candidate) - 1))
        *earlier_ns, sample_ns = self._samples_ns[candidate]
        if is_settled and abs(log(sample_ns / median_low(earlier_ns[:3]))) < self._tolerance:
            # A size that takes as long as it did before is as good as a timing of the reference.
            self._block.clear()
        elif len(self._block) >= _BLOCK:
            self.settle()

    def fail(self, candidate: Candidate, failure: Failure) -> None:
        self.failures[candidate] = failure
        self.times_ns.pop(candidate, None)

    def take_revised(self) -> dict[Candidate, float]:
        """The estimates that have changed since the last call."""
        revised, self._revised = self._revised, {}
        return revised

    def trials(self) -> tuple[Trial, ...]:
        """Everything tried, in order, at the clock's last speed."""
        return tuple(
            Trial(
                candidate,
                self.current_ns(candidate) if samples else None,
                len(samples),
                self.failures.get(candidate),
            )
            for candidate, samples in self._samples_ns.items()
        )

    def settle(self) -> None:
        """Time the reference, and correct the samples taken since its last timing if the clock has moved."""
        block, self._block = self._block, []
        if not block or not self.times_ns:
            return
        if self._reference in self.failures:
            self._reference = min(self.times_ns, key=self.times_ns.__getitem__)
        recent = {candidate for candidate, _ in block}
        shift = self._measure_shift(recent)
        if abs(shift) >= _JUMP:
            self._time_again(block, shift)
            # The clock may still be moving.
            self._spread(block, self._measure_shift(recent))
        elif shift:
            self._spread(block, shift)
        elif self._may_hand_over:
            self._hand_over()

    def _hand_over(self) -> None:
        """Make a much faster leader the reference. Only once, or the errors of each change would compound."""
        leader = self._early_leader(set())
        if leader and self.times_ns.get(self._reference, 0) > _HAND_OVER * self.times_ns[leader]:
            self.time(leader)
            # The block is empty if that sample agreed with the leader's first.
            if not self._block:
                self._reference, self._may_hand_over = leader, False

    def _early_leader(self, unwanted: set[Candidate]) -> Candidate | None:
        """The fastest of the first sizes. The fastest of thousands would owe too much to luck."""
        early = (candidate for candidate in islice(self.times_ns, 3 * _BLOCK) if candidate not in unwanted)
        return min(early, key=self.times_ns.__getitem__, default=None)

    def _measure_shift(self, recent: set[Candidate]) -> float:
        """The log of how much slower launches have become, or 0 unless several timings agree on it."""
        second = self._early_leader({self._reference, *recent}) or self._reference
        samples_ns: list[tuple[Candidate, float]] = []
        shifts: list[float] = []
        shift = 0.0
        for witness in (self._reference, second) * 2 + (self._reference,):
            if not self._budget.allows(self.repeat_cost_s) or (sample_ns := self._sample(witness)) is None:
                break
            samples_ns.append((witness, sample_ns))
            # Only its first samples are the yardstick, or the yardstick would follow a slow drift.
            shifts.append(log(sample_ns / median_low(self._samples_ns[witness][:3])))
            if abs(shifts[-1]) < self._tolerance or shifts[-1] * shifts[0] < 0:
                break
            # Delays only ever add time, so the quickest timing of the reference is the truest.
            quickest = min(shifts[::2])
            # Mistaking outliers for a jump would do more harm than for a small shift, so it takes more proof.
            if len(shifts) >= (3 if abs(quickest) < _JUMP else 5):
                shift = quickest
                break
        for witness, sample_ns in samples_ns:
            self._add(witness, sample_ns / exp(shift))
        return shift

    def _spread(self, block: _Block, shift: float) -> None:
        """Correct a block on the assumption that the clock moved evenly through it."""
        self._levels.append(self._levels[-1] * exp(shift))
        for position, (candidate, place) in enumerate(block, 1):
            self._samples_ns[candidate][place] /= exp(shift * position / (len(block) + 1))
            self._estimate(candidate)

    def _time_again(self, block: _Block, jump: float) -> None:
        self._levels.append(self._levels[-1] * exp(jump))
        for candidate, place in block:
            if self._budget.allows(self.repeat_cost_s) and (again_ns := self._sample(candidate)):
                self._samples_ns[candidate][place] = again_ns
            else:
                # Of the two speeds that it may have run at, assume the one that cannot flatter it.
                self._samples_ns[candidate][place] /= exp(min(jump, 0))
            self._estimate(candidate)

    def _record(self, candidate: Candidate) -> bool:
        sample_ns = self._sample(candidate)
        if sample_ns is not None:
            self._add(candidate, sample_ns)
        return sample_ns is not None

    def _add(self, candidate: Candidate, sample_ns: float) -> None:
        samples = self._samples_ns[candidate]
        if samples:
            self._steps.append(abs(log(sample_ns / samples[-1])))
        samples.append(sample_ns)
        self._estimate(candidate)

    def _estimate(self, candidate: Candidate) -> None:
        if candidate not in self.failures:
            self.times_ns[candidate] = self._revised[candidate] = median_low(self._samples_ns[candidate])

    def _sample(self, candidate: Candidate) -> float | None:
        if candidate in self.failures:
            return None
        started_s = self._budget.spent_s
        is_new = not self._samples_ns.setdefault(candidate, [])
        sample = self._timer.sample(candidate)
        if isinstance(sample, Failure):
            self.fail(candidate, sample)
            return None
        cost_s = self._budget.spent_s - started_s
        self._costs_s[candidate] = cost_s
        if is_new:
            self.first_cost_s = max(cost_s, 0.8 * self.first_cost_s)
        else:
            self._repeat_costs_s.append(cost_s)
        return max(sample, 1.0) / self._levels[-1]
