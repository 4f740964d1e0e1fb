"""`lwstune optimize`."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import shared
from tuner.cli.boards import machine_for, open_board
from tuner.cli.intercept import WRAPS_A_PROGRAM, Command, NoRewriteFlag, StandInOption, WindowOption
from tuner.cli.shared import say, warn
from tuner.model.device import DeviceId
from tuner.support.errors import TunerError

if TYPE_CHECKING:
    from tuner.cli.answer import Answer
    from tuner.devices.remote.board import Board
    from tuner.inputs.selection import Selection
    from tuner.layer.logs import Padding
    from tuner.layer.session import RunResult, Window
    from tuner.optimizing.pending import PendingTable
    from tuner.optimizing.runs import ProgramRun, UserProgram
    from tuner.tuning.run import Settings, TuningRun

app = typer.Typer()

_LISTED_KERNELS = 8
_MOST_FOR_COMPARING = 0.5
"""Of the time that the capture leaves."""
_ENDING_S = 1.0
"""Kept for saving, printing and timing the start of `lwstune run`."""
_NEGLIGIBLE_SHARE = 0.002
"""Of the device's time. A launch with less is not worth a search."""

OutputOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--output", metavar="FILE", help="A file that the program writes, to compare. May be repeated."
    ),
]
RunsOption = Annotated[
    int | None,
    typer.Option("--runs", min=1, help="Timed runs with the table, and as many without. Default: up to 5."),
]
BudgetOption = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Wall time for everything.")]


