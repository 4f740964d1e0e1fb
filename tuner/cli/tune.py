"""`tune` and `check`: filling a table, and testing it again."""

import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Literal, get_args

import click

from tuner.cli import options
from tuner.cli.options import open_board
from tuner.cli.terminal import print_json, print_rows, say, warn
from tuner.model.batch_modifier import format_modifier
from tuner.model.sizes import format_size
from tuner.support.errors import TunerError
from tuner.support.phrases import counted
from tuner.table import Table

if TYPE_CHECKING:
    from tuner.inputs.selection import LaunchSource
    from tuner.tuning.run import Settings, TuningRun


FARM_TABLE = Path("farm.lws.json")
_Mode = Literal["rapid", "normal", "exhaustive"]
_Sampler = Literal["lws", "tpe", "random"]


@click.command()
@options.workload
@click.option("--table", type=Path, help="The table to extend. Default: a file named after the device.")
@options.device
@options.remote
@options.target
@options.batch
@options.dtype
@options.layout
@options.only
@options.any_size
@options.rtol
@options.atol
@click.option("--rewrite", is_flag=True, help="Also try rewrites of each kernel. The table then holds code.")
@click.option("--retune", is_flag=True, help="Tune again what the table already has.")
@click.option(
    "--mode", type=click.Choice(get_args(_Mode), case_sensitive=False), default="normal", help="The effort."
)
@click.option(
    "--sampler",
    type=click.Choice(get_args(_Sampler), case_sensitive=False),
    default="lws",
    help="Ours, or one of Optuna's.",
)
@click.option("--budget", type=options.NumberRange(0), metavar="SECONDS", help="Wall time for the whole run.")
@options.timeout
@options.seed
@click.option("--storage", metavar="URL", help="Keep the Optuna studies here: sqlite:///studies.db.")
@click.option("--cluster", metavar="ADDRESS", help="Tune on a Dask cluster: tcp://HOST:8786.")
@click.option("--build-logs", is_flag=True, help="Print the compiler's log of each failed build.")
@options.as_json
def tune(
    workload: str,
    table: Path | None,
    device: str | None,
    remote: str | None,
    target: str | None,
    batch: int | None,
    dtype: str | None,
    layout: str | None,
    only: str | None,
    any_size: Sequence[str],
    rtol: float | None,
    atol: float | None,
    rewrite: bool,
    retune: bool,
    mode: _Mode,
    sampler: _Sampler,
    budget: float | None,
    timeout: float | None,
    seed: int,
    storage: str | None,
    cluster: str | None,
    build_logs: bool,
    as_json: bool,
) -> None:
    """Find and check the best local sizes, and store them in a table."""
    deadline = None if budget is None else time.monotonic() + budget
    from tuner.cli.measuring import open_launch_source
    from tuner.cli.summary import print_build_logs, print_summary
    from tuner.inputs.selection import Selection
    from tuner.search import Effort
    from tuner.table.store import load_for_writing
    from tuner.tuning.run import Settings

    if cluster is not None and remote is not None:
        raise TunerError(
            "--remote does not go with --cluster: set LWSTUNE_REMOTE for each Dask worker instead"
        )
    vouched = tuple(any_size)
    work = open_launch_source(
        Selection(workload, batch, dtype, layout, only, vouched, target, rewrite, rtol, atol)
    )
    if table is not None:
        load_for_writing(table)
    if storage is not None:
        from tuner.search.storage import open_storage

        open_storage(storage)
    settings = Settings(
        effort=Effort(mode, sampler, seed, storage),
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
        sys.exit(1)


def _tune_on_one_device(
    work: "LaunchSource", table: Path | None, settings: "Settings", device: str | None, remote: str | None
) -> list["TuningRun"]:
    from tuner.cli.measuring import file_named_after, open_worker, tune_with_progress
    from tuner.tuning.run import TuningRun
    from tuner.tuning.safety import driver_macros

    # Optuna loads while the worker opens the device; each takes seconds on a small board.
    loading = Thread(target=import_module, args=["tuner.search.strategy"])
    loading.start()
    with open_board(remote) as board, open_worker(device, work.devices, board) as worker:
        loading.join()
        launches = work.launches(worker.device)
        path = table or file_named_after(worker.device, ".lws.json")
        run = TuningRun(path, worker.device, launches, settings, driver_macros(worker))
        tune_with_progress(run, worker)
    return [run]


def _tune_on_cluster(
    work: "LaunchSource", table: Path, settings: "Settings", address: str, device: str | None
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


@click.command()
@options.workload
@click.option("--table", type=Path, help="Default: the file named after the device.")
@options.device
@options.remote
@options.target
@options.batch
@options.dtype
@options.layout
@options.only
@options.any_size
@options.rtol
@options.atol
@options.timeout
@options.seed
@options.as_json
def check(
    workload: str,
    table: Path | None,
    device: str | None,
    remote: str | None,
    target: str | None,
    batch: int | None,
    dtype: str | None,
    layout: str | None,
    only: str | None,
    any_size: Sequence[str],
    rtol: float | None,
    atol: float | None,
    timeout: float | None,
    seed: int,
    as_json: bool,
) -> None:
    """Time and check a table's sizes again.

    Exits with 1 if any entry is missing, stale, illegal, wrong or slower than its baseline.
    """
    from tuner.cli.measuring import file_named_after, open_launch_source, open_worker, progress_bar
    from tuner.inputs.selection import Selection
    from tuner.tuning.audit import audit

    vouched = tuple(any_size)
    work = open_launch_source(
        Selection(workload, batch, dtype, layout, only, vouched, target, rtol=rtol, atol=atol)
    )
    findings = []
    with open_board(remote) as board, open_worker(device, work.devices, board) as worker:
        entries = Table.load(table or file_named_after(worker.device, ".lws.json")).usable_on(
            worker.device.id
        )
        launches = work.launches(worker.device)
        with progress_bar("Checking", len(launches)) as bar:
            for launch in launches:
                worker.cool_down()
                findings.append(audit(worker, launch, entries.get(launch.config_id), seed, timeout))
                bar.advance()
    if as_json:
        print_json(findings)
    else:
        rows = (
            [
                finding.config_id,
                finding.status,
                format_size(entry.lws) + format_modifier(entry.batch_modifier)
                if (entry := entries.get(finding.config_id))
                else "-",
                f"{finding.speedup:.2f}x" if finding.speedup else "-",
                finding.reason,
            ]
            for finding in findings
        )
        print_rows(["config_id", "status", "size", "speed-up", "reason"], rows)
    faults = sum(finding.status != "ok" for finding in findings)
    if faults:
        say(f"{faults} of {len(findings)} need attention; `lwstune tune --retune` renews entries.")
    if faults or work.refusals:
        sys.exit(1)
