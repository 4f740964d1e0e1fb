"""One run of a program under the library."""

import struct
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.layer.process import supervise
from tuner.layer.table_file import encode_for_library
from tuner.table import Table

_COUNTERS = struct.Struct("=4Q")
"""`struct counters` in c/session.h."""


@dataclass(frozen=True)
class Ending:
    status: int
    """The exit code, or minus the signal that ended the program."""
    hits: int
    misses: int
    processes: int
    """How many of the program's processes loaded the library."""


def run_capturing(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, limit_bytes: int
) -> Ending:
    settings = {"LWSTUNE_CAPTURE": str(folder.absolute()), "LWSTUNE_CAPTURE_LIMIT": str(limit_bytes)}
    return _run(command, {**environment, **settings})


def run_with_table(command: Sequence[str], environment: Mapping[str, str], table: Table) -> Ending:
    with tempfile.NamedTemporaryFile(prefix="lwstune-table-") as file:
        Path(file.name).write_bytes(encode_for_library(table))
        return _run(command, {**environment, "LWSTUNE_LAYER_TABLE": file.name})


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
    with tempfile.NamedTemporaryFile(prefix="lwstune-counters-") as file:
        file.truncate(_COUNTERS.size)
        status = supervise(command, {**environment, "LWSTUNE_COUNTERS": file.name})
        hits, misses, processes, _notices = _COUNTERS.unpack(file.read())
    return Ending(status, hits, misses, processes)
