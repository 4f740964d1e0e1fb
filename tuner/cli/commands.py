"""The list of commands. Only the module of the one that runs is imported, so that it starts quickly."""

from importlib import import_module
from typing import Any

import click

from tuner import __version__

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

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # Click would exit with 1, which here means an error.
            ctx.exit(130)


@click.group(cls=_LazyGroup, context_settings={"show_default": True})
@click.version_option(__version__, message="lws-tuner %(version)s", help="Print the version.")
def lwstune() -> None:
    """Find, check and apply the best local work size for OpenCL kernels."""
