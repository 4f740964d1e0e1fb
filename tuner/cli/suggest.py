"""`lwstune suggest`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import shared
from tuner.cli.shared import print_json, print_rows, say
from tuner.cli.terminal import print_wrapped
from tuner.model.sizes import format_size
from tuner.support.errors import TunerError
from tuner.support.phrases import printable

if TYPE_CHECKING:
    from tuner.tuning.suggesting import Suggestion

app = typer.Typer()

PadFlag = Annotated[
    bool,
    typer.Option(
        "--pad", help="Assume that kernels guard their edges, so the global size may be rounded up."
    ),
]


@app.command()
def suggest(
    workload: shared.WorkArgument,
    target: shared.TargetOption = None,
    device: shared.DeviceOption = None,
    batch: shared.BatchOption = None,
    dtype: shared.DtypeOption = None,
    layout: shared.LayoutOption = None,
    pad: PadFlag = False,
    only: shared.OnlyOption = None,
    any_size: shared.AnySizeOption = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Print the heuristics' size for each launch. Nothing is run, and with --target no device is needed."""
    from tuner.cli.measuring import open_work, open_worker
    from tuner.inputs.selection import Selection
    from tuner.tuning import suggesting
    from tuner.tuning.clearance import Clearance
    from tuner.tuning.pipeline import driver_macros

    work = open_work(Selection(workload, batch, dtype, layout, only, tuple(any_size or ()), target))
    suggestions = []
    with ExitStack() as stack:
        worker, chosen = None, work.target
        if chosen is None:
            worker = stack.enter_context(open_worker(device, work.devices))
            chosen = worker.device.target
        launches = work.launches(worker.device if worker else None)
        macros = driver_macros(worker) if worker else None
        for launch in launches:
            clearance = Clearance(replace(launch, pad=launch.pad or pad), macros)
            try:
                suggestions.append(suggesting.suggest(clearance, chosen, worker))
            except TunerError as error:
                say(f"error: {launch.place or launch.config_id}: {error}")
    if as_json:
        print_json(suggestions)
    elif launches[0].is_bundled:
        _print_table(suggestions)
    else:
        _print_reasons(suggestions)
    if work.refusals or len(suggestions) < len(launches):
        raise typer.Exit(1)


def _print_table(suggestions: "Sequence[Suggestion]") -> None:
    from tuner.ops.plan import is_tiled

    rows = [
        (
            each.config_id,
            "x".join(map(str, each.macros.values()))
            if is_tiled(each.macros)
            else f"{each.macros['TILE_X']} flat",
            format_size(each.global_size),
            format_size(each.lws),
            each.rule,
            each.origin,
        )
        for each in suggestions
    ]
    print_rows(("config_id", "tile", "global size", "local size", "rule", "origin"), rows)


def _print_reasons(suggestions: "Sequence[Suggestion]") -> None:
    for each in suggestions:
        is_padded = each.padded_global_size != each.global_size
        grid = f", global size padded to {format_size(each.padded_global_size)}" * is_padded
        print(f"{printable(each.config_id)}: {format_size(each.lws)}{grid}")
        why = f"{each.rule} ({each.origin})" + f": {each.reason}" * bool(each.reason)
        print_wrapped(printable(why), first="  ")
