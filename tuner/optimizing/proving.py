"""Runs the program with and without its entries in turn, and drops those that harm it."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import median
from typing import Protocol

from msgspec.structs import replace

from tuner.layer.table_file import id_in_profiles
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.optimizing.estimates import estimate
from tuner.optimizing.outputs import compare_outputs
from tuner.optimizing.runs import ProgramRun, Written, how_it_ended
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.entry import changes_launch
from tuner.table.program_result import Estimate, OutputState, ProgramResult

USUAL_RUNS = 5
_SLOWER, _CLEARLY_SLOWER = 1.02, 1.25
_MOST_LOOKS = 3
_OVERHEAD_S = 0.1
"""Of a run, beside the program's own time."""


class NotRepeatable(TunerError):
    """With nothing changed, a later run did not do what the first did."""


class Provable(Protocol):
    """What a proof needs of a `UsersProgram`."""

    command: Sequence[str]
    wall_s: float
    written: Written

    def run(self, table: Table, *, is_dry: bool) -> ProgramRun: ...


@dataclass
class _Pairs:
    plain: list[ProgramRun] = field(default_factory=list)
    tuned: list[ProgramRun] = field(default_factory=list)


def time_to_prove_s(run_s: float, runs: int | None) -> float:
    """With a run to build the rewrites, and room for a second look after a drop."""
    return (2 * (runs or USUAL_RUNS) + 5) * (run_s + _OVERHEAD_S)


