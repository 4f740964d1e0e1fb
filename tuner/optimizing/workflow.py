"""The steps that `optimize` and `acl` share: capture the program, tune its launches, then compare runs."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from tuner.clsource import DriverMacros
from tuner.devices.remote.board import Board
from tuner.inputs.capture import captured_devices
from tuner.layer.local import LocalMachine
from tuner.layer.remote import RemoteMachine
from tuner.layer.session import RunOutcome, explain_no_launch, write_failure
from tuner.measure.worker import Worker
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.optimizing.comparison import USUAL_RUNS, NotRepeatable, ProgramComparison, time_to_compare_s
from tuner.optimizing.runs import ProgramRun, UserProgram, has_piped_input, how_it_ended
from tuner.search import Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.program_result import ProgramResult
from tuner.tuning.run import Settings, TuningRun

_MOST_FOR_COMPARING = 0.5
"""Of the time that the capture leaves."""
_NEGLIGIBLE_SHARE = 0.002
"""Of the device's time. A launch with less is not worth a search."""
_WHY_KEPT = {
    "tie": "nothing was clearly faster",
    "unproved": "it looks at its group, so its size stays (see `lwstune explain`, and --any-size)",
    "wrong": "another size changed its outputs",
    "unverifiable": "its outputs cannot be checked",
    "required": "it allows no other size",
    "failed": "every other candidate failed",
    "rounding": "a faster choice could round its floats otherwise",
    "budget": "the budget ran out (see --budget)",
}


class Reporter(Protocol):
    """Tells the user what is going on. The command line has the one that prints."""

    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def show_profile(self, capture: Path, driver: DriverMacros) -> None: ...

    def open_worker(self, preferred: Sequence[DeviceId], board: Board | None) -> Worker: ...

    def tune(self, run: TuningRun, worker: Worker) -> None: ...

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
        return UserProgram(self.command, machine, self.output_files)

    @property
    def timed_runs(self) -> int:
        return 2 * (self.runs or USUAL_RUNS)

    def first_run(self, outcome: RunOutcome) -> ProgramRun:
        """The capture that has just ended, as the run that later ones are compared with."""
        program, said = self.program, self._stderr_tail()
        if has_piped_input():
            self.reporter.warn(
                "a pipe cannot be read again, so the program gets no input. "
                "Save it to a file, and use `< FILE`"
            )
        if outcome.status:
            raise TunerError(
                f"the program {how_it_ended(outcome.status)}, so there is nothing to compare with.{said}"
            )
        if not outcome.launches_seen:
            raise TunerError(f"no kernel launch was seen. {explain_no_launch(outcome)}.{said}")
        if outcome.write_error:
            self.reporter.warn(f"the capture is incomplete: {write_failure(outcome.write_error)}")
        for path in program.output_files:
            if not program.written[str(path)]:
                raise TunerError(f"the program did not write {path}, which --output names")
        return program.latest_run(outcome)

    def open_worker(self, capture: Path) -> Worker:
        """On the device that the program used most."""
        return self.reporter.open_worker(captured_devices(capture), self.board)

    def tuning_settings(self, first: ProgramRun) -> Settings:
        """Their deadline leaves time for the comparison."""
        left_s = max(0.0, self.deadline - time.monotonic())
        needed_s = time_to_compare_s(min(first.wall_s, self.program.wall_s), self.runs)
        reserved_s = min(needed_s, left_s * (1 if self.runs else _MOST_FOR_COMPARING))
        return Settings(
            Effort(), deadline=self.deadline - reserved_s, costliest_first=True, least_share=_NEGLIGIBLE_SHARE
        )

    def compare(self, comparison: ProgramComparison, default_runs: int | None = None) -> ProgramResult:
        with self.reporter.counting_runs(self.timed_runs) as count:
            try:
                return comparison.measure(self.runs or default_runs, count)
            except NotRepeatable as error:
                raise TunerError(f"{error}.{self._stderr_tail()}") from error

    def _stderr_tail(self) -> str:
        tail = self.program.stderr_tail
        return f" Its standard error ended with:\n{tail}" if tail else ""


def why_kept(entry: Entry) -> str:
    return _WHY_KEPT.get(entry.kept or "") or entry.notes[-1].partition(": ")[2]


def left_untuned(run: TuningRun) -> dict[str, list[Launch]]:
    return {
        _WHY_KEPT["budget"]: [*run.pending, *run.starved],
        "it could not be replayed, as the errors say": run.failed,
        "it takes too little of the time": run.negligible,
    }
