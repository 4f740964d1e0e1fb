"""A speed-up with its interval, from a few runs or from many pairs inside one."""

from collections.abc import Sequence
from math import exp, sqrt

import numpy as np

from tuner.search.comparison import t_quantile
from tuner.table.program_result import SHORTEST_S, Estimate

_CONFIDENCE = 0.95


def estimate(before_s: Sequence[float], after_s: Sequence[float]) -> Estimate:
    """The ratio of the geometric means, with Student's interval for two samples."""
    sides = [np.log(np.maximum(side, SHORTEST_S)) for side in (before_s, after_s)]
    before, after = (float(side.mean()) for side in sides)
    error, freedom = None, len(before_s) + len(after_s) - 2
    if freedom:
        variance = sum(len(side) * side.var() for side in sides) / freedom
        error = sqrt(variance * sum(1 / len(side) for side in sides))
    return _with_interval(exp(before), exp(after), error, freedom)


def estimate_from_pairs(before_s: Sequence[float], after_s: Sequence[float], rest_s: float = 0.0) -> Estimate:
    """The ratio of the totals, since the pairs may hold unlike work. Both sides also take `rest_s`."""
    before, after = np.array(before_s), np.array(after_s)
    # Each side stands for the whole, of which it ran half.
    totals = [max(2 * float(side.sum()) + rest_s, SHORTEST_S) for side in (before, after)]
    residuals = 2 * before / totals[0] - 2 * after / totals[1]
    return _with_interval(totals[0], totals[1], sqrt(len(before) * residuals.var(ddof=1)), len(before) - 1)


def unchanged(time_s: float) -> Estimate:
    return Estimate(max(time_s, SHORTEST_S), max(time_s, SHORTEST_S), 1.0, None)


def _with_interval(before_s: float, after_s: float, log_error: float | None, freedom: int) -> Estimate:
    speedup, interval = before_s / after_s, None
    if log_error is not None:
        reach = exp(t_quantile(_CONFIDENCE, freedom) * log_error)
        interval = round(speedup / reach, 3), round(speedup * reach, 3)
    return Estimate(before_s, after_s, round(speedup, 3), interval)
