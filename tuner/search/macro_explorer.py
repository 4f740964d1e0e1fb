"""The first stage of a search over more variants than can be built."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tuner.model.trial import Candidate
from tuner.search.allowances import ALLOWANCES, is_modelled, make_sampler, plain_sampler
from tuner.search.budget import Budget
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.explorer import BUDGET_SHARE, TRIES_PER_SIZE, Explorer
from tuner.search.macro_sampler import MacroSampler
from tuner.search.pool import MODELLED_POINTS, SWEPT_POINTS, Pool
from tuner.search.problem import Effort, Problem, Timer
from tuner.search.sampler import SpaceSampler

_LEADERS = 5
"""The variants around which a new pool is drawn."""
_REDRAW_EVERY = 12
"""Points between two pools, where one cannot hold the whole space."""
_POINTS_PER_BUILD = 2
"""Where sizes need no builds of their own, so many points may be timed for each build allowed."""
_MOST_AHEAD = 16
_BORROWED = 3
_FIRST_SCREENING = 12
"""Points before the leader is first checked. It is checked again whenever their count has doubled."""


class MacroExplorer(Explorer):
    """Samplers know only the study, so one can take over from another at any trial."""

    def __init__(
        self, problem: Problem, effort: Effort, timer: Timer, samples: CorrectedSamples, budget: Budget
    ) -> None:
        assert problem.choices and problem.unbuilt
        self._choices, self._unbuilt = problem.choices, problem.unbuilt
        self._problem, self._effort, self._grid = problem, effort, problem.grids[0]
        self._pool = self._new_pool()
        self._picked = [problem.baseline]
        self._keeps_own_size = False
        self._drawn_at = 0
        self._build_cost_s: float | None = None
        """What a point takes beside its first sample: to pick, read and build it."""
        super().__init__(
            problem, effort, timer, samples, budget, self._sampler_around([problem.baseline.variant])
        )

    def begin(self) -> None:
        self.study.add([self._problem.baseline])
        self.study.add_earlier_failures(dict.fromkeys(self._problem.excluded, "crash"))
        borrowed = list(dict.fromkeys(each.winner for each in self._problem.neighbours))[:_BORROWED]
        fitted = (self._unbuilt.fit(each) for each in borrowed if self._may_go_on())
        if starters := self.time_outright(filter(None, fitted)):
            self._picked += starters
            self._redraw()

    def explore(self, screen: Callable[[], list[Candidate]]) -> None:
        allowance = ALLOWANCES[self._effort.mode]
        most = min(_POINTS_PER_BUILD * allowance.builds, self._points_for_all_variants())
        due = _FIRST_SCREENING
        while self._builds_left > 0 and len(self._picked) < most and self._may_go_on():
            is_stale = is_modelled(self._effort) and len(self._picked) >= self._drawn_at + _REDRAW_EVERY
            if not self._pool.is_whole and (is_stale or not self.study.has_next()):
                self._redraw()
            if not self.study.has_next():
                break
            self.study.try_next(self._batch(most - len(self._picked)), self._time)
            # Wrong variants are often the fastest, and would draw the whole search to themselves.
            is_due = len(self._picked) >= due
            if is_due or any(failure.kind == "wrong" for failure in self._samples.failures.values()):
                screen()
            due *= 1 + is_due
        sizes_are_cheap = not self._problem.builds_each_size and not self._choices.global_follows_size
        if (
            is_modelled(self._effort)
            and sizes_are_cheap
            and (ranked := screen())
            and not self._keeps_own_size
        ):
            self._refine(ranked[0])

    def explore_again(self, ruled_out: int) -> None:
        """The builds are spent, and the leaders that were found wrong have been steered around."""

    def keep_own_size(self) -> None:
        lws = self._problem.baseline.lws
        self._keeps_own_size, self._grid = True, self._grid.pinned_to(lws)
        self._pool = self._new_pool()
        leaders = (Candidate(lws, variant) for variant in self._leaders())
        self._picked += self.time_outright(filter(self.offers, leaders))
        self._redraw()

    def offers(self, candidate: Candidate) -> bool:
        if not self._unbuilt.allows(candidate):
            return False
        if self._problem.builds_each_size:
            return self._builds_left > 0 or self._samples.has_tried(candidate)
        return self._unbuilt.fit(candidate) == candidate

    def _points_for_all_variants(self) -> int:
        allowance = ALLOWANCES[self._effort.mode]
        if self._problem.builds_each_size:
            return TRIES_PER_SIZE * allowance.builds
        return allowance.plain_sizes + allowance.sizes_per_variant * len(self._choices)

    def _new_pool(self) -> Pool:
        most = SWEPT_POINTS if self._effort.mode == "exhaustive" else MODELLED_POINTS
        return Pool(self._choices, self._grid, most, self._effort.numpy_seed)

    def _leaders(self) -> list[int]:
        ranked = sorted(self._samples.times_ns, key=self._samples.times_ns.__getitem__)
        return list(dict.fromkeys(each.variant for each in ranked))[:_LEADERS]

    def _sampler_around(self, leaders: Sequence[int]) -> SpaceSampler:
        space = self._pool.draw([*self._picked, *self._problem.excluded], leaders)
        self._drawn_at = len(self._picked)
        if not is_modelled(self._effort):
            return plain_sampler(space, self._effort)
        each_size = self._problem.builds_each_size
        return MacroSampler(space, self._grid, self._effort.numpy_seed, builds_each_size=each_size)

    def _redraw(self) -> None:
        self.study.hand_over(self._sampler_around(self._leaders()))

    def _batch(self, most: int) -> int:
        count = max(1, min(self.study.picks_ahead(), most, self._builds_left, _MOST_AHEAD))
        # Until one point has been timed, nothing says what a build costs.
        build_s = self._budget.total_s if self._build_cost_s is None else self._build_cost_s
        while count > 1 and not self._budget.has_room(count * build_s + self._cost_s(count), BUDGET_SHARE):
            count //= 2
        return count

    def _time(self, picks: Sequence[Candidate]) -> Iterator[Candidate | None]:
        began_s, built = self._budget.spent_s, self._timer.builds
        self._timer.expect(picks)
        for done, pick in enumerate(picks):
            fitted = self._unbuilt.fit(pick) if not done or self._may_go_on(is_built=True) else None
            if fitted in self._problem.excluded:
                fitted = None
            if fitted and not self._samples.has_tried(fitted):
                self._samples.time(fitted)
                self._count_failures([fitted])
            self._picked.append(pick)
            yield fitted
        if self._build_cost_s is None or self._timer.builds > built:
            each_s = (self._budget.spent_s - began_s) / len(picks)
            self._build_cost_s = max(0.0, each_s - self._samples.first_cost_s)

    def _may_go_on(self, *, is_built: bool = False) -> bool:
        cost_s = self._cost_s(1) + (0 if is_built else self._build_cost_s or 0)
        return not self.gave_up and self._budget.allows(cost_s, BUDGET_SHARE)

    def _refine(self, leader: Candidate) -> None:
        """The leading variant's other sizes need no build, and the model of sizes knows the device."""
        self._build_cost_s, variant = None, leader.variant
        if not self._may_go_on() or (grid := self._unbuilt.grid(variant)) is None or not grid.has_choice:
            return
        problem = replace(self._problem, grids={variant: grid}, proposals=(leader,), unbuilt=None)
        self.study.hand_over(make_sampler(problem, self._effort))
        self.time_outright([Candidate(None, variant)] * problem.offers_default(variant))
        self._explore(self._sizes)
