"""The Optuna study of one search, through which the sampler learns all that it knows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import IntDistribution
from optuna.trial import TrialState

from tuner.model.batch_modifier import CL_INTS
from tuner.model.sizes import format_size
from tuner.model.trial import Candidate, FailureKind
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.findings import FINDINGS, Findings
from tuner.search.parameters import BATCH_MODIFIER
from tuner.search.sampler import SpaceSampler
from tuner.search.storage import create_study, storage_errors

_MODIFIERS = IntDistribution(CL_INTS[0], CL_INTS[-1])


class SizeStudy:
    """Has a trial for each look at a candidate: its sides and macros are the parameters, its time the value.

    News that comes with no look, such as a region that is ruled out, is a pruned trial without parameters.
    """

    def __init__(
        self, name: str, storage: str | None, sampler: SpaceSampler, samples: CorrectedSamples
    ) -> None:
        self._sampler, self._samples = sampler, samples
        self._study = create_study(name, storage, sampler)
        self._noise_told: float | None = None
        self._failures_told: set[Candidate] = set()

    def has_next(self) -> bool:
        return self._sampler.has_next(self._study)

    def picks_ahead(self) -> int:
        return self._sampler.picks_ahead(self._study)

    def suspects(self) -> list[Candidate]:
        return self._sampler.suspects(self._study)

    def expectations(self) -> dict[Candidate, tuple[float, float]]:
        self._note(self._news())
        return self._sampler.expectations(self._study)

    def hand_over(self, sampler: SpaceSampler) -> None:
        self._note(self._news())
        self._study.sampler = self._sampler = sampler

    def try_next(
        self, count: int, time: Callable[[list[Candidate]], Iterable[Candidate | None]]
    ) -> list[Candidate]:
        """Has `time` take the sampler's next picks. It tells what it timed for each: a stand-in, or none."""
        parameters, space = self._sampler.parameters, self._sampler.space
        with storage_errors():
            trials = [self._study.ask(parameters.distributions) for _ in range(count)]
        picks = [space[row] for trial in trials if (row := parameters.row_of(trial.params)) is not None]
        timed = list(time(picks))
        with storage_errors():
            for trial, candidate, findings in zip(trials, timed, self._news_with(picks), strict=True):
                for key, value in self._attributes(candidate, findings).items():
                    trial.set_user_attr(key, value)
                time_ns = self._samples.times_ns.get(candidate) if candidate else None
                self._study.tell(trial, time_ns, _state(time_ns) if candidate else TrialState.PRUNED)
        return picks

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Record candidates that were first timed without asking the sampler, such as the baseline."""
        for candidate, findings in zip(candidates, self._news_with(candidates), strict=True):
            self._add(candidate, self._samples.times_ns.get(candidate), findings)

    def add_second_look(self, candidate: Candidate) -> None:
        time_ns = self._samples.of(candidate)[-1] if candidate in self._samples.times_ns else None
        self._add(candidate, time_ns, self._news())

    def add_earlier_failures(self, failed: Mapping[Candidate, FailureKind]) -> None:
        self._note(Findings(failed={c: kind for c, kind in failed.items() if not c.batch_modifier}))

    def rule_out_variant(self, variant: int) -> None:
        self._note(replace(self._news(), ruled_out_variant=variant))

    def rule_out_overhang(self) -> None:
        self._note(replace(self._news(), whole_groups_only=True))

    def conclude(self, winner: Candidate) -> None:
        """Name the confirmed winner, which need not be the trial with the best single sample."""
        named: dict[str, Any] = {"lws": format_size(winner.lws), "variant": winner.variant}
        if choices := self._sampler.space.choices:
            named["macros"] = choices.macros_of(winner.variant)
        if winner.batch_modifier:
            named[BATCH_MODIFIER] = winner.batch_modifier
        with storage_errors():
            self._study.set_user_attr("winner", named)

    def _news(self, first_timed: Sequence[Candidate] = ()) -> Findings:
        """What the study has not been told, other than the values of the trials of `first_timed`."""
        samples = self._samples
        corrected = {c: time_ns for c, time_ns in samples.take_revised().items() if c not in first_timed}
        failed = {c: failure.kind for c, failure in samples.failures.items() if c not in self._failures_told}
        self._failures_told.update(failed)
        corrected = {c: time_ns for c, time_ns in corrected.items() if self._concerns_sampler(c)}
        failed = {c: kind for c, kind in failed.items() if self._concerns_sampler(c)}
        told, self._noise_told = self._noise_told, samples.noise
        return Findings(None if told == self._noise_told else self._noise_told, corrected, failed)

    def _concerns_sampler(self, candidate: Candidate) -> bool:
        """No sampler offers a modifier, and no sampler of sizes the driver's default."""
        return not candidate.batch_modifier and bool(candidate.lws or not self._sampler.space.axes)

    def _news_with(self, batch: Sequence[Candidate]) -> list[Findings]:
        """For each trial of a batch. The last has the news, which must follow the trials that it concerns."""
        news = self._news(batch)
        return [Findings(news.noise)] * (len(batch) - 1) + [news]

    def _note(self, findings: Findings) -> None:
        if fields := findings.to_json():
            with storage_errors():
                self._study.add_trial(
                    optuna.create_trial(state=TrialState.PRUNED, user_attrs={FINDINGS: fields})
                )

    def _add(self, candidate: Candidate, time_ns: float | None, findings: Findings) -> None:
        parameters, in_space = (
            self._sampler.parameters,
            self._sampler.space.find(candidate.unmodified) is not None,
        )
        params = parameters.of(candidate if in_space else Candidate(None, candidate.variant))
        distributions = {name: parameters.distributions[name] for name in params}
        if candidate.batch_modifier:
            params[BATCH_MODIFIER], distributions[BATCH_MODIFIER] = candidate.batch_modifier, _MODIFIERS
        trial = optuna.create_trial(
            state=_state(time_ns),
            value=time_ns,
            params=params,
            distributions=distributions,
            user_attrs=self._attributes(candidate, findings),
        )
        with storage_errors():
            self._study.add_trial(trial)

    def _attributes(self, candidate: Candidate | None, findings: Findings) -> dict[str, Any]:
        attributes: dict[str, Any] = {"lws": format_size(candidate.lws)} if candidate else {}
        if fields := findings.to_json():
            attributes[FINDINGS] = fields
        if candidate and (failure := self._samples.failures.get(candidate)):
            attributes["failure"] = f"{failure.kind}: {failure.reason}"
        return attributes


def _state(time_ns: float | None) -> TrialState:
    return TrialState.FAIL if time_ns is None else TrialState.COMPLETE
