"""The `lwstune` command. Commands import what they need when they run, so that each starts quickly."""

import gc

from tuner.cli.interrupts import exiting_on_interrupt


def main() -> None:
    with exiting_on_interrupt():
        # Imports make many objects and no garbage, so searching them for cycles would only cost time.
        gc.disable()
        from tuner.cli.commands import run_command_line

        gc.freeze()
        gc.enable()
        run_command_line()
