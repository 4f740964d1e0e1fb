"""What a search is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from tuner.model.sizes import Limits, Size
from tuner.model.trial import Candidate, Failure, Kept, Trial

Mode = Literal["rapid", "normal", "exhaustive"]
SamplerName = Literal["lws", "tpe", "random"]

MIN_TIME_NS = 1.0
"""A coarse clock can read 0, which has no logarithm, so a shorter sample counts as this."""


class Timer(Protocol):
    """The search's only view of a device."""

    @property
    def launches(self) -> int:
        """Launches made so far for timing, warm-ups and batches included and output checks not."""

    @property
    def builds(self) -> int:
        """Programs built so far, failed ones included."""

    def expect(self, candidates: Sequence[Candidate]) -> None:
        """A hint that these will be timed next, so that they can be built ahead."""

    def sample(self, candidate: Candidate) -> float | Failure:
        """The duration of one launch in nanoseconds."""

    def samples(self, candidates: Sequence[Candidate]) -> list[float | Failure]:
        """A sample of each, in that order and in one round trip to the device.

        A candidate that fails is not launched again: its later places repeat the failure.
        """

    def check(self, candidate: Candidate) -> Failure | None:
        """Why the candidate's outputs cannot be trusted, or None if they match the baseline's."""


def one_by_one(
    sample: Callable[[Candidate], float | Failure], candidates: Sequence[Candidate]
) -> list[float | Failure]:
    """`Timer.samples` for a timer that has no round trips to save."""
    latest: dict[Candidate, float | Failure] = {}
    results = []
    for candidate in candidates:
        if not isinstance(latest.get(candidate), Failure):
            latest[candidate] = sample(candidate)
        results.append(latest[candidate])
    return results


@dataclass(frozen=True)
class Grid:
    """The global size and limits of one variant."""

    global_size: Size
    limits: Limits
    sizes: tuple[Size, ...] | None = None
    """The only sizes on offer, as in a recording or under a pin. None means every legal one."""
    label: str = ""
    """What notes call this variant, such as its macros."""
    default_allowed: bool = True
    """False where the kernel must be told its size, so that the driver's default is no candidate."""

    def pinned_to(self, lws: Size | None) -> "Grid":
        """This variant with only that size on offer, or for None only the driver's default."""
        return replace(self, sizes=() if lws is None else (lws,), default_allowed=lws is None)

    @property
    def has_choice(self) -> bool:
        """Whether there may be several explicit sizes to choose from."""
        return self.sizes is None or len(self.sizes) > 1


@dataclass(frozen=True)
class Neighbour:
    """The winner at another shape of the same kernel. It may be illegal at this one."""

    global_size: Size
    winner: Candidate


@dataclass(frozen=True)
class Problem:
    name: str
    grids: tuple[Grid | None, ...]
    """One per variant; None for a variant that did not build."""
    baseline: Candidate
    proposals: tuple[Candidate, ...] = ()
    """From the heuristics, best first."""
    neighbours: tuple[Neighbour, ...] = ()
    """Nearest first."""
    excluded: frozenset[Candidate] = frozenset()
    """Known to hang or crash."""

    def offers_default(self, variant: int) -> bool:
        """A list that holds only the baseline's size is a pin, which the driver's default would escape."""
        grid = self.grids[variant]
        if grid is None or grid.limits.required is not None:
            return False
        return grid.default_allowed and grid.sizes != (self.baseline.lws,)


@dataclass(frozen=True)
class Effort:
    mode: Mode = "normal"
    sampler: SamplerName = "lws"
    seed: int = 0
    storage: str | None = None
    """An Optuna storage URL; None keeps the study in memory."""
    budget_s: float | None = None
    """Wall time for this one search, confirmation and checks included."""


@dataclass(frozen=True)
class Comparison:
    """A candidate against the baseline, on interleaved samples that played no part in choosing it."""

    time_ns: float
    baseline_time_ns: float
    samples: int
    """Of each of the two."""
    interval: tuple[float, float]
    """Confidence interval of the speed-up."""


@dataclass(frozen=True)
class Outcome:
    winner: Candidate
    comparison: Comparison
    """Where the baseline stays, both times are the baseline's and the interval is (1, 1)."""
    trials: tuple[Trial, ...]
    notes: tuple[str, ...] = ()
    """For the user: why the baseline stayed, drift, a budget that ran out."""
    kept: Kept | None = None
    """Why the baseline stayed; None if it did not."""
    saw_wrong: bool = False
    """Some size of the baseline's own variant gave wrong outputs, even if the search went on."""