def entries_in_reach(stored: Iterable[Entry], launches: Sequence[Launch]) -> list[Entry]:
    """Those that `run` may apply to the program, even if tuned on other data or at another shape."""
    shapes = {(key, each.kernel, each.global_size) for each in launches for key in each.program_keys}
    kernels = {(key, kernel) for key, kernel, _ in shapes}
    return [
        entry
        for entry in stored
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


class Proof:
    def __init__(
        self,
        program: Provable,
        device: DeviceId,
        entries: Sequence[Entry],
        deadline: float,
        on_run: Callable[[], None],
    ) -> None:
        """The program has run once, unchanged. `deadline` is by `time.monotonic`."""
        self._program, self._device, self._deadline, self._on_run = program, device, deadline, on_run
        self.entries = {entry.config_id: entry for entry in entries}
        self.dropped: list[Entry] = []
        """As they now are."""
        self._plain_outputs: list[Written] = [program.written]

    def measure(self, runs: int | None) -> ProgramResult:
        """With no number of `runs`, as many as there is time for, and at least one of each kind."""
        if any(entry.rewrite for entry in self.entries.values()) and self._has_time(3):
            # Later runs find the rewrites' binaries in the cache, as the user's will.
            self._run(list(self.entries.values()))
        looks = 0
        while True:
            # Noise alone would find some entry slower at every look, so the looking ends with the time.
            may_drop = not looks or (looks < _MOST_LOOKS and self._has_time(4))
            pairs, looks = self._alternate(runs, may_drop=may_drop), looks + 1
            if not (self._drop_wrong(pairs) or (may_drop and self._drop_slower(pairs))):
                return self._result(pairs)

    def _alternate(self, runs: int | None, *, may_drop: bool) -> _Pairs:
        pairs, entries = _Pairs(), list(self.entries.values())
        for done in range(runs or USUAL_RUNS):
            if done and not runs and not self._has_time(2):
                break
            for is_dry in (done % 2 == 0, done % 2 == 1):
                (pairs.plain if is_dry else pairs.tuned).append(self._run(entries, is_dry=is_dry))
            # Stopping early leaves time to measure again without the entry.
            if done and may_drop and self._suspects(pairs):
                break
        return pairs

    def _run(self, entries: Sequence[Entry], *, is_dry: bool = False) -> ProgramRun:
        table = Table()
        for entry in entries:
            table.put(self._device, entry)
        run = self._program.run(table, is_dry=is_dry)
        if is_dry:
            _check_repeated(run)
            self._plain_outputs.append(run.written)
        self._on_run()
        return run

    def _has_time(self, runs: int) -> bool:
        return time.monotonic() + runs * (self._program.wall_s + _OVERHEAD_S) < self._deadline

    def _outputs(self, tuned: Sequence[ProgramRun]) -> dict[str, OutputState]:
        return compare_outputs(self._plain_outputs, [run.written for run in tuned])

    def _changing(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if changes_launch(entry)]

    def _drop_wrong(self, pairs: _Pairs) -> bool:
        if "changed" not in self._outputs(pairs.tuned).values() or not (suspects := self._changing()):
            return False
        # A fault that comes and goes would never be traced, so a second one costs every entry.
        is_first = not any(entry.saw_wrong for entry in self.dropped)
        innocent = self._innocent([], suspects) if is_first else []
        for entry in suspects:
            if entry not in innocent:
                self._drop(replace(entry, saw_wrong=True), "the program's output changed with it")
        return True

    def _innocent(self, cleared: list[Entry], suspects: list[Entry]) -> list[Entry]:
        """`cleared`, and as many of `suspects` as there is time to clear. Together they change the output."""
        for half in (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]) if suspects[1:] else ():
            if self._has_time(3):
                is_same = "changed" not in self._outputs([self._run(cleared + half)]).values()
                cleared = cleared + half if is_same else self._innocent(cleared, half)
        return cleared

    def _suspects(self, pairs: _Pairs) -> dict[str, float]:
        """The entries that took longer in every pair, or in most of many, and by what factor."""
        slower, margin = {}, _SLOWER if len(pairs.plain) > 2 else _CLEARLY_SLOWER
        keys = set(map(id_in_profiles, self._changing()))
        for entry in self._changing():
            both = zip(pairs.plain, pairs.tuned, strict=True)
            ratios = [_slowdown(id_in_profiles(entry), keys, plain, tuned) for plain, tuned in both]
            if median(ratios) > margin and (min(ratios) > 1 or len(ratios) >= USUAL_RUNS):
                slower[entry.config_id] = median(ratios)
        return slower

    def _drop_slower(self, pairs: _Pairs) -> bool:
        slower = self._suspects(pairs)
        for config_id, ratio in slower.items():
            self._drop(self.entries[config_id], f"inside the program it took {ratio:.2f} times as long")
        return bool(slower)

    def _drop(self, entry: Entry, reason: str) -> None:
        self.entries[entry.config_id] = kept = replace(
            entry,
            lws=entry.baseline_lws,
            wbsm=None,
            rewrite=None,
            shapes=None,
            time_ns=entry.baseline_time_ns,
            interval=(1.0, 1.0),
            kept="in-program",
            notes=(f"the baseline stays: the replay had a winner, but {reason}",),
        )
        self.dropped.append(kept)

    def _result(self, pairs: _Pairs) -> ProgramResult:
        ending = pairs.tuned[-1].ending
        return ProgramResult(
            command=list(self._program.command),
            runs=len(pairs.plain),
            kernel=estimate(*([run.kernel_s for run in side] for side in (pairs.plain, pairs.tuned))),
            wall=estimate(*([run.wall_s for run in side] for side in (pairs.plain, pairs.tuned))),
            # With nothing changed, a difference can only be the program's own.
            outputs={
                name: "varies" if state == "changed" and not self._changing() else state
                for name, state in self._outputs(pairs.tuned).items()
            },
            launches=ending.hits + ending.misses,
            changed=ending.changed + ending.rewritten,
        )


def _check_repeated(plain: ProgramRun) -> None:
    """The times and outputs of a run that did not do the work would prove nothing."""
    ending = plain.ending
    if ending.status or not ending.hits + ending.misses:
        what = how_it_ended(ending.status) if ending.status else "launched no kernel"
        raise NotRepeatable(
            f"the program {what} when it was run again with nothing changed. "
            "It must do the same work each time, even if its outputs exist"
        )
