"""What a search returns."""

from dataclasses import dataclass

from tuner.model.config import Config
from tuner.model.trial import Kept, Trial

MIN_GAIN = 1.01
"""A smaller speed-up is a tie, which the baseline wins."""
DRIFTED = "the device's speed drifted"
"""How that note begins."""


@dataclass(frozen=True)
class Comparison:
    """A config against the baseline, on interleaved samples that played no part in choosing it."""

    time_ns: float
    baseline_time_ns: float
    samples: int
    """Of each of the two."""
    interval: tuple[float, float]
    """Confidence interval of the speed-up."""

    @property
    def speedup(self) -> float:
        return self.baseline_time_ns / self.time_ns

    @property
    def is_win(self) -> bool:
        return self.interval[0] > 1 and self.speedup >= MIN_GAIN


@dataclass(frozen=True)
class Reason:
    """Why the baseline's size and macros stay."""

    code: Kept
    sentence: str


@dataclass(frozen=True)
class Outcome:
    winner: Config
    comparison: Comparison
    """Where the baseline stays, both times are the baseline's and the interval is (1, 1)."""
    trials: tuple[Trial, ...]
    reason: Reason | None = None
    """None if the baseline did not stay. It may have stayed and gained a batch modifier."""
    notes: tuple[str, ...] = ()
    """For the user: what was ruled out, drift, a budget that ran out."""
    saw_wrong: bool = False
    """Some size of the baseline's own variant gave wrong outputs, even if the search went on."""
    reads_checked: bool | None = None
    """Whether the winner was seen to read nothing past its buffers. None where it needed no such check."""

    @property
    def kept(self) -> Kept | None:
        return self.reason.code if self.reason else None


def unchecked_note(reason: str) -> str:
    return f"it was not checked for reads past its buffers: {reason}"
