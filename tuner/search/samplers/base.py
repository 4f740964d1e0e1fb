"""What every sampler shares: it picks rows of its `Candidates`, and none twice."""

from abc import abstractmethod
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from tuner.model.trial import FailureKind
from tuner.search.grid import Mask
from tuner.search.history import ASSUMED_NOISE
from tuner.search.samplers.candidates import Candidates


class Observations:
    """What is known of each row. A sampler knows nothing else."""

    def __init__(self, rows: int) -> None:
        self.untried: Mask = np.ones(rows, dtype=np.bool_)
        """Neither picked, timed nor ruled out."""
        self.may_win: Mask = self.untried.copy()
        """Neither failed nor ruled out."""
        self.times: dict[int, float] = {}
        """In the order first timed."""
        self.failures: dict[int, FailureKind] = {}
        self.finished: dict[int, None] = {}
        """The rows that were timed or failed, in that order."""
        self.running: list[int] = []
        """Picked for the next round trip."""
        self.noise = ASSUMED_NOISE
        """The relative spread of one sample."""
        self.revision = 0
        """Changes with each result."""

    def add_time(self, row: int, time: float) -> None:
        self.times[row] = time
        self._finish(row)

    def add_failure(self, row: int, kind: FailureKind) -> None:
        self.failures[row], self.may_win[row] = kind, False
        self._finish(row)

    def rule_out(self, rows: Mask) -> None:
        self.untried &= ~rows
        self.may_win &= ~rows
        self.revision += 1

    def _finish(self, row: int) -> None:
        self.untried[row], self.finished[row] = False, None
        self.revision += 1


class Sampler(BaseSampler):
    """A whole row is picked as a trial begins, since most pairs of sides are no legal size."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self.seen = candidates, Observations(len(candidates))
        self._params: dict[str, Any] = {}

    @abstractmethod
    def pick(self, among: Mask) -> int:
        """One of those rows."""

    def has_next(self) -> bool:
        """Whether another row is worth a trial."""
        return bool(self.seen.untried.any())

    def batch_size(self) -> int:
        """How many rows may be picked before any of them is timed."""
        return 1

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        row = self.pick(self.seen.untried)
        self.seen.untried[row] = False
        self.seen.running.append(row)
        self._params = self.candidates.params_of(self.candidates[row])

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._params[param_name]
