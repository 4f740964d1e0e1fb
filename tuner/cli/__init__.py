"""The `lwstune` command."""

import gc
import io
import sys

from tuner.cli.interrupts import exiting_on_interrupt


def main() -> None:
    with exiting_on_interrupt():
        # Imports make many objects and no garbage, so searching them for cycles would only cost time.
        gc.disable()
        from tuner.cli.terminal import say
        from tuner.support.errors import TunerError

        if isinstance(sys.stdout, io.TextIOWrapper):
            # An id may hold letters that the terminal's encoding lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            _run_command(sys.argv[1:])
        except (TunerError, OSError) as error:
            say(f"error: {error}")
            sys.exit(1)
        except MemoryError:
            say("error: the host is out of memory")
            sys.exit(1)


def _run_command(words: list[str]) -> None:
    match words:
        # A program's user waits for this one at every start, and loading Typer would more than double that.
        case ["run", "--table", table, "--", *command] if command:
            from pathlib import Path

            from tuner.cli.applying import run_program

            gc.enable()
            run_program(command, Path(table))
        case _:
            from tuner.cli.commands import app

            gc.enable()
            app(prog_name="lwstune")
