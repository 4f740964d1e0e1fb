"""How much longer a workload takes to tune over a link with latency than it takes locally."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import typer

from benchmarks import slow_link
from benchmarks.results import save_result
from tuner.devices.link import Transport
from tuner.inputs.workloads import load_workload
from tuner.measure.client import Worker
from tuner.search.problem import Effort
from tuner.tuning.pipeline import Job, tune_launch


def main(folder: Path, workload: str = "mobilenet-v2", round_trip_ms: float = 5, every: int = 1) -> None:
    """One configuration in EVERY is tuned, by turns locally and over the link."""
    wanted, local = os.environ.get("LWSTUNE_DEVICE"), Transport.local()
    slow = replace(local, command=[sys.executable, slow_link.__file__, str(round_trip_ms), *local.command])
    with Worker(wanted) as near, Worker(wanted, transport=slow) as far:
        first, *launches = load_workload(workload, near.device.target)[::every]
        # The first search imports Optuna, which is start-up.
        tune_launch(near, Job(first, Effort("rapid")))
        wall_s, build_s, earlier_trips = (
            {near: 0.0, far: 0.0},
            {near: 0.0, far: 0.0},
            far.rig.link.round_trips,
        )
        for number, launch in enumerate(launches):
            # Whichever goes second may find the program in the driver's cache.
            for worker in (near, far) if number % 2 else (far, near):
                tuned = tune_launch(worker, Job(launch, Effort()))
                wall_s[worker] += tuned.wall_s
                build_s[worker] += tuned.build_s
        figures = {
            "workload": workload,
            "configurations": len(launches),
            "round_trip_ms": round_trip_ms,
            "round_trips_each": round((far.rig.link.round_trips - earlier_trips) / len(launches), 1),
            "local_s": round(wall_s[near], 2),
            "local_build_s": round(build_s[near], 2),
            "linked_s": round(wall_s[far], 2),
            "linked_build_s": round(build_s[far], 2),
            "ratio": round(wall_s[far] / wall_s[near], 2),
        }
    print(figures)
    save_result(folder, "latency", near.device, figures)


if __name__ == "__main__":
    typer.run(main)
