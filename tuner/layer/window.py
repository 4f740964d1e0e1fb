"""The part of a run that a capture records."""

import time
from dataclasses import dataclass
from math import inf
from typing import Self

from tuner.support.errors import TunerError
from tuner.support.phrases import counted

_NEVER = 2**64 - 1


@dataclass(frozen=True)
class Window:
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
