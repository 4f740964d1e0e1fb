"""Other people's programs before and after `capture`, `tune --rewrite` and `run`, timed inside the program.

Every executable file under PROGRAMS is a program, run in its own folder with no arguments. Plain and
tuned runs take turns to go first. A layer next to the driver times each kernel, and hashes all that the
program reads back.
"""

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median, median_low
from typing import Any

import typer

from benchmarks.intercepted import LWSTUNE, compile_layer, device_of_capture, programs_under, run
from benchmarks.results import save_result
from tuner.cli.terminal import print_rows

_SHORTEST_US = 10
"""Shorter launches scatter by more than most gains."""
_LINE = re.compile(r"(kernel|digest)\t(.*)\t(\w+)$", re.MULTILINE)


@dataclass(frozen=True)
class KernelFigures:
    program: str
    kernel: str
    uses_group: bool
    launches: int
    before_us: float
    """The mean of its launches, in the median run, or the quicker of two."""
    speedup: float
    same_output: bool
    by_size: float | None
    """This and the rest are of its entries, as tuning saw them. None if the budget left it none."""
    tuning_s: float | None
    rewrite: str


def timed_run(
    environment: Mapping[str, str], program: Path, *prefix: object
) -> tuple[dict[str, list[int]], list[str]]:
    """The times of each kernel's launches in nanoseconds, and the digests."""
    times, digests = defaultdict(list), []
    for kind, name, value in _LINE.findall(run(environment, *prefix, program, cwd=program.parent).stdout):
        if kind == "kernel":
            times[name.removeprefix(": ")].append(int(value))
        else:
            digests.append(value)
    return times, digests


def compare(
    environment: Mapping[str, str], program: Path, table: Path, entries: list[dict[str, Any]], rounds: int
) -> list[KernelFigures]:
    prefixes = [(), (*LWSTUNE, "run", "--table", table, "--")]
    runs: tuple[list[dict[str, list[int]]], ...] = ([], [])
    outputs = set()
    for turn in range(2 * rounds):
        side = turn.bit_count() % 2
        times, digests = timed_run(environment, program, *prefixes[side])
        runs[side].append(times)
        outputs.add(tuple(digests))
    figures = []
    for name, launches in runs[0][0].items():
        before, after = (median_low(sum(times[name]) for times in side) for side in runs)
        own = [entry for entry in entries if entry["kernel"] == name.rpartition(": ")[2]]
        rewrites = {"; ".join(entry["rewrite"]["steps"]) for entry in own if entry["rewrite"]}
        figures.append(
            KernelFigures(
                program=program.stem,
                kernel=name,
                uses_group=any(entry["verdict"] != "independent" for entry in own),
                launches=len(launches),
                before_us=round(before / len(launches) / 1e3, 1),
                speedup=round(before / after, 3),
                same_output=len(outputs) == 1,
                by_size=round(median(entry["plain_speedup"] for entry in own), 3) if own else None,
                tuning_s=round(median(entry["wall_s"] for entry in own), 2) if own else None,
                rewrite=" | ".join(sorted(rewrites)),
            )
        )
    return figures


def summarise(kernels: list[KernelFigures]) -> dict[str, object]:
    seconds = [each.tuning_s for each in kernels if each.tuning_s]
    return {
        "kernels": len(kernels),
        "geometric_mean": round(geometric_mean(each.speedup for each in kernels), 3),
        "by_size_alone": round(geometric_mean(each.by_size or 1 for each in kernels), 3),
        "worst": min(each.speedup for each in kernels),
        "median_tuning_s": median(seconds) if seconds else None,
    }


def main(
    programs: Path,
    folder: Path,
    name: str = "rewrites",
    rounds: int = 3,
    budget: float = 120,
    keep: Path | None = None,
) -> None:
    """`--budget` is in seconds for each program. `--keep` names a folder for the captures and tables."""
    found = programs_under(programs)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (keep or Path(temporary)).absolute()
        scratch.mkdir(exist_ok=True)
        environment = {**os.environ, "OPENCV_OPENCL_CACHE_DIR": str(scratch / "opencv")}
        environment.pop("OCL_ICD_FILENAMES", None)
        captures = {program: scratch / f"{number}-{program.stem}" for number, program in enumerate(found)}

        def capture(program: Path) -> None:
            run(environment, *LWSTUNE, "capture", "-o", captures[program], "--", program, cwd=program.parent)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(capture, found))
        timing = environment | {"OPENCL_LAYERS": str(compile_layer("stopwatch", scratch)), "STOPWATCH": ""}
        kernels = []
        for program, captured in captures.items():
            table = captured.with_name(f"{captured.name}.json")
            command = ("tune", captured, "--table", table, "--rewrite", "--budget", budget, "--json")
            entries = json.loads(run(environment, *LWSTUNE, *command).stdout)
            kernels += (new := compare(timing, program, table, entries, rounds))
            print_rows(list(asdict(new[0]))[:-1], [list(asdict(each).values())[:-1] for each in new])
            # Saved after each program, so that a run that is cut short keeps what it has.
            long = [each for each in kernels if each.before_us >= _SHORTEST_US]
            groups = {
                "independent": [each for each in long if not each.uses_group],
                "use_their_group": [each for each in long if each.uses_group],
            }
            summary = {group: summarise(members) for group, members in groups.items() if members}
            figures = {"rounds": rounds, "budget_s": budget, **summary, "kernels": kernels}
            save_result(folder, name, device_of_capture(captured), figures)
    print(json.dumps(summary, indent=2))


if __name__ == "__main__":
    typer.run(main)
