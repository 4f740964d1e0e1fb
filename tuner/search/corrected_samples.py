"""Keeps the samples of one search comparable while the device's clock moves."""

from collections import deque
from collections.abc import Callable
from itertools import cycle, islice
from math import exp, inf, log
from statistics import median, median_low

from tuner.model.trial import Candidate, Failure, Trial
from tuner.search.budget import Budget
from tuner.search.problem import MIN_TIME_NS, Timer

ASSUMED_NOISE = 0.01
"""That of an idle GPU, until repeated samples show the true one."""

_BLOCK = 14
"""Samples between two timings of the reference, which so comes twice in most searches."""
_MIN_SHIFT = 0.02
"""A smaller shift cannot be told from noise by a few timings."""
_NOISE_SPREADS = 2
"""Nor can one within this many spreads of the noise."""
_JUMP = 0.1
"""Past this shift within a block, it matters when the clock moved, so the block is timed again."""
_SHIFT_WITNESSES = 3
"""Timings that must agree on a small shift: the reference's, a second size's and the reference's again."""
_JUMP_WITNESSES = 5
"""Mistaking outliers for a jump would do more harm than for a small shift, so it takes more proof."""
_YARDSTICK_SAMPLES = 3
"""Only a size's first samples are its yardstick, or the yardstick would follow a slow drift."""
_EARLY_SIZES = 2 * _BLOCK
"""A reference is picked from these. The fastest of thousands would owe too much to luck."""
_HAND_OVER = 1.05
"""The reference gives way to a leader that is this much faster, whose timings also serve the run-off."""
_MAX_NOISE = 0.12
"""Repeats on either side of a jump look like noise, and must not hide that jump."""
_NOISE_MEMORY = 64
"""Repeats from which the noise is judged: enough for a steady median, yet it follows a changing load."""
_COST_MEMORY = 9
"""Repeats from which their cost is judged. It falls as the search moves to faster sizes."""
_FIRST_COST_DECAY = 0.8
"""A slow compilation is expected again for the next few sizes, and then forgotten."""

_Block = list[tuple[Candidate, int]]
"""Samples in the order taken: whose they are, and their places in its list."""


