"""Runs the user's program, and keeps its times and a digest of what it wrote."""

import fcntl
import os
import signal
import stat
import subprocess
import termios
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.devices.remote.shells import retry_if_lost
from tuner.layer.local import Machine, Streams
from tuner.layer.logs import Padding, ReadBacks, total_by_id
from tuner.layer.session import RunResult, run_with_table
from tuner.optimizing.streams import Lines, Tail, piped_to
from tuner.table import Table
from tuner.table.program_result import EXIT_STATUS, STANDARD_OUTPUT

_PATIENCE = 10
_LEAST_PATIENCE_S = 30
"""A run that takes this many times as long as the first, and this long, has hung."""

Written = dict[str, tuple[bytes, ...]]
"""For each output, a digest of each of its parts."""


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}"


def has_piped_input() -> bool:
    """Something waits in a pipe on standard input, which no run will get."""
    with suppress(OSError):
        return stat.S_ISFIFO(os.fstat(0).st_mode) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


@dataclass(frozen=True)
class ProgramRun:
    wall_s: float
    written: Written
    ending: RunResult
    device_ns: dict[int, int]
    """By `id_in_profiles`, with 0 for the misses."""

    @property
    def read_backs(self) -> ReadBacks | None:
        return self.ending.read_backs

    @property
    def kernel_s(self) -> float:
        return sum(self.device_ns.values()) / 1e9


@dataclass
class UserProgram:
    command: Sequence[str]
    machine: Machine
    output_files: Sequence[Path]
    wall_s: float = 0.0
    """Of the latest run, as are the next two."""
    written: Written = field(default_factory=dict)
    stderr_tail: str = ""
    inherited: Sequence[int] = ()
    """Descriptors that the program's processes are to hold open."""
    prepare: Callable[[], None] = lambda: None
    """Called before each start, also one that a lost connection makes necessary."""
    padding: Padding = field(default_factory=dict)
    _deadline_s: float | None = None
    _input_start: int | None = None

    def run(self, table: Table, *, is_dry: bool, digests: bool) -> ProgramRun:
        """A dry run looks its launches up, to name their times, and changes none."""
        ending = run_with_table(
            self.command,
            self.machine.environment,
            table,
            self.start,
            is_timed=True,
            is_dry=is_dry,
            digests=digests,
            padding=self.padding,
        )
        return self.latest_run(ending)

    def latest_run(self, ending: RunResult) -> ProgramRun:
        return ProgramRun(self.wall_s, self.written, ending, total_by_id(ending.timings))

    def leave_out(self, padding: Padding, first: ProgramRun) -> ProgramRun:
        """From the digests of later runs. Gives the first run, whose digests then compare with none."""
        self.padding = padding
        if not padding or not first.read_backs:
            return first
        read_backs = replace(first.read_backs, is_complete=False)
        return replace(first, ending=replace(first.ending, read_backs=read_backs))

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        return retry_if_lost(lambda: self._start_once(command, environment))

    def _start_once(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        self.prepare()
        stamps = list(map(self.machine.stamp, self.output_files))
        lines, tail = Lines(), Tail()
        with piped_to(lines.add) as out, piped_to(tail.add) as errors:
            streams = Streams(self._input(), out, errors, self.inherited)
            status, self.wall_s = self.machine.start_timed(command, environment, streams, self._deadline_s)
        self.stderr_tail = tail.text()
        self._deadline_s = self._deadline_s or max(_LEAST_PATIENCE_S, _PATIENCE * self.wall_s)
        self.written = {STANDARD_OUTPUT: lines.digests(), EXIT_STATUS: (str(status).encode(),)}
        for path, stamp in zip(self.output_files, stamps, strict=True):
            is_written = self.machine.stamp(path) not in (stamp, None)
            self.written[str(path)] = (self.machine.digest(path),) if is_written else ()
        return status

    def _input(self) -> int:
        """A file can be read again by every run. A pipe or a terminal cannot."""
        if not stat.S_ISREG(os.fstat(0).st_mode):
            return subprocess.DEVNULL
        if self._input_start is None:
            self._input_start = os.lseek(0, 0, os.SEEK_CUR)
        os.lseek(0, self._input_start, os.SEEK_SET)
        return 0
