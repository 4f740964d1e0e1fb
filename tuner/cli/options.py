"""The options that commands share."""

from pathlib import Path
from typing import Annotated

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
    list[str] | None,
    typer.Option(
        "--only", metavar="PATTERN", help="Only ids that contain or match (*, ?) this. May be repeated."
    ),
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


WRAPS_A_PROGRAM = {"allow_interspersed_args": False}
"""Options after the program's name are the program's own, with or without `--`."""
Command = Annotated[list[str], typer.Argument(metavar="-- PROGRAM [ARGUMENT]...", show_default=False)]
WindowOption = Annotated[
    str | None,
    typer.Option(
        "--window", metavar="FROM:TO", help="Capture only these launches (100:200) or seconds (2s:5s)."
    ),
]
NoRewriteFlag = Annotated[
    bool, typer.Option("--no-rewrite", help="Use only the table's sizes, and none of its code.")
]
StandInOption = Annotated[
    Path | None,
    typer.Option(
        "--stand-in",
        metavar="LIBRARY",
        help="Act as libOpenCL.so in front of this real one, not as a layer. "
        "Default: only if this machine's library has no layers.",
    ),
]
