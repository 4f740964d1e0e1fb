"""`lwstune init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.explain import BuildOptionsOption, read_file
from tuner.cli.shared import DeviceOption, say, warn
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
    options: BuildOptionsOption = "",
    device: DeviceOption = None,
) -> None:
    """Write a starting launch file from a kernel's signature."""
    from tuner.inputs.launchfile.template import template_text

    path = output or source.parent / f"{source.stem}.toml"
    if path.is_file():
        raise TunerError(f"{path} exists; remove it, or name another file with -o")
    kernels = read_file(source, options, device)
    if kernel is not None and kernel not in kernels:
        raise TunerError(f"{source} has no kernel {kernel!r}; its kernels: {', '.join(kernels)}")
    chosen = [each for each in kernels.values() if kernel in (None, each.name)]
    readable = [each for each in chosen if each.parameters is not None]
    if kernels.error:
        complaint = (
            f"{source} does not parse: {kernels.error}. Give any macros or folders it needs with --options"
        )
        if not readable:
            raise TunerError(complaint)
        warn(complaint)
    for each in chosen:
        if each not in readable:
            warn(f"left out {each.name}, whose parameters could not be read")
    write_atomically(path, template_text(readable, source, options, path).encode())
    say(f"Wrote {path}. Put in your real sizes, then run: lwstune tune {shlex.quote(str(path))}")
