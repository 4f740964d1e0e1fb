"""How much each mode may spend, and which sampler spends it."""

from dataclasses import dataclass
from sys import maxsize

from tuner.search.confirm import QUICK_PAIRS
from tuner.search.model_sampler import ModelSampler
from tuner.search.plain_samplers import LegalTpeSampler, ShuffledSampler
from tuner.search.problem import Effort, Mode, Problem
from tuner.search.sampler import SpaceSampler
from tuner.search.space import Space, legal_sizes, tidy_sizes


@dataclass(frozen=True)
class Allowance:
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
    """The most sizes in the run-off."""
    run_off_samples: int
    """The most samples that they share."""
    pairs: tuple[int, int]
    """The least and most pairs of samples in the confirmation."""
    lost_launches: int
    """Hangs and crashes, each of which costs seconds, before no more sizes are tried."""
    modified_sizes: int
    """So many of the fastest are timed with every batch modifier, where the device has one."""


ALLOWANCES: dict[Mode, Allowance] = {
    "rapid": Allowance(
        sizes=14,
        plain_sizes=14,
        sizes_per_variant=2,
        builds=32,
        min_gain=0.003,
        finalists=4,
        run_off_samples=8,
        pairs=(QUICK_PAIRS, 12),
        lost_launches=3,
        modified_sizes=1,
    ),
    "normal": Allowance(
        sizes=24,
        plain_sizes=40,
        sizes_per_variant=6,
        builds=100,
        min_gain=0.003,
        finalists=8,
        run_off_samples=24,
        pairs=(QUICK_PAIRS, 32),
        lost_launches=6,
        modified_sizes=3,
    ),
    "exhaustive": Allowance(
        sizes=maxsize,
        plain_sizes=maxsize,
        sizes_per_variant=0,
        builds=maxsize,
        min_gain=0,
        finalists=100,
        run_off_samples=400,
        pairs=(15, 60),
        lost_launches=maxsize,
        modified_sizes=maxsize,
    ),
}
"""Set on the recordings: past `normal`, ten more launches bring the size only about 0.1% nearer the best."""


def is_modelled(effort: Effort) -> bool:
    return effort.mode != "exhaustive" and effort.sampler == "lws"


def most_sizes(effort: Effort) -> int:
    """For one variant."""
    allowance = ALLOWANCES[effort.mode]
    return allowance.sizes if is_modelled(effort) else allowance.plain_sizes


def make_sampler(problem: Problem, effort: Effort) -> SpaceSampler:
    """For variants whose grids are known."""
    if is_modelled(effort):
        return ModelSampler(problem, ALLOWANCES[effort.mode].min_gain)
    sizes = tidy_sizes if _is_tpe(effort) else legal_sizes
    return plain_sampler(Space.of(problem, {v: sizes(grid) for v, grid in problem.grids.items()}), effort)


def plain_sampler(space: Space, effort: Effort) -> SpaceSampler:
    return (LegalTpeSampler if _is_tpe(effort) else ShuffledSampler)(space, effort.numpy_seed)


def _is_tpe(effort: Effort) -> bool:
    return effort.mode != "exhaustive" and effort.sampler == "tpe"
