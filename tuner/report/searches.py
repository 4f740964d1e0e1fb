"""What the report says about one search, worked out from its trials."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf, prod

from tuner.options import with_macros
from tuner.sizes import Size, format_size
from tuner.table import Entry
from tuner.table.trials import TrialLog
from tuner.trial import Candidate, Failure, FailureKind

Cell = tuple[int, int]

FAILURE_MEANINGS: dict[FailureKind, str] = {
    "refused": "The driver refused to launch",
    "build": "The kernel did not build",
    "timeout": "The launch did not finish in time",
    "crash": "The launch crashed the measuring process",
    "wrong": "The output could not be trusted",
}

_DENSE_CELLS = 24
_DENSE_SHARE = 0.6


@dataclass(frozen=True)
class Mark:
    """A candidate that the picture points out."""

    role: str
    candidate: Candidate
    label: str
    time_ns: float | None
    failure: Failure | None


@dataclass(frozen=True)
class FailureGroup:
    meaning: str
    reason: str
    labels: list[str]


def led_to(log: TrialLog, entry: Entry) -> bool:
    """False once the entry has been imported over, edited, or tuned again elsewhere."""
    return (
        entry.origin == "measured"
        and (log.source_hash, log.driver_version) == (entry.source_hash, entry.driver_version)
        and log.winner is not None
        and log.winner.lws == entry.lws
        and bool(log.trials)
    )


def marks(log: TrialLog) -> list[Mark]:
    trials = {trial.candidate: trial for trial in log.trials}
    found = []
    for role, candidate in (("baseline", log.baseline), ("heuristic", log.heuristic), ("winner", log.winner)):
        if candidate is not None:
            trial = trials.get(candidate)
            time_ns, failure = (trial.time_ns, trial.failure) if trial else (None, None)
            found.append(Mark(role, candidate, _label(log, candidate), time_ns, failure))
    return found


def failure_groups(log: TrialLog) -> list[FailureGroup]:
    """The failed candidates by cause, commonest first."""
    labels = defaultdict(list)
    for trial in log.trials:
        if trial.failure:
            labels[trial.failure].append(_label(log, trial.candidate))
    groups = [FailureGroup(FAILURE_MEANINGS[cause.kind], cause.reason, labels[cause]) for cause in labels]
    return sorted(groups, key=lambda group: -len(group.labels))


def cell_of(lws: Size) -> Cell:
    """A size's place on a flat map: its first axis, and the product of the others."""
    return lws[0], prod(lws[1:])


def mapped_variant(log: TrialLog) -> int:
    return (log.winner or log.baseline).variant


def best_times(log: TrialLog) -> dict[Cell, float]:
    """The best time in each cell of the map, among the winning variant's sizes that did not fail."""
    best: dict[Cell, float] = {}
    for trial in log.trials:
        lws = trial.candidate.lws
        if lws and trial.time_ns and not trial.failure and trial.candidate.variant == mapped_variant(log):
            best[cell_of(lws)] = min(trial.time_ns, best.get(cell_of(lws), inf))
    return best


def is_dense(cells: dict[Cell, float]) -> bool:
    """Whether most crossings of the tried rows and columns, up to the largest group tried, have a time."""
    if len(cells) < _DENSE_CELLS:
        return False
    largest = max(map(prod, cells))
    columns, rows = {x for x, _ in cells}, {y for _, y in cells}
    return len(cells) >= _DENSE_SHARE * sum(x * y <= largest for x in columns for y in rows)


def _label(log: TrialLog, candidate: Candidate) -> str:
    has_variants = len(log.variants) > max(1, candidate.variant)
    macros = log.variants[candidate.variant].macros if has_variants else {}
    return with_macros(format_size(candidate.lws), macros)
