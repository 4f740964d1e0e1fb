"""Our default search beside Kernel Tuner's `bayes_opt`, on the same kernel, data and build options.

Needs `pip install kernel_tuner scikit-learn`.
"""

import os
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import kernel_tuner
import numpy as np
import pyopencl as cl
import typer

from benchmarks.referee import time_again
from benchmarks.results import save_result
from tuner.devices.local import select_device
from tuner.inputs.workloads import load_workload
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.arguments import MemoryArg, ScalarArg
from tuner.model.image_formats import as_buffer
from tuner.model.launch import Launch
from tuner.model.options import split_options, with_macros
from tuner.model.sizes import Size, divisors
from tuner.search import Effort
from tuner.tuning.pipeline import Job, tune_launch

NAMES = ("block_size_x", "block_size_y", "block_size_z")


def arguments_of(launch: Launch) -> list[Any]:
    values: list[Any] = []
    for arg in launch.inputs.args:
        if isinstance(arg, MemoryArg):
            buffer = as_buffer(launch.inputs.memories[arg.index])
            values.append(np.random.default_rng(0).random(buffer.count).astype(buffer.dtype))
        else:
            values.append(np.void(arg.data if isinstance(arg, ScalarArg) else bytes(8)))
    return values


def their_search(worker: Worker, handle: cl.Device, launch: Launch, sizes: int) -> tuple[Size, float, float]:
    """Their winner among divisors and powers of two, their wall time, and the part spent compiling."""
    with worker.evaluator(MeasureTask(launch)) as evaluator:
        grid = evaluator.setup.grid
    assert grid is not None
    limits = grid.limits
    sides = {
        name: sorted({*divisors(extent, most), *(2**n for n in range(11) if 2**n <= min(most, 2 * extent))})
        for name, extent, most in zip(NAMES, launch.global_size, limits.max_axes, strict=False)
    }
    platform = handle.platform
    began_s = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        _, summary = kernel_tuner.tune_kernel(
            launch.kernel,
            launch.code,
            launch.global_size,
            arguments_of(launch),
            sides,
            restrictions=[f"{' * '.join(sides)} <= {limits.max_items}"],
            compiler_options=split_options(with_macros(launch.options, launch.macros)),
            lang="OpenCL",
            platform=cl.get_platforms().index(platform),
            device=platform.get_devices().index(handle),
            strategy="bayes_opt",
            strategy_options={"max_fevals": sizes},
            quiet=True,
        )
    wall_s = time.perf_counter() - began_s
    return (
        tuple(int(summary["best_config"][name]) for name in sides),
        wall_s,
        summary["total_compile_time"] / 1e3,
    )


def main(folder: Path, sizes: int = 40, rounds: int = 300, every: int = 4) -> None:
    """SIZES is how many Kernel Tuner may try; its own default is 100. One layer in EVERY is tuned."""
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    found = select_device(os.environ.get("LWSTUNE_DEVICE"))
    rows = []
    launches = [
        replace(launch, variants={launch.macros: launch.global_size})
        for batch in (1, 32)
        for launch in load_workload("mobilenet-v2", found.device.target, batch=batch)[::every]
    ]
    with Worker(str(found.index)) as worker:
        # Our first search imports Optuna. That is start-up, as their imports above are.
        tune_launch(worker, Job(launches[0], Effort()))
        for launch in launches:
            ours = tune_launch(worker, Job(launch, Effort()))
            theirs, wall_s, compile_s = their_search(worker, found.handle, launch, sizes)
            times_ns = time_again(worker, launch, map(launch.at, (None, ours.entry.lws, theirs)), rounds)
            rows.append(
                {
                    "config_id": launch.config_id,
                    "default_ns": times_ns[launch.at(None)],
                    "our_lws": ours.entry.lws,
                    "our_ns": times_ns[launch.at(ours.entry.lws)],
                    "our_wall_s": ours.wall_s,
                    "our_build_s": ours.build_s,
                    "their_lws": theirs,
                    "their_ns": times_ns[launch.at(theirs)],
                    "their_wall_s": wall_s,
                    "their_compile_s": compile_s,
                }
            )
            setting = {"kernel_tuner": kernel_tuner.__version__, "sizes": sizes, "rounds": rounds}
            save_result(folder, "kernel-tuner", worker.device, setting | {"launches": rows})


if __name__ == "__main__":
    typer.run(main)
