"""The resident memory of the tuner and its worker over 1,000 configurations of 100 programs."""

import os
import tempfile
from pathlib import Path

import psutil
import typer

from benchmarks.results import save_result
from tuner.measure.worker import Worker
from tuner.model.arguments import Buffer, Inputs
from tuner.model.launch import Launch
from tuner.search import Effort
from tuner.tuning.run import Settings, TuningRun, tune_here

SOURCE = "kernel void k(global float *x) { x[get_global_id(0)] += STEP; }"


def main(folder: Path, configurations: int = 1000) -> None:
    launches = [
        Launch(
            f"k_{n}", SOURCE, f"-DSTEP={1 + n // 10}", "k",
            (256 * (8 + n % 10),), Inputs.of(Buffer("float32", 2**16)),
        )
        for n in range(configurations)
    ]  # fmt: skip
    resident_mib: list[list[int]] = []

    def note_memory(error: str | None) -> None:
        assert error is None, error
        processes = [psutil.Process(), *psutil.Process().children()]
        resident_mib.append([process.memory_info().rss >> 20 for process in processes])

    with Worker(os.environ.get("LWSTUNE_DEVICE")) as worker, tempfile.TemporaryDirectory() as scratch:
        run = TuningRun(Path(scratch, "t.json"), worker.device, launches, Settings(Effort("rapid")))
        tune_here(run, worker, note_memory)
    step = configurations // 10
    rows = [
        {
            "configurations": done,
            "tuner_mib": resident_mib[done - 1][0],
            "worker_mib": resident_mib[done - 1][1],
        }
        for done in range(step, configurations + 1, step)
    ]
    save_result(folder, "memory", worker.device, {"resident": rows})


if __name__ == "__main__":
    typer.run(main)
