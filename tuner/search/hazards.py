"""Guesses, from the sizes that failed, which others will."""

from collections.abc import Mapping, Sequence

import numpy as np

from tuner.search.space import Floats, Space
from tuner.trial import Failure


def safety(space: Space, failures: Mapping[int, Failure], worked: Sequence[int]) -> Floats:
    """For each row, a weight from 0 to 1 that falls with every trait it shares only with failed rows."""
    weights = np.ones(len(space))
    for row, failure in failures.items():
        alike = np.exp(-((space.log_sides - space.log_sides[:, row, None]) ** 2).sum(axis=0))
        for values, blame in ((np.log2(space.items), 1.0), *((sides, 0.7) for sides in space.log_sides)):
            largest = values[worked].max(initial=0)
            if values[row] > largest + 1e-9:
                # There may be a limit, anywhere between the largest value that worked and this one.
                alike = np.maximum(alike, blame * np.clip((values - largest) / (values[row] - largest), 0, 1))
            elif not np.isclose(values[worked], values[row]).any():
                alike = np.maximum(alike, blame * np.isclose(values, values[row]))
        # A refusal costs next to nothing, and a hang or a crash costs seconds.
        caution = 0.6 if failure.kind == "refused" else 0.99
        weights *= 1 - caution * alike * np.where(space.variants == space.variants[row], 1, 0.8)
    return weights
