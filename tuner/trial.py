"""What is tried, and what comes of it."""

from dataclasses import dataclass
from typing import Literal

from tuner.sizes import Size

FailureKind = Literal["refused", "build", "timeout", "crash", "wrong"]


@dataclass(frozen=True)
class Candidate:
    lws: Size | None
    variant: int = 0
    """A place in `Launch.variants`."""


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    reason: str


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    time_ns: float | None = None
    """The best estimate from its samples, corrected for drift. None if it never ran."""
    samples: int = 0
    failure: Failure | None = None
