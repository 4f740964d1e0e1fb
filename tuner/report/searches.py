"""What the report says about one search, worked out from its trials."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf, log2, prod

from tuner.model.batch_modifier import format_modifier
from tuner.model.config import Config, Variant
from tuner.model.sizes import Size, format_size
from tuner.model.trial import Failure, FailureKind
from tuner.table import Entry
from tuner.table.trials import TrialLog

Cell = tuple[int, int]

FAILURE_MEANINGS: dict[FailureKind, str] = {
    "refused": "The driver refused to launch",
    "build": "The kernel did not build",
    "timeout": "The launch did not finish in time",
    "crash": "The launch crashed the measuring process",
    "wrong": "The output could not be trusted",
}

_MODIFIER = "batch modifier"
_MAPPED_VARIANTS = 8
_DENSE_CELLS = 24
_DENSE_SHARE = 0.6
_DENSE_SIDE = 4
_CROWDED_CELLS = 200
_BINS_PER_DOUBLING = 3


@dataclass(frozen=True)
class Mark:
    """A candidate that the picture points out."""

    role: str
    config: Config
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
        and (log.winner.lws, log.winner.batch_modifier) == (entry.lws, entry.batch_modifier)
        and bool(log.trials)
    )


def marks(log: TrialLog, entry: Entry) -> list[Mark]:
    """The winner is what will run, so under a rewrite the search's own is only the best size."""
    trials = {trial.config: trial for trial in log.trials}
    roles = {
        "baseline": log.baseline,
        "heuristic": log.heuristic,
        "best size" if entry.rewrite else "winner": log.winner,
    }
    found = []
    for role, config in roles.items():
        if config is not None:
            trial = trials.get(config)
            time_ns, failure = (trial.time_ns, trial.failure) if trial else (None, None)
            found.append(Mark(role, config, _label(log, config), time_ns, failure))
    if rewrite := entry.rewrite:
        config = Config(rewrite.lws, transforms=rewrite.steps, batch_modifier=rewrite.wbsm)
        found.append(Mark("winner", config, f"{_label(log, config)}, rewritten", entry.time_ns, None))
    return found


def failure_groups(log: TrialLog) -> list[FailureGroup]:
    """The failed candidates by cause, commonest first."""
    labels = defaultdict(list)
    for trial in log.trials:
        if trial.failure:
            labels[trial.failure.kind, trial.failure.reason].append(_label(log, trial.config))
    groups = [FailureGroup(FAILURE_MEANINGS[kind], reason, each) for (kind, reason), each in labels.items()]
    return sorted(groups, key=lambda group: -len(group.labels))


def is_mostly_macros(log: TrialLog) -> bool:
    """Whether a map of the winning variant's sizes would leave out most of the search."""
    own = len({each.config.lws for each in log.trials if each.config.variant == mapped_variant(log)})
    return len(log.global_sizes) > _MAPPED_VARIANTS or (len(log.global_sizes) > 1 and own == 1)


def macro_effects(log: TrialLog) -> dict[str, list[tuple[str, float | None]]]:
    """For each macro that varied, its values and their best times over the best of all; None if none ran.

    The batch modifier counts as one.
    """
    best: dict[str, dict[str, float]] = defaultdict(dict)
    for trial in log.trials:
        for name, value in {
            **trial.config.macros,
            _MODIFIER: trial.config.batch_modifier,
        }.items():
            time_ns = inf if trial.failure else trial.time_ns or inf
            best[name][str(value)] = min(time_ns, best[name].get(str(value), inf))
    return {
        name: [
            (value, time_ns / min(times_ns.values()) if time_ns < inf else None)
            for value, time_ns in sorted(times_ns.items(), key=lambda item: item[1])
        ]
        for name, times_ns in best.items()
        if len(times_ns) > 1
    }


def cell_of(lws: Size) -> Cell:
    """A size's place on a flat map: its first axis, and the product of the others."""
    return lws[0], prod(lws[1:])


def mapped_variant(log: TrialLog) -> Variant:
    return (log.winner or log.baseline).variant


def best_times(log: TrialLog) -> dict[Cell, float]:
    """The best time in each cell of the map, among the winning variant's sizes that did not fail."""
    best: dict[Cell, float] = {}
    for trial in log.trials:
        lws = trial.config.lws
        if lws and trial.time_ns and not trial.failure and trial.config.variant == mapped_variant(log):
            best[cell_of(lws)] = min(trial.time_ns, best.get(cell_of(lws), inf))
    return best


def heat_cells(log: TrialLog) -> dict[Cell, float]:
    """The times for a heat map. Empty where the search was too sparse for one."""
    cells = best_times(log)
    if _fill_a_grid(cells):
        return cells
    if len(cells) < _CROWDED_CELLS:
        return {}
    # Too many for dots, yet too scattered for a cell each, as when a budget cuts a sweep short.
    binned: dict[Cell, float] = {}
    for cell, time_ns in cells.items():
        x, y = (round(2 ** (round(log2(side) * _BINS_PER_DOUBLING) / _BINS_PER_DOUBLING)) for side in cell)
        binned[x, y] = min(time_ns, binned.get((x, y), inf))
    return binned


def _fill_a_grid(cells: dict[Cell, float]) -> bool:
    """Whether most crossings of the tried rows and columns, up to the largest group tried, have a time."""
    if len(cells) < _DENSE_CELLS:
        return False
    largest = max(map(prod, cells))
    columns, rows = {x for x, _ in cells}, {y for _, y in cells}
    if len(columns) < _DENSE_SIDE or 1 < len(rows) < _DENSE_SIDE:
        return False
    return len(cells) >= _DENSE_SHARE * sum(x * y <= largest for x in columns for y in rows)


def _label(log: TrialLog, config: Config) -> str:
    """The size, any batch modifier, and the macros that the search varied."""
    varied = [
        f"{name}={value}"
        for name, value in config.macros.items()
        if any(other.get(name) != value for other in log.global_sizes)
    ]
    size = format_size(config.lws) + format_modifier(config.batch_modifier)
    return f"{size} ({' '.join(varied)})" if varied else size
