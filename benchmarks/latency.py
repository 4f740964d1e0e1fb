"""How much longer a workload takes to tune over ssh or adb with latency than it takes locally."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from benchmarks import slow_link
from benchmarks.results import save_result
from tuner.devices.remote.board import Board
from tuner.inputs.workloads import load_workload
from tuner.measure.worker import Worker
from tuner.search import Effort
from tuner.tuning.pipeline import Job, tune_launch


@contextmanager
def delayed_board(remote: str, round_trip_ms: float) -> Iterator[Board]:
    """A wrapper ahead of the real ssh or adb on the path delays all that passes through it."""
    board = Board(remote)
    tool = board.address.scheme
    delayed = shlex.join([sys.executable, slow_link.__file__, str(round_trip_ms), shutil.which(tool) or tool])
    with tempfile.TemporaryDirectory() as folder, board:
        Path(folder, tool).write_text(f'#!/bin/sh\nexec {delayed} "$@"\n')
        Path(folder, tool).chmod(0o755)
        os.environ["PATH"] = folder + os.pathsep + os.environ["PATH"]
        yield board


def main(
    remote: str, folder: Path, workload: str = "mobilenet-v2", round_trip_ms: float = 5, every: int = 1
) -> None:
    """REMOTE must lead to this machine's own device. One configuration in EVERY is tuned, by turns."""
    wanted = os.environ.get("LWSTUNE_DEVICE")
    with (
        delayed_board(remote, round_trip_ms) as board,
        Worker(wanted) as near,
        Worker(wanted, board=board) as far,
    ):
        assert near.device.id == far.device.id, f"{remote} has another device"
        first, *launches = load_workload(workload, near.device.target)[::every]
        # The first search imports Optuna, which is start-up.
        tune_launch(near, Job(first, Effort("rapid")))
        wall_s, build_s, earlier_trips = (
            {near: 0.0, far: 0.0},
            {near: 0.0, far: 0.0},
            far.link.round_trips,
        )
        for number, launch in enumerate(launches):
            # Whichever goes second may find the program in the driver's cache.
            for worker in (near, far) if number % 2 else (far, near):
                tuned = tune_launch(worker, Job(launch, Effort()))
                wall_s[worker] += tuned.wall_s
                build_s[worker] += tuned.build_s
        figures = {
            "link": board.address.scheme,
            "workload": workload,
            "configurations": len(launches),
            "round_trip_ms": round_trip_ms,
            "round_trips_each": round((far.link.round_trips - earlier_trips) / len(launches), 1),
            "local_s": round(wall_s[near], 2),
            "local_build_s": round(build_s[near], 2),
            "linked_s": round(wall_s[far], 2),
            "linked_build_s": round(build_s[far], 2),
            "ratio": round(wall_s[far] / wall_s[near], 2),
        }
    print(figures)
    save_result(folder, f"latency-{board.address.scheme}", near.device, figures)


if __name__ == "__main__":
    typer.run(main)
