"""`lwstune tune`."""

import time
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import shared
from tuner.cli.boards import open_board
from tuner.cli.shared import say, warn
from tuner.support.errors import TunerError
from tuner.support.phrases import counted

if TYPE_CHECKING:
    from tuner.inputs.selection import Work
    from tuner.tuning.run import Settings, TuningRun

app = typer.Typer()

FARM_TABLE = Path("farm.lws.json")


class ModeChoice(StrEnum):
    rapid = "rapid"
    normal = "normal"
    exhaustive = "exhaustive"


class SamplerChoice(StrEnum):
    lws = "lws"
    tpe = "tpe"
    random = "random"


@app.command()
def tune(
    workload: shared.WorkArgument,
    table: Annotated[
        Path | None, typer.Option(help="The table to extend. Default: a file named after the device.")
    ] = None,
    device: shared.DeviceOption = None,
    remote: shared.RemoteOption = None,
    target: shared.TargetOption = None,
    batch: shared.BatchOption = None,
    dtype: shared.DtypeOption = None,
    layout: shared.LayoutOption = None,
    only: shared.OnlyOption = None,
    any_size: shared.AnySizeOption = None,
    rtol: shared.RtolOption = None,
    atol: shared.AtolOption = None,
    _include_explicit: shared.ExplicitFlag = False,
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Also try rewrites of each kernel. The table then holds code.")
    ] = False,
    retune: Annotated[bool, typer.Option("--retune", help="Tune again what the table already has.")] = False,
    mode: Annotated[ModeChoice, typer.Option(case_sensitive=False, help="The effort.")] = ModeChoice.normal,
    sampler: Annotated[
        SamplerChoice, typer.Option(case_sensitive=False, help="Ours, or one of Optuna's.")
    ] = SamplerChoice.lws,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Wall time for the whole run.")
    ] = None,
    timeout: shared.TimeoutOption = None,
    seed: shared.SeedOption = 0,
    storage: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep the Optuna studies here: sqlite:///studies.db.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Tune on a Dask cluster: tcp://HOST:8786.")
    ] = None,
    build_logs: Annotated[
        bool, typer.Option("--build-logs", help="Print the compiler's log of each failed build.")
    ] = False,
    as_json: shared.JsonFlag = False,
) -> None:
    """Find and check the best local sizes, and store them in a table."""
    deadline = None if budget is None else time.monotonic() + budget
    from tuner.cli.measuring import open_work
    from tuner.cli.summary import print_build_logs, print_summary
    from tuner.inputs.selection import Selection
    from tuner.search.problem import Effort
    from tuner.table.store import load_for_writing
    from tuner.tuning.run import Settings

    if cluster is not None and remote is not None:
        raise TunerError(
            "--remote does not go with --cluster: set LWSTUNE_REMOTE for each Dask worker instead"
        )
    vouched = tuple(any_size or ())
    work = open_work(Selection(workload, batch, dtype, layout, only, vouched, target, rewrite, rtol, atol))
    if table is not None:
        load_for_writing(table)
    if storage is not None:
        from tuner.search.storage import open_storage

        open_storage(storage)
    settings = Settings(
        effort=Effort(mode.value, sampler.value, seed, storage),
        target=work.target,
        timeout_s=timeout,
        deadline=deadline,
        retune=retune,
        costliest_first=work.is_capture,
    )
    if cluster is None:
        runs = _tune_on_one_device(work, table, settings, device, remote)
    else:
        runs = _tune_on_cluster(work, table or FARM_TABLE, settings, cluster, device)
    if build_logs:
        print_build_logs(runs)
    print_summary(runs, as_json=as_json, is_capture=work.is_capture)
    if any(run.entries for run in runs):
        say(f"Table: {runs[0].path}")
    if work.refusals or any(run.errors for run in runs):
        raise typer.Exit(1)


def _tune_on_one_device(
    work: "Work", table: Path | None, settings: "Settings", device: str | None, remote: str | None
) -> list["TuningRun"]:
    from tuner.cli.measuring import file_named_after, open_worker, tune_with_progress
    from tuner.tuning.pipeline import driver_macros
    from tuner.tuning.run import TuningRun

    # Optuna loads while the worker opens the device; each takes seconds on a small board.
    loading = Thread(target=import_module, args=["tuner.search.contest"])
    loading.start()
    with open_board(remote) as board, open_worker(device, work.devices, board) as worker:
        loading.join()
        launches = work.launches(worker.device)
        path = table or file_named_after(worker.device, ".lws.json")
        run = TuningRun(path, worker.device, launches, settings, driver_macros(worker))
        tune_with_progress(run, worker)
    return [run]


def _tune_on_cluster(
    work: "Work", table: Path, settings: "Settings", address: str, device: str | None
) -> list["TuningRun"]:
    from tuner.cli.measuring import describe_briefly, progress_bar
    from tuner.tuning.farm import connect
    from tuner.tuning.run import TuningRun

    with connect(address, device, warn) as farm:
        runs = []
        for kind, workers in farm.kinds().items():
            say(f"Device: {describe_briefly(kind)}, on {counted(workers, 'worker')}")
            runs.append(TuningRun(table, kind, work.launches(kind), settings))
        with progress_bar("Tuning", sum(len(run.pending) for run in runs)) as bar:
            farm.tune(runs, bar.advance)
    return runs
