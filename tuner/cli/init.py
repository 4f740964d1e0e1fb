"""`lwstune init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.shared import say
from tuner.support.errors import TunerError
from tuner.support.files import write_atomically

app = typer.Typer()


@app.command()
def init(
    source: Annotated[Path, typer.Argument(help="An OpenCL C file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: the source's name, ending in .toml.")
    ] = None,
    kernel: Annotated[str | None, typer.Option(help="Only this kernel. Default: all in the file.")] = None,
) -> None:
    """Write a starting launch file from a kernel's signature."""
    from tuner.inputs.launchfile.starter import starter_text

    path = output or source.parent / f"{source.stem}.toml"
    text = starter_text(source, path, kernel)
    if path.is_file():
        raise TunerError(f"{path} exists; remove it, or name another file with -o")
    write_atomically(path, text.encode())
    say(f"Wrote {path}. Put in your real sizes, then run: lwstune tune {shlex.quote(str(path))}")
