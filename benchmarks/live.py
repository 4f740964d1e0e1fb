"""Tunes a workload five times with the real command, then times every stored size again."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import Any

import typer

from benchmarks.referee import time_again
from benchmarks.results import save_result
from tuner.inputs.workloads import load_workload
from tuner.measure.worker import Worker
from tuner.model.config import Config


def tune(workload: str, batch: int, seed: int) -> tuple[float, list[dict[str, Any]]]:
    """Wall time from the command's start to its end, and its entries. No build comes from a cache."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--batch", str(batch), "--seed", str(seed), "--table", f"{folder}/t.json", "--json"]
        cold = {"CUDA_CACHE_DISABLE": "1", "POCL_CACHE_DIR": folder}
        began_s = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-m", "tuner", "tune", workload, *options], env=os.environ | cold
        )
        return time.perf_counter() - began_s, json.loads(output)


def measure(worker: Worker, workload: str, batch: int, tunings: int, rounds: int) -> dict[str, Any]:
    walls_s, tables = zip(*(tune(workload, batch, seed) for seed in range(tunings)), strict=True)
    totals_ns, baseline_total_ns, slowdowns = [0.0] * tunings, 0.0, []
    for place, launch in enumerate(load_workload(workload, worker.device.target, batch=batch)):
        winners = [
            Config(
                entry["lws"] and tuple(entry["lws"]), launch.variant_with(entry["macros"]) or launch.macros
            )
            for entry in (table[place] for table in tables)
        ]
        times_ns = time_again(worker, launch, [launch.at(None), *winners], rounds)
        baseline_total_ns += times_ns[launch.at(None)] * launch.occurrences
        for seed, winner in enumerate(winners):
            totals_ns[seed] += times_ns[winner] * launch.occurrences
            slowdowns.append(times_ns[winner] / times_ns[launch.at(None)])
    entries = [entry for table in tables for entry in table]
    return {
        "batch": batch,
        "configurations": len(tables[0]),
        "command_wall_s": walls_s,
        "median_s_per_configuration": median(entry["wall_s"] - entry["build_s"] for entry in entries),
        "build_s_per_command": sum(entry["build_s"] for entry in entries) / tunings,
        "mean_launches": mean(entry["launches"] for entry in entries),
        "mean_check_launches": mean(entry["check_launches"] for entry in entries),
        "worst_time_over_baseline": max(slowdowns),
        "baseline_total_ns": baseline_total_ns,
        "tuned_totals_ns": totals_ns,
        "spread_of_totals": max(totals_ns) / min(totals_ns) - 1,
    }


def main(folder: Path, workload: str = "mobilenet-v2", tunings: int = 5, rounds: int = 300) -> None:
    with Worker(os.environ.get("LWSTUNE_DEVICE")) as worker:
        runs = [measure(worker, workload, batch, tunings, rounds) for batch in (1, 32)]
    save_result(folder, "live", worker.device, {"workload": workload, "rounds": rounds, "runs": runs})


if __name__ == "__main__":
    typer.run(main)
