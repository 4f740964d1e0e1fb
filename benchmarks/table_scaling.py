"""Times the table commands, start-up included, at sizes that double up to 100,000 entries.

python benchmarks/table_scaling.py [--entries N ...] [--runs N] [--json]
"""

import argparse
import json
import os
import platform
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from tuner import DeviceId, Entry, Table

COMMANDS = {
    "import acl": "import acl.csv --table imported.json",
    "export acl": "export a.json --format acl",
    "export csv": "export a.json --format csv -o a.csv",
    "import csv": "import a.csv --table from_csv.json",
    "export json": "export a.json --format json",
    "export c-header": "export a.json --format c-header",
    "merge": "merge a.json b.json -o merged.json",
    "diff": "diff a.json b.json",
    "show": "show a.json",
    "report": "report a.json -o report.html",
}


def made_up_entry(number: int, seed: int) -> Entry:
    """An entry with the fields that tuning fills in. One in ten depends on the seed, to make conflicts."""
    draw = random.Random(f"{number} {seed if number % 10 == 0 else 0}")
    time_ns, speedup = round(draw.uniform(1e4, 1e6), 1), round(draw.uniform(1, 3), 3)
    return Entry(
        f"depthwise_conv2d_f32_nchw_{number * 7919 % 1_000_003}x56x56_k3x3_s1x1",
        (2 ** draw.randrange(7), draw.randint(1, 8), 1),
        kernel="depthwise",
        global_size=(28, 56, number + 1),
        pad=True,
        macros={"ROWS": 2},
        time_ns=time_ns,
        baseline_time_ns=round(time_ns * speedup, 1),
        interval=(round(speedup - 0.05, 3), round(speedup + 0.05, 3)),
        samples=12,
        launches=60,
        driver_version="1.0",
        source_hash="0123456789abcdef",
        safety="proved",
    )


def write_inputs(folder: Path, count: int) -> None:
    for seed, name in enumerate(("a.json", "b.json")):
        table = Table()
        for number in range(count):
            table.put(DeviceId("Made-up GPU", "Nobody", 8), made_up_entry(number, seed))
        (folder / name).write_bytes(table.to_json())
    rows = (
        f"dwc_native_fp_nhwc_{number}_56_56_F32_g610_MP4;16;{number % 8 + 1};1\n" for number in range(count)
    )
    (folder / "acl.csv").write_text("lws\n" + "".join(rows))


def measure(command: str, folder: Path) -> dict[str, float]:
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "tuner", *command.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"lwstune {command} failed")
    return {
        "wall_s": round(time.perf_counter() - started, 2),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    parser.add_argument("--runs", type=int, default=2, help="The quickest of these is kept.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    times: dict[str, dict[int, dict[str, float]]] = {name: {} for name in COMMANDS}
    for count in options.entries * options.runs:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), count)
            for name, command in COMMANDS.items():
                run = measure(command, Path(folder))
                times[name][count] = min(run, times[name].get(count, run), key=lambda one: one["cpu_s"])
    if options.json:
        host = {"machine": platform.machine(), "python": platform.python_version()}
        print(json.dumps({"host": host, "times": times}, indent=1))
    else:
        rows = [[name, *(run["cpu_s"] for run in runs.values())] for name, runs in times.items()]
        print(tabulate(rows, ["CPU seconds", *(f"{count:,}" for count in options.entries)], floatfmt=".2f"))


if __name__ == "__main__":
    main()
