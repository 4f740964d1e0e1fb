"""SIMULATED: how the coordinator scales on a real Dask cluster whose boards replay a recording."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import cast

import typer
from distributed import LocalCluster

from benchmarks.results import save_result
from benchmarks.simulated_board import DEVICE, SimulatedBoard
from tuner.measure.landscape import read_landscapes
from tuner.model.arguments import Inputs
from tuner.model.launch import Launch
from tuner.search import Effort
from tuner.tuning.farm import connect
from tuner.tuning.farm.station import OpenWorker
from tuner.tuning.run import Settings, TuningRun


def configurations_per_s(recording: Path, workers: int, per_worker: int, launch_s: float) -> float:
    shapes = list(enumerate(read_landscapes(recording)))
    # With no source to read, they pass as bundled and vouched for, or else no size would be searched.
    launch = partial(Launch, inputs=Inputs.of(), traits={}, any_size=True)
    launches = [
        launch(f"{shape.name}_{n}", str(place), "", shape.kernel, shape.global_size)
        for n in range(workers * per_worker)
        for place, shape in [shapes[n % per_worker % len(shapes)]]
    ]
    board = cast(OpenWorker, partial(SimulatedBoard, recording.resolve(), launch_s))
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        connect(cluster.scheduler_address, None, print, board) as farm,
        tempfile.TemporaryDirectory() as scratch,
    ):
        assert farm.kinds() == {DEVICE: workers}
        # The first round is start-up: the workers share this machine's cores while they import Optuna.
        for name, some in (("first", launches[:workers]), ("timed", launches)):
            run = TuningRun(Path(scratch, name), DEVICE, some, Settings(Effort()))
            began_s = time.perf_counter()
            farm.tune([run], lambda _: None)
            wall_s = time.perf_counter() - began_s
            assert len(run.entries) == len(some), run.errors
            assert all(entry.kept != "unproved" for entry in run.entries)
    return len(launches) / wall_s


def main(recording: Path, folder: Path, per_worker: int = 10, launch_ms: float = 40) -> None:
    """Each worker has the same work in every run, and each launch lasts LAUNCH_MS."""
    rates = {n: configurations_per_s(recording, n, per_worker, launch_ms / 1e3) for n in (1, 2, 4, 8, 16)}
    rows = [
        {"workers": n, "configurations_per_s": rate, "share_of_linear": rate / (n * rates[1])}
        for n, rate in rates.items()
    ]
    result = {"simulated": True, "per_worker": per_worker, "launch_ms": launch_ms, "runs": rows}
    save_result(folder, "farm", DEVICE, result)


if __name__ == "__main__":
    typer.run(main)