class CorrectedSamples:
    """Samples, failures and their cost. Times are in nanoseconds at the clock's first speed."""

    def __init__(
        self,
        timer: Timer,
        reference: Candidate,
        budget: Budget,
        on_trial: Callable[[Trial], None] = lambda _: None,
    ) -> None:
        self.times_ns: dict[Candidate, float] = {}
        """The best estimate for each candidate that has run and never failed."""
        self.failures: dict[Candidate, Failure] = {}
        self.noise = ASSUMED_NOISE
        """The relative spread of one sample, judged from repeated ones and blind to outliers."""
        self.first_cost_s = 0.0
        """The wall time to expect of a new size, which some drivers compile for."""
        self.repeat_cost_s = 0.0
        """The wall time to expect of a size that has run before."""
        self._timer, self._reference, self._budget = timer, reference, budget
        self._on_trial = on_trial
        self._samples_ns: dict[Candidate, list[float]] = {}
        self._block: _Block = []
        """The samples taken since the reference's last."""
        self._levels = [1.0]
        """How long a launch takes now and took before, relative to the start."""
        self._steps = deque([ASSUMED_NOISE], maxlen=_NOISE_MEMORY)
        self._repeat_costs_s: deque[float] = deque(maxlen=_COST_MEMORY)
        self._costs_s: dict[Candidate, float] = {}
        self._revised: dict[Candidate, float] = {}
        self._may_hand_over = True

    @property
    def drift(self) -> float:
        """The slowest speed of the clock over the fastest."""
        return max(self._levels) / min(self._levels)

    @property
    def room_in_block(self) -> int:
        """The samples that may be taken before the reference is due."""
        return _BLOCK - len(self._block)

    @property
    def _tolerance(self) -> float:
        return max(_MIN_SHIFT, _NOISE_SPREADS * self.noise)

    def count(self, candidate: Candidate) -> int:
        return len(self._samples_ns.get(candidate, ()))

    def has_tried(self, candidate: Candidate) -> bool:
        return candidate in self._samples_ns

    def cost_s(self, candidate: Candidate) -> float:
        """The wall time of its latest sample."""
        return self._costs_s.get(candidate, self.first_cost_s)

    def of(self, candidate: Candidate) -> tuple[float, ...]:
        return tuple(self._samples_ns[candidate])

    def current_ns(self, candidate: Candidate) -> float:
        """The estimate at the clock's last speed."""
        return median_low(self._samples_ns[candidate]) * self._levels[-1]

    def start(self) -> None:
        """Time the reference twice: the first launch is often a slow one, and the estimate leans low."""
        # Under a budget, the first launch may be all that there is time for.
        if self._budget.total_s == inf:
            self.time(self._reference, self._reference)
        else:
            self.time(self._reference)
            if self._budget.allows(0.0):
                self.time(self._reference)
        self._block.clear()

    def time(self, *candidates: Candidate) -> None:
        """Take one more sample of each in one round trip, and then the reference's if it is due."""
        for candidate, sample_ns in zip(candidates, self._sample(*candidates), strict=True):
            if sample_ns is None:
                continue
            is_settled = self.count(candidate) > 0 and all(candidate != other for other, _ in self._block)
            shift = self._shift(candidate, sample_ns) if is_settled else 0.0
            self._block.append((candidate, self.count(candidate)))
            self._add(candidate, sample_ns)
            if is_settled and abs(shift) < self._tolerance:
                # A size that takes as long as it did before is as good as a timing of the reference.
                self._block.clear()
        if self.room_in_block <= 0:
            self.settle()

    def fail(self, candidate: Candidate, failure: Failure) -> None:
        self._samples_ns.setdefault(candidate, [])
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
        early = (candidate for candidate in islice(self.times_ns, _EARLY_SIZES) if candidate not in unwanted)
        return min(early, key=self.times_ns.__getitem__, default=None)

    def _measure_shift(self, recent: set[Candidate]) -> float:
        """The log of how much slower launches have become, or 0 unless several timings agree on it."""
        second = self._early_leader({self._reference, *recent}) or self._reference
        samples_ns: list[tuple[Candidate, float]] = []
        shifts: list[float] = []
        shift = 0.0
        for witness in islice(cycle((self._reference, second)), _JUMP_WITNESSES):
            if not self._budget.allows(self.repeat_cost_s) or (sample_ns := self._sample(witness)[0]) is None:
                break
            samples_ns.append((witness, sample_ns))
            shifts.append(self._shift(witness, sample_ns))
            if abs(shifts[-1]) < self._tolerance or shifts[-1] * shifts[0] < 0:
                break
            # Delays only ever add time, so the quickest timing of the reference is the truest.
            quickest = min(shifts[::2])
            if len(shifts) >= (_SHIFT_WITNESSES if abs(quickest) < _JUMP else _JUMP_WITNESSES):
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
        candidates, samples_ns = [candidate for candidate, _ in block], []
        if self._budget.has_room_for_batch(len(block) * self.repeat_cost_s):
            samples_ns = self._sample(*candidates)
        for candidate in candidates[len(samples_ns) :]:
            samples_ns += self._sample(candidate) if self._budget.allows(self.repeat_cost_s) else [None]
        for (candidate, place), again_ns in zip(block, samples_ns, strict=True):
            # With no new sample, of its two possible speeds assume the one that cannot flatter it.
            self._samples_ns[candidate][place] = again_ns or self._samples_ns[candidate][place] / exp(
                min(jump, 0)
            )
            self._estimate(candidate)

    def _shift(self, candidate: Candidate, sample_ns: float) -> float:
        return log(sample_ns / median_low(self._samples_ns[candidate][:_YARDSTICK_SAMPLES]))

    def _add(self, candidate: Candidate, sample_ns: float) -> None:
        samples = self._samples_ns[candidate]
        if samples:
            self._steps.append(abs(log(sample_ns / samples[-1])))
            self.noise = min(median(self._steps), _MAX_NOISE)
        samples.append(sample_ns)
        self._estimate(candidate)

    def _estimate(self, candidate: Candidate) -> None:
        if candidate not in self.failures:
            self.times_ns[candidate] = self._revised[candidate] = median_low(self._samples_ns[candidate])

    def _sample(self, *candidates: Candidate) -> list[float | None]:
        """None for a candidate that fails, now or earlier."""
        alive = [candidate for candidate in candidates if candidate not in self.failures]
        if not alive:
            return [None] * len(candidates)
        started_s = self._budget.spent_s
        results = iter(self._timer.samples(alive))
        cost_s = (self._budget.spent_s - started_s) / len(alive)
        return [self._accept(c, next(results), cost_s) if c in alive else None for c in candidates]

    def _accept(self, candidate: Candidate, result: float | Failure, cost_s: float) -> float | None:
        if not self.has_tried(candidate):
            self._on_trial(
                Trial(candidate, failure=result)
                if isinstance(result, Failure)
                else Trial(candidate, result, 1)
            )
        is_new = not self._samples_ns.setdefault(candidate, [])
        if isinstance(result, Failure):
            self.fail(candidate, result)
            return None
        self._costs_s[candidate] = cost_s
        if is_new:
            self.first_cost_s = max(cost_s, _FIRST_COST_DECAY * self.first_cost_s)
        else:
            self._repeat_costs_s.append(cost_s)
            self.repeat_cost_s = median(self._repeat_costs_s)
        return max(result, MIN_TIME_NS) / self._levels[-1]
