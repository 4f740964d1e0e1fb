"""The `lwstune` command. Commands import what they need when they run, so that `--help` is quick."""

import io
import sys
from typing import Annotated

import typer

from tuner import __version__
from tuner.cli import heuristics, intercept, kernels, listings, programs, tables, tune
from tuner.cli.terminal import say
from tuner.support.errors import TunerError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
_IN_ORDER_OF_HELP = (programs, tune, kernels, listings, heuristics, tables, intercept)
for _module in _IN_ORDER_OF_HELP:
    app.add_typer(_module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"lws-tuner {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find, check and apply the best local work size for OpenCL kernels."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An id may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="lwstune")
    except (TunerError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        say("error: the host is out of memory")
        sys.exit(1)
