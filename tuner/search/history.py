"""All that a search has measured, kept comparable while the device's clock moves."""

from collections import deque
from collections.abc import Callable, Hashable
from itertools import cycle, islice
from math import exp, inf, log
from statistics import fmean, median, median_low

from tuner.model.config import Config
from tuner.model.trial import Failure, Trial
from tuner.search.effort import Budget
from tuner.search.evaluator import MIN_TIME_NS, Steps, Time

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
_SHIFT_TIMINGS = 3
"""Timings that must agree on a small shift: the reference's, a second size's and the reference's again."""
_JUMP_TIMINGS = 5
"""Mistaking outliers for a jump would do more harm than for a small shift, so it takes more proof."""
_ANCHOR_SAMPLES = 3
"""A shift is measured from a size's first samples only, or the estimate would follow a slow drift."""
_EARLY_SIZES = 2 * _BLOCK
"""A reference is picked from these. The fastest of thousands would owe too much to luck."""
_HAND_OVER = 1.05
"""The reference gives way to a leader that is this much faster, whose timings also serve the halving."""
_MAX_NOISE = 0.12
"""Repeats on either side of a jump look like noise, and must not hide that jump."""
_LONGEST_COUNTED = 1.1
"""Times a config's quickest sample, in its mean."""
_NOISE_MEMORY = 64
"""Repeats from which the noise is judged: enough for a steady median, yet it follows a changing load."""
_COST_MEMORY = 9
"""Repeats from which their cost is judged. It falls as the search moves to faster sizes."""
_FIRST_COST_DECAY = 0.8
"""A slow compilation is expected again for the next few sizes, and then forgotten."""

_Block = list[tuple[Config, int]]
"""Samples in the order taken: whose they are, and their places in its list."""


