"""What the trials of a study say about each row of a space. The samplers know nothing else."""

from math import isfinite
from statistics import median_low

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tuner.model.trial import FailureKind
from tuner.search.corrected_samples import ASSUMED_NOISE
from tuner.search.findings import FINDINGS, NO_NEWS, Findings
from tuner.search.parameters import AXES, Parameters
from tuner.search.space import Floats, Mask, Space
from tuner.support.errors import TunerError

_LEFT_OUT = IntDistribution(1, 1)
"""The bounds of a side that an objective never asks for."""


class History:
    """The finished trials, taken in the order of their numbers. Each is read once, however often asked."""

    def __init__(self, space: Space, parameters: Parameters) -> None:
        self._space, self._parameters = space, parameters
        self.revision = 0
        """Changes whenever a finished trial is read or forgotten."""
        self._forget("")

    def _forget(self, study_name: str) -> None:
        self.revision += 1
        self.untried: Mask = np.ones(len(self._space), dtype=np.bool_)
        """Neither in a finished trial nor ruled out."""
        self.may_win: Mask = self.untried.copy()
        """Neither failed nor ruled out."""
        self.costs: dict[int, float] = {}
        """By row, in the order first timed. Lower is better, whatever the study's direction."""
        self.noise = ASSUMED_NOISE
        """The relative spread of one sample, as last reported."""
        self.seen: dict[int, None] = {}
        """The rows that were timed or failed, in that order."""
        self.failures: dict[int, FailureKind] = {}
        self.in_bounds: dict[str, Mask] = {}
        """For each parameter, the rows that some trial's bounds for it have let in."""
        self.unfinished: list[FrozenTrial] = []
        self._ruled_out: Mask = ~self.untried
        self._repeats: dict[int, list[float]] = {}
        self._study_name = study_name
        self._read = 0
        """How many trials lead up to and include `_last`."""
        self._last: FrozenTrial | None = None
        self._passed_over: list[int] = []
        """The places of those among them that had not finished."""

    def catch_up(self, study: Study) -> None:
        if len(study.directions) > 1:
            raise TunerError("the sampler of local sizes needs a study with one objective")
        trials = study.get_trials(deepcopy=False)
        if not self._leads_to(study.study_name, trials):
            self._forget(study.study_name)
        sign = -1 if study.directions[0] == StudyDirection.MAXIMIZE else 1
        for place in range(self._read, len(trials)):
            if trials[place].state.is_finished():
                self._add(trials[place], sign)
                self._passed_over += range(self._read, place)
                self._read, self._last = place + 1, trials[place]
        self.unfinished = [trials[place] for place in self._passed_over] + trials[self._read :]

    def times(self) -> Floats:
        """`costs` as positive numbers whose ratios mean something, as those of times do."""
        costs = np.fromiter(self.costs.values(), dtype=np.float64)
        least, most = costs.min(), costs.max()
        if least > 0:
            return costs
        if most < 0:
            # A rate that is being maximised.
            return -1 / costs
        # Ratios mean nothing on a scale that includes zero, so the worst is taken to be twice as slow.
        times: Floats = 1 + (costs - least) / (most - least or 1)
        return times

    def bounds_with(self, trial: FrozenTrial, state: TrialState) -> dict[str, Mask]:
        """`in_bounds`, widened by this trial's."""
        parameters = self._parameters
        if all(self.in_bounds.get(name) is parameters.every_row for name in parameters.distributions):
            return self.in_bounds
        in_bounds = dict(self.in_bounds)
        for name, distribution in self._bounds_of(trial, state).items():
            within = parameters.within(name, distribution)
            known = in_bounds.get(name, within)
            in_bounds[name] = within if known is within else known | within
        return in_bounds

    def _bounds_of(self, trial: FrozenTrial, state: TrialState) -> dict[str, BaseDistribution]:
        """In the order in which the objective asked."""
        if trial.params.keys().isdisjoint(AXES):
            return {}
        bounds = {name: one for name, one in trial.distributions.items() if name in self._parameters.columns}
        if state == TrialState.COMPLETE and not self._parameters.are_whole(bounds):
            bounds |= {name: _LEFT_OUT for name in AXES if name not in bounds}
        return bounds

    def _leads_to(self, study_name: str, trials: list[FrozenTrial]) -> bool:
        """Whether reading on gives what reading these trials from the start would."""
        if study_name != self._study_name or len(trials) < self._read:
            return False
        if self._read and (last := trials[self._read - 1]) is not self._last and last != self._last:
            return False
        return not any(trials[place].state.is_finished() for place in self._passed_over)

    def _add(self, trial: FrozenTrial, sign: int) -> None:
        self.revision += 1
        findings = Findings.from_json(trial.user_attrs[FINDINGS]) if FINDINGS in trial.user_attrs else NO_NEWS
        self.noise = findings.noise or self.noise
        self.in_bounds = self.bounds_with(trial, trial.state)
        value = trial.value if trial.state == TrialState.COMPLETE else None
        if (row := self._parameters.row_of(trial.params)) is not None:
            if not self.untried[row] and not self._space.choices:
                self._close_dead_ends(trial)
            if value is not None and isfinite(value):
                self._time(row, [*self._repeats.get(row, ()), sign * value])
                if self.failures.pop(row, None):
                    self.may_win[row] = not self._ruled_out[row]
            elif row not in self.costs:
                # With no word of the cause, it counts as the mildest of failures.
                self._fail(row, "refused")
        is_cut_short = value is None and not self._parameters.are_whole(trial.params)
        if is_cut_short and not trial.params.keys().isdisjoint(AXES):
            self.untried &= ~self._parameters.matching(trial.params)
        self._take_in(findings, sign)

    def _close_dead_ends(self, repeat: FrozenTrial) -> None:
        """Where one side's bounds follow from another side, rows that seem in bounds may be out of reach."""
        earlier: dict[str, int] = {}
        for name, distribution in self._bounds_of(repeat, repeat.state).items():
            if earlier and not (within := self._parameters.within(name, distribution)).all():
                self.untried &= within | ~self._parameters.matching(earlier)
            earlier[name] = repeat.params.get(name, 1)

    def _take_in(self, findings: Findings, sign: int) -> None:
        for candidate, value in findings.corrected.items():
            if (row := self._space.find(candidate)) is not None:
                self._time(row, [sign * value])
        for candidate, kind in findings.failed.items():
            if (row := self._space.find(candidate)) is not None:
                self._fail(row, kind)
        if findings.ruled_out_variant is not None:
            self._rule_out(self._space.variants == findings.ruled_out_variant)
        if findings.whole_groups_only:
            self._rule_out(self._space.overhanging)

    def _time(self, row: int, costs: list[float]) -> None:
        self._repeats[row], self.costs[row] = costs, median_low(costs)
        self.untried[row], self.seen[row] = False, None

    def _fail(self, row: int, kind: FailureKind) -> None:
        self.untried[row] = self.may_win[row] = False
        self.failures[row], self.seen[row] = kind, None

    def _rule_out(self, rows: Mask) -> None:
        self._ruled_out |= rows
        self.untried &= ~rows
        self.may_win &= ~rows
