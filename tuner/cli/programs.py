"""`optimize` and `acl`: tuning a whole program, and measuring what it gained."""

import signal
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tuner.cli import options
from tuner.cli.terminal import say

if TYPE_CHECKING:
    from tuner.optimizing.workflow import Workflow


_FINISHING_S = 1.0
"""Of the budget, kept for saving, printing and timing the start of `lwstune run`."""

_output = click.option(
    "--output",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="A file that the program writes, to compare. May be repeated.",
)
_runs = click.option(
    "--runs", type=click.IntRange(1), help="Timed runs with the table, and as many without. Default: up to 5."
)


@click.command(context_settings=options.WRAPS_A_PROGRAM)
@options.command
@click.option(
    "--table",
    type=Path,
    required=True,
    envvar="LWSTUNE_TABLE",
    show_envvar=True,
    help="The table to write or extend.",
)
@_output
@_runs
@click.option(
    "--budget", type=options.NumberRange(0), default=120, metavar="SECONDS", help="Wall time for everything."
)
@options.window
@options.any_size
@options.rtol
@options.atol
@options.no_rewrite
@click.option("--capture", type=Path, metavar="FOLDER", help="Keep the capture here.")
@options.stand_in
@options.remote
@options.as_json
def optimize(
    command: Sequence[str],
    table: Path,
    output: Sequence[Path],
    runs: int | None,
    budget: float,
    window: str | None,
    any_size: Sequence[str],
    rtol: float | None,
    atol: float | None,
    no_rewrite: bool,
    capture: Path | None,
    stand_in: Path | None,
    remote: str | None,
    as_json: bool,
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


@click.command()
@click.argument("file", type=Path, help="The tuner file that the program loads, on the board if --remote.")
@options.command
@_output
@_runs
@click.option(
    "--budget", type=options.NumberRange(0), default=300, metavar="SECONDS", help="Wall time for everything."
)
@options.any_size
@options.stand_in
@options.remote
@options.as_json
def acl(
    file: Path,
    command: Sequence[str],
    output: Sequence[Path],
    runs: int | None,
    budget: float,
    any_size: Sequence[str],
    stand_in: Path | None,
    remote: str | None,
    as_json: bool,
) -> None:
    """Tune a program of Arm Compute Library or Arm NN, and write the sizes into its own tuner file."""
    with _workflow(command, output, runs, budget, any_size, stand_in, remote, as_json) as workflow:
        from tuner.acl.workflow import tune_acl_program
        from tuner.cli.program_summary import print_acl_result, print_acl_result_as_json

        reports, result = tune_acl_program(workflow, file)
    (print_acl_result_as_json if as_json else print_acl_result)(file, reports, result)


@contextmanager
def _workflow(
    command: Sequence[str],
    outputs: Sequence[Path],
    runs: int | None,
    budget_s: float,
    any_size: Sequence[str],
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
        options.open_board(remote) as board,
        redirect_stdout(sys.stderr if as_json else sys.stdout),
        scratch_folder() as scratch,
    ):
        yield Workflow(
            command,
            outputs,
            runs,
            deadline,
            any_size,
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
