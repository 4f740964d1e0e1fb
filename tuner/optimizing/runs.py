"""Runs the user's program, and keeps its times and a digest of what it wrote."""

import fcntl
import hashlib
import os
import select
import shutil
import signal
import stat
import subprocess
import tempfile
import termios
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from tuner.devices.remote.shells import retry_if_lost
from tuner.inputs.capture.folder import open_for_adding
from tuner.layer import DEFAULT_CAPTURE_MIB
from tuner.layer.capturing import run_capturing
from tuner.layer.local import Machine, Streams
from tuner.layer.logs import Padding, ReadBacks, total_by_id
from tuner.layer.session import RunOutcome, run_with_table
from tuner.support.errors import TunerError
from tuner.table import Table
from tuner.table.program_result import EXIT_STATUS, STANDARD_OUTPUT

_SCRATCH_PREFIX = "lwstune-scratch-"
_PIPE_BYTES = 2**20
_MOST_LINES, _MOST_BYTES = 100_000, 2**26
"""What comes later is compared as one."""
_TAIL_BYTES = 2000
_TIMEOUT_FACTOR = 10
_LEAST_TIMEOUT_S = 30
"""A run that takes this many times as long as the first, and this long, has hung."""
_NEARLY = 0.9
"""A board starts its clock a little later than the host does."""

Written = dict[str, tuple[bytes, ...]]
"""For each output, a digest of each of its parts."""


class LineDigests:
    """They are split and digested after the run, so that the program does not wait for that."""

    def __init__(self) -> None:
        self._start, self._rest, self._lines_left = bytearray(), hashlib.sha256(), _MOST_LINES

    def add(self, data: bytes) -> None:
        kept = data[: _MOST_BYTES - len(self._start)] if self._lines_left else b""
        if (count := kept.count(b"\n")) >= self._lines_left:
            count = self._lines_left
            kept = kept[: len(kept) - len(kept.split(b"\n", count)[-1])]
        self._lines_left -= count
        self._start += kept
        self._rest.update(data[len(kept) :])

    def digests(self) -> tuple[bytes, ...]:
        """There are none for an empty stream."""
        lines = [hashlib.sha256(line).digest() for line in BytesIO(self._start)]
        return (*lines, self._rest.digest()) if lines else ()


