"""What the commands that measure share: opening a device, and showing progress."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from tuner.cli.shared import say, warn
from tuner.inputs.selection import Selection, Work
from tuner.measure.client import Worker
from tuner.model.device import Device, DeviceId


def open_work(selection: Selection) -> Work:
    work = Work(selection, warn)
    for refusal in work.refusals:
        say(f"error: {refusal}")
    return work


def open_worker(wanted: str | None, preferred: Sequence[DeviceId] = ()) -> Worker:
    worker = Worker(wanted, preferred)
    for message in worker.skipped:
        warn(message)
    say(f"Device {worker.index}: {describe_briefly(worker.device)}")
    return worker


def describe_briefly(device: Device) -> str:
    return f"{device.id} ({device.target.family} {device.kind.upper()}, driver {device.driver_version})"


def file_named_after(device: Device, suffix: str) -> Path:
    return Path(device.id.file_stem + suffix)


@contextmanager
def progress_bar(verb: str, total: int) -> Iterator[Callable[[str | None], None]]:
    """Yields the call that counts one step, and reports its error if it had one. No bar goes to a pipe."""
    columns = (verb, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # Few refreshes, since drawing competes with a CPU device for its cores.
    with Progress(
        *columns,
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        refresh_per_second=1,
    ) as bar:
        task = bar.add_task(verb, total=total)

        def advance(error: str | None) -> None:
            if error:
                say(f"error: {error}")
            bar.advance(task)

        yield advance
