"""One run of a program under the library."""

import errno
import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.layer.aliases import evict_oldest
from tuner.layer.local import path_to_descriptor, supervise
from tuner.layer.table_file import encode_for_library
from tuner.support.cache import is_due
from tuner.support.errors import TunerError
from tuner.table import Table

# What reads the logs is imported only for a run that keeps them: NumPy alone would double the start of `run`.
if TYPE_CHECKING:
    from tuner.layer.logs import Padding, ReadBacks, Timings

PROFILE, MISSES, DIGESTS = "LWSTUNE_PROFILE", "LWSTUNE_MISSES", "LWSTUNE_DIGESTS"
SIZE_LOG, FIRST_SIZES = "LWSTUNE_SIZE_LOG", "LWSTUNE_FIRST_SIZES"
HOST_CLOCK, REUSE_BUILDS = "LWSTUNE_HOST_CLOCK", "LWSTUNE_REUSE_BUILDS"
REDIRECT_FROM, REDIRECT_TO = "LWSTUNE_REDIRECT_FROM", "LWSTUNE_REDIRECT_TO"
_EVICT_EVERY_S = 3600
"""Looking at every file of a full cache takes longer than all else in a run, which adds only a few."""
_NOT_FOUND = 127
"""As a shell reports it."""
_COUNTERS = struct.Struct("=14Q")
"""`struct counters` in c/1_base/session.h."""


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
    set_aside: int
    """The misses whose entry had lost to the original."""
    logs: Mapping[str, bytes]
    """Those that were asked for, by their variables."""
    read_backs: "ReadBacks | None" = None
    extra_runs: int = 0
    """How often a capture ran the program again, to find the source of its binaries."""

    @cached_property
    def timings(self) -> "Timings":
        from tuner.layer.logs import read_timings

        return read_timings(self.logs.get(PROFILE, b""))

    @property
    def reasons(self) -> list[str]:
        """Why launches missed."""
        from tuner.layer.misses import explain_misses

        return explain_misses(self.logs.get(MISSES, b""))

    @property
    def sizes(self) -> bytes:
        """The local size of each launch, for the library alone to read (c/5_capture/size_replay.c)."""
        return self.logs.get(SIZE_LOG, b"")


StartProgram = Callable[[Sequence[str], Mapping[str, str]], int]
"""Runs a command in an environment, and gives its status."""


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
    padding: "Padding | None" = None,
) -> RunOutcome:
    logs = [PROFILE] * is_timed + [MISSES] * explains + [DIGESTS] * digests
    inputs = {"LWSTUNE_LAYER_TABLE": encode_for_library(table)}
    if digests and padding:
        from tuner.layer.logs import encode_padding

        inputs["LWSTUNE_PADDING"] = encode_padding(padding)
    outcome = run_under_library(
        command, {**environment, **({"LWSTUNE_DRY": "1"} if is_dry else {})}, start, logs, inputs
    )
    if is_due("evicted", _EVICT_EVERY_S):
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


def run_under_library(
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
        hits, misses, processes, _notices, seen, error, rewritten, changed, _, set_aside, *reads = (
            _COUNTERS.unpack(counters.read_bytes())
        )
        written = {name: path.read_bytes() for name, path in paths.items()}
    read_backs = None
    if DIGESTS in written:
        from tuner.layer.logs import parse_read_backs

        read_backs = parse_read_backs(written[DIGESTS], *reads)
    return RunOutcome(
        status, hits, misses, processes, seen, error, rewritten, changed, set_aside, written, read_backs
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
