"""`lwstune score`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import shared
from tuner.cli.boards import open_board
from tuner.cli.shared import print_json, print_rows, say
from tuner.model.sizes import format_size
from tuner.support.errors import TunerError

if TYPE_CHECKING:
    from tuner.tuning.scoring import Score

app = typer.Typer()


@app.command()
def score(
    workload: shared.WorkArgument = "mobilenet-v1",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The recording. Default: named after the device.")
    ] = None,
    device: shared.DeviceOption = None,
    remote: shared.RemoteOption = None,
    target: shared.TargetOption = None,
    batch: shared.BatchOption = None,
    dtype: shared.DtypeOption = None,
    layout: shared.LayoutOption = None,
    only: shared.OnlyOption = None,
    timeout: shared.TimeoutOption = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Score the heuristics against an exhaustive search, and save the recording."""
    from tuner.cli.measuring import file_named_after, open_work, open_worker, progress_bar
    from tuner.inputs.selection import Selection
    from tuner.measure.landscape import Landscape, write_landscapes
    from tuner.tuning.scoring import score_heuristics

    work = open_work(Selection(workload, batch, dtype, layout, only, target=target))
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
