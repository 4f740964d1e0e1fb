"""Times a candidate against the baseline in fresh pairs, and puts an interval on the speed-up."""

from collections.abc import Iterator, Sequence
from itertools import count
from math import exp, inf, log, sqrt
from statistics import NormalDist, fmean, median, stdev

from tuner.search.budget import Budget
from tuner.search.problem import Comparison, Timer
from tuner.trial import Candidate, Failure

MIN_GAIN = 1.01
"""A smaller speed-up is a tie, which the baseline wins."""

# The interval is looked at after every pair. At 99% a look, it holds at 95% wherever the sampling stops.
_NORMAL_QUANTILE = NormalDist().inv_cdf(0.995)
_STUDENT_QUANTILES = {1: 63.66, 2: 9.925, 3: 5.841, 4: 4.604}
_MIN_SPREAD = 0.002
"""A coarse clock can return equal samples, which proves no such precision."""

_HOPE = 1.5
_PATIENCE = 6

_COMPARE_PAIRS = (20, 100)
_COMPARE_WIDTH = 1.02


def wins(comparison: Comparison) -> bool:
    return comparison.interval[0] > 1 and speedup(comparison) >= MIN_GAIN


def speedup(comparison: Comparison) -> float:
    return comparison.baseline_time_ns / comparison.time_ns


def confirm(
    timer: Timer, candidate: Candidate, baseline: Candidate, pairs: tuple[int, int], budget: Budget
) -> Comparison | tuple[Candidate, Failure] | None:
    """Sample between the least and most `pairs`, until the candidate wins or no longer can.

    Returns whichever of the two failed, with its failure, or None if the budget left no time for an interval.
    """
    least, most = pairs
    result, started_s = None, budget.spent_s
    for result in _comparisons(timer, candidate, baseline):
        if not isinstance(result, Comparison):
            break
        if result.samples >= least and (wins(result) or not _within_reach(result, most)):
            break
        if not budget.allows((budget.spent_s - started_s) / result.samples):
            return result if result.samples >= 3 else None
    return result


def compare(timer: Timer, candidate: Candidate, baseline: Candidate) -> Comparison | Failure:
    """Time the two in turn until the speed-up is known to 1% either way, or for 100 pairs.

    The candidate is slower only if the whole interval lies below 1.
    """
    for warm_up in (baseline, candidate):
        if isinstance(failure := timer.sample(warm_up), Failure):
            return failure
    least, most = _COMPARE_PAIRS
    comparisons = _comparisons(timer, candidate, baseline)
    while isinstance(result := next(comparisons), Comparison):
        low, high = result.interval
        if result.samples >= most or (result.samples >= least and high <= low * _COMPARE_WIDTH):
            return result
    return result[1]


def _within_reach(comparison: Comparison, most_pairs: int) -> bool:
    """Whether the pairs that remain are likely to turn this into a win."""
    if comparison.samples >= most_pairs:
        return False
    if comparison.samples < _PATIENCE:
        return comparison.interval[1] > MIN_GAIN
    gain = log(speedup(comparison))
    error = log(comparison.interval[1] / speedup(comparison)) / _quantile(_kept(comparison.samples) - 1)
    final_margin = _quantile(_kept(most_pairs) - 1) * error * sqrt(comparison.samples / most_pairs)
    hope = _HOPE * error * sqrt(1 - comparison.samples / most_pairs)
    return gain + hope > max(final_margin, log(MIN_GAIN))


def _comparisons(
    timer: Timer, candidate: Candidate, baseline: Candidate
) -> Iterator[Comparison | tuple[Candidate, Failure]]:
    """The comparison so far, after each new pair."""
    times_ns: tuple[list[float], list[float]] = ([], [])
    for pair in count():
        # Who goes first follows the Thue-Morse sequence, so neither a trend nor a rhythm favours one side.
        first = pair.bit_count() % 2
        for side in (first, 1 - first):
            timed = (candidate, baseline)[side]
            sample = timer.sample(timed)
            if isinstance(sample, Failure):
                yield timed, sample
                return
            times_ns[side].append(max(sample, 1.0))
        yield _summarise(*times_ns)


def _summarise(times_ns: Sequence[float], baseline_times_ns: Sequence[float]) -> Comparison:
    """The trimmed mean of the pairs' log ratios, with Tukey and McLaughlin's interval.

    A ratio within a pair cancels drift, and trimming discards the pairs that an outlier spoiled.
    """
    ratios = sorted(log(base / time) for time, base in zip(times_ns, baseline_times_ns, strict=True))
    pairs, kept = len(ratios), _kept(len(ratios))
    cut = (pairs - kept) // 2
    middle = ratios[cut : cut + kept]
    centre, margin = fmean(middle), inf
    if kept > 1:
        spread = max(stdev([middle[0]] * cut + middle + [middle[-1]] * cut), _MIN_SPREAD)
        margin = min(_quantile(kept - 1) * spread * sqrt((pairs - 1) / (kept * (kept - 1))), 100)
    baseline_ns = median(baseline_times_ns)
    return Comparison(
        baseline_ns / exp(centre), baseline_ns, pairs, (exp(centre - margin), exp(centre + margin))
    )


def _kept(pairs: int) -> int:
    """How many pairs are left once about a fifth is trimmed from each end."""
    return pairs - 2 * ((pairs - 1) // 5)


def _quantile(freedom: int) -> float:
    """Student's t at 99.5%; past the table, Fisher's expansion is good to 0.5%."""
    z = _NORMAL_QUANTILE
    terms = (z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3) / 384)
    return _STUDENT_QUANTILES.get(freedom) or sum(term / freedom**power for power, term in enumerate(terms))
