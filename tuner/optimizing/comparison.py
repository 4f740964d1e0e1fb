"""Runs the program with and without its entries in turn, and confirms those that do it no harm."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import inf
from statistics import median
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from tuner.layer.logs import Digests, places_of
from tuner.layer.table_file import id_in_profiles
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.trial import Kept
from tuner.optimizing.estimates import estimate
from tuner.optimizing.runs import ProgramRun, how_it_ended
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.actions import is_checked, takes_any_given_size
from tuner.table.entry import changes_launch
from tuner.table.program_result import EXIT_STATUS, READ_BACKS, Estimate, OutputState, ProgramResult

LEAST_PLAIN_RUNS = 2
"""With fewer, nothing is known to be steady."""
_CUT_SHORT = "the record of what the program read back from the device was cut short"
_SILENT = "the program reads nothing back from the device, and prints nothing (see --output)"
_UNSTEADY = "the program's results differ from run to run by themselves, so none could be compared"
USUAL_RUNS = 5
_SLOWER, _CLEARLY_SLOWER = 1.02, 1.25
_MOST_ROUNDS = 3
_OVERHEAD_S = 0.1
"""Of a run, beside the program's own time."""
_PLAIN_RUNS_TO_REJECT = 3
"""Two may agree by chance, as on a time with few digits."""
_NEGLIGIBLE_COST = 0.01
"""Of the wall time. Reads that take longer to digest are compared in runs that are not timed."""
_CAUSE_NOT_FOUND = (
    "the program's output changed, and the budget ran out before the cause was found (see --budget)"
)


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


class NotRepeatable(TunerError):
    """With nothing changed, a later run did not do what the first did."""


class Runnable(Protocol):
    """What a comparison needs of a `UserProgram`."""

    wall_s: float

    def run(self, table: Table, *, is_dry: bool, digests: bool) -> ProgramRun: ...


@dataclass
class _PairedRuns:
    plain: list[ProgramRun] = field(default_factory=list)
    tuned: list[ProgramRun] = field(default_factory=list)
    untimed: list[ProgramRun] = field(default_factory=list)
    """With the same entries as `tuned`."""

    @property
    def with_entries(self) -> list[ProgramRun]:
        return self.untimed + self.tuned


def time_to_compare_s(run_s: float, runs: int | None) -> float:
    """With a run to build the rewrites, and room for a second round after a drop."""
    return (2 * (runs or USUAL_RUNS) + 5) * (run_s + _OVERHEAD_S)


def entries_in_reach(stored: Iterable[Entry], launches: Sequence[Launch]) -> list[Entry]:
    """Those that `run` may apply to the program, even if tuned on other data or at another shape."""
    shapes = {(key, each.kernel, each.global_size) for each in launches for key in each.program_keys}
    kernels = {(key, kernel) for key, kernel, _ in shapes}
    return [
        entry
        for entry in filter(is_checked, stored)
        if any(
            (key, entry.kernel) in kernels
            if entry.shapes
            else (key, entry.kernel, entry.global_size) in shapes
            for key in entry.program_keys
        )
    ]


def is_clearly_slower(times: Estimate) -> bool:
    """Beyond the noise, or by so much that few runs are enough to tell."""
    return times.speedup * _CLEARLY_SLOWER < 1 or bool(times.interval and times.interval[1] < 1)


def _slowdown(key: int, changed: Container[int], plain: ProgramRun, tuned: ProgramRun) -> float:
    """Less what the unchanged launches lost too, if they are long enough to tell of a busy device."""
    own_ns = plain.device_ns.get(key) or inf
    before_ns, after_ns = (
        sum(time_ns for other, time_ns in run.device_ns.items() if other not in changed)
        for run in (plain, tuned)
    )
    drift = max(1.0, after_ns / before_ns) if before_ns >= own_ns else 1.0
    return tuned.device_ns.get(key, 0) / own_ns / drift


def _unchanged(entry: Entry, kept: Kept, reason: str) -> Entry:
    return replace(
        entry,
        lws=entry.baseline_lws,
        wbsm=None,
        rewrite=None,
        shapes=None,
        time_ns=entry.baseline_time_ns,
        interval=(1.0, 1.0),
        tolerance=None,
        speedup_with_tolerance=None,
        kept=kept,
        notes=(f"the baseline stays: the replay had a winner, but {reason}",),
    )


