"""The record of what was tried, kept beside the table so that applications do not load it."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

import msgspec

from tuner.model.config import NO_MACROS, Config, MacroValues
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.options import is_same_program, with_macros
from tuner.model.sizes import Size
from tuner.model.trial import Failure, Trial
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
    baseline: Config
    trials: tuple[Trial, ...]
    heuristic: Config | None = None
    winner: Config | None = None
    """None in a record written in mid-search, to remember a crash."""
    rewrites: tuple[RewriteTrial, ...] = ()
    """They were tried against `winner`."""
    global_sizes: Mapping[MacroValues, Size] = field(default_factory=dict)
    """Of each choice of macros that was tried, the baseline's first."""

    def with_sizes_from(self, launch: Launch) -> "TrialLog":
        marked = filter(None, (self.baseline, self.heuristic, self.winner))
        tried = dict.fromkeys(config.macros for config in (*marked, *(trial.config for trial in self.trials)))
        return replace(self, global_sizes={macros: _global_size(launch, macros) for macros in tried})

    def trials_of(self, launch: Launch) -> tuple[Trial, ...]:
        """Those whose programs and grids the launch still has."""
        if not is_same_program([self.source_hash], [launch.source_hash]):
            return ()
        kept = {
            macros
            for macros, global_size in self.global_sizes.items()
            if launch.variant_with(macros) is not None and _global_size(launch, macros) == global_size
        }
        return tuple(trial for trial in self.trials if trial.config.macros in kept)

    def failed_builds(self, local_macros: Sequence[str]) -> dict[str, str]:
        """The compiler's log of each, by the build's `-D` options."""
        return {
            with_macros("", trial.config.macros_with_size(local_macros)): failure.log or failure.reason
            for trial in self.trials
            if (failure := trial.failure) and failure.kind == "build"
        }


def _global_size(launch: Launch, macros: MacroValues) -> Size:
    return launch.variants.get(macros, launch.global_size)


class _StoredVariant(msgspec.Struct):
    global_size: Size
    macros: dict[str, int | float | str] = {}


class _StoredConfig(msgspec.Struct):
    lws: Size | None
    variant: int = 0
    """A place among the record's variants, so that each one's macros are written once."""
    batch_modifier: int = 0


class _StoredTrial(msgspec.Struct):
    candidate: _StoredConfig
    time_ns: float | None = None
    samples: int = 0
    failure: Failure | None = None


class _StoredLog(msgspec.Struct):
    device: DeviceId
    config_id: str
    source_hash: str
    driver_version: str
    variants: list[_StoredVariant]
    baseline: _StoredConfig
    trials: list[_StoredTrial]
    heuristic: _StoredConfig | None = None
    winner: _StoredConfig | None = None
    version: int = 1
    rewrites: tuple[RewriteTrial, ...] = ()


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
    return b"\n" + encode_log(log)


def encode_log(log: TrialLog) -> bytes:
    places = {macros: place for place, macros in enumerate(log.global_sizes)}

    def stored(config: Config) -> _StoredConfig:
        return _StoredConfig(config.lws, places.get(config.macros, 0), config.batch_modifier)

    record = _StoredLog(
        log.device,
        log.config_id,
        log.source_hash,
        log.driver_version,
        [_StoredVariant(global_size, dict(macros)) for macros, global_size in log.global_sizes.items()],
        stored(log.baseline),
        [_StoredTrial(stored(each.config), each.time_ns, each.samples, each.failure) for each in log.trials],
        stored(log.heuristic) if log.heuristic else None,
        stored(log.winner) if log.winner else None,
        rewrites=log.rewrites,
    )
    return msgspec.json.encode(record)


def decode_log(data: bytes | str) -> TrialLog:
    record = msgspec.json.decode(data, type=_StoredLog)
    macros = {place: MacroValues(variant.macros) for place, variant in enumerate(record.variants)}

    def config(stored: _StoredConfig) -> Config:
        return Config(stored.lws, macros.get(stored.variant, NO_MACROS), (), stored.batch_modifier)

    return TrialLog(
        record.device,
        record.config_id,
        record.source_hash,
        record.driver_version,
        config(record.baseline),
        tuple(
            Trial(config(each.candidate), each.time_ns, each.samples, each.failure) for each in record.trials
        ),
        config(record.heuristic) if record.heuristic else None,
        config(record.winner) if record.winner else None,
        record.rewrites,
        {macros[place]: variant.global_size for place, variant in enumerate(record.variants)},
    )


def read_trials(table: Path) -> dict[tuple[DeviceId, str], TrialLog]:
    """The latest record for each device and `config_id`."""
    logs = {}
    with suppress(FileNotFoundError), trials_path(table).open("rb") as file:
        for line in file:
            # A torn line costs one picture in a report, never an entry.
            with suppress(msgspec.DecodeError, UnicodeError):
                log = decode_log(line)
                logs[log.device, log.config_id] = log
    return logs
