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
TargetOption = Annotated[
    str | None,
    typer.Option("--target", help="Use the heuristics of this family, or of a model such as g76."),
]
BatchOption = Annotated[int | None, typer.Option("--batch", min=1, help="Batch size of a workload.")]
DtypeOption = Annotated[str | None, typer.Option("--dtype", help="f32, f16 or qasymm8, for a workload.")]
LayoutOption = Annotated[str | None, typer.Option("--layout", help="nchw or nhwc, for a workload.")]
OnlyOption = Annotated[
    str | None, typer.Option("--only", metavar="PATTERN", help="Only ids that contain or match (*, ?) this.")
]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. Cells are never wrapped or cut, so that ids can be searched for and copied."""
    from tabulate import tabulate

    print(tabulate(list(rows), headings, disable_numparse=True))