class StreamTail:
    def __init__(self) -> None:
        self._data = b""

    def add(self, data: bytes) -> None:
        self._data = (self._data + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def text(self) -> str:
        return self._data.decode(errors="replace").strip()


@contextmanager
def piped_to(take: Callable[[bytes], None]) -> Iterator[IO[bytes]]:
    """No full disk can cut a pipe short. `take` has had it all at the end, even if a child holds the pipe."""
    (source, sink), ended = os.pipe(), os.eventfd(0)
    os.set_blocking(source, False)
    with suppress(OSError):
        fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def drain() -> None:
        both, has_ended = select.poll(), False
        for descriptor in (source, ended):
            both.register(descriptor, select.POLLIN)
        with os.fdopen(source, "rb", buffering=0) as reader:
            while not has_ended:
                has_ended = ended in dict(both.poll())
                take(reader.read(_PIPE_BYTES) or b"")

    with os.fdopen(sink, "wb") as writer, os.fdopen(ended, "rb"), ThreadPoolExecutor(1) as pool:
        draining = pool.submit(drain)
        try:
            yield writer
        finally:
            os.eventfd_write(ended, 1)
        draining.result()


def _how_it_ended(status: int, hung_after_s: float | None) -> str:
    if hung_after_s:
        return f"did not end within {hung_after_s:.0f} s, and was stopped"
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
    outcome: RunOutcome
    device_ns: dict[int, int]
    """By `id_in_profiles`, with 0 for the misses."""
    hung_after_s: float | None = None
    """The deadline at which it was stopped."""

    @property
    def ending(self) -> str:
        return _how_it_ended(self.outcome.status, self.hung_after_s)

    @property
    def launches(self) -> int:
        return self.outcome.launches_seen or self.outcome.hits + self.outcome.misses

    @property
    def read_backs(self) -> ReadBacks | None:
        return self.outcome.read_backs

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
    prepare: Callable[[], None] = lambda: None
    """Called before each start, also one that a lost connection makes necessary."""
    padding: Padding = field(default_factory=dict)
    runs: int = 0
    """How many have been made."""
    deadline_s: float | None = None
    """For the next run. The first one sets it for the others."""
    _hung_after_s: float | None = None
    _input_start: int | None = None

    def run(self, table: Table, *, is_dry: bool, digests: bool, paired_launches: int = 0) -> ProgramRun:
        """A dry run looks its launches up, to name their times, and changes none.

        With `paired_launches`, only every other block of that many is changed.
        """
        settings = {"LWSTUNE_PAIRED": str(paired_launches)} if paired_launches else {}
        return self._run(table, settings, is_timed=True, is_dry=is_dry, digests=digests)

    def run_for_tuning(self, settings: Mapping[str, str], tuning_s: float) -> ProgramRun:
        """No launch is changed, so its outputs are those of a plain run."""
        usual_s = self.deadline_s, self.wall_s
        self.deadline_s = self.deadline_s and self.deadline_s + 2 * tuning_s
        try:
            return self._run(Table(), settings, is_timed=False, is_dry=True, digests=True)
        finally:
            self.deadline_s, self.wall_s = usual_s

    def capture(self, folder: Path, data_of: Collection[int] | None = None, **options: Any) -> RunOutcome:
        """It stores the data of the launches with these ids, or of all. The options are `run_capturing`'s."""
        environment = dict(self.machine.environment)
        if data_of is not None:
            environment["LWSTUNE_CAPTURE_DATA"] = " ".join(f"{each:016x}" for each in data_of) or "none"
        with open_for_adding(folder) as scratch:
            where = folder, scratch, DEFAULT_CAPTURE_MIB * 2**20
            outcome = run_capturing(self.command, environment, *where, self.start, **options)
        self.runs += outcome.extra_runs
        return outcome

    def latest_run(self, outcome: RunOutcome) -> ProgramRun:
        return ProgramRun(
            self.wall_s, self.written, outcome, total_by_id(outcome.timings), self._hung_after_s
        )

    def _run(self, table: Table, settings: Mapping[str, str], **options: bool) -> ProgramRun:
        environment = {**self.machine.environment, **settings}
        return self.latest_run(
            run_with_table(self.command, environment, table, self.start, padding=self.padding, **options)
        )

    def choose_digests(self, padding: Padding, first: ProgramRun, kernels: Mapping[int, str]) -> ProgramRun:
        """Later runs leave out the padding, and read the buffers of a program that reads none itself.

        Gives the first run, whose digests then compare with none. `kernels` names each id in its profile.
        """
        self.padding, reads = padding, first.read_backs
        if reads is None:
            return first
        counts = Counter(map(kernels.get, first.outcome.timings["id"].tolist()))
        # Only a kernel's last launch shows all that it did, and only a whole profile tells which that is.
        is_whole = first.outcome.processes == 1 and None not in counts and counts.total() == first.launches
        if is_silent := is_whole and reads.is_complete and not len(reads.digests):
            last = "".join(f",{kernel}:{count}" for kernel, count in counts.items())
            self.machine.environment = {**self.machine.environment, "LWSTUNE_DIGEST_ARGUMENTS": f"{last},"}
        if not (padding or is_silent):
            return first
        return replace(first, outcome=replace(first.outcome, read_backs=replace(reads, is_complete=False)))

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        return retry_if_lost(lambda: self._start_once(command, environment))

    def _start_once(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        self.prepare()
        stamps = list(map(self.machine.stamp, self.output_files))
        lines, tail = LineDigests(), StreamTail()
        with piped_to(lines.add) as out, piped_to(tail.add) as errors:
            streams = Streams(self._input(), out, errors)
            status, self.wall_s = self.machine.start_timed(command, environment, streams, self.deadline_s)
        self.stderr_tail = tail.text()
        is_late = status == -signal.SIGKILL and self.deadline_s and self.wall_s >= _NEARLY * self.deadline_s
        self._hung_after_s = self.deadline_s if is_late else None
        if not self.runs:
            self.deadline_s = max(_LEAST_TIMEOUT_S, _TIMEOUT_FACTOR * self.wall_s)
        self.runs += 1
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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For a capture: private, and locked while in use. Those that killed runs left are removed first."""
    with ExitStack() as stack:
        try:
            for left in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
                _remove_if_abandoned(left)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX)))
            fcntl.flock(stack.enter_context(opened_folder(folder)), fcntl.LOCK_SH)
        except OSError as error:
            raise TunerError(f"cannot make a temporary folder: {error.strerror}. Set TMPDIR") from error
        yield folder


@contextmanager
def opened_folder(folder: Path) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield handle
    finally:
        os.close(handle)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError), opened_folder(folder) as handle:
        # An empty one may be about to be locked.
        if os.fstat(handle).st_uid == os.geteuid() and any(folder.iterdir()):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
