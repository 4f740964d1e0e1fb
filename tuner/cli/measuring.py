"""What the commands that measure share: opening a device, and showing progress."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from tuner.cli.profile import print_profile, profile_of
from tuner.cli.terminal import say, warn
from tuner.clsource import DriverMacros
from tuner.devices.remote.board import Board
from tuner.inputs.selection import LaunchSource, Selection
from tuner.measure.worker import Worker
from tuner.model.device import Device, DeviceId
from tuner.model.launch import Launch
from tuner.support.phrases import printable
from tuner.table.entry import total_times_ns

if TYPE_CHECKING:
    from tuner.tuning.run import TuningRun

_LISTED_KERNELS = 8


def open_launch_source(selection: Selection) -> LaunchSource:
    work = LaunchSource(selection, warn)
    for refusal in work.refusals:
        say(f"error: {refusal}")
    return work


def open_worker(wanted: str | None, preferred: Sequence[DeviceId] = (), board: Board | None = None) -> Worker:
    worker = Worker(wanted, preferred, board=board)
    for message in worker.skipped:
        warn(message)
    where = f" of {board.address.name}" if board else ""
    say(f"Device {worker.index}{where}: {describe_briefly(worker.device)}")
    return worker


def warn_of_host_clock(worker: Worker) -> None:
    """For the commands that time launches and print no entry's notes."""
    if worker.clock_note:
        warn(worker.clock_note)


def describe_briefly(device: Device) -> str:
    return f"{device.id} ({device.target.family} {device.kind.upper()}, driver {device.driver_version})"


def file_named_after(device: Device, suffix: str) -> Path:
    return Path(device.id.file_stem + suffix)


class ProgressBar:
    def __init__(self, bar: Progress, task: TaskID) -> None:
        self._bar, self._task = bar, task

    def advance(self, error: str | None = None) -> None:
        if error:
            say(f"error: {error}")
        self._bar.advance(self._task)

    def describe(self, text: str) -> None:
        self._bar.update(self._task, detail=text, refresh=True)


@contextmanager
def progress_bar(verb: str, total: int) -> Iterator[ProgressBar]:
    """No bar goes to a pipe."""
    detail = TextColumn("{task.fields[detail]}", markup=False)
    columns = (verb, BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), detail)
    # Few refreshes, since drawing competes with a CPU device for its cores.
    with Progress(
        *columns,
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        refresh_per_second=1,
    ) as bar:
        yield ProgressBar(bar, bar.add_task(verb, total=total, detail=""))


@contextmanager
def tuning_progress(
    run: "TuningRun",
) -> Iterator[tuple[Callable[[str | None], None], Callable[[Launch], None]]]:
    """Yields the calls for the end of a launch's tuning, and for its start."""

    def describe(launch: Launch) -> None:
        before_ns, after_ns = total_times_ns(run.entries)
        bar.describe(
            printable(launch.kernel)[:24] + (f", {before_ns / after_ns:.2f}x so far" if after_ns else "")
        )

    with progress_bar("Tuning", len(run.pending)) as bar:
        yield bar.advance, describe if sys.stderr.isatty() else lambda _: None


def tune_with_progress(run: "TuningRun", worker: Worker) -> None:
    from tuner.tuning.run import tune_here

    with tuning_progress(run) as (progress, on_start):
        tune_here(run, worker, progress, on_start)


class TerminalReporter:
    """The `Reporter` of `optimize` and `acl`."""

    say, warn, tuning = staticmethod(say), staticmethod(warn), staticmethod(tuning_progress)

    def show_profile(self, capture: Path, driver: DriverMacros) -> None:
        print_profile(profile_of(capture, driver, _LISTED_KERNELS), _LISTED_KERNELS)
        print(flush=True)

    def open_worker(self, preferred: Sequence[DeviceId], board: Board | None) -> Worker:
        worker = open_worker(None, preferred, board)
        warn_of_host_clock(worker)
        return worker

    @contextmanager
    def counting_runs(self, total: int) -> Iterator[Callable[[], None]]:
        with progress_bar("Timing the program", total) as bar:
            yield bar.advance
