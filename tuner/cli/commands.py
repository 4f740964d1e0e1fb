"""The list of commands. Each imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tuner import __version__
from tuner.cli import heuristics, intercept, kernels, listings, programs, tables, tune

_BY_PURPOSE = {
    "Speed up a program": ("optimize", "run", "deploy", "capture", "acl"),
    "Tune your own kernels": ("init", "explain", "tune", "check"),
    "Get sizes without timing": ("suggest", "score"),
    "Read, share and ship a table": ("show", "report", "export", "import", "merge", "diff"),
    "See what is available": ("devices", "target", "workloads"),
}


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for purpose, names in _BY_PURPOSE.items():
            with formatter.section(purpose):
                rows = [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names]
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in (programs, tune, kernels, listings, heuristics, tables, intercept):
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
