"""The search's sampler, for a study and an objective of the user's own."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from sys import maxsize

from optuna import Trial
from optuna.samplers import BaseSampler

from tuner.model.sizes import Limits, Size
from tuner.model.trial import Candidate
from tuner.search.model_sampler import ModelSampler
from tuner.search.parameters import AXES
from tuner.search.problem import Grid, Problem
from tuner.search.space import SIDE_BITS
from tuner.support.errors import TunerError


class LwsSampler(ModelSampler):
    """An Optuna sampler that offers legal local sizes, the most promising first.

    The objective takes its size from `suggest`, or asks for `lws_x`, `lws_y` and `lws_z` within any bounds.
    The study stops when the sizes run out, unless the objective has other parameters.

    Args:
        global_size: One to three extents.
        max_items: The most work items in a group: the kernel's `WORK_GROUP_SIZE`.
        max_sides: The longest side on each axis: the device's `max_work_item_sizes`.
        preferred_multiple: The kernel's `PREFERRED_WORK_GROUP_SIZE_MULTIPLE`.
        compute_units: The device's `max_compute_units`.
        pad: Also offer sizes that do not divide the global size, which the objective must then round up.
        seed: For the objective's other parameters. The choice of sizes has no randomness.
        independent_sampler: Samples those parameters in place of Optuna's TPE.

    >>> import optuna
    >>> sampler = LwsSampler((640, 480), max_items=256)
    >>> def objective(trial):
    ...     x, y = sampler.suggest(trial)
    ...     return 10 + abs(x - 32) / 32 + abs(y - 4) / 4
    >>> study = optuna.create_study(sampler=sampler)
    >>> study.optimize(objective, n_trials=40)
    >>> study.best_params
    {'lws_x': 32, 'lws_y': 4}
    """

    def __init__(
        self,
        global_size: int | Sequence[int],
        *,
        max_items: int = 256,
        max_sides: Sequence[int] | None = None,
        preferred_multiple: int = 32,
        compute_units: int = 1,
        pad: bool = False,
        seed: int = 0,
        independent_sampler: BaseSampler | None = None,
    ) -> None:
        extents = _size("global_size", global_size)
        items = _count("max_items", max_items, most=2**SIDE_BITS - 1)
        sides = (items,) * len(extents) if max_sides is None else _size("max_sides", max_sides)
        if len(sides) < len(extents):
            raise TunerError(
                f"max_sides needs a limit for each of the {len(extents)} axes, not {max_sides!r}"
            )
        multiple = _count("preferred_multiple", preferred_multiple)
        limits = Limits(
            items, sides, multiple, _count("compute_units", compute_units), "pad" if pad else "divide"
        )
        problem = Problem("own objective", {0: Grid(extents, limits)}, Candidate(None))
        super().__init__(problem, seed=seed, independent_sampler=independent_sampler)

    def suggest(self, trial: Trial) -> Size:
        """The local size for this trial, with a side for each axis of the global size."""
        columns = self.parameters.columns
        return tuple(
            trial.suggest_int(name, 1, int(columns[name].max())) for name in self.parameters.distributions
        )


def _count(name: str, value: object, most: int = maxsize) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise TunerError(f"{name} takes whole numbers from 1 to {most:,}, not {value!r}")
    return int(value)


def _size(name: str, value: int | Sequence[int]) -> Size:
    sides = tuple(value) if isinstance(value, Iterable) else (value,)
    if not 1 <= len(sides) <= len(AXES):
        raise TunerError(f"{name} takes one to three numbers, not {value!r}")
    return tuple(_count(name, side) for side in sides)
