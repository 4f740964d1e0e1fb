"""What every Optuna sampler here shares: it offers only legal sizes, and each at most once."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tuner.model.trial import Candidate, Failure
from tuner.search.space import Mask, Space

AXES = ("lws_x", "lws_y", "lws_z")


class SpaceSampler(BaseSampler):
    """Picks rows of a `Space`. Ask for trials with `distributions`, for as long as `has_next` holds."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.untried: Mask = np.ones(len(space), dtype=np.bool_)
        axes = max(len(grid.global_size) for grid in space.grids if grid)
        self.distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(1, int(most), log=True)
            for name, most in zip(AXES[:axes], space.sides.max(axis=0, initial=1), strict=False)
        }
        if len(space.grids) > 1:
            self.distributions["variant"] = CategoricalDistribution(range(len(space.grids)))

    @abstractmethod
    def pick(self, study: Study, trial: FrozenTrial) -> int:
        """An untried row."""

    def has_next(self) -> bool:
        """Whether another size is worth a trial."""
        return bool(self.untried.any())

    def learn(self, times_ns: Mapping[Candidate, float], noise: float = 0.0) -> None:
        """Take in times, new or corrected, and the relative noise of a sample."""
        for candidate in times_ns:
            self.skip(candidate)

    def suspects(self) -> list[Candidate]:
        """Timed sizes that ought to be good and were far slower, if there is a model to say so."""
        return []

    def expectations(self) -> dict[Candidate, tuple[float, float]]:
        """For each timed size, the time and relative spread that the others suggest, if there is a model."""
        return {}

    def avoid(self, candidate: Candidate, failure: Failure) -> None:
        self.skip(candidate)

    def skip(self, candidate: Candidate) -> None:
        if (row := self.space.find(candidate)) is not None:
            self.untried[row] = False

    def rule_out(self, rows: Mask) -> None:
        self.untried &= ~rows

    def params_of(self, candidate: Candidate) -> dict[str, int]:
        values = dict(zip(AXES, (*(candidate.lws or ()), 1, 1), strict=False)) if candidate.lws else {}
        values["variant"] = candidate.variant
        return {name: value for name, value in values.items() if name in self.distributions}

    def candidate_of(self, params: Mapping[str, int]) -> Candidate:
        variant = params.get("variant", 0)
        grid = self.space.grids[variant]
        return Candidate(
            tuple(params[name] for name in AXES[: len(grid.global_size) if grid else 1]), variant
        )

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        row = self.pick(study, trial)
        self.untried[row] = False
        return self.params_of(self.space[row])

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name} is not a part of a local size")

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if values:
            self.learn({self.candidate_of(trial.params): values[0]})
