"""Guesses, from the sizes that failed, which others will."""

from collections.abc import Mapping

import numpy as np

from tuner.model.trial import FailureKind
from tuner.search.grid import Floats, Rows
from tuner.search.samplers.candidates import Candidates

_LIMIT_ODDS = np.array([1.0, 0.7, 0.7, 0.7])
"""For the items in a group and for each side: limits on the first are the commonest."""
_UNEXPLAINED = 0.1
"""Added to the failures that each trait explains, so that their ratios exist when none explains any."""
_SAME_VALUE = 0.5
"""The similarity of sizes that share a side or count which has only ever failed: it may be chance."""
_OTHER_VARIANT = 0.8
"""Other variants are mostly the same code, so most of a failure carries over to them."""
_REFUSAL_RISK = 0.6
"""The weight that a size just like a refused one loses. A refusal costs next to nothing."""
_LOSS_RISK = 0.95
"""The same for a hang or a crash, which costs seconds. Short of 1, so that such sizes keep an order."""
_LOSS_AVERSION = 4
"""The power that makes even a faint similarity to a hang or a crash count."""


def success_probability(candidates: Candidates, failures: Mapping[int, FailureKind], timed: Rows) -> Floats:
    """For each row, a weight from 0 to 1 that falls with every trait it shares only with failed rows."""
    weights = np.ones(len(candidates))
    # Wrong outputs say nothing of what will run, and the search rules out what explains them.
    failures = {row: kind for row, kind in failures.items() if kind != "wrong"}
    if not failures:
        return weights
    worked = [row for row in timed.tolist() if row not in failures]
    traits = np.vstack([np.log2(candidates.items), candidates.log_sides])
    largest = traits[:, worked].max(axis=1, initial=0)
    # A trait that would explain more of the failures makes the others less likely.
    explained = (traits[:, list(failures)] > largest[:, None]).sum(axis=1) + _UNEXPLAINED
    odds = _LIMIT_ODDS * (explained / explained.max()) ** 2
    for row, kind in failures.items():
        alike = np.exp(-((traits - traits[:, row, None]) ** 2).sum(axis=0))
        for values, most, chance in zip(traits, largest, odds, strict=True):
            if values[row] > most:
                # There may be a limit, anywhere between the largest value that worked and this one.
                alike = np.maximum(alike, chance * np.clip((values - most) / (values[row] - most), 0, 1))
            elif values[row] not in values[worked]:
                alike = np.maximum(alike, _SAME_VALUE * (values == values[row]))
        alike *= np.where(candidates.variants == candidates.variants[row], 1, _OTHER_VARIANT)
        weights *= (
            1 - _REFUSAL_RISK * alike if kind == "refused" else (1 - _LOSS_RISK * alike) ** _LOSS_AVERSION
        )
    return weights
