"""Whether runs with a table gave the results of those without it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tuner.layer.logs import Digests, places_of
from tuner.optimizing.runs import ProgramRun
from tuner.table.program_result import EXIT_STATUS, READ_BACKS, OutputState

LEAST_PLAIN_RUNS = 2
"""With fewer, nothing is known to be steady."""
_CUT_SHORT = "the record of what the program read back from the device was cut short"
_SILENT = "the program reads nothing back from the device, and prints nothing (see --output)"
_UNSTEADY = "the program's results differ from run to run by themselves, so none could be compared"


@dataclass(frozen=True)
class OutputComparison:
    states: dict[str, OutputState]
    gap: str | None
    """Why the runs cannot confirm an entry, even if nothing changed."""

    @property
    def has_changed(self) -> bool:
        return "changed" in self.states.values()


def compare_outputs(plain: Sequence[ProgramRun], tuned: Sequence[ProgramRun]) -> OutputComparison:
    states = {
        name: _state([run.written[name] for run in plain], [run.written[name] for run in tuned])
        for name in plain[0].written
    }
    # Steady lines among others may be no more than headings, so only a whole output counts.
    results = [name for name in states if name != EXIT_STATUS and any(run.written[name] for run in plain)]
    is_compared = any(len({run.written[name] for run in plain}) == 1 for name in results)
    before, after = complete_reads(plain), complete_reads(tuned)
    is_cut_short = any(run.read_backs and not run.read_backs.is_complete for run in tuned)
    if len(before) < LEAST_PLAIN_RUNS:
        is_cut_short |= any(run.read_backs for run in tuned)
    elif after and any(map(len, before)):
        steady = reduce(np.intersect1d, before)
        states[READ_BACKS] = _state_of_reads(steady, before, after)
        is_compared |= bool(len(steady))
        is_cut_short |= states[READ_BACKS] != "changed" and _stops_early(before, after)
    if is_cut_short:
        if states.get(READ_BACKS) != "changed":
            states.pop(READ_BACKS, None)
        return OutputComparison(states, _CUT_SHORT)
    has_results = results or READ_BACKS in states
    return OutputComparison(states, None if is_compared else _UNSTEADY if has_results else _SILENT)


def complete_reads(runs: Sequence[ProgramRun]) -> list[Digests]:
    return [run.read_backs.digests for run in runs if run.read_backs and run.read_backs.is_complete]


def _state(plain: list[tuple[bytes, ...]], tuned: list[tuple[bytes, ...]]) -> OutputState:
    """A line that holds a time or a date does not excuse the lines around it."""
    if len(set(map(len, plain))) > 1:
        return "varies"
    steady = [place for place, parts in enumerate(zip(*plain, strict=True)) if len(set(parts)) == 1]
    for parts in tuned:
        if len(parts) != len(plain[0]) or any(parts[place] != plain[0][place] for place in steady):
            return "changed"
    return "same" if len(steady) == len(plain[0]) else "varies"


def _state_of_reads(steady: Digests, plain: list[Digests], tuned: list[Digests]) -> OutputState:
    """Threads and queues read in any order, and a faster program may poll less or do more frames.

    So a change is a steady part that gave way to one that no plain run read.
    """
    if all(len(each) == len(steady) and np.isin(each, steady).all() for each in (*plain, *tuned)):
        return "same"
    seen = reduce(np.union1d, plain)
    replaced = np.zeros(len(steady), int)
    for digests in tuned:
        replaced += ~np.isin(steady, digests) & np.isin(
            places_of(steady), places_of(np.setdiff1d(digests, seen))
        )
    # Beside parts that vary, one may have been steady by chance. It must then differ in most runs.
    is_near_variation = np.isin(places_of(steady), places_of(np.setdiff1d(seen, steady)))
    return "changed" if (replaced > is_near_variation * (len(tuned) // 2)).any() else "varies"


def _stops_early(plain: list[Digests], tuned: list[Digests]) -> bool:
    fewest = min(map(len, tuned))
    return fewest < len(plain[0]) if len(set(map(len, plain))) == 1 else not fewest
