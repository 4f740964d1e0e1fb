"""The samplers without a model of the device: a shuffle, and Optuna's TPE."""

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import TPESampler
from optuna.trial import TrialState

from tuner.search.effort import Effort
from tuner.search.grid import Mask
from tuner.search.samplers.base import Sampler
from tuner.search.samplers.candidates import VARIANT, Candidates
from tuner.search.storage import create_study


def plain_sampler(candidates: Candidates, effort: Effort) -> Sampler:
    return (LegalTpeSampler if effort.is_tpe else ShuffledSampler)(candidates, effort.numpy_seed)


class ShuffledSampler(Sampler):
    """Every row once, in random order: random search if cut short, exhaustive search if not."""

    def __init__(self, candidates: Candidates, seed: int) -> None:
        super().__init__(candidates.part(np.random.default_rng(seed).permutation(len(candidates))[::-1]))

    def batch_size(self) -> int:
        return int(np.count_nonzero(self.seen.untried))

    def pick(self, among: Mask) -> int:
        return int(np.argmax(among))


class LegalTpeSampler(Sampler):
    """Optuna's TPE, each suggestion moved to the nearest row not yet tried."""

    def __init__(self, candidates: Candidates, seed: int) -> None:
        super().__init__(candidates)
        self._tpe = TPESampler(seed=seed)
        self._scales = {name: _scale_of(name, each) for name, each in candidates.distributions.items()}

    def pick(self, among: Mask) -> int:
        # TPE reads a study, and the search's own holds first samples, uncorrected and with the wrong ones.
        corrected, candidates = create_study("corrected"), self.candidates
        corrected.add_trials(
            optuna.create_trial(
                value=time, params=candidates.params_of(candidates[row]), distributions=self._scales
            )
            for row, time in self.seen.times.items()
            if self.seen.may_win[row]
        )
        trial = optuna.create_trial(state=TrialState.RUNNING)
        params = {
            name: self._tpe.sample_independent(corrected, trial, name, scale)
            for name, scale in self._scales.items()
        }
        return candidates.nearest(params, among)


def _scale_of(name: str, distribution: BaseDistribution) -> BaseDistribution:
    if not isinstance(distribution, IntDistribution):
        return distribution
    if name == VARIANT:
        return CategoricalDistribution(range(distribution.high + 1))
    return IntDistribution(distribution.low, distribution.high, log=True)
