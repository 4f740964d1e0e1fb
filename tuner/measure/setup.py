"""What measuring is asked for, and what it learns before the first sample."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tuner.model.arguments import ArgumentUse
from tuner.model.batch_modifier import BatchUnit
from tuner.model.launch import Launch
from tuner.model.trial import Candidate
from tuner.search.problem import Grid

NOTHING_CHANGED = "the run changes no buffer, so it proves nothing about any other size"


@dataclass(frozen=True)
class Request:
    launch: Launch
    seed: int = 0
    timeout_s: float | None = None
    """The deadline for one launch; None derives it from the baseline's time."""
    read_only: frozenset[int] = frozenset()
    """The places, from 0, of arguments that the kernel is known not to write. Their data is never changed."""
    is_proved: bool = False
    """The work items of the first variant are proved to do the same at any size."""
    uses: Mapping[int, ArgumentUse] = field(default_factory=dict)
    """By place. Data is generated only for these arguments."""


@dataclass(frozen=True)
class Doubt:
    """Why no check could show another size to be right, so that the baseline must stay."""

    code: Literal["overrun", "unchanged"]
    reason: str

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True)
class Setup:
    grid: Grid
    """The baseline's. No other variant is built yet; `WorkerTimer.grid_for` builds one and tells its own."""
    baseline: Candidate
    unverifiable: Doubt | None
    launch_s: float = 0.0
    """The wall time of one launch of the baseline."""
    batch_unit: BatchUnit | None = None
    """The device's, if its driver does take a batch modifier."""


@dataclass(frozen=True)
class Spent:
    launches: int = 0
    check_launches: int = 0
    build_s: float = 0.0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            self.launches + other.launches,
            self.check_launches + other.check_launches,
            self.build_s + other.build_s,
        )
