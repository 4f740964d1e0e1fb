"""`init` and `explain`: commands that read a kernel's source."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.options import DeviceOption, JsonFlag
from tuner.cli.terminal import print_json, print_rows, say, warn
from tuner.model.device import DeviceId
from tuner.support.errors import TunerError
from tuner.support.files import write_atomically
from tuner.support.phrases import printable

if TYPE_CHECKING:
    from tuner.clsource import DriverMacros, Kernel, ProgramKernels
    from tuner.model.launch import Unit

app = typer.Typer()

_MOST_VARIANTS = 256

BuildOptionsOption = Annotated[
    str, typer.Option("--options", metavar="TEXT", help='Build options, as in --options="-DN=4 -I lib".')
]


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
    from tuner.inputs.launchfile.guessing import guess_from_signature, guess_launch
    from tuner.inputs.launchfile.template import template_text, what_is_lacking

    path = output or source.parent / f"{source.stem}.toml"
    if path.is_file():
        raise TunerError(f"{path} exists; remove it, or name another file with -o")
    with driver_if_any(device) as driver:
        unit, kernels = _read_file(source, options, driver)
        if kernel is not None and kernel not in kernels:
            raise TunerError(f"{source} has no kernel {kernel!r}; its kernels: {', '.join(kernels)}")
        chosen = [each for each in kernels.values() if kernel in (None, each.name)]
        lack = what_is_lacking(kernels)
        guesses = [
            guess_from_signature(each) if lack else guess_launch(each, unit, driver)
            for each in chosen
            if each.parameters is not None
        ]
    if lack:
        if not guesses:
            raise TunerError(f"{source} does not parse: {lack}")
        warn(f"{source} does not parse: {lack}")
    for each in chosen:
        if each.parameters is None:
            warn(f"left out {each.name}, whose parameters could not be read")
    write_atomically(path, template_text(guesses, lack, source, options, path).encode())
    say(f"Wrote {path}. Put in your real sizes, then run: lwstune tune {shlex.quote(str(path))}")


@app.command()
def explain(
    source: Annotated[str, typer.Argument(help="An OpenCL C file, a launch file or a capture folder.")],
    options: BuildOptionsOption = "",
    device: DeviceOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Tell whether each kernel's result can depend on the local size, and why."""
    path = Path(source)
    if path.is_file() and path.suffix.lower() != ".toml":
        with driver_if_any(device) as driver:
            kernels, is_complete = list(_read_file(path, options, driver)[1].values()), True
    elif options and path.exists():
        raise TunerError(f"--options applies to an OpenCL C file, and {source} holds its own options")
    else:
        kernels, is_complete = _of_launches(source, device)
    rows = {(each.name, each.verdict, each.reason, each.line, each.is_regroupable): each for each in kernels}
    if as_json:
        names = "kernel", "verdict", "reason", "line", "regroupable"
        print_json([dict(zip(names, row, strict=True)) for row in rows])
    else:
        print_rows(("kernel", "verdict", "reason"), (row for each in rows.values() for row in _worded(each)))
    if not is_complete:
        raise typer.Exit(1)


def _worded(kernel: "Kernel") -> Iterator[list[str]]:
    reason = kernel.reason + ", and is regroupable" * kernel.is_regroupable
    yield [printable(kernel.name), kernel.verdict, printable(reason)]
    if kernel.excerpt:
        yield ["", "", f"> {printable(kernel.excerpt)}"]


def _read_file(path: Path, options: str, driver: "DriverMacros | None") -> "tuple[Unit, ProgramKernels]":
    """The source with its headers, and its kernels, of which there is at least one."""
    from tuner.clsource import expand, read_kernels, read_source
    from tuner.inputs.launchfile.template import what_is_lacking
    from tuner.model.launch import Unit
    from tuner.model.options import include_folders

    text, given = read_source(path), [Path(name) for name in include_folders(options)]
    expanded = expand(text, options, [path.parent, *given, Path()])
    unit = Unit(expanded.code, options)
    if not (kernels := read_kernels([unit], driver)):
        advice = (
            f": {lack}" if (lack := what_is_lacking(kernels)) else ". Give any macros it needs with --options"
        )
        raise TunerError(f"the compiler sees no kernel in {path}{advice}")
    # A driver is given the text and not its folder, and most look in the working folder first.
    for folders in ([Path(), *given, path.parent], [*given, Path(), path.parent]):
        headers = expand(text, options, folders).headers
        ambiguity = [name for name, digest in expanded.headers.items() if digest not in headers.values()]
        if ambiguity:
            reason = (
                f"more than one folder has a header {ambiguity[0]}, and drivers differ in which they take"
            )
            unknown = {name: kernel.as_unknown(reason) for name, kernel in kernels.items()}
            return unit, replace(kernels, kernels=unknown)
    return unit, kernels


def _of_launches(name: str, device: str | None) -> "tuple[list[Kernel], bool]":
    """A kernel for each launch and variant, and whether every launch could be read."""
    from tuner.cli.measuring import open_launch_source
    from tuner.clsource import read_launch
    from tuner.inputs.selection import Selection

    work = open_launch_source(Selection(name))
    launches = work.launches(None)
    for each in launches:
        if len(each.variants) > _MOST_VARIANTS:
            warn(f"{each.place}: only the first {_MOST_VARIANTS} of {len(each.variants):,} variants are read")
    with driver_if_any(device, work.devices) as macros:
        kernels = [
            read_launch(each, variant, macros)
            for each in launches
            for variant in islice(each.variants or [each.macros], _MOST_VARIANTS)
        ]
    return kernels, not work.refusals


@contextmanager
def driver_if_any(wanted: str | None, preferred: Sequence[DeviceId] = ()) -> "Iterator[DriverMacros | None]":
    from tuner.cli.measuring import open_worker
    from tuner.clsource import DriverMacros

    with ExitStack() as stack:
        try:
            worker = stack.enter_context(open_worker(wanted, preferred))
        except TunerError as error:
            if wanted and _has_a_device():
                raise
            warn(f"with no driver to ask, a kernel whose verdict depends on one is unknown: {error}")
            yield None
        else:
            yield DriverMacros(worker.device, worker.query)


def _has_a_device() -> bool:
    from tuner.measure.worker import Worker

    try:
        with Worker():
            return True
    except TunerError:
        return False
