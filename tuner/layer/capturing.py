"""One run of a program that records its launches."""

import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Self

from tuner.inputs.capture.folder import add_profile
from tuner.layer.aliases import evict_oldest
from tuner.layer.local import supervise
from tuner.layer.logs import summarise_timings
from tuner.layer.session import (
    DIGESTS,
    FIRST_SIZES,
    PROFILE,
    SIZE_LOG,
    RunOutcome,
    StartProgram,
    run_under_library,
)
from tuner.layer.source_search import SourceSearch
from tuner.support.errors import TunerError
from tuner.support.phrases import counted

_NEVER = 2**64 - 1


@dataclass(frozen=True)
class Window:
    """The part of a run that a capture records."""

    start: float
    end: float
    is_in_seconds: bool
    """Otherwise it counts launches, from 0."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """`100:200` or `2s:5s`. Either end may be left out."""
        start, colon, end = (part.strip() for part in text.lower().partition(":"))
        in_seconds = {part.endswith("s") for part in (start, end) if part}
        read = float if in_seconds == {True} else int
        try:
            window = cls(
                read(start.removesuffix("s") or 0), read(end.removesuffix("s")) if end else inf, read is float
            )
        except ValueError:
            window = None
        if not colon or len(in_seconds) != 1 or window is None or not 0 <= window.start < window.end:
            raise TunerError(
                f"--window takes launches, as in 100:200, or seconds, as in 2s:5s, and not {text!r}"
            )
        return window

    @staticmethod
    def missed(launches: int) -> str:
        return f"no launch fell inside --window; the program made {counted(launches, 'launch')}"

    def for_library(self) -> str:
        """For a program that starts now."""
        origin, scale = (time.monotonic_ns(), 1e9) if self.is_in_seconds else (0, 1)
        start, end = (int(min(origin + scale * each, _NEVER)) for each in (self.start, self.end))
        return f"{'@' if self.is_in_seconds else '#'}{start} {end}"


def on_another_clock(setting: str, now_ns: int) -> str:
    """What `for_library` gave, for a machine whose monotonic clock now shows `now_ns`."""
    if not setting.startswith("@"):
        return setting
    times = [int(each) for each in setting[1:].split()]
    shift_ns = now_ns - time.monotonic_ns()
    return "@{} {}".format(*(max(0, min(each + shift_ns, _NEVER)) for each in times))


def run_capturing(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: Path,
    scratch: Path,
    limit_bytes: int,
    start: StartProgram = supervise,
    *,
    window: Window | None = None,
    every_shape: bool = False,
    digests: bool = False,
    logs_sizes: bool = False,
    first_sizes: bytes | None = None,
    search: SourceSearch | None = None,
) -> RunOutcome:
    """`scratch` is what `open_for_adding` yields.

    With `first_sizes`, an earlier run's `sizes`, the driver gets those whatever the program asks for.
    With `search`, a program that launches binaries of unknown source is run once more.
    """
    run = f"{time.time_ns():016x}"
    settings = {
        "LWSTUNE_CAPTURE": str(folder.absolute()),
        "LWSTUNE_CAPTURE_LIMIT": str(limit_bytes),
        "LWSTUNE_CAPTURE_RUN": run,
        **({"LWSTUNE_CAPTURE_EVERY_SHAPE": "1"} if every_shape else {}),
    }
    logs = [PROFILE] + [DIGESTS] * digests + [SIZE_LOG] * logs_sizes
    inputs = {} if first_sizes is None else {FIRST_SIZES: first_sizes}
    environment = search.watching(environment, scratch) if search else environment
    settings |= {"LWSTUNE_CAPTURE_WINDOW": window.for_library()} if window else {}
    began_s = time.monotonic()
    outcome = run_under_library(command, {**environment, **settings}, start, logs, inputs)
    add_profile(folder, run, summarise_timings(outcome.timings))
    # Ctrl-C is how the capture of a service ends. Whoever sends another signal wants no more of the program.
    if search and (outcome.status >= 0 or outcome.status == -signal.SIGINT):
        ran_again = search.finish(command, folder, scratch, time.monotonic() - began_s)
        outcome = replace(outcome, extra_runs=int(ran_again))
    evict_oldest()
    return outcome
