"""The samplers without a model of the device: a shuffle, and Optuna's TPE."""

import numpy as np
import optuna
from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.search.history import History
from tuner.search.sampler import SpaceSampler
from tuner.search.space import Mask, Space
from tuner.search.storage import create_study


class ShuffledSampler(SpaceSampler):
    """Every size once, in random order: random search if cut short, exhaustive search if not."""

    def __init__(self, space: Space, seed: int) -> None:
        order = np.random.default_rng(seed).permutation(len(space))[::-1]
        super().__init__(space.part(order), seed)

    def picks_ahead(self, study: Study) -> int:
        return int(np.count_nonzero(self._free_rows(study)))

    def _pick(self, history: History, among: Mask, number: int) -> int:
        return int(np.argmax(among))


class LegalTpeSampler(SpaceSampler):
    """Optuna's TPE, each suggestion moved to the nearest legal size not yet tried."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._log_scale: dict[str, BaseDistribution] = {
            name: IntDistribution(bounds.low, bounds.high, log=True)
            if isinstance(bounds, IntDistribution)
            else bounds
            for name, bounds in self.parameters.distributions.items()
        }
        self._digest: Study | None = None
        self._digested: list[tuple[int, float]] = []

    def _pick(self, history: History, among: Mask, number: int) -> int:
        digest, tpe = self._digest_of(history), self._tpe(number, "size")
        trial = optuna.create_trial(state=TrialState.RUNNING)
        params = {
            name: tpe.sample_independent(digest, trial, name, bounds)
            for name, bounds in self._log_scale.items()
        }
        return self.parameters.nearest(params, among)

    def _digest_of(self, history: History) -> Study:
        """A study of the corrected values of the sizes that may win. TPE itself reads only first values."""
        costs = [(row, cost) for row, cost in history.costs.items() if history.may_win[row]]
        if self._digest is None or costs[: len(self._digested)] != self._digested:
            self._digest, self._digested = create_study("digest"), []
        for row, cost in costs[len(self._digested) :]:
            params = self.parameters.of(self.space[row])
            self._digest.add_trial(
                optuna.create_trial(value=cost, params=params, distributions=self._log_scale)
            )
        self._digested = costs
        # Telling a trial makes Optuna drop the list of trials that it keeps for samplers.
        self._digest.tell(self._digest.ask(), state=TrialState.FAIL)
        return self._digest
