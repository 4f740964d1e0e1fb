"""The search's sampler of sizes, for a study and an objective of the user's own."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import isfinite
from numbers import Integral
from statistics import median_low
from sys import maxsize
from threading import RLock
from typing import Any
from zlib import crc32

import numpy as np
from optuna import Study, Trial, TrialPruned
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tuner.model.config import Config, Variant
from tuner.model.sizes import Limits, Size
from tuner.search.grid import Floats, Grid, Mask
from tuner.search.samplers.base import Observations
from tuner.search.samplers.candidates import AXES, SIDE_BITS
from tuner.search.samplers.sizes import SizeSampler
from tuner.search.space import Space
from tuner.support.errors import TunerError

_LEFT_OUT = IntDistribution(1, 1)
"""The bounds of a side that an objective never asks for."""


class LwsSampler(BaseSampler):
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
        grid = Grid(extents, limits)
        self._sizes = SizeSampler(Space("own objective", Config(None), grid, {Variant(): grid}), [Variant()])
        self._columns = dict(zip(AXES, self._sizes.candidates.sides.T, strict=True))
        self._axes = AXES[: len(extents)]
        self._seed, self._independent_sampler = seed, independent_sampler
        self._picks: dict[tuple[str, int], int] = {}
        """By study and trial, the rows whose sides may not all have reached the study yet."""
        self._masks: dict[tuple[str, BaseDistribution], Mask] = {}
        self._lock = RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=RLock())

    def suggest(self, trial: Trial) -> Size:
        """The local size for this trial, with a side for each axis of the global size."""
        return tuple(trial.suggest_int(name, 1, int(self._columns[name].max())) for name in self._axes)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Optuna drops a relative sample that misses the objective's bounds, without telling the sampler."""
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if param_name in AXES:
            with self._lock:
                row = self._row_for(study, trial, param_name, param_distribution)
            if row is not None:
                return self._columns[param_name].item(row)
        # Seeded anew for each draw, so that no state lies outside the study.
        seed = crc32(f"{self._seed} {trial.number} {param_name}".encode())
        sampler = self._independent_sampler or TPESampler(seed=seed)
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if self._independent_sampler:
            self._independent_sampler.before_trial(study, trial)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if self._independent_sampler:
            self._independent_sampler.after_trial(study, trial, state, values)
        with self._lock:
            self._picks.pop((study.study_name, trial.number), None)
            if self._is_last(study, trial, state):
                # Under ask and tell there is no loop to stop, and Optuna has no way to ask if there is one.
                with suppress(RuntimeError):
                    study.stop()

    def reseed_rng(self) -> None:
        if self._independent_sampler:
            self._independent_sampler.reseed_rng()

    def _row_for(self, study: Study, trial: FrozenTrial, name: str, bounds: BaseDistribution) -> int | None:
        """A row that fits the bounds and the trial's other sides; None if no legal size has those sides."""
        key, within = (study.study_name, trial.number), self._within(name, bounds)
        if (row := self._picks.get(key)) is not None and (within & self._matching(trial.params))[row]:
            return row
        # The sides that `enqueue_trial` fixed are not yet among the parameters if they are asked for later.
        given = {**trial.system_attrs.get("fixed_params", {}), **trial.params}
        if not within.any():
            raise TunerError(f"no legal local size has a {name} within {bounds}")
        if not (agreeing := self._matching(given)).any():
            return None
        if not (fitting := agreeing & within).any():
            raise TrialPruned(f"no legal local size has {given} and a {name} within {bounds}")
        seen, reachable = self._observe(study, trial.number)
        to_come = [rows for other, rows in reachable.items() if other != name and other not in given]
        if (likely := np.logical_and.reduce([fitting, *to_come])).any():
            fitting = likely
        self._sizes.seen, among = seen, seen.untried & fitting
        self._picks[key] = row = self._sizes.pick(among) if among.any() else _fastest(seen, fitting)
        return row

    def _is_last(self, study: Study, trial: FrozenTrial, state: TrialState) -> bool:
        """Whether the sizes have run out, and the study has nothing else to vary and nothing in its queue."""
        if not trial.params or trial.params.keys() - set(AXES):
            return False
        seen, reachable = self._observe(study)
        self._widen(reachable, self._bounds_of(trial, state))
        is_used_up = not np.logical_and.reduce([seen.untried, *reachable.values()]).any()
        return is_used_up and not study.get_trials(deepcopy=False, states=[TrialState.WAITING])

    def _observe(self, study: Study, asking: int | None = None) -> tuple[Observations, dict[str, Mask]]:
        """What the trials say of each row, and for each side the rows that some trial's bounds let in."""
        if len(study.directions) > 1:
            raise TunerError("the sampler of local sizes needs a study with one objective")
        seen, trials = Observations(len(self._sizes.candidates)), study.get_trials(deepcopy=False)
        reachable: dict[str, Mask] = {}
        values: dict[int, list[float]] = {}
        for trial in (each for each in trials if each.state.is_finished()):
            self._widen(reachable, bounds := self._bounds_of(trial, trial.state))
            row = self._row_of(trial.params)
            if row is not None and not seen.untried[row]:
                self._close_dead_ends(seen, trial, bounds)
            if row is not None and trial.state == TrialState.COMPLETE and isfinite(trial.values[0]):
                values.setdefault(row, []).append(trial.values[0])
            elif bounds and not self._is_whole(trial.params) and trial.state != TrialState.COMPLETE:
                seen.untried &= ~self._matching(trial.params)
            if row is not None:
                seen.untried[row] = False
                if row not in values:
                    # With no word of the cause, it counts as the mildest of failures.
                    seen.add_failure(row, "refused")
        sign = -1 if study.directions[0] == StudyDirection.MAXIMIZE else 1
        costs = np.array([median_low(sign * value for value in each) for each in values.values()])
        for row, time in zip(values, _as_times(costs).tolist() if values else (), strict=True):
            seen.add_time(row, time)
            seen.failures.pop(row, None)
            seen.may_win[row] = True
        for trial in (each for each in trials if not each.state.is_finished() and each.number != asking):
            row = self._picks.get((study.study_name, trial.number))
            if row is None or self._is_whole(trial.params):
                row = self._row_of(trial.params)
            if row is not None:
                seen.untried[row] = False
        return seen, reachable

    def _close_dead_ends(
        self, seen: Observations, repeat: FrozenTrial, bounds: Mapping[str, BaseDistribution]
    ) -> None:
        """Where one side's bounds follow from another side, rows that seem in bounds may be out of reach."""
        earlier: dict[str, int] = {}
        for name, distribution in bounds.items():
            if earlier:
                seen.untried &= self._within(name, distribution) | ~self._matching(earlier)
            earlier[name] = repeat.params.get(name, 1)

    def _bounds_of(self, trial: FrozenTrial, state: TrialState) -> dict[str, BaseDistribution]:
        """Of its sides, in the order in which the objective asked."""
        bounds = {name: each for name, each in trial.distributions.items() if name in AXES}
        if bounds and state == TrialState.COMPLETE and not self._is_whole(bounds):
            bounds |= {name: _LEFT_OUT for name in AXES if name not in bounds}
        return bounds

    def _widen(self, reachable: dict[str, Mask], bounds: Mapping[str, BaseDistribution]) -> None:
        for name, distribution in bounds.items():
            within = self._within(name, distribution)
            reachable[name] = reachable.get(name, within) | within

    def _row_of(self, params: Mapping[str, Any]) -> int | None:
        """None for a size that is not on offer, or for no size. A side that is left out is 1."""
        if params.keys().isdisjoint(AXES):
            return None
        return self._sizes.candidates.row_at(0, tuple(params.get(name, 1) for name in AXES))

    def _is_whole(self, params: Mapping[str, Any]) -> bool:
        return params.keys() >= set(self._axes)

    def _matching(self, params: Mapping[str, Any]) -> Mask:
        rows = np.ones(len(self._sizes.candidates), np.bool_)
        for name in params.keys() & set(AXES):
            rows &= self._columns[name] == params[name]
        return rows

    def _within(self, name: str, bounds: BaseDistribution) -> Mask:
        """The rows whose side the distribution can give."""
        if (name, bounds) not in self._masks:
            sides = self._columns[name]
            if isinstance(bounds, CategoricalDistribution):
                rows = np.isin(sides, [side for side in np.unique(sides) if side in bounds.choices])
            else:
                assert isinstance(bounds, IntDistribution | FloatDistribution)
                rows = (bounds.low <= sides) & (sides <= bounds.high)
                rows &= (sides - bounds.low) % bounds.step == 0 if bounds.step else True
            self._masks[name, bounds] = rows
        return self._masks[name, bounds]


def _as_times(costs: Floats) -> Floats:
    """As positive numbers whose ratios mean something, as those of times do."""
    least, most = costs.min(), costs.max()
    if least > 0:
        return costs
    if most < 0:
        # A rate that is being maximised.
        return -1 / costs
    # Ratios mean nothing on a scale that includes zero, so the worst is taken to be twice as slow.
    return np.asarray(1 + (costs - least) / (most - least or 1))


def _fastest(seen: Observations, among: Mask) -> int:
    """The row to repeat when all have been tried. Failing a timed one, any that has not failed will do."""
    untimed = int(np.argmax(among * (1 + seen.may_win)))
    return min((row for row in seen.times if among[row]), key=seen.times.__getitem__, default=untimed)


def _count(name: str, value: object, most: int = maxsize) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise TunerError(f"{name} takes whole numbers from 1 to {most:,}, not {value!r}")
    return int(value)


def _size(name: str, value: int | Sequence[int]) -> Size:
    sides = tuple(value) if isinstance(value, Iterable) else (value,)
    if not 1 <= len(sides) <= len(AXES):
        raise TunerError(f"{name} takes one to three numbers, not {value!r}")
    return tuple(_count(name, side) for side in sides)
