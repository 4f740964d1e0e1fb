"""How many runs a config's output check has, by the risk that it carries."""

from tuner.measure.task import MeasureTask, Setup
from tuner.model.config import Config
from tuner.model.sizes import divides

FULL_ROUNDS = 40
"""A size that corrupts one run in nine, as has been seen on Adreno, passes this many under 1% of the time."""
PROVED_ROUNDS = 26
"""It passes this many under 5% of the time. A proof leaves no other risk than such rare faults."""
MIN_ROUNDS = 5
"""Enough to show a kernel that seldom gives the same results twice."""


def check_rounds(task: MeasureTask, setup: Setup, config: Config) -> int:
    """Fewer than in full only where nothing but the size of a proved kernel changes, in whole groups."""
    launch, grid, lws = task.launch, setup.grid, config.lws
    is_rewritten = launch.rewrite or task.kernel
    if not task.is_proved or is_rewritten or config != launch.at(lws):
        return FULL_ROUNDS
    only_divisors = grid.limits.edges == "divide"
    if config == setup.baseline:
        # That it agrees with itself is part of the case for any riskier challenger.
        only_sizes = not launch.has_variants and not setup.batch_unit
        return MIN_ROUNDS if only_divisors and only_sizes else FULL_ROUNDS
    is_whole = divides(lws, grid.global_size) if lws else only_divisors
    return PROVED_ROUNDS if is_whole else FULL_ROUNDS
