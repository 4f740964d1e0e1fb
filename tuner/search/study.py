"""The Optuna study of one search."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count

import optuna
from optuna.exceptions import DuplicatedStudyError, StorageInternalError
from optuna.trial import TrialState

from tuner.model.sizes import format_size
from tuner.model.trial import Candidate
from tuner.search.sampler import SpaceSampler
from tuner.search.stopwatch import Stopwatch
from tuner.support.errors import TunerError


class SizeStudy:
    """Has a trial for each candidate: its sides and variant are the parameters, and its time the value."""

    def __init__(self, name: str, storage: str | None, sampler: SpaceSampler, stopwatch: Stopwatch) -> None:
        self._sampler, self._stopwatch = sampler, stopwatch
        self._study = _create_study(name, storage, sampler)

    def try_next(self) -> Candidate:
        """Time the sampler's choice."""
        with _storage_errors():
            trial = self._study.ask(self._sampler.distributions)
        candidate = self._sampler.candidate_of(trial.params)
        self._stopwatch.time(candidate)
        self.teach(candidate)
        time_ns = self._stopwatch.times_ns.get(candidate)
        with _storage_errors():
            for key, value in self._attributes(candidate).items():
                trial.set_user_attr(key, value)
            self._study.tell(trial, time_ns, TrialState.FAIL if time_ns is None else TrialState.COMPLETE)
        return candidate

    def add(self, candidate: Candidate) -> None:
        """Record a candidate that was timed without asking the sampler, such as the baseline."""
        self.teach(candidate)
        time_ns = self._stopwatch.times_ns.get(candidate)
        in_space = self._sampler.space.find(candidate) is not None
        params = self._sampler.params_of(candidate if in_space else Candidate(None, candidate.variant))
        trial = optuna.create_trial(
            state=TrialState.FAIL if time_ns is None else TrialState.COMPLETE,
            value=time_ns,
            params=params,
            distributions={name: self._sampler.distributions[name] for name in params},
            user_attrs=self._attributes(candidate),
        )
        with _storage_errors():
            self._study.add_trial(trial)

    def conclude(self, winner: Candidate) -> None:
        """Name the confirmed winner, which need not be the trial with the best single sample."""
        with _storage_errors():
            self._study.set_user_attr("winner", {"lws": format_size(winner.lws), "variant": winner.variant})

    def teach(self, candidate: Candidate) -> None:
        """Pass the sampler every new or corrected time, and this candidate's failure if it has one."""
        self._sampler.learn(self._stopwatch.take_revised(), self._stopwatch.noise)
        if failure := self._stopwatch.failures.get(candidate):
            self._sampler.avoid(candidate, failure)

    def _attributes(self, candidate: Candidate) -> dict[str, str]:
        attributes = {"lws": format_size(candidate.lws)}
        if failure := self._stopwatch.failures.get(candidate):
            attributes["failure"] = f"{failure.kind}: {failure.reason}"
        return attributes


def _create_study(name: str, url: str | None, sampler: SpaceSampler) -> optuna.Study:
    """A new study. Old samples belong to another clock and driver, so a used name gets a number."""
    storage = None if url is None else open_storage(url)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        for attempt in count(1):
            with _storage_errors(), suppress(DuplicatedStudyError):
                unique = name if attempt == 1 else f"{name} #{attempt}"
                study = optuna.create_study(storage=storage, sampler=sampler, study_name=unique)
                break
        return study
    finally:
        optuna.logging.set_verbosity(verbosity)


@cache
def open_storage(url: str) -> optuna.storages.BaseStorage:
    try:
        return optuna.storages.get_storage(url)
    except Exception as error:
        # Each database driver raises its own kinds. The URL may hold a password, so it is not repeated.
        raise TunerError(
            f"cannot open the Optuna storage: {_first_line(error)}. Give a URL such as sqlite:///studies.db"
        ) from error


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except StorageInternalError as error:
        raise TunerError(f"cannot write to the Optuna storage: {_first_line(error)}") from error


def _first_line(error: BaseException) -> str:
    return str(error.__cause__ or error).partition("\n")[0].rstrip(".")
