"""`capture`, `run` and `deploy`: tuning a program without changing it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from tuner.cli import options
from tuner.cli.options import (
    open_board,
)
from tuner.cli.terminal import say, warn
from tuner.layer import DEFAULT_CAPTURE_MIB
from tuner.support.errors import TunerError
from tuner.support.phrases import counted
from tuner.table import Table

if TYPE_CHECKING:
    from tuner.devices.remote.board import Board
    from tuner.layer.local import Machine


_table = click.option(
    "--table",
    type=Path,
    required=True,
    envvar="LWSTUNE_TABLE",
    show_envvar=True,
    help="A table tuned from a capture.",
)


@click.command(context_settings=options.WRAPS_A_PROGRAM)
@options.command
@click.option(
    "--output", "-o", type=Path, required=True, help="The capture's folder. An existing capture is added to."
)
@click.option(
    "--max-mib",
    type=click.IntRange(1, 2**40),
    default=DEFAULT_CAPTURE_MIB,
    help="Store at most this many MiB.",
)
@options.window
@click.option("--every-shape", is_flag=True, help="Store all of a kernel's shapes, not a sample.")
@options.stand_in
@options.remote
def capture(
    command: Sequence[str],
    output: Path,
    max_mib: int,
    window: str | None,
    every_shape: bool,
    stand_in: Path | None,
    remote: str | None,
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
        machine = _machine_for(board, stand_in)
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
                search=SourceSearch(machine, say, warn),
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


@click.command(context_settings=options.WRAPS_A_PROGRAM)
@options.command
@_table
@options.stand_in
@options.remote
@options.no_rewrite
@click.option("--why", is_flag=True, help="Say why each miss missed.")
def run(
    command: Sequence[str],
    table: Path,
    stand_in: Path | None,
    remote: str | None,
    no_rewrite: bool,
    why: bool,
) -> None:
    """Run a program with the sizes and rewrites in a table, and count the hits and misses."""
    from tuner.layer.local import exit_like, supervise
    from tuner.layer.session import SharingError, explain_no_launch, run_with_table
    from tuner.support.cache import CacheError
    from tuner.support.toolchain import BuildError

    try:
        sizes = _load_for_programs(table, no_rewrite)
    except TunerError as error:
        warn(f"{error}. No launch is changed.")
        sizes = Table()
    with open_board(remote) as board:
        try:
            machine = _machine_for(board, stand_in, sizes)
        except (CacheError, BuildError) as error:
            if board:
                raise
            warn(f"{error}. No launch is changed.")
            exit_like(supervise(command, os.environ))
        try:
            outcome = run_with_table(command, machine.environment, sizes, machine.start, explains=why)
        except SharingError as error:
            warn(f"{error}. No launch is changed.")
            exit_like(machine.start(command, machine.environment))
    if not outcome.hits and not outcome.misses:
        warn(f"no kernel launch was seen. {explain_no_launch(outcome)}.")
    for reason in outcome.reasons if why else ():
        say(reason)
    say(f"{counted(outcome.changed + outcome.rewritten, 'launch')} changed")
    if outcome.rewritten:
        say(f"{outcome.rewritten} of the hits ran a rewritten kernel")
    if outcome.set_aside:
        say(f"{outcome.set_aside} of the misses had an entry that was slower")
    say(f"{outcome.hits} hits, {outcome.misses} misses")
    exit_like(outcome.status)


@click.command()
@_table
@click.option("--output", "-o", type=Path, required=True, help="The folder to write.")
@options.stand_in
@options.remote
@options.no_rewrite
def deploy(table: Path, output: Path, stand_in: Path | None, remote: str | None, no_rewrite: bool) -> None:
    """Write out the library and a table, for a machine without Python. --remote builds them for that one."""
    from tuner.layer.deploy import LAUNCHER_NAME, write_deployment
    from tuner.layer.local import library_without_layers
    from tuner.layer.remote import vendor_library_on

    sizes = _load_for_programs(table, no_rewrite)
    with open_board(remote) as board:
        if board:
            write_deployment(
                output, sizes, vendor_library_on(board.connection, stand_in), board.connection.toolchain
            )
        else:
            write_deployment(output, sizes, stand_in.absolute() if stand_in else library_without_layers())
    say(f"Wrote {output}. Copy it to the machine and run: {output / LAUNCHER_NAME} PROGRAM")


def _load_for_programs(path: Path, no_rewrite: bool) -> Table:
    from tuner.layer.table_file import applies_to_programs
    from tuner.table.actions import is_outdated

    table = Table.load(path)
    if stale := sum(bool(entry.program_keys) and is_outdated(entry) for _, entry in table):
        left_out = (
            f"table {path} has {counted(stale, 'stale entry')}, made under weaker checks than today's and "
            "not applied; use `lwstune optimize` again"
        )
        if not any(applies_to_programs(entry) for _, entry in table):
            raise TunerError(left_out)
        warn(f"{left_out}.")
    elif not any(applies_to_programs(entry) for _, entry in table):
        raise TunerError(
            f"no entry in table {path} was tuned from a capture of a program, and only those apply here; "
            "use `lwstune optimize`"
        )
    for device, entry in list(table) if no_rewrite else ():
        table.put(device, msgspec.structs.replace(entry, rewrite=None))
    return table


def _machine_for(board: "Board | None", stand_in: Path | None, table: Table | None = None) -> "Machine":
    if board is None:
        from tuner.layer.local import LocalMachine

        return LocalMachine(stand_in)
    from tuner.layer.remote import RemoteMachine

    return RemoteMachine(board, stand_in, table)
