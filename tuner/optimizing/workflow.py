"""The steps that `optimize` and `acl` share: profile the program, tune its launches, then compare runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from tuner.clsource import DriverMacros
from tuner.devices.remote.board import Board
from tuner.inputs.capture import captured_devices
from tuner.inputs.capture.records import is_binary_key
from tuner.layer.local import LocalMachine
from tuner.layer.remote import RemoteMachine
from tuner.layer.session import HOST_CLOCK, RunOutcome, explain_no_launch, write_failure
from tuner.measure.worker import Worker
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.optimizing.comparison import MOST_RUNS, NotRepeatable, ProgramComparison, time_to_compare_s
from tuner.optimizing.runs import ProgramRun, UserProgram, has_piped_input
from tuner.search import Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.program_result import ProgramResult
from tuner.tuning.run import Progress, Settings, TuningRun
from tuner.tuning.unchangeable import NO_SOURCE, USES_GROUP

_MOST_FOR_COMPARING = 0.5
"""Of the time that the capture leaves."""
_NEGLIGIBLE_SHARE = 0.005
"""Of the device's time. Launches that take less together are not worth a search."""
_LEAST_FIRST_RUN_S = 10.0
"""The first run gets this long, however small the budget."""
_LEARN = "`lwstune run --learn` tunes a program in one run, however long"
OUT_OF_BUDGET = "the budget ran out (see --budget)"
_WHY_KEPT = {
    "tie": "nothing was clearly faster",
    "unproved": USES_GROUP,
    "wrong": "another size changed its outputs",
    "unverifiable": "its outputs cannot be checked",
    "required": "it allows no other size",
    "failed": "every other candidate failed",
    "rounding": "a faster choice could round its floats otherwise",
    "budget": OUT_OF_BUDGET,
}


class Reporter(Protocol):
    """Tells the user what is going on. The command line has the one that prints."""

    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def show_profile(self, capture: Path, driver: DriverMacros) -> None: ...

    def open_worker(self, preferred: Sequence[DeviceId], board: Board | None) -> Worker: ...

    def tuning(self, run: TuningRun) -> AbstractContextManager[tuple[Progress, Callable[[Launch], None]]]:
        """Yields the calls for the end of a launch's tuning, and for its start."""

    def counting_runs(self, total: int) -> AbstractContextManager[Callable[[], None]]:
        """Yields the call that counts one run of the program."""


@dataclass
class Workflow:
    command: Sequence[str]
    output_files: Sequence[Path]
    runs: int | None
    """Timed runs of each kind, if the user gave a number."""
    deadline: float
    """By `time.monotonic`."""
    any_size: Sequence[str]
    board: Board | None
    stand_in: Path | None
    scratch: Path
    reporter: Reporter

    @cached_property
    def program(self) -> UserProgram:
        """Made at first use, so that a bad file is refused before the library is built."""
        machine = RemoteMachine(self.board, self.stand_in) if self.board else LocalMachine(self.stand_in)
        deadline_s = max(_LEAST_FIRST_RUN_S, self.deadline - time.monotonic())
        return UserProgram(
            self.command, machine, self.output_files, deadline_s=None if self.runs else deadline_s
        )

    def first_run(self, outcome: RunOutcome) -> ProgramRun:
        """The profile that has just ended, as the run that later ones are compared with."""
        program, said = self.program, self._stderr_tail()
        if has_piped_input():
            self.reporter.warn(
                "a pipe cannot be read again, so the program gets no input. "
                "Save it to a file, and use `< FILE`"
            )
        first = program.latest_run(outcome)
        if first.hung_after_s:
            raise TunerError(f"the program {first.ending}. Raise --budget if it does end. {_LEARN}.")
        if outcome.status:
            raise TunerError(f"the program {first.ending}, so there is nothing to compare with.{said}")
        if not outcome.launches_seen:
            raise TunerError(f"no kernel launch was seen. {explain_no_launch(outcome)}.{said}")
        if outcome.write_error:
            self.reporter.warn(f"the capture is incomplete: {write_failure(outcome.write_error)}")
        for path in program.output_files:
            if not program.written[str(path)]:
                raise TunerError(f"the program did not write {path}, which --output names")
        return first

    def open_worker(self, capture: Path) -> Worker:
        """On the device that the program used most."""
        worker = self.reporter.open_worker(captured_devices(capture), self.board)
        if worker.clock_note:
            # The library would find it out too, but only from each run's first launches.
            self.program.machine.environment = {**self.program.machine.environment, HOST_CLOCK: "1"}
        return worker

    def tuning_settings(self) -> Settings:
        """Their deadline leaves time for the run that is tuned in, and for the comparison."""
        left_s, run_s = max(0.0, self.deadline - time.monotonic()), self.program.wall_s
        most_s = (
            left_s if self.runs else max(_MOST_FOR_COMPARING * left_s, time_to_compare_s(run_s, None) / 2)
        )
        reserved_s = run_s + min(time_to_compare_s(run_s, self.runs), most_s)
        return Settings(
            Effort(), deadline=self.deadline - reserved_s, costliest_first=True, least_share=_NEGLIGIBLE_SHARE
        )

    def why_no_time(self) -> str | None:
        """One more run is needed to tune in, and one to compare the results."""
        run_s = self.program.wall_s
        if self.runs or time.monotonic() + 2 * run_s < self.deadline:
            return None
        return f"a run takes {run_s:.3g} s, so --budget must be over {3 * run_s + 5:.0f}. {_LEARN}"

    def compare(self, comparison: ProgramComparison) -> ProgramResult:
        total = 2 * self.runs if self.runs else max(1, MOST_RUNS - self.program.runs)
        with self.reporter.counting_runs(total) as count, self.naming_failures():
            return comparison.measure(self.runs, count)

    @contextmanager
    def naming_failures(self) -> Iterator[None]:
        try:
            yield
        except NotRepeatable as error:
            raise TunerError(f"{error}.{self._stderr_tail()}") from error

    def _stderr_tail(self) -> str:
        tail = self.program.stderr_tail
        return f" Its standard error ended with:\n{tail}" if tail else ""


def why_kept(entry: Entry) -> str:
    if entry.verdict == "unknown" and all(map(is_binary_key, entry.program_keys)) and entry.program_keys:
        return NO_SOURCE
    return _WHY_KEPT.get(entry.kept or "") or entry.notes[-1].partition(": ")[2]


def left_untuned(run: TuningRun) -> dict[str, list[Launch]]:
    return {
        **run.unchangeable,
        OUT_OF_BUDGET: [each for each in (*run.pending, *run.starved) if not run.is_in_a_range(each)],
        "it could not be replayed, as the errors say": run.failed,
        "it takes too little of the time": [each for each in run.negligible if not run.is_in_a_range(each)],
    }
