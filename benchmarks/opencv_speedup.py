"""Unmodified OpenCV before and after `capture`, `tune` and `run`, timed inside the program.

Plain and tuned runs take turns to go first. In both, a layer next to the driver times each kernel.
"""

import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import pyopencl as cl
import typer

from benchmarks.intercepted import LWSTUNE, compile_layer, device_of_capture, run
from benchmarks.results import save_result
from tuner.cli.shared import print_rows
from tuner.layer.environment import library_without_layers, system_library
from tuner.table import Table

Times = dict[tuple[str, str], list[float]]
"""For a kind (`kernel` or `call`) and a name, the median of each run in microseconds."""


def add_run(times: Times, output: str) -> list[str]:
    """Returns the run's digests."""
    values = defaultdict(list)
    for kind, name, value in (line.split("\t") for line in output.splitlines()):
        values[kind, name].append(value)
    for (kind, name), samples in values.items():
        if kind != "digest":
            times[kind, name].append(median(map(int, samples)) / 1e3)
    return [samples[0] for (kind, _), samples in values.items() if kind == "digest"]


def compare(kind: str, before: Times, after: Times) -> list[dict[str, object]]:
    names = [name for other, name in before if other == kind]
    runs = {name: (before[kind, name], after[kind, name]) for name in names}
    old_total, new_total = (
        [sum(values) for values in zip(*(times[kind, name] for name in names), strict=True)]
        for times in (before, after)
    )
    rows: list[dict[str, object]] = [
        {
            "name": name,
            "before_us": round(median(old), 1),
            "after_us": round(median(new), 1),
            "speedup": round(median(old) / median(new), 3),
            "range_of_rounds": [
                round(pick(a / b for a, b in zip(old, new, strict=True)), 3) for pick in (min, max)
            ],
        }
        for name, (old, new) in (runs | {"total": (old_total, new_total)}).items()
    ]
    print_rows([kind, *list(rows[0])[1:]], [list(row.values()) for row in rows])
    return rows


def main(folder: Path, width: int = 3840, height: int = 2160, rounds: int = 8, repeats: int = 100) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        capture, table = scratch / "cap", scratch / "app.json"
        pipeline = (sys.executable, Path(__file__).with_name("opencv_pipeline.py"), width, height)
        environment = {**os.environ, "OPENCV_OPENCL_CACHE_DIR": str(scratch / "opencv")}
        environment.pop("OCL_ICD_FILENAMES", None)
        if library_without_layers() or not system_library():
            # The stopwatch needs a loader with layers, and PyOpenCL's wheel has one.
            environment["OPENCV_OPENCL_RUNTIME"] = str(
                next(Path(cl.__file__).parent.glob(".libs/libOpenCL*"))
            )

        print(run(environment, *LWSTUNE, "capture", "-o", capture, "--", *pipeline, 0).stderr, end="")
        started = time.monotonic()
        print(run(environment, *LWSTUNE, "tune", capture, "--table", table).stdout, flush=True)
        tuning_s = time.monotonic() - started

        environment["OPENCL_LAYERS"] = str(compile_layer("stopwatch", scratch))
        before: Times = defaultdict(list)
        after: Times = defaultdict(list)
        prefixes = [(), (*LWSTUNE, "run", "--table", table, "--")]
        for index in range(rounds):
            order = -1 if index % 2 else 1
            plain, tuned = [run(environment, *prefix, *pipeline, repeats) for prefix in prefixes[::order]][
                ::order
            ]
            if add_run(before, plain.stdout) != add_run(after, tuned.stdout):
                sys.exit("the tuned program's output differs")
        print(tuned.stderr, end="")
        figures = {
            "image": [width, height],
            "rounds": rounds,
            "repeats": repeats,
            "tuning_s": round(tuning_s, 1),
            "counts": tuned.stderr.splitlines()[-1],
            "kernels": compare("kernel", before, after),
            "calls": compare("call", before, after),
            "sizes": {entry.config_id: entry.lws for _, entry in Table.load(table)},
        }
        save_result(folder, "opencv", device_of_capture(capture), figures)


if __name__ == "__main__":
    typer.run(main)
