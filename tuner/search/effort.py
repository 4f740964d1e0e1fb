"""How much a search may spend: launches, builds and wall time."""

from dataclasses import dataclass
from math import inf
from sys import maxsize
from time import monotonic
from typing import Literal

Mode = Literal["rapid", "normal", "exhaustive"]
SamplerName = Literal["lws", "tpe", "random"]

_SEEDS = 2**32
_BATCH_MARGIN = 4
"""A batch must fit this many times over, since its cost is a guess and the later phases need time too."""


@dataclass(frozen=True)
class ModeLimits:
    sizes: int
    """The most sizes to time for one variant."""
    plain_sizes: int
    """The same for a sampler without the model of sizes, which needs more."""
    sizes_per_variant: int
    """More for each further variant."""
    builds: int
    """The most programs to build, the baseline's and failed ones included."""
    min_gain: float
    """The sampler stops when no size is expected to add this share to the best speed."""
    finalists: int
    """The most configs that successive halving starts from."""
    pairs: tuple[int, int]
    """The least and most pairs of samples in the confirmation."""
    lost_launches: int
    """Hangs and crashes, each of which costs seconds, before no more sizes are tried."""
    modified_sizes: int
    """So many of the fastest are timed with every batch modifier, where the device has one."""


MODE_LIMITS: dict[Mode, ModeLimits] = {
    "rapid": ModeLimits(
        sizes=14,
        plain_sizes=14,
        sizes_per_variant=2,
        builds=32,
        min_gain=0.003,
        finalists=3,
        pairs=(3, 12),
        lost_launches=3,
        modified_sizes=1,
    ),
    "normal": ModeLimits(
        sizes=24,
        plain_sizes=40,
        sizes_per_variant=6,
        builds=100,
        min_gain=0.003,
        finalists=5,
        pairs=(3, 32),
        lost_launches=6,
        modified_sizes=3,
    ),
    "exhaustive": ModeLimits(
        sizes=maxsize,
        plain_sizes=maxsize,
        sizes_per_variant=0,
        builds=maxsize,
        min_gain=0,
        finalists=100,
        pairs=(15, 60),
        lost_launches=maxsize,
        modified_sizes=maxsize,
    ),
}
"""Set on the recordings: past `normal`, ten more launches bring the size only about 0.1% nearer the best."""


@dataclass(frozen=True)
class Effort:
    mode: Mode = "normal"
    sampler: SamplerName = "lws"
    seed: int = 0
    storage: str | None = None
    """An Optuna storage URL; None keeps the study in memory."""
    budget_s: float | None = None
    """Wall time for this one search, confirmation and checks included."""
    samples_per_trip: int = 1
    """Over a slow link, so many cost little more than one, and are asked for before any has been seen."""

    @property
    def limits(self) -> ModeLimits:
        return MODE_LIMITS[self.mode]

    @property
    def is_modelled(self) -> bool:
        return self.mode != "exhaustive" and self.sampler == "lws"

    @property
    def is_tpe(self) -> bool:
        return self.mode != "exhaustive" and self.sampler == "tpe"

    @property
    def numpy_seed(self) -> int:
        """NumPy takes no negative seed, and any whole number is a seed here."""
        return self.seed % _SEEDS

    def most_sizes(self, variants: int = 1) -> int:
        for_one = self.limits.sizes if self.is_modelled else self.limits.plain_sizes
        return for_one + self.limits.sizes_per_variant * (variants - 1)


class Budget:
    """A deadline, and the only reader of the wall clock in the search."""

    def __init__(self, total_s: float | None) -> None:
        self.total_s = inf if total_s is None else total_s
        self.ran_out = False
        self._start_s = monotonic()

    @property
    def spent_s(self) -> float:
        return monotonic() - self._start_s

    @property
    def left_s(self) -> float | None:
        return self.left_of(1)

    def left_of(self, share: float) -> float | None:
        """What remains of the first `share` of the budget."""
        return None if self.total_s == inf else max(0.0, share * self.total_s - self.spent_s)

    def has_room_for_batch(self, cost_s: float, share: float = 1.0) -> bool:
        """Whether launches of that likely cost may go in one round trip, which nothing can cut short."""
        return self.has_room(_BATCH_MARGIN * cost_s, share)

    def has_room(self, cost_s: float, share: float) -> bool:
        """As `allows`, for work whose omission does not cut the search short."""
        return self.total_s == inf or self.spent_s + cost_s < share * self.total_s

    def allows(self, cost_s: float, share: float = 1.0) -> bool:
        """Whether work of that cost would end within the first `share` of the budget."""
        fits = self.has_room(cost_s, share)
        self.ran_out |= not fits
        return fits
