"""One run of a program under the library."""

import errno
import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tuner.inputs.capture.folder import add_program_keys
from tuner.layer.aliases import forget_oldest
from tuner.layer.process import path_to_descriptor, supervise
from tuner.layer.program_caches import building_from_source, recognise_cached_binaries
from tuner.layer.table_file import encode_for_library
from tuner.support.errors import TunerError
from tuner.table import Table

_COUNTERS = struct.Struct("=7Q")
"""`struct counters` in c/session.h."""


class SharingError(TunerError):
    """Nothing could be handed to the library, so the program was not started."""


@dataclass(frozen=True)
class Ending:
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


def run_capturing(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, scratch: Path, limit_bytes: int
) -> Ending:
    """`scratch` is what `open_for_adding` yields."""
    settings = {
        "LWSTUNE_CAPTURE": str(folder.absolute()),
        "LWSTUNE_CAPTURE_LIMIT": str(limit_bytes),
        "LWSTUNE_CAPTURE_RUN": f"{time.time_ns():016x}",
    }
    with building_from_source(environment, scratch) as bypass:
        ending = _run(command, {**environment, **bypass, **settings})
    add_program_keys(folder, recognise_cached_binaries(environment))
    forget_oldest()
    return ending


def run_with_table(command: Sequence[str], environment: Mapping[str, str], table: Table) -> Ending:
    recognise_cached_binaries(environment)
    with _shared_file("table", encode_for_library(table)) as path:
        ending = _run(command, {**environment, "LWSTUNE_LAYER_TABLE": str(path)})
    forget_oldest()
    return ending


def explain_no_launch(ending: Ending) -> str:
    if ending.processes:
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


def _run(command: Sequence[str], environment: Mapping[str, str]) -> Ending:
    with _shared_file("counters", bytes(_COUNTERS.size)) as path:
        status = supervise(command, {**environment, "LWSTUNE_COUNTERS": str(path)})
        hits, misses, processes, _notices, *others = _COUNTERS.unpack(path.read_bytes())
    return Ending(status, hits, misses, processes, *others)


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
