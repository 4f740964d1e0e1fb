"""How much of its saving a table keeps at resolutions that it was not tuned for.

PROGRAM takes its resolution from FRAME, as programs/opencv/opencv.py does.
"""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import median

import typer

from benchmarks.intercepted import LWSTUNE, compile_layer, run
from benchmarks.results import save_result
from tuner.measure.worker import Worker
from tuner.table import Table

_LINE = re.compile(r"(kernel|digest)\t(.*)\t(\w+)$", re.MULTILINE)


def timed_run(environment: Mapping[str, str], program: Path, *prefix: object) -> tuple[float, list[str]]:
    """The kernel time in milliseconds, by a layer next to the driver, and the digests of the results."""
    lines = _LINE.findall(run(environment, *prefix, program, cwd=program.parent).stdout)
    total_ns = sum(int(value) for kind, _, value in lines if kind == "kernel")
    return total_ns / 1e6, [value for kind, _, value in lines if kind == "digest"]


def main(program: Path, folder: Path, frames: str = "3840x2160,1920x1080,2731x1537", rounds: int = 5) -> None:
    """The first of the `frames` is the one whose table is tried at the others."""
    environment = {key: value for key, value in os.environ.items() if key != "OCL_ICD_FILENAMES"}
    (first, *others), program, figures = frames.split(","), program.absolute(), {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        timing = {"OPENCL_LAYERS": str(compile_layer("stopwatch", scratch))}
        for frame in (first, *others):
            run(
                environment | {"FRAME": frame},
                *LWSTUNE,
                "optimize",
                "--table",
                scratch / frame,
                "--",
                program,
            )
        for frame in others:
            tables = {"tuned_there": frame, "tuned_elsewhere": first}
            prefixes = {"plain": ()} | {
                side: (*LWSTUNE, "run", "--table", scratch / table, "--") for side, table in tables.items()
            }
            totals_ms: dict[str, list[float]] = {side: [] for side in prefixes}
            outputs = set()
            for side in [*prefixes] * rounds:
                total_ms, digests = timed_run(
                    environment | timing | {"FRAME": frame}, program, *prefixes[side]
                )
                totals_ms[side].append(total_ms)
                outputs.add(tuple(digests))
            plain, there, elsewhere = map(median, totals_ms.values())
            figures[frame] = {
                "kernel_ms": {side: round(median(each), 2) for side, each in totals_ms.items()},
                "share_of_the_saving": round((plain - elsewhere) / (plain - there), 2),
                "same_output": len(outputs) == 1,
            }
            print(frame, figures[frame], flush=True)
        with Worker(None, Table.load(scratch / first).devices) as worker:
            save_result(folder, "other-resolutions", worker.device, {"tuned_at": first, **figures})


if __name__ == "__main__":
    typer.run(main)
