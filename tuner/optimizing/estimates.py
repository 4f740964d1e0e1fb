"""A speed-up with its interval, from a few pairs of runs."""

from collections.abc import Sequence
from math import exp, log, sqrt
from statistics import fmean, geometric_mean, stdev

from tuner.search.comparison import t_quantile
from tuner.table.program_result import SHORTEST_S, Estimate

_CONFIDENCE = 0.95


def estimate(before_s: Sequence[float], after_s: Sequence[float]) -> Estimate:
    before_s, after_s = ([max(each, SHORTEST_S) for each in side] for side in (before_s, after_s))
    logs = [log(before / after) for before, after in zip(before_s, after_s, strict=True)]
    centre, interval = fmean(logs), None
    if len(logs) > 1:
        quantile = t_quantile(_CONFIDENCE, len(logs) - 1)
        reach = quantile * stdev(logs) / sqrt(len(logs))
        interval = round(exp(centre - reach), 3), round(exp(centre + reach), 3)
    return Estimate(geometric_mean(before_s), geometric_mean(after_s), round(exp(centre), 3), interval)
