"""One run of a program under the library."""

import errno
import os
import struct
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Self

from tuner.inputs.capture.folder import add_profile, add_program_keys
from tuner.layer.aliases import building_from_source, evict_oldest, recognise_cached_binaries
from tuner.layer.local import path_to_descriptor, supervise
from tuner.layer.logs import (
    Padding,
    ReadBacks,
    Timings,
    encode_padding,
    parse_read_backs,
    read_timings,
    summarise_timings,
)
from tuner.layer.misses import explain_misses
from tuner.layer.table_file import encode_for_library
from tuner.support.errors import TunerError
from tuner.support.phrases import counted
from tuner.table import Table

_NEVER = 2**64 - 1
_PROFILE, _MISSES, _DIGESTS = "LWSTUNE_PROFILE", "LWSTUNE_MISSES", "LWSTUNE_DIGESTS"
_SIZE_LOG, _FIRST_SIZES = "LWSTUNE_SIZE_LOG", "LWSTUNE_FIRST_SIZES"
_NOT_FOUND = 127
"""As a shell reports it."""
_COUNTERS = struct.Struct("=13Q")
"""`struct counters` in c/1_base/session.h."""


@dataclass(frozen=True)
class Window:
    """The part of a run that a capture records."""

    start: float
    end: float
    is_in_seconds: bool
    """Otherwise it counts launches, from 0."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """`100:200` or `2s:5s`. Either end may be left out."""
        start, colon, end = (part.strip() for part in text.lower().partition(":"))
        in_seconds = {part.endswith("s") for part in (start, end) if part}
        read = float if in_seconds == {True} else int
        try:
            window = cls(
                read(start.removesuffix("s") or 0), read(end.removesuffix("s")) if end else inf, read is float
            )
        except ValueError:
            window = None
        if not colon or len(in_seconds) != 1 or window is None or not 0 <= window.start < window.end:
            raise TunerError(
                f"--window takes launches, as in 100:200, or seconds, as in 2s:5s, and not {text!r}"
            )
        return window

    @staticmethod
    def missed(launches: int) -> str:
        return f"no launch fell inside --window; the program made {counted(launches, 'launch')}"

    def for_library(self) -> str:
        """For a program that starts now."""
        origin, scale = (time.monotonic_ns(), 1e9) if self.is_in_seconds else (0, 1)
        start, end = (int(min(origin + scale * each, _NEVER)) for each in (self.start, self.end))
        return f"{'@' if self.is_in_seconds else '#'}{start} {end}"


def on_another_clock(setting: str, now_ns: int) -> str:
    """What `for_library` gave, for a machine whose monotonic clock now shows `now_ns`."""
    if not setting.startswith("@"):
        return setting
    times = [int(each) for each in setting[1:].split()]
    shift_ns = now_ns - time.monotonic_ns()
    return "@{} {}".format(*(max(0, min(each + shift_ns, _NEVER)) for each in times))


class SharingError(TunerError):
    """Nothing could be handed to the library, so the program was not started."""


@dataclass(frozen=True)
class RunOutcome:
    status: int
    """The exit code, or minus the signal that ended the program."""
    hits: int
    misses: int
    processes: int
    """How many of the program's processes loaded the library."""
    launches_seen: int
    """By a capture, whether or not it could record them."""
    write_error: int
    """The errno of a write to the capture that failed, or zero."""
    rewritten: int
    """The hits that ran a rewritten kernel."""
    changed: int
    """The other hits whose size was changed."""
    timings: Timings
    reasons: list[str]
    """Why launches missed. This and the last are empty unless they were asked for."""
    read_backs: ReadBacks | None = None
    sizes: bytes = b""
    """The local size of each launch, for the library alone to read (c/5_capture/size_replay.c)."""


StartProgram = Callable[[Sequence[str], Mapping[str, str]], int]
"""Runs a command in an environment, and gives its status."""


