"""Options and output that commands share. Results go to standard output, all else to standard error."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        envvar="LWSTUNE_DEVICE",
        help="An index from `lwstune devices`, or part of a name. Default: the first GPU, else a CPU.",
    ),
]
RemoteOption = Annotated[
    str | None,
    typer.Option(
        "--remote",
        metavar="URL",
        envvar="LWSTUNE_REMOTE",
        help="Work on a board or a phone: ssh://[user@]host[:port] or adb://[serial].",
    ),
]
TargetOption = Annotated[
    str | None,
    typer.Option("--target", help="Use the heuristics of this family, or of a model such as g76."),
]
BatchOption = Annotated[int | None, typer.Option("--batch", min=1, help="Batch size of a workload.")]
DtypeOption = Annotated[
    str | None, typer.Option("--dtype", help="f32, f16, qasymm8 or qasymm8_signed, for a workload.")
]
LayoutOption = Annotated[str | None, typer.Option("--layout", help="nchw or nhwc, for a workload.")]
OnlyOption = Annotated[
    str | None, typer.Option("--only", metavar="PATTERN", help="Only ids that contain or match (*, ?) this.")
]
WorkArgument = Annotated[
    str,
    typer.Argument(metavar="WORKLOAD", help="A workload's name or file, a launch file, or a capture folder."),
]
AnySizeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--any-size",
        metavar="PATTERN",
        help="Of a capture: vouch that the kernel or id of this name, else those that contain or match "
        "(*, ?) it, give the same result at any local size. May be repeated.",
    ),
]
RtolOption = Annotated[
    float | None,
    typer.Option(
        "--rtol", min=0, help="Of a program: floats may differ by this share. Default: the same bytes."
    ),
]
AtolOption = Annotated[
    float | None, typer.Option("--atol", min=0, help="Of a program: floats may differ by this much more.")
]
ExplicitFlag = Annotated[
    bool, typer.Option("--include-explicit", help="Has no effect: a program's own sizes are tuned too.")
]
SeedOption = Annotated[
    int, typer.Option("--seed", min=0, max=2**32 - 1, help="Seeds the data and the search.")
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        "--timeout",
        metavar="SECONDS",
        min=0.001,
        max=86400,
        help="Deadline for one launch. Default: 50 times the baseline's time, and at least 2.",
    ),
]


def say(message: str) -> None:
    # With standard error closed, print would fall back on standard output.
    if sys.stderr is not None:
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. Cells are never wrapped or cut, so that ids can be searched for and copied."""
    from tabulate import tabulate

    print(tabulate(list(rows), headings, disable_numparse=True))
