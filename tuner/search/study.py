"""The Optuna study of one search. Its sampler picks each trial, and its storage keeps them for the user."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import IntDistribution
from optuna.trial import TrialState

from tuner.model.batch_modifier import CL_INTS
from tuner.model.config import Config
from tuner.model.sizes import format_size
from tuner.search.failures import FailureIsolation
from tuner.search.history import History
from tuner.search.samplers.base import Sampler
from tuner.search.space import Space
from tuner.search.storage import create_study, storage_errors

_BATCH_MODIFIER = "batch modifier"
"""No macro can have this name."""
_MODIFIERS = IntDistribution(CL_INTS[0], CL_INTS[-1])


class Study:
    """A trial's parameters are a config's sides and macros, and its value is the first time taken."""

    def __init__(
        self, space: Space, storage: str | None, history: History, failures: FailureIsolation, first: Sampler
    ) -> None:
        self._space, self._history, self._failures = space, history, failures
        self._study = create_study(space.name, storage, first)
        self._trials: list[optuna.Trial] = []
        self._replaced: dict[Config, Config | None] = {}
        """Picks that their kernels could not take, with what was timed in their place."""
        self._changes_shown = self._exclusions_shown = 0
        self.use(first)

    def use(self, sampler: Sampler) -> None:
        self._study.sampler = self._sampler = sampler
        self._changes_shown = self._exclusions_shown = 0
        for config in self._space.excluded:
            if (row := sampler.candidates.find(config)) is not None:
                sampler.seen.add_failure(row, "crash")
        for pick, timed in self._replaced.items():
            self._show(pick, timed)

    def next_batch_size(self) -> int:
        """Shows the sampler the history. 0 if it has nothing more worth timing."""
        sampler = self._sampler
        for config in self._history.changes[self._changes_shown :]:
            self._show(config, config)
        self._changes_shown, sampler.seen.noise = len(self._history.changes), self._history.noise
        if self._exclusions_shown != self._failures.exclusions:
            self._show_exclusions()
        return sampler.batch_size() if sampler.has_next() else 0

    def ask(self, count: int) -> list[Config]:
        candidates = self._sampler.candidates
        with storage_errors():
            self._trials = [self._study.ask(candidates.distributions) for _ in range(count)]
        return [candidates[row] for row in self._sampler.seen.running]

    def tell(self, picks: Sequence[Config], timed: Sequence[Config | None]) -> None:
        self._sampler.seen.running.clear()
        for trial, pick, config in zip(self._trials, picks, timed, strict=True):
            if config != pick:
                self._replaced[pick] = config
                self._show(pick, config)
            time_ns = self._history.times_ns.get(config) if config else None
            with storage_errors():
                for key, value in self._attributes(config).items() if config else ():
                    trial.set_user_attr(key, value)
                self._study.tell(trial, time_ns, _state(time_ns) if config else TrialState.PRUNED)

    def add(self, configs: Iterable[Config]) -> None:
        """Stores configs that were timed without asking the sampler, such as the baseline."""
        candidates = self._sampler.candidates
        for config in configs:
            is_row = candidates.find(config.unmodified) is not None
            params = candidates.params_of(config if is_row else config.variant.at(None))
            distributions = {name: candidates.distributions[name] for name in params}
            if config.batch_modifier:
                params[_BATCH_MODIFIER], distributions[_BATCH_MODIFIER] = config.batch_modifier, _MODIFIERS
            time_ns = self._history.times_ns.get(config)
            trial = optuna.create_trial(
                state=_state(time_ns),
                value=time_ns,
                params=params,
                distributions=distributions,
                user_attrs=self._attributes(config),
            )
            with storage_errors():
                self._study.add_trial(trial)

    def conclude(self, winner: Config) -> None:
        """Names the confirmed winner, which need not be the trial with the best single sample."""
        named: dict[str, Any] = {
            "lws": format_size(winner.lws),
            "variant": self._space.number_of(winner.variant),
        }
        if self._space.choices:
            named["macros"] = dict(winner.macros)
        if winner.batch_modifier:
            named[_BATCH_MODIFIER] = winner.batch_modifier
        with storage_errors():
            self._study.set_user_attr("winner", named)

    def _show(self, pick: Config, timed: Config | None) -> None:
        seen, history = self._sampler.seen, self._history
        if (row := self._sampler.candidates.find(pick)) is None:
            return
        if timed in history.times_ns:
            seen.add_time(row, history.times_ns[timed])
        else:
            seen.add_failure(row, history.failures[timed].kind if timed else "refused")

    def _show_exclusions(self) -> None:
        candidates, failures = self._sampler.candidates, self._failures
        variants = map(self._space.number_of, failures.excluded_variants)
        is_out = np.isin(candidates.variants, np.array(list(variants)))
        self._sampler.seen.rule_out(is_out | candidates.overhanging if failures.overhang else is_out)
        self._exclusions_shown = failures.exclusions

    def _attributes(self, config: Config) -> dict[str, str]:
        attributes = {"lws": format_size(config.lws)}
        if failure := self._history.failures.get(config):
            attributes["failure"] = f"{failure.kind}: {failure.reason}"
        return attributes


def _state(time_ns: float | None) -> TrialState:
    return TrialState.FAIL if time_ns is None else TrialState.COMPLETE
