"""Times a config against a rival in fresh pairs, and puts an interval on the speed-up."""

from collections.abc import Callable, Sequence
from functools import cache
from math import exp, log, sqrt
from statistics import NormalDist, median

import numpy as np

from tuner.model.config import Config
from tuner.model.trial import Failure
from tuner.search.effort import Budget
from tuner.search.evaluator import MIN_TIME_NS, AskAndTell, Check, CheckReads, Steps, Time
from tuner.search.outcome import MIN_GAIN, Comparison

MIN_PAIRS = 5
"""With fewer, even a clean sweep of the ranks happens too often by chance."""
_QUICK_PAIRS = 3
"""Enough for a gap that dwarfs the scatter, which ranks cannot see."""
_CONFIDENCE = 0.99
"""The interval is looked at after every pair. At 99% a look, it holds at 95% wherever sampling stops."""
_QUICK_WIDTH = 1.08
"""A wider interval from so few pairs is not worth reporting, and hints at noise that is not normal."""
_OPTIMISM = 0.6
"""How far towards the top of its interval a speed-up may yet move, when deciding whether to give up."""
_LEVEL_PAIRS = 9
"""The window of the running median: it outvotes a burst of outliers, yet follows a jump of the clock."""
_PRECISE_WIDTH = 1.02
"""An interval this narrow resolves `MIN_GAIN` either way."""

StoppingRule = Callable[[Comparison, int], bool]
"""Given the comparison so far and the most pairs, whether it has answered the question."""


def is_decided(comparison: Comparison, most_pairs: int) -> bool:
    """It is a win, or the pairs that remain have no fair chance of making it one."""
    low, high = map(log, comparison.interval)
    gain, done = log(comparison.speedup), comparison.samples / most_pairs
    if comparison.is_win or done >= 1:
        return True
    hoped = gain + _OPTIMISM * (high - gain) * sqrt(1 - done)
    return hoped <= max(min(gain - low, high - gain) * sqrt(done), log(MIN_GAIN))


def is_precise(comparison: Comparison, most_pairs: int) -> bool:
    """The speed-up is known to 1% either way, so that a small loss shows too."""
    low, high = comparison.interval
    return comparison.samples >= most_pairs or high <= low * _PRECISE_WIDTH


def compare(
    config: Config,
    rival: Config,
    pairs: tuple[int, int],
    budget: Budget,
    *,
    until: StoppingRule = is_decided,
    pair_cost_s: float = 0.0,
    pairs_per_trip: int = 1,
) -> Steps[Comparison | tuple[Config, Failure] | None]:
    """Takes between the least and the most `pairs`.

    Returns whichever of the two failed, with its failure, or None if the budget left no time for an interval.
    """
    least, most = pairs
    both, started_s = (config, rival), budget.spent_s
    times_ns: tuple[list[float], list[float]] = ([], [])
    taken = first = least if budget.has_room_for_batch(least * pair_cost_s) else 1
    while True:
        # Who goes first follows the Thue-Morse sequence, so neither a trend nor a rhythm favours one side.
        sides = [place.bit_count() % 2 for place in range(2 * len(times_ns[0]), 2 * taken)]
        for side, sample in zip(sides, (yield Time([both[side] for side in sides])), strict=True):
            if isinstance(sample, Failure):
                return both[side], sample
            times_ns[side].append(max(sample, MIN_TIME_NS))
        if taken >= MIN_PAIRS:
            result: Comparison | None = _by_ranks(*times_ns)
        else:
            # Student's interval makes no allowance for drift, so its pairs must begin as one batch.
            result = _clear_win(*times_ns) if first == _QUICK_PAIRS else None
        if result and taken >= least and until(result, most):
            return result
        if not budget.allows((budget.spent_s - started_s) / taken):
            return result
        taken += pairs_per_trip


class Confirmation(AskAndTell[Comparison | Failure]):
    """A search's last phase alone, for a config that was chosen elsewhere: its checks, and then its pairs."""

    def __init__(
        self,
        config: Config,
        rival: Config,
        checks: Sequence[Check | CheckReads] = (),
        pairs: tuple[int, int] = (MIN_PAIRS, 20),
        until: StoppingRule = is_decided,
    ) -> None:
        def steps() -> Steps[Comparison | Failure]:
            for check in checks:
                if isinstance(failure := (yield check), Failure):
                    return failure
            result = yield from compare(config, rival, pairs, Budget(None), until=until)
            assert result is not None
            return result[1] if isinstance(result, tuple) else result

        super().__init__(steps())


@cache
def t_quantile(confidence: float, degrees_of_freedom: int) -> float:
    """Student's, for an interval with two sides."""
    # SciPy is slow to import, and most commands never come here.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def _clear_win(times_ns: Sequence[float], baseline_times_ns: Sequence[float]) -> Comparison | None:
    """The ratio of the means with Student's interval, if that is narrow and all of it is a gain."""
    logs, pairs = np.log([times_ns, baseline_times_ns]), len(times_ns)
    # Equal readings come from a coarse clock, and say nothing of the noise.
    if not np.ptp(logs, axis=1).any():
        return None
    time_ns, baseline_ns = np.exp(logs.mean(axis=1)).tolist()
    margin = exp(t_quantile(_CONFIDENCE, 2 * pairs - 2) * sqrt(logs.var(axis=1, ddof=1).sum() / pairs))
    low, high = baseline_ns / time_ns / margin, baseline_ns / time_ns * margin
    is_clear = low >= MIN_GAIN and high <= low * _QUICK_WIDTH
    return Comparison(time_ns, baseline_ns, pairs, (low, high)) if is_clear else None


def _by_ranks(times_ns: Sequence[float], baseline_times_ns: Sequence[float]) -> Comparison:
    """Hodges and Lehmann's estimate with the rank-sum interval, which assume nothing of the noise's shape."""
    logs, pairs = np.log([times_ns, baseline_times_ns]), len(times_ns)
    # Drift is taken out by a running median that is blind to which side is which.
    window = min(pairs, _LEVEL_PAIRS)
    starts = np.clip(np.arange(pairs) - window // 2, 0, pairs - window)
    logs -= np.sort(logs.min(axis=0)[starts[:, None] + np.arange(window)])[:, window // 2]
    ratios = np.sort(logs[1][:, None] - logs[0], axis=None)
    # The normal approximation to the rank sum: its mean and spread, and a half for continuity.
    quantile = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)
    beyond = max(0, int(pairs**2 / 2 - quantile * pairs * sqrt((2 * pairs + 1) / 12) - 0.5))
    baseline_ns = median(baseline_times_ns)
    interval = exp(ratios[beyond]), exp(ratios[-1 - beyond])
    return Comparison(baseline_ns / exp(np.median(ratios)), baseline_ns, pairs, interval)
