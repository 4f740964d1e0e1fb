"""`lwstune suggest` and `lwstune workloads`."""

from typing import Annotated

import typer

from tuner.cli.shared import (
    BatchOption,
    DeviceOption,
    DtypeOption,
    JsonFlag,
    LayoutOption,
    TargetOption,
    print_json,
    print_rows,
    say,
    warn,
)
from tuner.inputs.workloads import bundled_names, open_workload, workload_path
from tuner.model.sizes import format_size
from tuner.model.target import parse_target
from tuner.support.files import read_text

app = typer.Typer()


@app.command()
def suggest(
    workload: Annotated[str, typer.Argument(help="A name from `lwstune workloads`, or a workload file.")],
    target: TargetOption = None,
    device: DeviceOption = None,
    batch: BatchOption = None,
    dtype: DtypeOption = None,
    layout: LayoutOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the heuristics' size for each launch of a workload. With --target it needs no device."""
    import pyopencl as cl

    from tuner.devices.probe import select_device
    from tuner.ops import choices
    from tuner.ops.kernel_cache import KernelCache

    uses = open_workload(workload, batch=batch, dtype=dtype, layout=layout).uses
    kernels = None
    if target is None:
        found = select_device(device, warn)
        chosen, kernels = found.device.target, KernelCache(cl.Context([found.handle]), found.handle)
        kind = " for CPUs" if chosen.is_cpu else ""
        say(f"device {found.index}: {found.device.id}, which takes the {chosen.family} rules{kind}")
    else:
        chosen = parse_target(target)

    rows, records = [], []
    for step in (use.step for use in uses):
        variant, best = choices.suggest(step, kernels, chosen)
        records.append(
            {
                "config_id": step.config_id,
                "kernel": step.kernel,
                "global_size": variant.global_size,
                "lws": best.lws,
                "rule": best.rule,
                "origin": best.origin,
                "macros": variant.macros,
            }
        )
        tile = "x".join(map(str, variant.macros.values()))
        sizes = format_size(variant.global_size), format_size(best.lws)
        rows.append((step.config_id, tile, *sizes, best.rule, best.origin))
    if as_json:
        print_json(records)
    else:
        print_rows(("config_id", "tile", "global size", "local size", "rule", "origin"), rows)


@app.command()
def workloads(
    name: Annotated[str | None, typer.Argument(help="Print this workload's file, to copy and edit.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the bundled workloads, or print one's file."""
    if name is not None and not as_json:
        print(read_text(workload_path(name)), end="")
        return
    records = []
    for each in bundled_names() if name is None else [name]:
        workload = open_workload(each)
        records.append(
            {
                "name": each,
                "configurations": len(workload.uses),
                "description": workload.description,
                "kernels": sorted({use.step.kernel for use in workload.uses}),
                "path": str(workload_path(each)),
            }
        )
    if as_json:
        print_json(records)
        return
    columns = ("name", "configurations", "description")
    print_rows(columns, ([record[column] for column in columns] for record in records))
    print("\nEach covers only the layers that the bundled operators run, not the whole network.")
    print("To make your own: lwstune workloads mobilenet-v1 > mine.toml")
