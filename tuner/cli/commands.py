"""The list of commands. Each imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer

from tuner import __version__
from tuner.cli import heuristics, intercept, kernels, listings, programs, tables, tune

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
