"""Runs the program with and without its entries in turn, and confirms those that do it no harm."""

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
from tuner.optimizing.estimates import estimate, estimate_from_pairs, unchanged
from tuner.optimizing.outputs import LEAST_PLAIN_RUNS, OutputComparison, compare_outputs, complete_reads
from tuner.optimizing.paired_run import Sample, pairs_in
from tuner.optimizing.runs import ProgramRun
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.actions import is_checked
from tuner.table.entry import changes_launch, without_change
from tuner.table.program_result import EXIT_STATUS, Estimate, ProgramResult

MOST_RUNS = 6
"""Of the program in all, unless the user asks for a number."""
_MANY_PAIRS = 5
_SLOWER, _CLEARLY_SLOWER = 1.02, 1.25
_MOST_ROUNDS = 3
_OVERHEAD_S = 0.1
"""Of a run, beside the program's own time."""
_PLAIN_RUNS_TO_REJECT = 3
"""Two may agree by chance, as on a time with few digits."""
_NEGLIGIBLE_COST = 0.01
"""Of the wall time. Reads that take longer to digest are compared in runs that are not timed."""
_COVERED_SHARE = 0.8
"""Of the kernel time. If paired launches cover less, whole runs tell more."""
_UNEVEN_LAUNCHES = 1.25
_CAUSE_NOT_FOUND = (
    "the program's output changed, and no runs were left to find the cause (see --runs, --budget)"
)
_NO_RUNS = "no runs were left to compare it (see --runs, --budget)"


class NotRepeatable(TunerError):
    """With nothing changed, a later run did not do what the first did."""


class Runnable(Protocol):
    """What a comparison needs of a `UserProgram`."""

    wall_s: float
    runs: int

    def run(self, table: Table, *, is_dry: bool, digests: bool, paired_launches: int = 0) -> ProgramRun: ...


@dataclass
class _Round:
    """The runs of one set of entries."""

    plain: list[ProgramRun] = field(default_factory=list)
    tuned: list[ProgramRun] = field(default_factory=list)
    untimed: list[ProgramRun] = field(default_factory=list)
    """With the same entries as `tuned`, on some launches or on all."""
    blocks: list[tuple[Sample, Sample]] = field(default_factory=list)

    @property
    def with_entries(self) -> list[ProgramRun]:
        return self.untimed + self.tuned


def time_to_compare_s(run_s: float, runs: int | None) -> float:
    return (2 * runs + 2 if runs else MOST_RUNS - 2) * (run_s + _OVERHEAD_S)


def entries_in_reach(stored: Iterable[Entry], launches: Sequence[Launch]) -> list[Entry]:
    """Those that `run` may apply to the program, even if tuned on other data or at another shape."""
    shapes = {(key, each.kernel, each.global_size) for each in launches for key in each.program_keys}
    kernels = {(key, kernel) for key, kernel, _ in shapes}
    return [
        entry
        for entry in filter(is_checked, stored)
        if any(
            (key, entry.kernel) in kernels
            if entry.has_range
            else (key, entry.kernel, entry.global_size) in shapes
            for key in entry.program_keys
        )
    ]


def is_clearly_slower(times: Estimate) -> bool:
    """Beyond the noise, or by so much that few runs are enough to tell."""
    return times.speedup * _CLEARLY_SLOWER < 1 or bool(times.interval and times.interval[1] < 1)


def slowdown(key: int, changed: Container[int], plain: Sample, tuned: Sample) -> float:
    """Less what the unchanged launches lost too, if they are long enough to tell of a busy device."""
    own_ns = plain.device_ns.get(key) or inf
    before_ns, after_ns = (
        sum(time_ns for other, time_ns in run.device_ns.items() if other not in changed)
        for run in (plain, tuned)
    )
    drift = max(1.0, after_ns / before_ns) if before_ns >= own_ns else 1.0
    return tuned.device_ns.get(key, 0) / own_ns / drift


