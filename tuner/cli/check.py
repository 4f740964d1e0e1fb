"""`lwstune check`."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import shared
from tuner.cli.boards import open_board
from tuner.cli.shared import print_json, print_rows, say
from tuner.model.batch_modifier import format_modifier
from tuner.model.sizes import format_size
from tuner.table import Table

app = typer.Typer()


@app.command()
def check(
    workload: shared.WorkArgument,
    table: Annotated[Path | None, typer.Option(help="Default: the file named after the device.")] = None,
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
    timeout: shared.TimeoutOption = None,
    seed: shared.SeedOption = 0,
    as_json: shared.JsonFlag = False,
) -> None:
    """Time and check a table's sizes again.

    Exits with 1 if any entry is missing, stale, illegal, wrong or slower than its baseline.
    """
    from tuner.cli.measuring import file_named_after, open_work, open_worker, progress_bar
    from tuner.inputs.selection import Selection
    from tuner.tuning.audit import audit

    vouched = tuple(any_size or ())
    work = open_work(Selection(workload, batch, dtype, layout, only, vouched, target, rtol=rtol, atol=atol))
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
        raise typer.Exit(1)