class ProgramComparison:
    """In the end each entry that changes a launch is confirmed, dropped for good, or withheld."""

    def __init__(
        self,
        program: Runnable,
        first: ProgramRun,
        device: DeviceId,
        entries: Sequence[Entry],
        deadline: float,
        *,
        held: Sequence[Entry] = (),
        on_rejection: Callable[[Entry, Entry | None], None] = lambda *_: None,
    ) -> None:
        """`first` ran unchanged, `deadline` is by `time.monotonic`, and `held` are the entries in use today.

        `on_rejection` gets the baseline that must take an entry's place, and the entry if it may yet pass.
        """
        self._program, self._device, self._deadline = program, device, deadline
        self._on_rejection = on_rejection
        self.entries = {entry.config_id: entry for entry in entries}
        """Those that the latest runs had."""
        self._held = {entry.config_id: entry for entry in held}
        self.withheld: dict[str, tuple[Entry, str]] = {}
        """Those that the runs could neither confirm nor blame, each with the reason."""
        self._plain, self._has_bisected = [first], False
        self._gap: str | None = None
        cost_s = first.read_backs.cost_s if first.read_backs else 0
        self._digests_when_timed = cost_s <= _NEGLIGIBLE_COST * first.wall_s

    def measure(self, runs: int | None, on_run: Callable[[], None] = lambda: None) -> ProgramResult:
        """With no number of `runs`, as many as there is time for, and at least one of each kind."""
        self._on_run, rounds = on_run, 0
        while True:
            # Noise alone would find some entry slower in every round, so the rounds end with the time.
            may_drop = not rounds or (rounds < _MOST_ROUNDS and self._has_time(4))
            pairs = _PairedRuns(untimed=self._run_untimed(is_first=not rounds))
            self._alternate(pairs, runs, may_drop=may_drop)
            rounds += 1
            if not (
                self._reject_wrong(pairs, runs)
                or self._withhold_uncompared(pairs.with_entries)
                or (may_drop and self._drop_slower(pairs))
            ):
                self._withhold_unused(pairs.with_entries)
                return self._result(pairs)

    def _run_untimed(self, *, is_first: bool) -> list[ProgramRun]:
        # Later runs find the rewrites' binaries in the cache, as the user's will.
        must_build = is_first and any(entry.rewrite for entry in self.entries.values()) and self._has_time(3)
        return [self._run(self.entries.values())] if must_build or not self._digests_when_timed else []

    def _alternate(self, pairs: _PairedRuns, runs: int | None, *, may_drop: bool) -> None:
        for done in range(runs or USUAL_RUNS):
            if done and not runs and (not self._has_time(2) or (self.withheld and not self._changing())):
                break
            for is_dry in (done % 2 == 0, done % 2 == 1):
                run = self._run(self.entries.values(), is_dry=is_dry, digests=self._digests_when_timed)
                (pairs.plain if is_dry else pairs.tuned).append(run)
            # Stopping early leaves time to measure again without the entry.
            if done and may_drop and self._suspects(pairs):
                break
        for _ in range(LEAST_PLAIN_RUNS - len(complete_reads(self._plain))):
            self._run([], is_dry=True)

    def _run(self, entries: Iterable[Entry], *, is_dry: bool = False, digests: bool = True) -> ProgramRun:
        table = Table()
        for entry in entries:
            table.put(self._device, entry)
        run = self._program.run(table, is_dry=is_dry, digests=digests)
        if is_dry:
            _check_repeated(run)
            self._plain.append(run)
        self._on_run()
        return run

    def _has_time(self, runs: int) -> bool:
        return time.monotonic() + runs * (self._program.wall_s + _OVERHEAD_S) < self._deadline

    def _compare(self, tuned: Sequence[ProgramRun]) -> OutputComparison:
        return compare_outputs(self._plain, tuned)

    def _changing(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if changes_launch(entry)]

    def _changes_output(self, entries: Sequence[Entry], tuned: Sequence[ProgramRun]) -> bool:
        """An entry with a tolerance may change any output but the exit status."""
        outputs = self._compare(tuned)
        if any(entry.tolerance for entry in entries):
            return outputs.states[EXIT_STATUS] == "changed"
        return outputs.has_changed

    def _reject_wrong(self, pairs: _PairedRuns, runs: int | None) -> bool:
        suspects, tuned = self._changing(), pairs.with_entries
        if not suspects and any(run.outcome.changed for run in tuned):
            suspects = list(filter(takes_any_given_size, self.entries.values()))
        exact = [entry for entry in suspects if not entry.tolerance]
        if exact and self._compare(tuned).has_changed and not self._changes_output(suspects, tuned):
            suspects, tuned = exact, [self._run(exact)]
            if self._withhold_uncompared(tuned):
                return True
        if not suspects or not self._changes_output(suspects, tuned):
            return False
        # A later plain run also shows a date that has moved on since the last.
        if has_time := runs or self._has_time(3):
            self._run([], is_dry=True)
            if not self._changes_output(suspects, tuned):
                return False
        if not has_time and len(complete_reads(self._plain)) < _PLAIN_RUNS_TO_REJECT:
            culprits, untested = list[Entry](), suspects
        else:
            culprits, untested = ([], []) if self._has_bisected else self._bisect([], suspects)
            self._has_bisected = True
        # A fault that comes and goes cannot be traced, so it costs every entry.
        for entry in culprits if culprits or untested else suspects:
            self._drop(replace(entry, saw_wrong=True), "the program's output changed with it")
        for entry in untested:
            self.withheld[entry.config_id] = entry, _CAUSE_NOT_FOUND
            self._reject(_unchanged(entry, "budget", _CAUSE_NOT_FOUND), entry)
        return True

    def _bisect(self, cleared: list[Entry], suspects: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        """The culprits, and those that there was no time to try. The others are added to `cleared`."""
        if len(suspects) == 1:
            return suspects, []
        culprits, untested = list[Entry](), list[Entry]()
        for half in (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]):
            if not self._has_time(3):
                untested += half
            elif self._changes_output(cleared + half, [self._run(cleared + half)]):
                found, left = self._bisect(cleared, half)
                culprits, untested = culprits + found, untested + left
            else:
                cleared += half
        return culprits, untested

    def _unconfirmed(self) -> list[Entry]:
        return [entry for entry in self._changing() if entry != self._held.get(entry.config_id)]

    def _withhold_uncompared(self, tuned: Sequence[ProgramRun]) -> bool:
        if not (new := self._unconfirmed()) or not (gap := self._compare(tuned).gap):
            return False
        self._withhold(new, gap)
        self.entries, self._gap = self.entries | self._held, gap
        return True

    def _withhold_unused(self, tuned: Sequence[ProgramRun]) -> None:
        """As for work that only the first run did. It shows only if every launch was timed."""
        if all(len(run.outcome.timings) == run.outcome.hits + run.outcome.misses for run in tuned):
            used = {key for run in tuned for key in run.device_ns}
            unused = [entry for entry in self._unconfirmed() if id_in_profiles(entry) not in used]
            self._withhold(unused, "no launch of the later runs used it")

    def _withhold(self, entries: Iterable[Entry], reason: str) -> None:
        for entry in entries:
            self.withheld[entry.config_id] = entry, reason
            del self.entries[entry.config_id]

    def _suspects(self, pairs: _PairedRuns) -> dict[str, float]:
        """The entries that took longer in every pair, or in most of many, and by what factor."""
        slower, margin = {}, _SLOWER if len(pairs.plain) > 2 else _CLEARLY_SLOWER
        keys = set(map(id_in_profiles, self._changing()))
        for entry in self._changing():
            both = zip(pairs.plain, pairs.tuned, strict=True)
            ratios = [_slowdown(id_in_profiles(entry), keys, plain, tuned) for plain, tuned in both]
            if median(ratios) > margin and (min(ratios) > 1 or len(ratios) >= USUAL_RUNS):
                slower[entry.config_id] = median(ratios)
        return slower

    def _drop_slower(self, pairs: _PairedRuns) -> bool:
        slower = self._suspects(pairs)
        for config_id, ratio in slower.items():
            self._drop(self.entries[config_id], f"inside the program it took {ratio:.2f} times as long")
        return bool(slower)

    def _drop(self, entry: Entry, reason: str) -> None:
        self._reject(_unchanged(entry, "in-program", reason), None)

    def _reject(self, baseline: Entry, withheld: Entry | None) -> None:
        self.entries[baseline.config_id] = self._held[baseline.config_id] = baseline
        self._on_rejection(baseline, withheld)

    def _result(self, pairs: _PairedRuns) -> ProgramResult:
        outputs, may_differ = self._compare(pairs.with_entries), any(e.tolerance for e in self._changing())
        outcome = pairs.tuned[-1].outcome
        return ProgramResult(
            runs=len(pairs.plain),
            kernel=estimate(*([run.kernel_s for run in side] for side in (pairs.plain, pairs.tuned))),
            wall=estimate(*([run.wall_s for run in side] for side in (pairs.plain, pairs.tuned))),
            # With nothing changed, a difference can only be the program's own.
            outputs={
                name: "varies" if state == "changed" and not may_differ else state
                for name, state in outputs.states.items()
            },
            launches=outcome.hits + outcome.misses,
            changed=outcome.changed + outcome.rewritten,
            not_compared=self._gap or outputs.gap,
            pending=len(self.withheld),
        )


def _check_repeated(plain: ProgramRun) -> None:
    """The times and outputs of a run that did not do the work would show nothing."""
    outcome = plain.outcome
    if outcome.status or not outcome.hits + outcome.misses:
        what = how_it_ended(outcome.status) if outcome.status else "launched no kernel"
        raise NotRepeatable(
            f"the program {what} when it was run again with nothing changed. "
            "It must do the same work each time, even if its outputs exist"
        )
