"""`lwstune optimize`."""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import shared
from tuner.cli.boards import open_board, site_of
from tuner.cli.intercept import WRAPS_A_PROGRAM, Command, NoRewriteFlag, StandInOption, WindowOption
from tuner.cli.shared import say, warn
from tuner.model.device import DeviceId
from tuner.support.errors import TunerError

if TYPE_CHECKING:
    from tuner.devices.remote.board import Board
    from tuner.layer.session import Ending
    from tuner.layer.window import Window
    from tuner.optimizing.runs import UsersProgram
    from tuner.table import Entry
    from tuner.table.program_result import ProgramResult
    from tuner.tuning.run import Settings, TuningRun

app = typer.Typer()

_LISTED_KERNELS = 8
_MOST_FOR_PROVING = 0.5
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
    from tuner.layer.window import Window
    from tuner.optimizing.proving import USUAL_RUNS
    from tuner.optimizing.runs import UsersProgram
    from tuner.table.program_result import save_program_result
    from tuner.table.store import load_for_writing

    part, most_runs = Window.parse(window) if window else None, 2 * (runs or USUAL_RUNS)
    load_for_writing(table)
    say(f"This runs the program several times: once to capture it, and about {most_runs} to time")
    say("it (see --runs). All that it writes or sends, it will write or send each time.")
    with ExitStack() as stack:
        stack.enter_context(unwinding_on_signals())
        board = stack.enter_context(open_board(remote))
        program = UsersProgram(command, site_of(board, stand_in), output or [])
        stack.enter_context(redirect_stdout(sys.stderr if as_json else sys.stdout))
        folder = capture or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="lwstune-")), "capture"
        )
        _capture(program, folder, part)
        settings = settings_before_proof(deadline, program.wall_s, runs)
        run = _tune(folder, table, settings, tuple(any_size or ()), board, rewrite=not no_rewrite)
        result, entries = _prove(program, run, table, deadline, runs)
    save_program_result(table, result)
    flags = {"--table": table, "--stand-in": stand_in, "--remote": remote}
    given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    applying = Applying(given, command, _time_run_itself(given) if result.changed and not remote else None)
    (print_answer_as_json if as_json else print_answer)(result, entries, run, applying)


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


def settings_before_proof(deadline: float, run_s: float, runs: int | None) -> "Settings":
    from tuner.optimizing.proving import time_to_prove_s
    from tuner.search.problem import Effort
    from tuner.tuning.run import Settings

    left_s = max(0.0, deadline - time.monotonic())
    for_proving_s = min(time_to_prove_s(run_s, runs), left_s * (1 if runs else _MOST_FOR_PROVING))
    return Settings(
        Effort(), deadline=deadline - for_proving_s, costliest_first=True, least_share=_NEGLIGIBLE_SHARE
    )


def _capture(program: "UsersProgram", folder: Path, window: "Window | None") -> None:
    from tuner.cli.intercept import DEFAULT_CAPTURE_MIB
    from tuner.inputs.capture.folder import open_for_adding, read_launches
    from tuner.layer.session import run_capturing

    with open_for_adding(folder) as scratch:
        limit_bytes = DEFAULT_CAPTURE_MIB * 2**20
        ending = run_capturing(
            program.command,
            program.site.environment,
            folder,
            scratch,
            limit_bytes,
            program.start,
            window=window,
        )
    check_first_run(program, ending)
    if window and not read_launches(folder):
        raise TunerError(f"{window.missed(ending.launches_seen)} in {program.wall_s:.1f} s")


def check_first_run(program: "UsersProgram", ending: "Ending") -> None:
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


def _last_words(program: "UsersProgram") -> str:
    return f" Its last words:\n{program.last_words}" if program.last_words else ""


def _tune(
    folder: Path,
    table: Path,
    settings: "Settings",
    any_size: tuple[str, ...],
    board: "Board | None",
    *,
    rewrite: bool,
) -> "TuningRun | None":
    """None if no launch can be replayed."""
    from tuner.cli.measuring import open_work, open_worker, tune_with_progress
    from tuner.cli.profile import print_profile, profile_of
    from tuner.inputs.capture.launches import NothingToTune
    from tuner.inputs.selection import Selection
    from tuner.tuning.pipeline import driver_macros
    from tuner.tuning.run import TuningRun

    work = open_work(Selection(str(folder), any_size=any_size, rewrite=rewrite))
    with open_worker(None, work.devices, board) as worker:
        driver = driver_macros(worker)
        print_profile(profile_of(folder, driver, _LISTED_KERNELS), _LISTED_KERNELS)
        print(flush=True)
        try:
            run = TuningRun(table, worker.device, work.launches(worker.device), settings, driver)
        except NothingToTune as error:
            warn(str(error))
            return None
        tune_with_progress(run, worker)
    return run


def _prove(
    program: "UsersProgram", run: "TuningRun | None", table: Path, deadline: float, runs: int | None
) -> tuple["ProgramResult", list["Entry"]]:
    """What was found to do harm leaves the table, however this ends."""
    from tuner.cli.measuring import progress_bar
    from tuner.optimizing.proving import USUAL_RUNS, NotRepeatable, Proof, entries_in_reach
    from tuner.table.entry import changes_launch
    from tuner.table.store import editing, load_for_writing

    device = run.device.id if run else DeviceId("")
    entries = (
        entries_in_reach(load_for_writing(table).usable_on(device).values(), run.launches) if run else []
    )
    with progress_bar("Timing the program", 2 * (runs or USUAL_RUNS)) as bar:
        proof, result = Proof(program, device, entries, deadline, bar.advance), None
        try:
            result = proof.measure(runs)
        except NotRepeatable as error:
            raise TunerError(f"{error}.{_last_words(program)}") from error
        finally:
            with editing(table) as stored:
                for entry in proof.dropped:
                    stored.put(device, entry)
            if result is None and any(map(changes_launch, proof.entries.values())):
                warn(f"{table} holds entries that were checked in a replay, but not yet inside the program")
    return result, list(proof.entries.values())
