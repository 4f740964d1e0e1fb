"""`tune` and `check`: filling a table, and testing it again."""

import time
from dataclasses import replace
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.machines import open_board
from tuner.cli.terminal import print_json, print_rows, say, warn
from tuner.model.batch_modifier import format_modifier
from tuner.model.sizes import format_size
from tuner.model.target import FAMILIES
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, first_few, printable
from tuner.table import Table
from tuner.table.offers import first_offers
from tuner.table.selection import is_selected

if TYPE_CHECKING:
    from tuner.inputs.selection import LaunchSource, Selection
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
    workload: options.WorkArgument,
    table: Annotated[
        Path | None, typer.Option(help="The table to extend. Default: a file named after the device.")
    ] = None,
    device: options.DeviceOption = None,
    remote: options.RemoteOption = None,
    target: options.TargetOption = None,
    batch: options.BatchOption = None,
    dtype: options.DtypeOption = None,
    layout: options.LayoutOption = None,
    only: options.OnlyOption = None,
    any_size: options.AnySizeOption = None,
    rtol: options.RtolOption = None,
    atol: options.AtolOption = None,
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
    timeout: options.TimeoutOption = None,
    seed: options.SeedOption = 0,
    storage: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep the Optuna studies here: sqlite:///studies.db.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Tune on a Dask cluster: tcp://HOST:8786.")
    ] = None,
    build_logs: Annotated[
        bool, typer.Option("--build-logs", help="Print the compiler's log of each failed build.")
    ] = False,
    as_json: options.JsonFlag = False,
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
    vouched = tuple(any_size or ())
    work = open_launch_source(
        Selection(workload, batch, dtype, layout, only, vouched, target, rewrite, rtol, atol)
    )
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


@app.command()
def check(
    workload: options.WorkArgument,
    table: Annotated[Path | None, typer.Option(help="Default: the file named after the device.")] = None,
    device: options.DeviceOption = None,
    remote: options.RemoteOption = None,
    target: options.TargetOption = None,
    batch: options.BatchOption = None,
    dtype: options.DtypeOption = None,
    layout: options.LayoutOption = None,
    only: options.OnlyOption = None,
    any_size: options.AnySizeOption = None,
    rtol: options.RtolOption = None,
    atol: options.AtolOption = None,
    timeout: options.TimeoutOption = None,
    seed: options.SeedOption = 0,
    offline: Annotated[
        bool,
        typer.Option("--offline", help="With no device, find the stale entries of all the table's devices."),
    ] = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Time and check a table's sizes again.

    Exits with 1 if any entry is missing, stale, illegal, wrong or slower than its baseline. With --offline,
    only a stale one counts.
    """
    from tuner.cli.measuring import (
        file_named_after,
        open_launch_source,
        open_worker,
        progress_bar,
        warn_of_host_clock,
    )
    from tuner.inputs.selection import Selection
    from tuner.tuning.audit import audit
    from tuner.tuning.staleness import entry_by_range

    vouched = tuple(any_size or ())
    selection = Selection(workload, batch, dtype, layout, only, vouched, target, rtol=rtol, atol=atol)
    if offline:
        _check_offline(selection, table, as_json)
        return
    work = open_launch_source(selection)
    findings = []
    with open_board(remote) as board, open_worker(device, work.devices, board) as worker:
        stored = Table.load(table or file_named_after(worker.device, ".lws.json"))
        offers = first_offers(stored.offers(worker.device.id, work.target or worker.device.target))
        entries = {config_id: offer.entries[config_id] for config_id, offer in offers.items()}
        launches = work.launches(worker.device)
        warn_of_host_clock(worker)
        with progress_bar("Checking", len(launches)) as bar:
            for launch in launches:
                worker.cool_down()
                finding = audit(worker, launch, entries.get(launch.config_id), seed, timeout)
                if finding.status == "missing" and (
                    general := entry_by_range(launch, entries.values(), worker.device)
                ):
                    finding = replace(
                        finding, status="ok", reason=f"within the shapes that {general.config_id} serves"
                    )
                remark = offers[launch.config_id].remark if launch.config_id in offers else ""
                findings.append(replace(finding, reason="; ".join(filter(None, (remark, finding.reason)))))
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
        raise typer.Exit(1)


def _check_offline(selection: "Selection", path: Path | None, as_json: bool) -> None:
    from tuner.cli.measuring import open_launch_source
    from tuner.tuning.offline_audit import audit_offline

    if path is None:
        raise TunerError("--offline needs --table, since there is no device to name the file after")
    table, work = Table.load(path), open_launch_source(selection)
    launches = work.launches(None)
    if launches[0].is_bundled:
        # The operators take an entry for any target's tile.
        for family in (*FAMILIES, "cpu"):
            launches += open_launch_source(replace(selection, target=family)).launches(None)
    findings = [
        each for each in audit_offline(table, launches) if is_selected(each.config_id, selection.only)
    ]
    if all(each.status == "unlisted" for each in findings):
        raise TunerError(f"{path} has no entry for any launch of {selection.name}")
    if as_json:
        print_json(findings)
    else:
        rows = ([printable(f.config_id), f.device, f.origin, f.status, f.reason] for f in findings)
        print_rows(["config_id", "device", "origin", "status", "reason"], rows)
    if bare := sorted({launch.config_id for launch in launches} - {each.config_id for each in findings}):
        say(f"No device has an entry for {first_few(bare)}.")
    if stale := sum(finding.status == "stale" for finding in findings):
        say(
            f"{stale} of {counted(len(findings), 'entry')} stale. Run `lwstune suggest --table` again for a "
            "target, and `lwstune tune` on a device."
        )
    if stale or work.refusals:
        raise typer.Exit(1)
