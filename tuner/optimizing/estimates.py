"""A speed-up with its interval, from a few pairs of runs."""

from collections.abc import Sequence
from math import exp, log, sqrt
from statistics import fmean, geometric_mean, stdev

from tuner.table.program_result import SHORTEST_S, Estimate

_STUDENTS_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 20: 2.09}
"""At 95%, by the degrees of freedom from which each value is safe."""


def estimate(before_s: Sequence[float], after_s: Sequence[float]) -> Estimate:
    before_s, after_s = ([max(each, SHORTEST_S) for each in side] for side in (before_s, after_s))
    logs = [log(before / after) for before, after in zip(before_s, after_s, strict=True)]
    centre, interval = fmean(logs), None
    if len(logs) > 1:
        quantile = min(value for freedom, value in _STUDENTS_T.items() if freedom < len(logs))
        reach = quantile * stdev(logs) / sqrt(len(logs))
        interval = round(exp(centre - reach), 3), round(exp(centre + reach), 3)
    return Estimate(geometric_mean(before_s), geometric_mean(after_s), round(exp(centre), 3), interval)
