"""The samplers without a model of the device: a shuffle, and Optuna's TPE."""

import numpy as np
from optuna import Study
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial

from tuner.search.sampler import SpaceSampler
from tuner.search.space import Space


class ShuffledSampler(SpaceSampler):
    """Every size once, in random order: random search if cut short, exhaustive search if not."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space)
        self._queue: list[int] = np.random.default_rng(seed).permutation(len(space)).tolist()

    def has_next(self) -> bool:
        while self._queue and not self.untried[self._queue[-1]]:
            self._queue.pop()
        return bool(self._queue)

    def pick(self, study: Study, trial: FrozenTrial) -> int:
        self.has_next()
        return self._queue.pop()


class LegalTpeSampler(SpaceSampler):
    """Optuna's TPE, each suggestion moved to the nearest legal size not yet tried."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space)
        self._tpe = TPESampler(seed=seed)

    def pick(self, study: Study, trial: FrozenTrial) -> int:
        params = {
            name: self._tpe.sample_independent(study, trial, name, distribution)
            for name, distribution in self.distributions.items()
        }
        return self.space.nearest(self.candidate_of(params), self.untried)
