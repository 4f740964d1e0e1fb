"""`suggest` and `score`: the heuristics' sizes, and how good they are."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.machines import open_board
from tuner.cli.terminal import print_json, print_rows, print_wrapped, say, warn
from tuner.model.sizes import format_size
from tuner.model.target import Target
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, printable

if TYPE_CHECKING:
    from tuner.tuning.scoring import Score
    from tuner.tuning.suggested_entries import Stored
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
    workload: options.WorkArgument,
    target: options.TargetOption = None,
    device: options.DeviceOption = None,
    batch: options.BatchOption = None,
    dtype: options.DtypeOption = None,
    layout: options.LayoutOption = None,
    pad: PadFlag = False,
    only: options.OnlyOption = None,
    any_size: options.AnySizeOption = None,
    table: Annotated[
        Path | None,
        typer.Option(help="Also store the sizes here, for all devices of the target. Measured entries stay."),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Print the heuristics' size for each launch. Nothing is run, and with --target no device is needed."""
    from tuner.cli.measuring import open_launch_source, open_worker
    from tuner.inputs.selection import Selection
    from tuner.table.store import load_for_writing
    from tuner.tuning import suggesting
    from tuner.tuning.safety import SizeSafety, driver_macros
    from tuner.tuning.suggested_entries import store_suggestions, without_unchecked_padding

    work = open_launch_source(Selection(workload, batch, dtype, layout, only, tuple(any_size or ()), target))
    if table:
        load_for_writing(table)
    answered = []
    with ExitStack() as stack:
        worker, chosen = None, work.target
        if chosen is None:
            worker = stack.enter_context(open_worker(device, work.devices))
            chosen = worker.device.target
        launches = [
            replace(launch, pad=launch.pad or pad)
            for launch in work.launches(worker.device if worker else None)
        ]
        macros = driver_macros(worker) if worker else None
        for launch in map(without_unchecked_padding, launches) if table else launches:
            try:
                answered.append((launch, suggesting.suggest(SizeSafety(launch, macros), chosen, worker)))
            except TunerError as error:
                say(f"error: {launch.place or launch.config_id}: {error}")
    suggestions = [suggestion for _, suggestion in answered]
    if stored := table and store_suggestions(table, chosen, answered):
        suggestions = [replace(each, stored=each.config_id not in stored.left_out) for each in suggestions]
    if as_json:
        print_json(suggestions)
    elif launches[0].is_bundled:
        _print_table(suggestions)
    else:
        _print_reasons(suggestions)
    if table and stored:
        _say_stored(table, chosen, stored)
        if any(launch.pad and not launch.is_bundled for launch in launches):
            say("Only tuning can check padding, so each stored size divides its global size.")
    if work.refusals or len(suggestions) < len(launches):
        raise typer.Exit(1)


def _say_stored(table: Path, target: Target, stored: "Stored") -> None:
    from tuner.model.identity import target_id

    sys.stdout.flush()
    for config_id, reason in stored.left_out.items():
        warn(printable(f"{config_id} was not stored: {reason}"))
    say(f"Stored {counted(stored.written, 'suggested entry')} for {target_id(target)} in {table}")


def _size_of(suggestion: "Suggestion") -> str:
    return format_size(suggestion.lws) + " (not stored)" * (suggestion.stored is False)


def _print_table(suggestions: "Sequence[Suggestion]") -> None:
    from tuner.ops.plan import is_tiled

    rows = [
        (
            each.config_id,
            "x".join(map(str, each.macros.values()))
            if is_tiled(each.macros)
            else f"{each.macros['TILE_X']} flat",
            format_size(each.global_size),
            _size_of(each),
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
        print(f"{printable(each.config_id)}: {_size_of(each)}{grid}")
        why = f"{each.rule} ({each.origin})" + f": {each.reason}" * bool(each.reason)
        print_wrapped(printable(why), first="  ")


@app.command()
def score(
    workload: options.WorkArgument = "mobilenet-v1",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The recording. Default: named after the device.")
    ] = None,
    device: options.DeviceOption = None,
    remote: options.RemoteOption = None,
    target: options.TargetOption = None,
    batch: options.BatchOption = None,
    dtype: options.DtypeOption = None,
    layout: options.LayoutOption = None,
    only: options.OnlyOption = None,
    timeout: options.TimeoutOption = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Score the heuristics against an exhaustive search, and save the recording."""
    from tuner.cli.measuring import (
        file_named_after,
        open_launch_source,
        open_worker,
        progress_bar,
        warn_of_host_clock,
    )
    from tuner.inputs.selection import Selection
    from tuner.measure.landscape import Landscape, write_landscapes
    from tuner.tuning.scoring import score_heuristics

    work = open_launch_source(Selection(workload, batch, dtype, layout, only, target=target))
    scores: list[Score] = []
    landscapes: list[Landscape] = []
    with open_board(remote) as board, open_worker(device, work.devices, board) as worker:
        path = output or file_named_after(worker.device, ".jsonl.gz")
        if path.exists():
            raise TunerError(f"{path} exists; remove it, or name another file with -o")
        # Written empty and removed, to learn before the long part whether it can be written.
        write_landscapes(path, [])
        path.unlink()
        launches = work.launches(worker.device)
        warn_of_host_clock(worker)
        with progress_bar("Timing every size", len(launches)) as bar:
            for launch in launches:
                worker.cool_down()
                try:
                    result, landscape = score_heuristics(
                        worker, launch, work.target or worker.device.target, timeout
                    )
                except TunerError as error:
                    bar.advance(f"{launch.place or launch.config_id}: {error}")
                    continue
                scores.append(result)
                landscapes.append(landscape)
                write_landscapes(path, landscapes)
                bar.advance()
    if as_json:
        print_json(scores)
    elif scores:
        _print_scores(scores)
    if scores:
        say(f"Recording: {path}")
    if work.refusals or len(scores) < len(launches):
        raise typer.Exit(1)


def _print_scores(scores: "list[Score]") -> None:
    rows = [
        [
            each.config_id,
            each.rule,
            format_size(each.lws),
            _mean([each.score]),
            _mean([each.default_score]),
            format_size(each.best_lws),
            each.sizes,
        ]
        for each in scores
    ]
    means = [_mean([each.score for each in scores]), _mean([each.default_score for each in scores])]
    headings = ["config_id", "rule", "size", "its score", "default's score", "best size", "sizes timed"]
    print_rows(headings, [*rows, ["geometric mean", "", "", *means, "", ""]])


def _mean(scores: Sequence[float | None]) -> str:
    from statistics import geometric_mean

    known = [score for score in scores if score is not None]
    return f"{geometric_mean(known):.3f}" if len(known) == len(scores) else "-"
