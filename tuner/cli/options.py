"""The options that commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.terminal import warn

if TYPE_CHECKING:
    from tuner.devices.remote.board import Board


class NumberRange(click.FloatRange):
    """Click's own range lets `nan` through, since no comparison with it is true."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device = click.option(
    "--device",
    envvar="LWSTUNE_DEVICE",
    show_envvar=True,
    help="An index from `lwstune devices`, or part of a name. Default: the first GPU, else a CPU.",
)
remote = click.option(
    "--remote",
    envvar="LWSTUNE_REMOTE",
    show_envvar=True,
    metavar="URL",
    help="Work on a board or a phone: ssh://[user@]host[:port] or adb://[serial].",
)
target = click.option("--target", help="Use the heuristics of this family, or of a model such as g76.")
batch = click.option("--batch", type=click.IntRange(1), help="Batch size of a workload.")
dtype = click.option("--dtype", help="f32, f16, qasymm8 or qasymm8_signed, for a workload.")
layout = click.option("--layout", help="nchw or nhwc, for a workload.")
only = click.option("--only", metavar="PATTERN", help="Only ids that contain or match (*, ?) this.")
workload = click.argument("workload", help="A workload's name or file, a launch file, or a capture folder.")
any_size = click.option(
    "--any-size",
    multiple=True,
    metavar="PATTERN",
    help="Of a capture: vouch that the kernel or id of this name, else those that contain or match "
    "(*, ?) it, give the same result at any local size. May be repeated.",
)
rtol = click.option(
    "--rtol",
    type=NumberRange(0),
    help="Of a program: floats may differ by this share. Default: the same bytes.",
)
atol = click.option("--atol", type=NumberRange(0), help="Of a program: floats may differ by this much more.")
seed = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seeds the data and the search."
)
timeout = click.option(
    "--timeout",
    type=NumberRange(0.001, 86400),
    metavar="SECONDS",
    help="Deadline for one launch. Default: 50 times the baseline's time, and at least 2.",
)


WRAPS_A_PROGRAM = {"allow_interspersed_args": False}
"""Options after the program's name are the program's own, with or without `--`."""
command = click.argument("command", nargs=-1, required=True, metavar="-- PROGRAM [ARGUMENT]...")
window = click.option(
    "--window", metavar="FROM:TO", help="Capture only these launches (100:200) or seconds (2s:5s)."
)
no_rewrite = click.option(
    "--no-rewrite", is_flag=True, help="Use only the table's sizes, and none of its code."
)
stand_in = click.option(
    "--stand-in",
    type=Path,
    metavar="LIBRARY",
    help="Act as libOpenCL.so in front of this real one, not as a layer. "
    "Default: only if this machine's library has no layers.",
)


@contextmanager
def open_board(remote: str | None) -> Iterator["Board | None"]:
    if remote is None:
        yield None
        return
    from tuner.devices.remote.board import Board

    with Board(remote, warn) as board:
        yield board
