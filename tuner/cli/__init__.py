"""The `lwstune` command. Commands import what they need when they run, so that each starts quickly."""

import io
import sys

from tuner.support.errors import TunerError


def main() -> None:
    from tuner.cli.commands import lwstune
    from tuner.cli.terminal import say

    if isinstance(sys.stdout, io.TextIOWrapper):
        # An id may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        lwstune(prog_name="lwstune")
    except (TunerError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        say("error: the host is out of memory")
        sys.exit(1)
