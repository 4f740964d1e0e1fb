"""The record of what was tried, kept beside the table so that applications do not load it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tuner.model.device import DeviceId
from tuner.model.launch import Variant
from tuner.model.trial import Candidate, Trial
from tuner.support.files import copy_access
from tuner.table.store import locked

TRIALS_SUFFIX = ".trials.jsonl"


@dataclass(frozen=True)
class TrialLog:
    """One tuning of one configuration."""

    device: DeviceId
    config_id: str
    source_hash: str
    driver_version: str
    variants: tuple[Variant, ...]
    baseline: Candidate
    trials: tuple[Trial, ...]
    heuristic: Candidate | None = None
    winner: Candidate | None = None
    """None in a record written in mid-search, to remember a crash."""
    version: int = 1


def trials_path(table: Path) -> Path:
    return table.with_name(f"{table.name.removesuffix('.json')}{TRIALS_SUFFIX}")


def append_trials(table: Path, logs: Iterable[TrialLog]) -> None:
    with locked(table), trials_path(table).open("ab") as file:
        if file.tell() == 0 and table.exists():
            copy_access(table, trials_path(table))
        # The leading newline ends any line that a killed writer left torn.
        file.writelines(b"\n" + msgspec.json.encode(log) for log in logs)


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
