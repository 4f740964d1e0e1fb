"""What `lwstune run` does. It loads little, since the program waits for it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from tuner.cli.machines import machine_for, open_board
from tuner.cli.terminal import say, warn
from tuner.support.errors import TunerError
from tuner.support.phrases import counted
from tuner.table import Table
from tuner.table.entry import without_rewrites

if TYPE_CHECKING:
    from tuner.optimizing.learned import LearningOptions


def run_program(
    command: Sequence[str],
    table: Path,
    *,
    stand_in: Path | None = None,
    remote: str | None = None,
    no_rewrite: bool = False,
    why: bool = False,
    learn: "LearningOptions | None" = None,
) -> NoReturn:
    from tuner.layer.local import exit_like, supervise
    from tuner.layer.session import SharingError, explain_no_launch, run_with_table
    from tuner.support.cache import CacheError
    from tuner.support.toolchain import BuildError

    try:
        sizes = load_for_programs(table, no_rewrite, will_learn=bool(learn))
    except TunerError as error:
        warn(f"{error}. No launch is changed.")
        sizes, learn = Table(), None
    with open_board(remote) as board, ExitStack() as stack:
        try:
            machine = machine_for(board, stand_in, sizes)
        except (CacheError, BuildError) as error:
            if board:
                raise
            warn(f"{error}. No launch is changed.")
            exit_like(supervise(command, os.environ))
        environment, start = machine.environment, machine.start
        if learn:
            from tuner.optimizing.learning import learning

            settings, learned = stack.enter_context(learning(table, learn, board, warn))
            environment = {**environment, **settings}
            start = start if board else partial(supervise, outlives_us=True)
        try:
            outcome = run_with_table(command, environment, sizes, start, explains=why)
        except SharingError as error:
            warn(f"{error}. No launch is changed.")
            exit_like(machine.start(command, machine.environment))
    if not outcome.hits and not outcome.misses:
        warn(f"no kernel launch was seen. {explain_no_launch(outcome)}.")
    elif learn:
        from tuner.cli.learning_summary import say_what_was_learned

        say_what_was_learned(learned, table)
    for reason in outcome.reasons if why else ():
        say(reason)
    say(f"{counted(outcome.changed + outcome.rewritten, 'launch')} changed")
    if outcome.rewritten:
        say(f"{outcome.rewritten} of the hits ran a rewritten kernel")
    if outcome.set_aside:
        say(f"{outcome.set_aside} of the misses had an entry that was slower")
    say(f"{outcome.hits} hits, {outcome.misses} misses")
    exit_like(outcome.status)


def load_for_programs(path: Path, no_rewrite: bool, *, will_learn: bool = False) -> Table:
    from tuner.layer.table_file import applies_to_programs
    from tuner.table.actions import is_outdated

    if will_learn:
        from tuner.table.store import load_for_writing
    table = load_for_writing(path) if will_learn else Table.load(path)
    is_usable = will_learn or any(applies_to_programs(entry) for _, entry in table)
    if stale := sum(bool(entry.program_keys) and is_outdated(entry) for _, entry in table):
        left_out = (
            f"table {path} has {counted(stale, 'stale entry')}, made under weaker checks than today's and "
            "not applied; use `lwstune optimize` again"
        )
        if not is_usable:
            raise TunerError(left_out)
        warn(f"{left_out}.")
    elif not is_usable:
        raise TunerError(
            f"no entry in table {path} was tuned from a capture of a program, and only those apply here; "
            "use `lwstune optimize`"
        )
    for device, entry in list(table) if no_rewrite else ():
        table.put(device, without_rewrites(entry))
    return table