@app.command(context_settings=WRAPS_A_PROGRAM)
def optimize(
    command: Command,
    table: Annotated[
        Path, typer.Option("--table", envvar="LWSTUNE_TABLE", help="The table to write or extend.")
    ],
    output: OutputOption = None,
    runs: RunsOption = None,
    budget: BudgetOption = 120,
    window: WindowOption = None,
    any_size: shared.AnySizeOption = None,
    rtol: shared.RtolOption = None,
    atol: shared.AtolOption = None,
    no_rewrite: NoRewriteFlag = False,
    capture: Annotated[
        Path | None, typer.Option("--capture", metavar="FOLDER", help="Keep the capture here.")
    ] = None,
    stand_in: StandInOption = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Profile and tune a program, and measure what it gained. The program is run several times."""
    deadline = deadline_after(budget)
    from tuner.cli.answer import Applying, print_answer, print_answer_as_json
    from tuner.inputs.selection import Selection
    from tuner.layer.session import Window
    from tuner.optimizing.comparison import USUAL_RUNS
    from tuner.optimizing.pending import pending_beside
    from tuner.optimizing.runs import UserProgram
    from tuner.optimizing.scratch import scratch_folder
    from tuner.table.program_result import save_program_result
    from tuner.table.store import load_for_writing

    part, most_runs = Window.parse(window) if window else None, 2 * (runs or USUAL_RUNS)
    load_for_writing(table)
    say(f"This runs the program several times: once to capture it, and about {most_runs} to time")
    say("it (see --runs). All that it writes or sends, it will write or send each time.")
    with ExitStack() as stack:
        stack.enter_context(unwinding_on_signals())
        board = stack.enter_context(open_board(remote))
        program = UserProgram(command, machine_for(board, stand_in), output or [])
        stack.enter_context(redirect_stdout(sys.stderr if as_json else sys.stdout))
        scratch = stack.enter_context(scratch_folder())
        first = _capture(program, folder := capture or scratch / "capture", part)
        settings = settings_before_comparing(deadline, program.wall_s, runs)
        selection = Selection(
            str(folder), any_size=tuple(any_size or ()), rewrite=not no_rewrite, rtol=rtol, atol=atol
        )
        pending = stack.enter_context(pending_beside(table))
        run, padding = _tune(selection, pending, settings, board)
        first = program.leave_out(padding, first)
        answer = _confirm(program, first, run, pending, deadline, runs)
    save_program_result(table, result := answer.result)
    flags = {"--table": table, "--stand-in": stand_in, "--remote": remote}
    given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    applying = Applying(given, command, _time_run_itself(given) if result.changed and not remote else None)
    (print_answer_as_json if as_json else print_answer)(answer, applying)


def _time_run_itself(flags: list[str]) -> float:
    """The timed runs started the program directly, but whoever uses `lwstune run` waits for Python too."""
    began_s = time.monotonic()
    command = [sys.executable, "-P", "-m", "tuner", "run", *flags, "--", "true"]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    return time.monotonic() - began_s


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """So that the program is ended, and its files put right, before this process is."""
    ending = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for each in ending:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in ending:
            signal.signal(each, signal.SIG_DFL)


def deadline_after(budget_s: float) -> float:
    return time.monotonic() + budget_s - _ENDING_S


def settings_before_comparing(deadline: float, run_s: float, runs: int | None) -> "Settings":
    from tuner.optimizing.comparison import time_to_compare_s
    from tuner.search.problem import Effort
    from tuner.tuning.run import Settings

    left_s = max(0.0, deadline - time.monotonic())
    for_comparing_s = min(time_to_compare_s(run_s, runs), left_s * (1 if runs else _MOST_FOR_COMPARING))
    return Settings(
        Effort(), deadline=deadline - for_comparing_s, costliest_first=True, least_share=_NEGLIGIBLE_SHARE
    )


def _capture(program: "UserProgram", folder: Path, window: "Window | None") -> "ProgramRun":
    from tuner.cli.intercept import DEFAULT_CAPTURE_MIB
    from tuner.inputs.capture.folder import open_for_adding, read_launches
    from tuner.layer.session import run_capturing

    with open_for_adding(folder) as scratch:
        limit_bytes = DEFAULT_CAPTURE_MIB * 2**20
        ending = run_capturing(
            program.command,
            program.machine.environment,
            folder,
            scratch,
            limit_bytes,
            program.start,
            window=window,
            digests=True,
        )
    check_first_run(program, ending)
    if window and not read_launches(folder):
        raise TunerError(f"{window.missed(ending.launches_seen)} in {program.wall_s:.1f} s")
    return program.latest_run(ending)


def check_first_run(program: "UserProgram", ending: "RunResult") -> None:
    from tuner.layer.session import explain_no_launch, write_failure
    from tuner.optimizing.runs import has_piped_input, how_it_ended

    if has_piped_input():
        warn("a pipe cannot be read again, so the program gets no input. Save it to a file, and use `< FILE`")
    said = _last_words(program)
    if ending.status:
        raise TunerError(
            f"the program {how_it_ended(ending.status)}, so there is nothing to compare with.{said}"
        )
    if not ending.launches_seen:
        raise TunerError(f"no kernel launch was seen. {explain_no_launch(ending)}.{said}")
    if ending.write_error:
        warn(f"the capture is incomplete: {write_failure(ending.write_error)}")
    for path in program.output_files:
        if not program.written[str(path)]:
            raise TunerError(f"the program did not write {path}, which --output names")


def _last_words(program: "UserProgram") -> str:
    return f" Its last words:\n{program.stderr_tail}" if program.stderr_tail else ""


def _tune(
    selection: "Selection", pending: "PendingTable", settings: "Settings", board: "Board | None"
) -> tuple["TuningRun | None", "Padding"]:
    """There is no run if no launch can be replayed."""
    from tuner.cli.measuring import open_work, open_worker, tune_with_progress
    from tuner.cli.profile import print_profile, profile_of
    from tuner.inputs.capture.launches import NothingToTune
    from tuner.optimizing.padding import find_padding
    from tuner.tuning.pipeline import driver_macros
    from tuner.tuning.run import TuningRun

    work = open_work(selection)
    with open_worker(None, work.devices, board) as worker:
        driver = driver_macros(worker)
        print_profile(profile_of(Path(selection.name), driver, _LISTED_KERNELS), _LISTED_KERNELS)
        print(flush=True)
        try:
            run = TuningRun(
                pending.path, worker.device, work.launches(worker.device), settings, driver, pending.table
            )
        except NothingToTune as error:
            warn(str(error))
            return None, {}
        tune_with_progress(run, worker)
        return run, find_padding(run.launches, run.entries, driver)


def _confirm(
    program: "UserProgram",
    first: "ProgramRun",
    run: "TuningRun | None",
    pending: "PendingTable",
    deadline: float,
    runs: int | None,
) -> "Answer":
    """An entry that does harm leaves the user's table at once, and the others enter it only at the end."""
    from tuner.cli.answer import Answer
    from tuner.cli.measuring import progress_bar
    from tuner.optimizing.comparison import USUAL_RUNS, NotRepeatable, ProgramComparison, entries_in_reach

    device, launches = (run.device.id, run.launches) if run else (DeviceId(""), ())
    held = entries_in_reach(pending.held(device).values(), launches)
    entries = entries_in_reach(pending.proposed(device).values(), launches)
    with progress_bar("Timing the program", 2 * (runs or USUAL_RUNS)) as bar:
        comparison = ProgramComparison(
            program,
            first,
            device,
            entries,
            deadline,
            bar.advance,
            held=held,
            on_rejection=partial(pending.reject, device),
        )
        try:
            result = comparison.measure(runs)
        except NotRepeatable as error:
            raise TunerError(f"{error}.{_last_words(program)}") from error
    pending.confirm(
        device, [entry for key, entry in comparison.entries.items() if key not in comparison.withheld]
    )
    withheld = list(comparison.withheld.values())
    return Answer(result, list(comparison.entries.values()), run, withheld)
