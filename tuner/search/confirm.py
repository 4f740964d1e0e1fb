"""Times a candidate against the baseline in fresh pairs, and puts an interval on the speed-up."""

from collections.abc import Iterator, Sequence
from itertools import count
from math import exp, log, sqrt
from statistics import NormalDist, median

import numpy as np

from tuner.model.trial import Candidate, Failure
from tuner.search.budget import Budget
from tuner.search.problem import MIN_TIME_NS, Comparison, Timer

MIN_GAIN = 1.01
"""A smaller speed-up is a tie, which the baseline wins."""
MIN_PAIRS = 5
"""With fewer, even a clean sweep of the ranks happens too often by chance."""
QUICK_PAIRS = 3
"""Enough for a gap that dwarfs the scatter, which ranks cannot see."""

_QUANTILE = NormalDist().inv_cdf(0.995)
"""The interval is looked at after every pair. At 99% a look, it holds at 95% wherever sampling stops."""
_QUICK_QUANTILES = {3: 4.604, 4: 3.707}
"""Student's t at that level, for each count of pairs that is too small for ranks."""
_QUICK_WIDTH = 1.08
"""A wider interval from so few pairs is not worth reporting, and hints at noise that is no bell."""
_HOPE = 0.6
"""How far towards the top of its interval a speed-up is hoped to move, when deciding whether to give up."""
_LEVEL_PAIRS = 9
"""The window of the running median: it outvotes a burst of outliers, yet follows a jump of the clock."""
_COMPARE_PAIRS = (20, 100)
"""The least and most. More than in a search, as a small loss must show and nothing else needs the time."""
_COMPARE_WIDTH = 1.02
"""An interval this narrow resolves `MIN_GAIN` either way."""


def wins(comparison: Comparison) -> bool:
    return comparison.interval[0] > 1 and speedup(comparison) >= MIN_GAIN


def speedup(comparison: Comparison) -> float:
    return comparison.baseline_time_ns / comparison.time_ns


def confirm(
    timer: Timer,
    candidate: Candidate,
    baseline: Candidate,
    pairs: tuple[int, int],
    budget: Budget,
    pair_cost_s: float,
    step: int = 1,
) -> Comparison | tuple[Candidate, Failure] | None:
    """Sample between the least and most `pairs`, until the candidate wins or is unlikely to.

    After the least, they are taken `step` at a time.
    Returns whichever of the two failed, with its failure, or None if the budget left no time for an interval.
    """
    least, most = pairs
    result, started_s = None, budget.spent_s
    first = least if budget.has_room_for_batch(least * pair_cost_s) else 1
    comparisons = _comparisons(timer, candidate, baseline, first, step)
    for taken in count(first, step):
        result = next(comparisons)
        if isinstance(result, tuple):
            break
        if result and taken >= least and (wins(result) or not _within_reach(result, most)):
            break
        if not budget.allows((budget.spent_s - started_s) / taken):
            break
    return result


def compare(timer: Timer, candidate: Candidate, baseline: Candidate) -> Comparison | Failure:
    """Time the two in turn until the speed-up is known to 1% either way, or for 100 pairs.

    The candidate is slower only if the whole interval lies below 1.
    """
    for warm_up in timer.samples((baseline, candidate)):
        if isinstance(warm_up, Failure):
            return warm_up
    least, most = _COMPARE_PAIRS
    comparisons = _comparisons(timer, candidate, baseline, least)
    while not isinstance(result := next(comparisons), tuple):
        if result:
            low, high = result.interval
            if result.samples >= most or high <= low * _COMPARE_WIDTH:
                return result
    return result[1]


def _within_reach(comparison: Comparison, most_pairs: int) -> bool:
    """Whether the pairs that remain have a fair chance of turning this into a win."""
    low, high = map(log, comparison.interval)
    gain, done = log(speedup(comparison)), comparison.samples / most_pairs
    if done >= 1:
        return False
    hoped = gain + _HOPE * (high - gain) * sqrt(1 - done)
    return hoped > max(min(gain - low, high - gain) * sqrt(done), log(MIN_GAIN))


def _comparisons(
    timer: Timer, candidate: Candidate, baseline: Candidate, first_pairs: int, step: int = 1
) -> Iterator[Comparison | tuple[Candidate, Failure] | None]:
    """The comparison after the first pairs and after each step; None while there are too few."""
    times_ns: tuple[list[float], list[float]] = ([], [])
    both = candidate, baseline
    for pairs in count(first_pairs, step):
        # Who goes first follows the Thue-Morse sequence, so neither a trend nor a rhythm favours one side.
        sides = [place.bit_count() % 2 for place in range(2 * len(times_ns[0]), 2 * pairs)]
        for side, sample in zip(sides, timer.samples([both[side] for side in sides]), strict=True):
            if isinstance(sample, Failure):
                yield both[side], sample
                return
            times_ns[side].append(max(sample, MIN_TIME_NS))
        if pairs >= MIN_PAIRS:
            yield _summarise(*times_ns)
        else:
            # Student's interval makes no allowance for drift, so its pairs must begin as one batch.
            yield _clear_win(*times_ns) if first_pairs == QUICK_PAIRS else None


def _clear_win(times_ns: Sequence[float], baseline_times_ns: Sequence[float]) -> Comparison | None:
    """The ratio of the means with Student's interval, if that is narrow and all of it is a gain."""
    logs, pairs = np.log([times_ns, baseline_times_ns]), len(times_ns)
    # Equal readings come from a coarse clock, and say nothing of the noise.
    if not np.ptp(logs, axis=1).any():
        return None
    time_ns, baseline_ns = np.exp(logs.mean(axis=1)).tolist()
    margin = exp(_QUICK_QUANTILES[pairs] * sqrt(logs.var(axis=1, ddof=1).sum() / pairs))
    low, high = baseline_ns / time_ns / margin, baseline_ns / time_ns * margin
    is_clear = low >= MIN_GAIN and high <= low * _QUICK_WIDTH
    return Comparison(time_ns, baseline_ns, pairs, (low, high)) if is_clear else None


def _summarise(times_ns: Sequence[float], baseline_times_ns: Sequence[float]) -> Comparison:
    """Hodges and Lehmann's estimate with the rank-sum interval, which assume nothing of the noise's shape."""
    logs, pairs = np.log([times_ns, baseline_times_ns]), len(times_ns)
    # Drift is taken out by a running median that is blind to which side is which.
    window = min(pairs, _LEVEL_PAIRS)
    starts = np.clip(np.arange(pairs) - window // 2, 0, pairs - window)
    logs -= np.sort(logs.min(axis=0)[starts[:, None] + np.arange(window)])[:, window // 2]
    ratios = np.sort(logs[1][:, None] - logs[0], axis=None)
    # The normal approximation to the rank sum: its mean and spread, and a half for continuity.
    beyond = max(0, int(pairs**2 / 2 - _QUANTILE * pairs * sqrt((2 * pairs + 1) / 12) - 0.5))
    centre = (ratios[(pairs**2 - 1) // 2] + ratios[pairs**2 // 2]) / 2
    baseline_ns = median(baseline_times_ns)
    interval = exp(ratios[beyond]), exp(ratios[-1 - beyond])
    return Comparison(baseline_ns / exp(centre), baseline_ns, pairs, interval)
