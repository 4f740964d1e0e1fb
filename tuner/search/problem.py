"""What a search is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from tuner.model.batch_modifier import BatchUnit, format_modifier
from tuner.model.options import Macros, with_macros
from tuner.model.sizes import Limits, Size, format_size, is_legal
from tuner.model.trial import Candidate, Failure, Kept, Trial

Mode = Literal["rapid", "normal", "exhaustive"]
SamplerName = Literal["lws", "tpe", "random"]

MIN_TIME_NS = 1.0
"""A coarse clock can read 0, which has no logarithm, so a shorter sample counts as this."""
DRIFTED = "the device's speed drifted"
"""How that note begins."""
_SEEDS = 2**32

Ints = NDArray[np.int64]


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


class Dimensions(Protocol):
    """The macros behind the variants. `tuner.model.choices.Choices` explains each member."""

    @property
    def macros(self) -> Mapping[str, Sequence[int | float | str]]: ...
    @property
    def local_sizes(self) -> tuple[Size, ...] | None: ...
    @property
    def global_follows_size(self) -> bool: ...
    def __len__(self) -> int: ...
    def levels(self, variants: Ints) -> dict[str, Ints]: ...
    def variants_at(self, levels: Mapping[str, Ints]) -> Ints: ...
    def macros_of(self, variant: int) -> Macros: ...
    def admit(self, variants: Ints, sides: Ints) -> tuple[NDArray[np.bool_], Ints]: ...


class Unbuilt(Protocol):
    """Variants that are too many to build or read beforehand."""

    def allows(self, candidate: Candidate) -> bool:
        """Whether it may be launched, as far as can be told without a build."""

    def fit(self, candidate: Candidate) -> Candidate | None:
        """Itself, or else its variant at the nearest size that it may have, if any. It may build."""

    def grid(self, variant: int) -> Grid | None:
        """The sizes that it may have; None if it does not build."""


@dataclass(frozen=True)
class Problem:
    name: str
    grids: Mapping[int, Grid]
    """By variant. With `unbuilt` only the baseline's, whose limits are assumed of the others."""
    baseline: Candidate
    proposals: tuple[Candidate, ...] = ()
    """From the heuristics, best first."""
    neighbours: tuple[Neighbour, ...] = ()
    """Nearest first."""
    excluded: frozenset[Candidate] = frozenset()
    """Known to hang or crash."""
    choices: Dimensions | None = None
    """None where the variants are mere labels."""
    unbuilt: Unbuilt | None = None
    builds_each_size: bool = False
    has_referee: bool = False
    """The owner says which outputs are right, so one wrong size casts no doubt on the others."""
    last_check: Callable[[Candidate], Failure | None] = lambda _: None
    """A costlier check than the timer's, for a candidate that has otherwise won."""
    batch_unit: BatchUnit | None = None
    """With one, Mali's batch modifier is a further dimension."""
    is_baseline_settled: bool = False
    """An earlier search chose the baseline's modifier, so its variant is tried with no other."""
    samples_per_trip: int = 1
    """Over a slow link, so many cost little more than one, and are asked for before any has been seen."""

    @property
    def has_variants(self) -> bool:
        return len(self.choices or self.grids) > 1

    def variant_name(self, variant: int) -> str:
        if self.choices:
            return with_macros("", self.choices.macros_of(variant))
        return self.grids[variant].label or f"variant {variant}"

    def name_of(self, candidate: Candidate) -> str:
        macros = f" with {self.variant_name(candidate.variant)}" if self.has_variants else ""
        return format_size(candidate.lws) + format_modifier(candidate.batch_modifier) + macros

    def offers(self, candidate: Candidate) -> bool:
        grid, lws = self.grids.get(candidate.variant), candidate.lws
        if grid is None or lws is None:
            return self.offers_default(candidate.variant)
        return is_legal(lws, grid.global_size, grid.limits) and (grid.sizes is None or lws in grid.sizes)

    def offers_default(self, variant: int) -> bool:
        """A list that holds only the baseline's size is a pin, which the driver's default would escape."""
        grid = self.grids.get(variant)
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

    @property
    def numpy_seed(self) -> int:
        """NumPy takes no negative seed, and any whole number is a seed here."""
        return self.seed % _SEEDS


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
    """Why the baseline stayed; None if it did not. It may have stayed and gained a batch modifier."""
    saw_wrong: bool = False
    """Some size of the baseline's own variant gave wrong outputs, even if the search went on."""