class ProgramComparison:
    """In the end each entry that changes a launch is confirmed, dropped for good, or withheld."""

    def __init__(
        self,
        program: Runnable,
        earlier: Sequence[ProgramRun],
        device: DeviceId,
        entries: Sequence[Entry],
        deadline: float,
        *,
        held: Sequence[Entry] = (),
        on_rejection: Callable[[Entry, Entry | None], None] = lambda *_: None,
        paired_launches: int = 0,
        start_s: float = 0.0,
        needs_timing: Callable[[], bool] = lambda: True,
    ) -> None:
        """The `earlier` runs changed nothing, `deadline` is by `time.monotonic`, and `held` are in use today.

        `on_rejection` gets the baseline that must take an entry's place, and the entry if it may yet pass.
        `paired_launches` make a block of the program's loop. `start_s` is what applying the table adds.
        Once the outputs are compared, further runs are made only while `needs_timing` holds.
        """
        self._program, self._device, self._deadline = program, device, deadline
        self._on_rejection, self._paired_launches, self._start_s = on_rejection, paired_launches, start_s
        self._needs_timing = needs_timing
        self.entries = {entry.config_id: entry for entry in entries}
        """Those that the latest runs had."""
        self._held = {entry.config_id: entry for entry in held}
        self.withheld: dict[str, tuple[Entry, str]] = {}
        """Those that the runs could neither confirm nor blame, each with the reason."""
        self._plain, self._has_bisected = list(earlier), False
        self._timed_plain: list[ProgramRun] = []
        self._gap: str | None = None
        self._negligible_s = _NEGLIGIBLE_COST * earlier[0].wall_s
        self._digests_when_timed = not any(map(self._paid_for_digests, earlier))
        self._compared_plain = earlier[0]
        """The quickest that nothing paused. It gives the wall time if no plain run could be timed."""

    def measure(self, runs: int | None, on_run: Callable[[], None] = lambda: None) -> ProgramResult:
        """With no number of `runs`, only as many as make the answer clear."""
        self._on_run, self._asked_runs, rounds = on_run, runs, 0
        while self._changing():
            if not self._affords(self._runs_needed()):
                self._withhold_all(self._gap or _NO_RUNS)
                break
            rounds += 1
            # Noise alone would find some entry slower in every round, so the rounds have an end.
            round_ = self._run_round(may_drop=rounds < _MOST_ROUNDS)
            if not (
                self._reject_wrong(round_)
                or self._withhold_uncompared(round_.with_entries)
                or (rounds < _MOST_ROUNDS and self._drop_slower(round_))
            ):
                self._withhold_unused(round_.with_entries)
                return self._result(round_)
        return self._result(_Round())

    def _affords(self, runs: int) -> bool:
        if self._asked_runs:
            return True
        ends_s = time.monotonic() + runs * (self._program.wall_s + _OVERHEAD_S)
        return self._program.runs + runs <= MOST_RUNS and ends_s < self._deadline

    def _runs_needed(self) -> int:
        """To compare the outputs, which is all that an entry must have."""
        return 1 + max(0, LEAST_PLAIN_RUNS - len(complete_reads(self._plain)))

    def _run_round(self, *, may_drop: bool) -> _Round:
        round_, entries = _Round(plain=self._timed_plain), self.entries.values()
        cheap = self._digests_when_timed

        def should_stop() -> bool:
            # Stopping early leaves runs to find the entry, and to measure without it.
            compared = [run for run in round_.with_entries if run.read_backs]
            is_wrong = compared and self._changes_output(self._changing(), compared)
            return bool(is_wrong or (may_drop and self._suspects(round_) and self._may_time_again(round_)))

        missing = self._runs_needed() - 1
        if not cheap:
            for _ in range(missing):
                plain = self._run([], is_dry=True)
                self._compared_plain = min(self._compared_plain, plain, key=lambda run: run.wall_s)
            round_.untimed.append(self._run(entries))
        # Paired launches tell more than a timed plain run, for which a compared one can stand in.
        if self._paired_launches and not should_stop() and self._affords(3 + (missing > 1) if cheap else 2):
            round_.untimed.append(self._run(entries, digests=cheap, paired_launches=self._paired_launches))
            round_.blocks = pairs_in(round_.untimed[-1].outcome.timings)
        for number in range(2 * (self._asked_runs or MOST_RUNS)):
            is_dry = number % 4 in (1, 2)
            side, is_first = round_.plain if is_dry else round_.tuned, not round_.with_entries
            if not is_first and (
                should_stop() or not self._affords(1 + cheap * (self._runs_needed() - 1) * (not is_dry))
            ):
                break
            if not self._asked_runs and not is_first and self._is_answered(round_):
                break
            if len(side) < (self._asked_runs or len(round_.tuned) + 1 + (not is_dry)):
                # It is then set against a compared run, and must bear the same costs.
                is_last = not (is_dry or round_.plain or self._affords(2))
                digests = cheap or (is_last and self._paid_for_digests(self._compared_plain))
                side.append(self._run(entries, is_dry=is_dry, digests=digests))
        for _ in range(self._runs_needed() - 1):
            if self._affords(1):
                self._run([], is_dry=True)
        return round_

    def _paid_for_digests(self, run: ProgramRun) -> bool:
        return bool(run.read_backs and run.read_backs.cost_s > self._negligible_s)

    def _is_answered(self, round_: _Round) -> bool:
        return not self._needs_timing() or bool(
            round_.plain and round_.tuned and self._result(round_).is_clear
        )

    def _run(
        self,
        entries: Iterable[Entry],
        *,
        is_dry: bool = False,
        digests: bool = True,
        paired_launches: int = 0,
    ) -> ProgramRun:
        table = Table()
        for entry in entries:
            table.put(self._device, entry)
        run = self._program.run(table, is_dry=is_dry, digests=digests, paired_launches=paired_launches)
        if is_dry:
            check_repeated(run)
            self._plain.append(run)
        self._on_run()
        return run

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

    def _reject_wrong(self, round_: _Round) -> bool:
        suspects, tuned = self._changing(), round_.with_entries
        exact = [entry for entry in suspects if not entry.tolerance]
        if exact and self._compare(tuned).has_changed and not self._changes_output(suspects, tuned):
            if not self._affords(1):
                self._withhold_all(_NO_RUNS)
                return True
            suspects, tuned = exact, [self._run(exact)]
            if self._withhold_uncompared(tuned):
                return True
        if not self._changes_output(suspects, tuned):
            return False
        # A later plain run also shows a date that has moved on since the last.
        if has_time := self._affords(1):
            self._run([], is_dry=True)
            if not self._changes_output(suspects, tuned):
                return not round_.tuned
        if not has_time and len(complete_reads(self._plain)) < _PLAIN_RUNS_TO_REJECT:
            culprits, untested = list[Entry](), suspects
        else:
            culprits, untested = ([], []) if self._has_bisected else self._bisect([], suspects)
            self._has_bisected = True
        ending = f" ({tuned[-1].ending})" * bool(tuned[-1].outcome.status)
        # A fault that comes and goes cannot be traced, so it costs every entry.
        for entry in culprits if culprits or untested else suspects:
            self._drop(replace(entry, saw_wrong=True), f"the program's output changed with it{ending}")
        for entry in untested:
            self.withheld[entry.config_id] = entry, _CAUSE_NOT_FOUND
            self._reject(without_change(entry, "budget", _CAUSE_NOT_FOUND), entry)
        return True

    def _bisect(self, cleared: list[Entry], suspects: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        """The culprits, and those that there was no time to try. The others are added to `cleared`."""
        if len(suspects) == 1:
            return suspects, []
        culprits, untested = list[Entry](), list[Entry]()
        for half in (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]):
            if not self._affords(1):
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
        if not self._unconfirmed() or not (gap := self._compare(tuned).gap):
            return False
        self._withhold_all(gap)
        self._gap = gap
        return True

    def _withhold_all(self, reason: str) -> None:
        self._withhold(self._unconfirmed(), reason)
        self.entries |= self._held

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

    def _suspects(self, round_: _Round) -> dict[str, float]:
        """The entries that took longer in every pair, or in most of many, and by what factor."""
        slower, keys = {}, set(map(id_in_profiles, self._changing()))
        runs = [
            (Sample(plain.wall_s, plain.device_ns), Sample(tuned.wall_s, tuned.device_ns))
            for plain, tuned in zip(round_.plain, round_.tuned, strict=False)
        ]
        for entry in self._changing():
            key = id_in_profiles(entry)
            blocks = [pair for pair in round_.blocks if all(key in each.device_ns for each in pair)]
            pairs = blocks if len(blocks) >= _MANY_PAIRS else runs
            ratios = [slowdown(key, keys, plain, tuned) for plain, tuned in pairs]
            margin = _SLOWER if len(ratios) > 2 else _CLEARLY_SLOWER
            if (
                len(ratios) > 1
                and median(ratios) > margin
                and (min(ratios) > 1 or len(ratios) >= _MANY_PAIRS)
            ):
                slower[entry.config_id] = median(ratios)
        return slower

    def _drop_slower(self, round_: _Round) -> bool:
        """With no run left to time the others again, the figures still count the dropped entry's loss."""
        slower = self._suspects(round_)
        for config_id, ratio in slower.items():
            self._drop(self.entries[config_id], f"inside the program it took {ratio:.2f} times as long")
        return bool(slower) and (not self._changing() or self._may_time_again(round_))

    def _may_time_again(self, round_: _Round) -> bool:
        """Paired launches are not given up for whole runs, which tell far less."""
        return self._affords(3 if round_.blocks else 1)

    def _drop(self, entry: Entry, reason: str) -> None:
        self._reject(without_change(entry, "in-program", reason), None)

    def _reject(self, baseline: Entry, withheld: Entry | None) -> None:
        self.entries[baseline.config_id] = self._held[baseline.config_id] = baseline
        self._on_rejection(baseline, withheld)

    def _result(self, round_: _Round) -> ProgramResult:
        first, tuned = self._plain[0], round_.tuned or round_.untimed[:1]
        counts = [run.launches for run in self._plain]
        result = ProgramResult(
            runs=0,
            kernel=unchanged(first.kernel_s),
            wall=unchanged(first.wall_s),
            outputs={},
            launches=first.launches,
            changed=0,
            not_compared=self._gap,
            pending=len(self.withheld),
            uneven_launches=(min(counts), max(counts))
            if max(counts) > _UNEVEN_LAUNCHES * min(counts)
            else None,
        )
        if not tuned:
            return result
        outputs, may_differ = self._compare(round_.with_entries), any(e.tolerance for e in self._changing())
        plain, outcome = round_.plain or [self._compared_plain], tuned[-1].outcome
        kernel, steady = estimate(*([run.kernel_s for run in side] for side in (plain, tuned))), None
        if round_.blocks:
            sides = list(zip(*round_.blocks, strict=True))
            before_s, after_s = ([block.wall_s for block in side] for side in sides)
            steady = estimate_from_pairs(before_s, after_s)
            before_s, after_s = ([block.kernel_s for block in side] for side in sides)
            rest_s = round_.untimed[-1].kernel_s - sum(before_s) - sum(after_s)
            if rest_s <= (1 - _COVERED_SHARE) * round_.untimed[-1].kernel_s:
                kernel = estimate_from_pairs(before_s, after_s, rest_s)
        return replace(
            result,
            runs=min(len(round_.plain), len(round_.tuned)),
            kernel=kernel,
            steady=steady,
            wall=estimate([run.wall_s for run in plain], [run.wall_s + self._start_s for run in tuned]),
            # With nothing changed, a difference can only be the program's own.
            outputs={
                name: "varies" if state == "changed" and not may_differ else state
                for name, state in outputs.states.items()
            },
            launches=outcome.hits + outcome.misses,
            changed=outcome.changed + outcome.rewritten,
            not_compared=self._gap or outputs.gap,
        )


def check_repeated(plain: ProgramRun) -> None:
    """The times and outputs of a run that did not do the work would show nothing."""
    if plain.outcome.status or not plain.launches:
        what = plain.ending if plain.outcome.status else "launched no kernel"
        raise NotRepeatable(
            f"the program {what} when it was run again with nothing changed. "
            "It must do the same work each time, even if its outputs exist"
        )