def run_capturing(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: Path,
    scratch: Path,
    limit_bytes: int,
    start: StartProgram = supervise,
    *,
    window: Window | None = None,
    every_shape: bool = False,
    digests: bool = False,
    logs_sizes: bool = False,
    first_sizes: bytes | None = None,
) -> RunOutcome:
    """`scratch` is what `open_for_adding` yields.

    With `first_sizes`, an earlier run's `sizes`, the driver gets those whatever the program asks for.
    """
    run = f"{time.time_ns():016x}"
    settings = {
        "LWSTUNE_CAPTURE": str(folder.absolute()),
        "LWSTUNE_CAPTURE_LIMIT": str(limit_bytes),
        "LWSTUNE_CAPTURE_RUN": run,
        **({"LWSTUNE_CAPTURE_EVERY_SHAPE": "1"} if every_shape else {}),
    }
    logs = [_PROFILE] + [_DIGESTS] * digests + [_SIZE_LOG] * logs_sizes
    inputs = {} if first_sizes is None else {_FIRST_SIZES: first_sizes}
    with building_from_source(environment, scratch) as bypass:
        settings |= {"LWSTUNE_CAPTURE_WINDOW": window.for_library()} if window else {}
        outcome = _run(command, {**environment, **bypass, **settings}, start, logs, inputs)
    add_program_keys(folder, recognise_cached_binaries(environment))
    add_profile(folder, run, summarise_timings(outcome.timings))
    evict_oldest()
    return outcome


def run_with_table(
    command: Sequence[str],
    environment: Mapping[str, str],
    table: Table,
    start: StartProgram = supervise,
    *,
    is_timed: bool = False,
    is_dry: bool = False,
    explains: bool = False,
    digests: bool = False,
    padding: Padding | None = None,
) -> RunOutcome:
    recognise_cached_binaries(environment)
    logs = [_PROFILE] * is_timed + [_MISSES] * explains + [_DIGESTS] * digests
    inputs = {"LWSTUNE_LAYER_TABLE": encode_for_library(table)}
    inputs |= {"LWSTUNE_PADDING": encode_padding(padding)} if digests and padding else {}
    outcome = _run(command, {**environment, **({"LWSTUNE_DRY": "1"} if is_dry else {})}, start, logs, inputs)
    evict_oldest()
    return outcome


def explain_no_launch(outcome: RunOutcome) -> str:
    if outcome.status == _NOT_FOUND:
        return "The program, or one that it starts, was not found"
    if outcome.processes:
        return (
            "The program started OpenCL but launched no kernel. Likely causes: it found no device that it "
            "accepts (OpenCV takes a CPU device only with OPENCV_OPENCL_DEVICE=:CPU:), it did the work "
            "without OpenCL (OpenCV needs cv2.UMat), or it failed first"
        )
    return (
        "The program never loaded the interception library. Likely causes: it does not use OpenCL, or found "
        "no driver; its OpenCL library is not a loader with layers (try --stand-in /path/to/libOpenCL.so); "
        "or it runs in a container, under sudo or with a cleared environment, which loses OPENCL_LAYERS"
    )


def _run(
    command: Sequence[str],
    environment: Mapping[str, str],
    start: StartProgram,
    logs: Sequence[str],
    inputs: Mapping[str, bytes],
) -> RunOutcome:
    """`logs` are the variables of the files that the library is to append to, and `inputs` it reads."""
    with ExitStack() as stack:
        given = {name: stack.enter_context(_shared_file("table", data)) for name, data in inputs.items()}
        counters = stack.enter_context(_shared_file("counters", bytes(_COUNTERS.size)))
        paths = {name: stack.enter_context(_shared_file("log", b"")) for name in logs}
        settings = {
            name: str(path) for name, path in {"LWSTUNE_COUNTERS": counters, **paths, **given}.items()
        }
        status = start(command, {**environment, **settings})
        hits, misses, processes, _notices, seen, error, rewritten, changed, _, *reads = _COUNTERS.unpack(
            counters.read_bytes()
        )
        written = {name: path.read_bytes() for name, path in paths.items()}
    timings, reasons = read_timings(written.get(_PROFILE, b"")), explain_misses(written.get(_MISSES, b""))
    read_backs = parse_read_backs(written[_DIGESTS], *reads) if _DIGESTS in written else None
    return RunOutcome(
        status,
        hits,
        misses,
        processes,
        seen,
        error,
        rewritten,
        changed,
        timings,
        reasons,
        read_backs,
        written.get(_SIZE_LOG, b""),
    )


@contextmanager
def _shared_file(name: str, data: bytes) -> Iterator[Path]:
    """A file in memory: it needs no room on a disk, and goes with this process however that ends."""
    descriptor = os.memfd_create(f"lwstune-{name}")
    try:
        try:
            path = path_to_descriptor(descriptor)
            path.write_bytes(data)
        except OSError as error:
            raise SharingError(
                f"cannot hand the {name} to the program: {write_failure(error.errno)}"
            ) from error
        yield path
    finally:
        os.close(descriptor)


def write_failure(number: int | None) -> str:
    cause = os.strerror(number or errno.EIO)
    return f"{cause} for the limit set with `ulimit -f`" if number == errno.EFBIG else cause
