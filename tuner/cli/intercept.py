"""`capture`, `run` and `deploy`: tuning a program without changing it."""

from math import isnan
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.applying import load_for_programs, run_program
from tuner.cli.machines import machine_for, open_board
from tuner.cli.options import (
    WRAPS_A_PROGRAM,
    Command,
    NoRewriteFlag,
    RemoteOption,
    StandInOption,
    WindowOption,
)
from tuner.cli.terminal import say, warn
from tuner.layer import DEFAULT_CAPTURE_MIB
from tuner.support.errors import TunerError
from tuner.support.phrases import counted

app = typer.Typer()


TableOption = Annotated[
    Path,
    typer.Option("--table", envvar="LWSTUNE_TABLE", readable=False, help="A table tuned from a capture."),
]


@app.command(context_settings=WRAPS_A_PROGRAM)
def capture(
    command: Command,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The capture's folder. An existing capture is added to.")
    ],
    max_mib: Annotated[
        int, typer.Option("--max-mib", min=1, max=2**40, help="Store at most this many MiB.")
    ] = DEFAULT_CAPTURE_MIB,
    window: WindowOption = None,
    every_shape: Annotated[
        bool, typer.Option("--every-shape", help="Store all of a kernel's shapes, not a sample.")
    ] = False,
    stand_in: StandInOption = None,
    remote: RemoteOption = None,
) -> None:
    """Run a program and record each distinct kernel launch, for `lwstune tune`."""
    from tuner.inputs.capture.folder import open_for_adding, read_launches, stored_bytes
    from tuner.inputs.capture.launches import list_binaries, list_skipped, with_programs
    from tuner.layer.capturing import Window, run_capturing
    from tuner.layer.local import exit_like
    from tuner.layer.session import explain_no_launch, write_failure
    from tuner.layer.source_search import SourceSearch

    part = Window.parse(window) if window else None
    with open_board(remote) as board:
        machine = machine_for(board, stand_in)
        with open_for_adding(output) as scratch:
            earlier = sum(captured.count for captured in read_launches(output))
            outcome = run_capturing(
                command,
                machine.environment,
                output,
                scratch,
                max_mib * 2**20,
                machine.start,
                window=part,
                every_shape=every_shape,
                search=SourceSearch(machine, say, warn, is_offline=True),
            )
    if not outcome.launches_seen:
        say(f"error: no kernel launch was seen. {explain_no_launch(outcome)}.")
        exit_like(outcome.status or 1)
    launches = read_launches(output)
    if part and not launches:
        say(f"error: {part.missed(outcome.launches_seen)}.")
        exit_like(outcome.status or 1)
    stored = with_programs(output, launches)
    for line in list_skipped(launches) + list_binaries(stored):
        warn(line)
    say(
        f"{output} holds {counted(len(stored), 'distinct launch')} "
        f"in {stored_bytes(output) / 2**20:.1f} MiB. "
        f"Launches seen: {outcome.launches_seen}"
        + (f", added to {earlier} from earlier runs." if earlier else ".")
    )
    if outcome.write_error:
        say(f"error: the capture {output} is incomplete: {write_failure(outcome.write_error)}.")
        exit_like(outcome.status or 1)
    exit_like(outcome.status)


@app.command(context_settings=WRAPS_A_PROGRAM)
def run(
    command: Command,
    table: TableOption,
    stand_in: StandInOption = None,
    remote: RemoteOption = None,
    no_rewrite: NoRewriteFlag = False,
    why: Annotated[bool, typer.Option("--why", help="Say why each miss missed.")] = False,
    learn: Annotated[
        bool, typer.Option("--learn", help="Tune its costly launches as it runs, and add them to the table.")
    ] = False,
    pause: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.01, max=3600, help="With --learn, the longest pause. Default: 0.1."
        ),
    ] = None,
    share: Annotated[
        int | None,
        typer.Option(
            metavar="PERCENT", min=1, max=100, help="With --learn, the most time for pauses. Default: 10."
        ),
    ] = None,
) -> None:
    """Run a program with the sizes and rewrites in a table, and count the hits and misses."""
    from tuner.optimizing.learned import LearningOptions

    if not learn and (pause or share):
        raise TunerError("--pause and --share limit --learn, which was not given")
    if pause is not None and isnan(pause):
        raise TunerError("--pause takes a number of seconds")
    options = LearningOptions(pause or 0.1, share or 10, rewrites=not no_rewrite) if learn else None
    run_program(
        command, table, stand_in=stand_in, remote=remote, no_rewrite=no_rewrite, why=why, learn=options
    )


@app.command()
def deploy(
    table: TableOption,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    stand_in: StandInOption = None,
    remote: RemoteOption = None,
    no_rewrite: NoRewriteFlag = False,
) -> None:
    """Write out the library and a table, for a machine without Python. --remote builds them for that one."""
    from tuner.layer.deploy import LAUNCHER_NAME, TABLE_NAME, write_deployment
    from tuner.layer.exports import functions_in
    from tuner.layer.local import library_without_layers
    from tuner.layer.remote import functions_on, vendor_library_on
    from tuner.support.access import is_private

    sizes = load_for_programs(table, no_rewrite)
    with open_board(remote) as board:
        if board:
            vendor = vendor_library_on(board.connection, stand_in)
            toolchain, exported = board.connection.toolchain, functions_on(board.connection, vendor)
        else:
            vendor = stand_in.absolute() if stand_in else library_without_layers()
            toolchain, exported = None, functions_in(vendor)
    write_deployment(output, sizes, vendor, toolchain, exported, table.stat().st_mode)
    say(f"Wrote {output}. Copy it to the machine and run: {output / LAUNCHER_NAME} PROGRAM")
    if is_private(output / TABLE_NAME):
        say(f"Only you can read {output / TABLE_NAME}. If another user runs the program, let them read it.")
