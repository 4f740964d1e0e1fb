"""What is tried, and what comes of it."""

from dataclasses import dataclass
from typing import Literal

from tuner.model.config import Config

FailureKind = Literal["refused", "build", "timeout", "crash", "wrong"]
Kept = Literal[
    "wrong", "unproved", "rounding", "unverifiable", "required", "tie", "failed", "budget", "in-program"
]
"""Why a baseline stayed. `wrong`: another size changed the outputs. `unproved`: no other size was allowed.

`rounding`: on this driver, another size might round floats otherwise.
`in-program`: the winner was slower inside its program, or changed that program's output.
"""


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    reason: str
    """One line."""
    log: str = ""
    """All that the compiler said of a failed build."""


@dataclass(frozen=True)
class Unchecked:
    """Nothing here could tell whether a config reads past its buffers."""

    reason: str


@dataclass(frozen=True)
class Trial:
    config: Config
    time_ns: float | None = None
    """The best estimate from its samples, corrected for drift. None if it never ran."""
    samples: int = 0
    failure: Failure | None = None
