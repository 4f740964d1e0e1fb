"""What `lwstune optimize` answers, with no flags, for other people's programs.

Every executable file under PROGRAMS is a program, run in its own folder with no arguments.
"""

import json
import os
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import typer

from benchmarks.intercepted import LWSTUNE, programs_under, run
from benchmarks.results import save_result
from tuner.measure.worker import Worker
from tuner.table import Table

_FIELDS = (
    "kernel_before_s", "kernel_speedup", "kernel_interval", "wall_before_s", "wall_speedup", "wall_interval",
    "steady_speedup", "steady_interval", "outputs", "same_output", "changed", "launches", "runs", "answer",
    "program_runs", "not_improved",
)  # fmt: skip


def summarise(answers: dict[str, dict[str, Any]]) -> dict[str, float]:
    kernel, wall = (
        [each[field] or 1 for each in answers.values()] for field in ("kernel_speedup", "wall_speedup")
    )
    beyond_s = [each["took_s"] - each["program_runs"] * each["wall_before_s"] for each in answers.values()]
    return {
        "programs": len(answers),
        "kernel_geometric_mean": round(geometric_mean(kernel), 3),
        "kernel_worst": min(kernel),
        "wall_geometric_mean": round(geometric_mean(wall), 3),
        "wall_worst": min(wall),
        "median_s": median(each["took_s"] for each in answers.values()),
        "median_beyond_own_runs_s": round(median(beyond_s), 1),
        "longest_s": max(each["took_s"] for each in answers.values()),
    }


def main(programs: Path, folder: Path, name: str = "optimize") -> None:
    environment = {key: value for key, value in os.environ.items() if key != "OCL_ICD_FILENAMES"}
    answers = {}
    for program in programs_under(programs):
        with tempfile.TemporaryDirectory() as scratch:
            table, began_s = Path(scratch, "app.json"), time.monotonic()
            flags = ("--table", table, "--json")
            # A run in search of source writes nothing, so its time counts against us.
            counting = ("sh", "-c", 'echo >> "$0"; exec "$1"', log := Path(scratch, "runs"), program)
            answer = json.loads(
                run(environment, *LWSTUNE, "optimize", *flags, "--", *counting, cwd=program.parent).stdout
            )
            answer["program_runs"] = len(log.read_text())
            took_s, used = (
                round(time.monotonic() - began_s, 1),
                Table.load(table).devices if table.exists() else [],
            )
        with Worker(None, list(used)) as worker:
            device = worker.device
        answers[program.stem] = {**{field: answer[field] for field in _FIELDS}, "took_s": took_s}
        print(program.stem, answer["kernel_speedup"], answer["wall_speedup"], f"{took_s} s", answer["answer"])
        # Saved after each program, so that a run that is cut short keeps what it has.
        save_result(folder, name, device, {**summarise(answers), "answers": answers})
    print(json.dumps(summarise(answers), indent=2))


if __name__ == "__main__":
    typer.run(main)
