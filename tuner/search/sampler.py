"""What every Optuna sampler here shares: it offers only legal sizes, and none twice while others remain."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from threading import RLock
from typing import Any
from zlib import crc32

import numpy as np
from optuna import Study, TrialPruned
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tuner.model.trial import Candidate
from tuner.search.history import History
from tuner.search.parameters import Parameters
from tuner.search.space import Mask, Space
from tuner.support.errors import TunerError


class SpaceSampler(BaseSampler):
    """Picks rows of a `Space`. Every answer is a function of the study's trials and the seed.

    A whole row is picked when a trial asks for its first side. It is handed out through `sample_independent`,
    because Optuna drops a relative sample that misses the objective's bounds without telling the sampler.
    """

    def __init__(self, space: Space, seed: int = 0, independent_sampler: BaseSampler | None = None) -> None:
        self.space = space
        self.parameters = Parameters(space)
        self._seed, self._independent_sampler = seed, independent_sampler
        self._history = History(space, self.parameters)
        self._picks: dict[tuple[str, int], int] = {}
        """By study and trial, the rows whose sides may not all have reached the study yet."""
        self._lock = RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=RLock())

    @abstractmethod
    def _pick(self, history: History, among: Mask, number: int) -> int:
        """One of those rows, for the trial of that number."""

    def has_next(self, study: Study) -> bool:
        """Whether another size is worth a trial."""
        return bool(self._free_rows(study).any())

    def picks_ahead(self, study: Study) -> int:
        """How many of the next picks would be the same whatever times the ones before them gave."""
        return 0

    def suspects(self, study: Study) -> list[Candidate]:
        """Timed sizes that ought to be good and were far slower, if there is a model to say so."""
        return []

    def expectations(self, study: Study) -> dict[Candidate, tuple[float, float]]:
        """For each timed size, the time and relative spread that the others suggest, if there is a model."""
        return {}

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if param_name in self.parameters.columns:
            with self._lock:
                row = self._row_for(study, trial, param_name, param_distribution)
            if row is not None:
                return self.parameters.columns[param_name].item(row)
        sampler = self._independent_sampler or self._tpe(trial.number, param_name)
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if self._independent_sampler:
            self._independent_sampler.before_trial(study, trial)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if self._independent_sampler:
            self._independent_sampler.after_trial(study, trial, state, values)
        with self._lock:
            was_picked = self._picks.pop((study.study_name, trial.number), None) is not None
            if self._is_last(study, trial, state, was_picked=was_picked):
                # Under ask and tell there is no loop to stop, and Optuna has no way to ask if there is one.
                with suppress(RuntimeError):
                    study.stop()

    def reseed_rng(self) -> None:
        if self._independent_sampler:
            self._independent_sampler.reseed_rng()

    def _tpe(self, number: int, name: str) -> TPESampler:
        """Seeded anew for each draw, so that no state lies outside the study."""
        return TPESampler(seed=crc32(f"{self._seed} {number} {name}".encode()))

    def _read(self, study: Study) -> History:
        self._history.catch_up(study)
        return self._history

    def _free_rows(self, study: Study, asking: int | None = None) -> Mask:
        """The untried rows, less those that trials other than the asking one are running."""
        history = self._read(study)
        free = history.untried.copy()
        for other in history.unfinished:
            row = self._picks.get((study.study_name, other.number))
            if row is None or self.parameters.are_whole(other.params):
                row = self.parameters.row_of(other.params)
            if row is not None and other.number != asking:
                free[row] = False
        return free

    def _is_last(self, study: Study, trial: FrozenTrial, state: TrialState, *, was_picked: bool) -> bool:
        """Whether the sizes have run out, and the study has nothing else to vary and nothing in its queue."""
        if not trial.params or trial.params.keys() - self.parameters.columns.keys():
            return False
        history = self._history

        def count(rows: Mask) -> int:
            return int(
                np.count_nonzero(self.parameters.intersect(rows, history.bounds_with(trial, state).values()))
            )

        # Mostly the latest pick left more sizes than trials can take, and the study need not be read.
        if was_picked and count(history.untried) > len(history.unfinished):
            return False
        free = self._free_rows(study)
        return not count(free) and all(other.state != TrialState.WAITING for other in history.unfinished)

    def _row_for(self, study: Study, trial: FrozenTrial, name: str, bounds: BaseDistribution) -> int | None:
        """A row that fits the bounds and the trial's other sides; None if no legal size has those sides."""
        parameters, key = self.parameters, (study.study_name, trial.number)
        within = parameters.within(name, bounds)
        if (row := self._picks.get(key)) is not None and within[row] and self._agrees(row, trial.params):
            return row
        # The sides that `enqueue_trial` fixed are not yet among the parameters if they are asked for later.
        given = {**trial.system_attrs.get("fixed_params", {}), **trial.params}
        if parameters.is_empty(within):
            raise TunerError(f"no legal local size has a {name} within {bounds}")
        if parameters.is_empty(agreeing := parameters.matching(given)):
            return None
        if parameters.is_empty(fitting := parameters.intersect(agreeing, [within])):
            raise TrialPruned(f"no legal local size has {given} and a {name} within {bounds}")
        free, history = self._free_rows(study, trial.number), self._history
        to_come = (rows for other, rows in history.in_bounds.items() if other != name and other not in given)
        # The search's own trials reach every row, whatever bounds an earlier sampler's had.
        is_own = bounds is parameters.distributions.get(name)
        if not is_own and not parameters.is_empty(likely := parameters.intersect(fitting, to_come)):
            fitting = likely
        among = parameters.intersect(free, [fitting])
        row = self._pick(history, among, trial.number) if among.any() else _fastest(history, fitting)
        self._picks[key] = row
        return row

    def _agrees(self, row: int, params: Mapping[str, Any]) -> bool:
        columns = self.parameters.columns
        return all(columns[name][row] == value for name, value in params.items() if name in columns)


def _fastest(history: History, among: Mask) -> int:
    """The row to repeat when all have been tried. Failing a timed one, any that has not failed will do."""
    timed = (row for row in history.costs if among[row] and history.may_win[row])
    untimed = int(np.argmax(among * (1 + history.may_win)))
    return min(timed, key=history.costs.__getitem__, default=untimed)
