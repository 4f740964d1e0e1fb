"""Guesses, from the sizes that failed, which others will."""

from collections.abc import Mapping, Sequence

import numpy as np

from tuner.model.trial import Failure
from tuner.search.space import Floats, Space

_BLAME = np.array([1.0, 0.7, 0.7, 0.7])
"""For the items in a group and for each side: limits on the first are the commonest."""


def safety(space: Space, failures: Mapping[int, Failure], worked: Sequence[int]) -> Floats:
    """For each row, a weight from 0 to 1 that falls with every trait it shares only with failed rows."""
    weights = np.ones(len(space))
    if not failures:
        return weights
    traits = np.vstack([np.log2(space.items), space.log_sides])
    largest = traits[:, worked].max(axis=1, initial=0)
    # A trait that would explain more of the failures takes the blame from the others.
    explained = (traits[:, list(failures)] > largest[:, None]).sum(axis=1) + 0.1
    blames = _BLAME * (explained / explained.max()) ** 2
    for row, failure in failures.items():
        alike = np.exp(-((traits - traits[:, row, None]) ** 2).sum(axis=0))
        for values, most, blame in zip(traits, largest, blames, strict=True):
            if values[row] > most:
                # There may be a limit, anywhere between the largest value that worked and this one.
                alike = np.maximum(alike, blame * np.clip((values - most) / (values[row] - most), 0, 1))
            elif values[row] not in values[worked]:
                alike = np.maximum(alike, 0.5 * (values == values[row]))
        alike *= np.where(space.variants == space.variants[row], 1, 0.8)
        # A refusal costs next to nothing, and a hang or a crash costs seconds.
        weights *= 1 - 0.6 * alike if failure.kind == "refused" else (1 - 0.95 * alike) ** 4
    return weights
