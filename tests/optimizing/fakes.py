"""Runs of a program that never ran."""

import zlib
from types import SimpleNamespace

import numpy as np

from tuner.layer.logs import parse_read_backs
from tuner.optimizing.runs import ProgramRun


def digest_of(read):
    """A read is `DATA`, or `REGION:DATA`."""
    return zlib.crc32(read.rpartition(":")[0].encode()) % 2**16 << 48 | zlib.crc32(read.encode())


def program_run(
    *, lines="a", reads=("right",), status=0, lost=False, cost_s=0, wall_s=1.0, device_ns=None, changed=0
):
    log = np.array([digest_of(read) for read in reads or ()], np.uint64)
    read_backs = None if reads is None else parse_read_backs(log.tobytes(), len(log), 0, lost, cost_s * 1e9)
    outcome = SimpleNamespace(
        status=status,
        launches_seen=0,
        hits=1,
        misses=0,
        changed=changed,
        rewritten=0,
        timings=[0],
        read_backs=read_backs,
    )
    written = {"standard output": tuple(lines), "exit status": (status,)}
    return ProgramRun(wall_s, written, outcome, device_ns or {})