class History:
    """Samples, failures and their cost. Times are in nanoseconds at the clock's first speed."""

    def __init__(self, reference: Config, budget: Budget, on_trial: Callable[[Trial], None]) -> None:
        """`reference` is timed again now and then, to see whether the clock has moved."""
        self.times_ns: dict[Config, float] = {}
        """The best estimate for each config that has run and never failed."""
        self.failures: dict[Config, Failure] = {}
        self.noise = ASSUMED_NOISE
        """The relative spread of one sample, judged from repeated ones and blind to outliers."""
        self.first_cost_s = 0.0
        """The wall time to expect of a new size, which some drivers compile for."""
        self.repeat_cost_s = 0.0
        """The wall time to expect of a size that has run before."""
        self.changes: list[Config] = []
        """Each config is appended whenever its estimate changes or it fails."""
        self.builds: set[Hashable] = set()
        """The programs that were asked for, by `Space.build_key`."""
        self._reference, self._budget, self._on_trial = reference, budget, on_trial
        self._samples_ns: dict[Config, list[float]] = {}
        self._block: _Block = []
        """The samples taken since the reference's last."""
        self._levels = [1.0]
        """How long a launch takes now and took before, relative to the start."""
        self._steps = deque([ASSUMED_NOISE], maxlen=_NOISE_MEMORY)
        self._repeat_costs_s: deque[float] = deque(maxlen=_COST_MEMORY)
        self._costs_s: dict[Config, float] = {}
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

    def count(self, config: Config) -> int:
        return len(self._samples_ns.get(config, ()))

    def has_tried(self, config: Config) -> bool:
        return config in self._samples_ns

    def cost_s(self, config: Config) -> float:
        """The wall time of its latest sample."""
        return self._costs_s.get(config, self.first_cost_s)

    def of(self, config: Config) -> tuple[float, ...]:
        return tuple(self._samples_ns[config])

    def fastest_first(self) -> list[Config]:
        return sorted(self.times_ns, key=self.times_ns.__getitem__)

    def mean_ns(self, config: Config) -> float:
        """Winsorised. Users pay for delays, but one long delay must not sink a fast config."""
        samples_ns = self._samples_ns[config]
        longest_ns = _LONGEST_COUNTED * min(samples_ns)
        return fmean(min(sample_ns, longest_ns) for sample_ns in samples_ns)

    def current_ns(self, config: Config) -> float:
        """The estimate at the clock's last speed."""
        return median_low(self._samples_ns[config]) * self._levels[-1]

    def start(self) -> Steps[None]:
        """Time the reference twice: the first launch is often a slow one, and the estimate leans low."""
        # Under a budget, the first launch may be all that there is time for.
        if self._budget.total_s == inf:
            yield from self.time(self._reference, self._reference)
        else:
            yield from self.time(self._reference)
            if self._budget.allows(0.0):
                yield from self.time(self._reference)
        self._block.clear()

    def time(self, *configs: Config) -> Steps[None]:
        """Take one more sample of each in one round trip, and then the reference's if it is due."""
        for config, sample_ns in zip(configs, (yield from self._sample(*configs)), strict=True):
            if sample_ns is None:
                continue
            is_settled = self.count(config) > 0 and all(config != other for other, _ in self._block)
            shift = self._shift(config, sample_ns) if is_settled else 0.0
            self._block.append((config, self.count(config)))
            self._add(config, sample_ns)
            if is_settled and abs(shift) < self._tolerance:
                # A size that takes as long as it did before is as good as a timing of the reference.
                self._block.clear()
        if self.room_in_block <= 0:
            yield from self.settle()

    def fail(self, config: Config, failure: Failure) -> None:
        self._samples_ns.setdefault(config, [])
        self.failures[config] = failure
        self.times_ns.pop(config, None)
        self.changes.append(config)

    def trials(self) -> tuple[Trial, ...]:
        """Everything tried, in order, at the clock's last speed."""
        return tuple(
            Trial(
                config,
                self.current_ns(config) if samples else None,
                len(samples),
                self.failures.get(config),
            )
            for config, samples in self._samples_ns.items()
        )

    def settle(self) -> Steps[None]:
        """Time the reference, and correct the samples taken since its last timing if the clock has moved."""
        block, self._block = self._block, []
        if not block or not self.times_ns:
            return
        if self._reference in self.failures:
            self._reference = min(self.times_ns, key=self.times_ns.__getitem__)
        recent = {config for config, _ in block}
        shift = yield from self._measure_shift(recent)
        if abs(shift) >= _JUMP:
            yield from self._time_again(block, shift)
            # The clock may still be moving.
            self._spread(block, (yield from self._measure_shift(recent)))
        elif shift:
            self._spread(block, shift)
        elif self._may_hand_over:
            yield from self._hand_over()

    def _hand_over(self) -> Steps[None]:
        """Make a much faster leader the reference. Only once, or the errors of each change would compound."""
        leader = self._early_leader(set())
        if leader and self.times_ns.get(self._reference, 0) > _HAND_OVER * self.times_ns[leader]:
            yield from self.time(leader)
            # The block is empty if that sample agreed with the leader's first.
            if not self._block:
                self._reference, self._may_hand_over = leader, False

    def _early_leader(self, unwanted: set[Config]) -> Config | None:
        early = (config for config in islice(self.times_ns, _EARLY_SIZES) if config not in unwanted)
        return min(early, key=self.times_ns.__getitem__, default=None)

    def _measure_shift(self, recent: set[Config]) -> Steps[float]:
        """The log of how much slower launches have become, or 0 unless several timings agree on it."""
        second = self._early_leader({self._reference, *recent}) or self._reference
        samples_ns: list[tuple[Config, float]] = []
        shifts: list[float] = []
        shift = 0.0
        for config in islice(cycle((self._reference, second)), _JUMP_TIMINGS):
            if (sample_ns := (yield from self._sample_if_time(config))) is None:
                break
            samples_ns.append((config, sample_ns))
            shifts.append(self._shift(config, sample_ns))
            if abs(shifts[-1]) < self._tolerance or shifts[-1] * shifts[0] < 0:
                break
            # Delays only ever add time, so the quickest timing of the reference is the truest.
            quickest = min(shifts[::2])
            if len(shifts) >= (_SHIFT_TIMINGS if abs(quickest) < _JUMP else _JUMP_TIMINGS):
                shift = quickest
                break
        for config, sample_ns in samples_ns:
            self._add(config, sample_ns / exp(shift))
        return shift

    def _spread(self, block: _Block, shift: float) -> None:
        """Correct a block on the assumption that the clock moved evenly through it."""
        self._levels.append(self._levels[-1] * exp(shift))
        for position, (config, place) in enumerate(block, 1):
            self._samples_ns[config][place] /= exp(shift * position / (len(block) + 1))
            self._estimate(config)

    def _time_again(self, block: _Block, jump: float) -> Steps[None]:
        self._levels.append(self._levels[-1] * exp(jump))
        configs, samples_ns = [config for config, _ in block], []
        if self._budget.has_room_for_batch(len(block) * self.repeat_cost_s):
            samples_ns = yield from self._sample(*configs)
        for config in configs[len(samples_ns) :]:
            samples_ns.append((yield from self._sample_if_time(config)))
        for (config, place), again_ns in zip(block, samples_ns, strict=True):
            # With no new sample, of its two possible speeds assume the one that cannot flatter it.
            self._samples_ns[config][place] = again_ns or self._samples_ns[config][place] / exp(min(jump, 0))
            self._estimate(config)

    def _shift(self, config: Config, sample_ns: float) -> float:
        return log(sample_ns / median_low(self._samples_ns[config][:_ANCHOR_SAMPLES]))

    def _add(self, config: Config, sample_ns: float) -> None:
        samples = self._samples_ns[config]
        if samples:
            self._steps.append(abs(log(sample_ns / samples[-1])))
            self.noise = min(median(self._steps), _MAX_NOISE)
        samples.append(sample_ns)
        self._estimate(config)

    def _estimate(self, config: Config) -> None:
        if config not in self.failures:
            self.times_ns[config] = median_low(self._samples_ns[config])
            self.changes.append(config)

    def _sample_if_time(self, config: Config) -> Steps[float | None]:
        return (yield from self._sample(config))[0] if self._budget.allows(self.repeat_cost_s) else None

    def _sample(self, *configs: Config) -> Steps[list[float | None]]:
        """None for a config that fails, now or earlier."""
        alive = [config for config in configs if config not in self.failures]
        if not alive:
            return [None] * len(configs)
        started_s = self._budget.spent_s
        results = iter((yield Time(alive)))
        cost_s = (self._budget.spent_s - started_s) / len(alive)
        return [self._accept(c, next(results), cost_s) if c in alive else None for c in configs]

    def _accept(self, config: Config, result: float | Failure, cost_s: float) -> float | None:
        if not self.has_tried(config):
            self._on_trial(
                Trial(config, failure=result) if isinstance(result, Failure) else Trial(config, result, 1)
            )
        is_new = not self._samples_ns.setdefault(config, [])
        if isinstance(result, Failure):
            self.fail(config, result)
            return None
        self._costs_s[config] = cost_s
        if is_new:
            self.first_cost_s = max(cost_s, _FIRST_COST_DECAY * self.first_cost_s)
        else:
            self._repeat_costs_s.append(cost_s)
            self.repeat_cost_s = median(self._repeat_costs_s)
        return max(result, MIN_TIME_NS) / self._levels[-1]
