"""`optimize` and `acl`: tuning a whole program, and measuring what it gained."""

import signal
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.machines import open_board
from tuner.cli.terminal import say

if TYPE_CHECKING:
    from tuner.optimizing.workflow import Workflow

app = typer.Typer()

_FINISHING_S = 1.0
"""Of the budget, kept for saving, printing and timing the start of `lwstune run`."""

OutputOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--output", metavar="FILE", help="A file that the program writes, to compare. May be repeated."
    ),
]
RunsOption = Annotated[
    int | None,
    typer.Option(
        "--runs", min=1, help="Timed runs with the table, and as many without. Default: six runs in all."
    ),
]
BudgetOption = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Wall time for everything.")]


@app.command(context_settings=options.WRAPS_A_PROGRAM)
def optimize(
    command: options.Command,
    table: Annotated[
        Path, typer.Option("--table", envvar="LWSTUNE_TABLE", help="The table to write or extend.")
    ],
    output: OutputOption = None,
    runs: RunsOption = None,
    budget: BudgetOption = 120,
    window: options.WindowOption = None,
    any_size: options.AnySizeOption = None,
    rtol: options.RtolOption = None,
    atol: options.AtolOption = None,
    no_rewrite: options.NoRewriteFlag = False,
    capture: Annotated[
        Path | None,
        typer.Option("--capture", metavar="FOLDER", help="Capture into this folder, and tune from that."),
    ] = None,
    stand_in: options.StandInOption = None,
    remote: options.RemoteOption = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Profile and tune a program, and measure what it gained. The program is run several times."""
    with _workflow(command, output, runs, budget, any_size, stand_in, remote, as_json) as workflow:
        from tuner.cli.program_summary import (
            ApplyCommand,
            print_optimize_result,
            print_optimize_result_as_json,
        )
        from tuner.layer.capturing import Window
        from tuner.optimizing.optimize import optimize_program
        from tuner.table.store import load_for_writing

        part = Window.parse(window) if window else None
        flags = {"--stand-in": stand_in, "--remote": remote}
        given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        load_for_writing(table)
        say(f"This runs the program {'several times' if runs else 'up to six times (see --runs)'}.")
        say("All that it writes or sends, it will write or send each time.")
        answer = optimize_program(
            workflow,
            table,
            capture=capture,
            window=part,
            rewrite=not no_rewrite,
            rtol=rtol,
            atol=atol,
            time_start=lambda path: None if remote else _time_run_itself(["--table", str(path), *given]),
        )
    applying = ApplyCommand(
        ["--table", str(table), *given], command, answer.start_s if answer.result.changed else None
    )
    (print_optimize_result_as_json if as_json else print_optimize_result)(answer, applying)


@app.command()
def acl(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            readable=False,
            help="The tuner file that the program loads, on the board if --remote.",
        ),
    ],
    command: options.Command,
    output: OutputOption = None,
    runs: RunsOption = None,
    budget: BudgetOption = 300,
    any_size: options.AnySizeOption = None,
    stand_in: options.StandInOption = None,
    remote: options.RemoteOption = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Tune a program of Arm Compute Library or Arm NN, and write the sizes into its own tuner file."""
    with _workflow(command, output, runs, budget, any_size, stand_in, remote, as_json) as workflow:
        from tuner.acl.workflow import tune_acl_program
        from tuner.cli.program_summary import print_acl_result, print_acl_result_as_json

        reports, result = tune_acl_program(workflow, file)
    # Other runs skip the builds that the first made, so their wall times would show a false gain.
    (print_acl_result_as_json if as_json else print_acl_result)(file, reports, result, has_wall=bool(runs))


@contextmanager
def _workflow(
    command: list[str],
    outputs: list[Path] | None,
    runs: int | None,
    budget_s: float,
    any_size: list[str] | None,
    stand_in: Path | None,
    remote: str | None,
    as_json: bool,
) -> Iterator["Workflow"]:
    """The budget starts before the imports, which take seconds on a small board."""
    deadline = time.monotonic() + budget_s - _FINISHING_S
    from tuner.cli.measuring import TerminalReporter
    from tuner.optimizing.runs import scratch_folder
    from tuner.optimizing.workflow import Workflow

    with (
        _unwinding_on_signals(),
        open_board(remote) as board,
        redirect_stdout(sys.stderr if as_json else sys.stdout),
        scratch_folder() as scratch,
    ):
        yield Workflow(
            command,
            outputs or [],
            runs,
            deadline,
            any_size or [],
            board,
            stand_in,
            scratch,
            TerminalReporter(),
        )


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """So that the program is ended, and its files put right, before this process is."""
    handled = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for each in handled:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in handled:
            signal.signal(each, signal.SIG_DFL)


def _time_run_itself(flags: list[str]) -> float:
    """The timed runs started the program directly, but whoever uses `lwstune run` waits for Python too."""
    command = [sys.executable, "-P", "-m", "tuner", "run", *flags, "--", "true"]
    start = partial(subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True)
    return min(timeit.repeat(start, number=1, repeat=2))
