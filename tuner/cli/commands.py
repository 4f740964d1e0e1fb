"""The list of commands. Only the module of the one that runs is imported, so that it starts quickly."""

import io
import sys
from importlib import import_module
from typing import NoReturn

import click

from tuner import __version__
from tuner.cli.terminal import say
from tuner.support.errors import TunerError

_IN_ORDER_OF_HELP = {
    "programs": ("optimize", "acl"),
    "tune": ("tune", "check"),
    "kernels": ("init", "explain"),
    "listings": ("devices", "target", "workloads"),
    "heuristics": ("suggest", "score"),
    "tables": ("show", "import", "export", "merge", "diff", "report"),
    "intercept": ("capture", "run", "deploy"),
}
_MODULES = {name: module for module, names in _IN_ORDER_OF_HELP.items() for name in names}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Click suggests near names from the commands that it holds, so an unknown name loads all.
        for module in [_MODULES[cmd_name]] if cmd_name in _MODULES else _IN_ORDER_OF_HELP:
            for member in vars(import_module(f"tuner.cli.{module}")).values():
                if isinstance(member, click.Command):
                    self.add_command(member)
        return super().get_command(ctx, cmd_name)


@click.group(cls=_LazyGroup, context_settings={"show_default": True})
@click.version_option(__version__, message="lws-tuner %(version)s", help="Print the version.")
def lwstune() -> None:
    """Find, check and apply the best local work size for OpenCL kernels."""


def run_command_line() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An id may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Left to itself, Click would end a Ctrl-C with the status of an error.
        sys.exit(lwstune(prog_name="lwstune", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (TunerError, OSError) as error:
        say(f"error: {error}")
    except MemoryError:
        say("error: the host is out of memory")
    sys.exit(1)
