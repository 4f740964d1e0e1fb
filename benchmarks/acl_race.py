"""Races `lwstune acl` against ACL's own NORMAL tuning, on a program with the flags of ACL's examples.

    python -m benchmarks.acl_race --name mobilenet-v1 -- ./graph_mobilenet --target=cl

The program must print the same on every run, and write `inference: 12.3 ms` to standard error for each
inference. ACL's examples do neither until their tensors are filled and their loop is timed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.results import save_result
from tuner.devices.local import select_device
from tuner.optimizing.estimates import estimate

_INFERENCE = re.compile(r"^inference: ([\d.]+) ms$", re.MULTILINE)


@dataclass(frozen=True)
class Finished:
    wall_s: float
    cpu_s: float
    output: str
    errors: str

    @property
    def inference_s(self) -> float:
        """The first inference also warms the caches."""
        times_ms = list(map(float, _INFERENCE.findall(self.errors)))
        if not times_ms:
            sys.exit("the program wrote no line like `inference: 12.3 ms` to standard error")
        return median(times_ms[1:] or times_ms) / 1e3


def _children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run(command: Sequence[str]) -> Finished:
    began_s, cpu_before_s = time.perf_counter(), _children_cpu_s()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
    return Finished(time.perf_counter() - began_s, _children_cpu_s() - cpu_before_s, done.stdout, done.stderr)


def _with_total(times_s: dict[str, float]) -> dict[str, float]:
    """We start from the rapid file, so its time is ours too."""
    total = {"ours": times_s["rapid"] + times_s["lwstune_acl"]}
    return {name: round(each, 1) for name, each in (times_s | total).items()}


def race(program: Sequence[str], file: Path, rounds: int, flags: Sequence[str]) -> dict[str, object]:
    """Every run has the same command line, since the examples print theirs."""
    loading = [*program, f"--tuner-file={file}"]
    files, tunings = {}, {}
    for mode in ("normal", "rapid"):
        file.unlink(missing_ok=True)
        tunings[mode] = run([*loading, "--enable-tuner", f"--tuner-mode={mode}"])
        files[mode] = file.read_bytes()
        print(f"ACL's {mode} tuning took {tunings[mode].wall_s:.0f} s", flush=True)
    ours = run([sys.executable, "-m", "tuner", "acl", str(file), "--json", *flags, "--", *loading])
    answer, files["ours"] = json.loads(ours.output), file.read_bytes()
    tunings["lwstune_acl"] = ours
    runs: dict[str, list[Finished]] = {name: [] for name in files}
    for turn in range(rounds):
        for name in [*files, *files][turn % len(files) :][: len(files)]:
            file.write_bytes(files[name])
            runs[name].append(run(loading))
    times_s = {name: [each.inference_s for each in own] for name, own in runs.items()}
    return {
        "ids": len(answer["ids"]),
        "ids_placed": answer["placed"],
        "ids_changed": sum(each["changed"] for each in answer["ids"]),
        "ids_kept": Counter(each["reason"] for each in answer["ids"] if not each["changed"]),
        "identical_output": len({each.output for own in runs.values() for each in own}) == 1,
        "tuning_s": _with_total({name: each.wall_s for name, each in tunings.items()}),
        "tuning_cpu_s": _with_total({name: each.cpu_s for name, each in tunings.items()}),
        "run_s": round(median(each.wall_s for each in runs["ours"]), 1),
        "inference_ms": {name: round(1e3 * median(own), 1) for name, own in times_s.items()},
        **{
            f"ours_against_{name}": msgspec.to_builtins(estimate(times_s[name], times_s["ours"]))
            for name in ("normal", "rapid")
        },
        "inference_ms_by_run": {
            name: [round(1e3 * each, 1) for each in own] for name, own in times_s.items()
        },
        "rounds": rounds,
        "flags": flags,
        "load_average": round(os.getloadavg()[1], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", nargs="+")
    parser.add_argument("--name", required=True, help="Of the network, for the result's file.")
    parser.add_argument("--rounds", type=int, default=6, help="Timed runs with each file.")
    parser.add_argument("--budget", help="For `lwstune acl`, as is the next.")
    parser.add_argument("--runs")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    given = {"--budget": options.budget, "--runs": options.runs}
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    with tempfile.TemporaryDirectory() as folder:
        # As on a first use: our library is not built yet, and no kernel has been read.
        os.environ["XDG_CACHE_HOME"] = folder
        figures = race(options.program, Path(folder, "acl_tuner.csv"), options.rounds, flags)
    print(json.dumps(figures, indent=2))
    device = select_device(os.environ.get("LWSTUNE_DEVICE")).device
    save_result(options.out, f"acl-{options.name}", device, figures)


if __name__ == "__main__":
    main()
