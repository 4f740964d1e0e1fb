"""The record of what was tried, kept beside the table so that applications do not load it."""

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

import msgspec

from tuner.model.device import DeviceId
from tuner.model.launch import Launch, Variant
from tuner.model.sizes import Size
from tuner.model.trial import Candidate, Failure, Trial
from tuner.support.files import write_atomically
from tuner.table.store import locked, restrict_like

TRIALS_SUFFIX = ".trials.jsonl"


@dataclass(frozen=True)
class RewriteTrial:
    steps: tuple[str, ...]
    lws: Size | None
    time_ns: float | None
    samples: int
    failure: Failure | None
    batch_modifier: int = 0


@dataclass(frozen=True)
class TrialLog:
    """One tuning of one configuration."""

    device: DeviceId
    config_id: str
    source_hash: str
    driver_version: str
    variants: tuple[Variant, ...]
    """Those that were tried, the baseline's first. The candidates here count places among these."""
    baseline: Candidate
    trials: tuple[Trial, ...]
    heuristic: Candidate | None = None
    winner: Candidate | None = None
    """None in a record written in mid-search, to remember a crash."""
    version: int = 1
    rewrites: tuple[RewriteTrial, ...] = ()
    """They were tried against `winner`."""

    def with_variants_from(self, launch: Launch) -> "TrialLog":
        """For candidates that count places among the launch's variants, of which there may be millions."""
        marked = filter(None, (self.baseline, self.heuristic, self.winner))
        tried = sorted({each.variant for each in (*marked, *(trial.candidate for trial in self.trials))})
        places = {variant: place for place, variant in enumerate(tried)}

        def moved(candidate: Candidate) -> Candidate:
            return replace(candidate, variant=places[candidate.variant])

        return replace(
            self,
            variants=tuple(launch.variants[variant] for variant in tried),
            baseline=moved(self.baseline),
            trials=tuple(replace(trial, candidate=moved(trial.candidate)) for trial in self.trials),
            heuristic=self.heuristic and moved(self.heuristic),
            winner=self.winner and moved(self.winner),
        )

    def trials_of(self, launch: Launch) -> tuple[Trial, ...]:
        """The reverse: the trials whose variants the launch still has, by their places there."""
        if self.source_hash != launch.source_hash:
            return ()
        places = {
            place: variant
            for place, tried in enumerate(self.variants)
            if (variant := launch.variant_with(tried.macros)) is not None
            and launch.variants[variant] == tried
        }
        return tuple(
            replace(trial, candidate=replace(trial.candidate, variant=places[trial.candidate.variant]))
            for trial in self.trials
            if trial.candidate.variant in places
        )


def best_of_each(trials: Iterable[RewriteTrial]) -> list[RewriteTrial]:
    """For each rewrite, its fastest trial, or one in which it was wrong. The fastest come first."""
    ranked = sorted(trials, key=lambda trial: inf if trial.failure else trial.time_ns or inf)
    best = {trial.steps: trial for trial in reversed(ranked)}
    best |= {trial.steps: trial for trial in ranked if trial.failure and trial.failure.kind == "wrong"}
    return [trial for trial in ranked if best[trial.steps] is trial]


def trials_path(table: Path) -> Path:
    return table.with_name(f"{table.name.removesuffix('.json')}{TRIALS_SUFFIX}")


def append_trials(table: Path, logs: Iterable[TrialLog]) -> None:
    with locked(table):
        restrict_like(table, trials_path(table))
        with trials_path(table).open("ab") as file:
            file.writelines(map(_line, logs))


def move_trials(source: Path, target: Path, keys: Container[tuple[DeviceId, str]]) -> None:
    """From one table's record to another's. The caller holds the lock of `source`."""
    logs = read_trials(source)
    if moved := [log for key, log in logs.items() if key in keys]:
        append_trials(target, moved)
        write_atomically(trials_path(source), b"".join(_line(logs[key]) for key in logs if key not in keys))


def _line(log: TrialLog) -> bytes:
    """The leading newline ends any line that a killed writer left torn."""
    return b"\n" + msgspec.json.encode(log)


def read_trials(table: Path) -> dict[tuple[DeviceId, str], TrialLog]:
    """The latest record for each device and `config_id`."""
    logs = {}
    decoder = msgspec.json.Decoder(TrialLog)
    with suppress(FileNotFoundError), trials_path(table).open("rb") as file:
        for line in file:
            # A torn line costs one picture in a report, never an entry.
            with suppress(msgspec.DecodeError, UnicodeError):
                log = decoder.decode(line)
                logs[log.device, log.config_id] = log
    return logs
