"""The first phase of a search: one sample of each config that a sampler or a rule proposes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from tuner.model.batch_modifier import BatchUnit
from tuner.model.config import Config, Variant
from tuner.model.sizes import is_legal, make_legal, size_at_shape
from tuner.search.comparison import MIN_PAIRS
from tuner.search.effort import Budget, Effort
from tuner.search.evaluator import Prefetch, Steps
from tuner.search.failures import FailureIsolation
from tuner.search.grid import Grid, legal_sizes, tidy_sizes
from tuner.search.history import History
from tuner.search.samplers.base import Sampler
from tuner.search.samplers.candidates import Candidates
from tuner.search.samplers.plain import plain_sampler
from tuner.search.samplers.pool import MODELLED_POINTS, SWEPT_POINTS, Pool
from tuner.search.samplers.sizes import SizeSampler
from tuner.search.space import Space
from tuner.search.study import Study

_BUDGET_SHARE = 0.75
"""The rest is for the halving and for the check, whose cost is unknown."""
_MODIFIERS_SHARE = 0.2
"""The most of a budget that the sizes leave to the batch modifiers."""
_TRIES_PER_SIZE = 3
"""Failed sizes do not count as timed, so this ends a search in which most of them fail."""
_PROPOSALS = 2
"""For a lone variant; several get one each. The model soon does better than later proposals."""
_SIMILAR_SHAPES = 3
"""Farther shapes say little, and each costs a launch."""
_LEADING_VARIANTS = 5
"""A new pool is drawn around so many."""
_REDRAW_EVERY = 12
"""Picks between two pools, where one cannot hold the whole space."""
_PICKS_PER_BUILD = 2
"""Where sizes need no builds of their own, so many configs may be timed for each build allowed."""
_MOST_PREFETCHED = 16
_FIRST_SCREENING = 12
"""Picks of macros before the leader is first checked. It is checked again at twice as many, and so on."""
_MODIFIER_STEPS: dict[BatchUnit, tuple[int, ...]] = {"doublings": (1, 2, 3), "groups": (1, 2, 4, 8, 16)}
"""Reasoned, not measured. Doublings go as far as ACL means its own search to. Nothing tells the batch that
groups are added to, so those steps grow."""


class Exploration:
    def __init__(
        self, space: Space, effort: Effort, budget: Budget, history: History, failures: FailureIsolation
    ) -> None:
        self._space, self._effort, self._budget = space, effort, budget
        self._history, self._failures = history, failures
        self._variants = list(space.grids)
        """Those whose sizes the sampler offers. None while there are too many variants to build."""
        self._picks = [space.baseline]
        self._build_cost_s: float | None = None
        """What an unbuilt config takes beside its first sample: to pick, read and build it."""
        self._pool: Pool | None = None
        self._drawn_at = 0
        self._has_modifiers_left = bool(space.batch_unit)
        first = self._sampler_of_sizes(space.proposals, effort) if space.grids else self._draw()
        self.study = Study(space, effort.storage, history, failures, first)

    @property
    def has_pool(self) -> bool:
        """Whether there are too many variants to build."""
        return self._pool is not None

    @property
    def lost_launches(self) -> int:
        return sum(failure.kind in ("timeout", "crash") for failure in self._history.failures.values())

    @property
    def gave_up(self) -> bool:
        return self.lost_launches >= self._effort.limits.lost_launches

    def confirmation_cost_s(self) -> float:
        """The least pairs, and one more for the two launches of the check."""
        return 2 * (MIN_PAIRS + 1) * self._history.repeat_cost_s

    def sizes(self) -> Steps[None]:
        """Of variants that are all built."""
        space = self._space
        # A budget may end a sweep long before it comes to the hints.
        hints = self._hints(space.proposals) if self._effort.mode == "exhaustive" else []
        yield from self.time([*hints, *(variant.at(None) for variant in self._variants)])
        yield from self._sample(self._effort.most_sizes(len(self._variants)))

    def more_sizes(self) -> Steps[None]:
        """The search has favoured what is now ruled out. The landscape is known, so fewer sizes do."""
        if not self.has_pool:
            yield from self._sample(self._effort.most_sizes() // (2 + len(self._failures.wrong_variants)))

    def macros(self, screen: Callable[[], Steps[list[Config]]]) -> Steps[None]:
        """Of more variants than can be built. `screen` checks leaders until one is right, and ranks them."""
        space, limits, due = self._space, self._effort.limits, _FIRST_SCREENING
        assert space.choices is not None
        similar = list(dict.fromkeys(space.similar))[:_SIMILAR_SHAPES]
        if similar and self._may_go_on():
            starters = yield from self._time_unbuilt(similar[: self._batch_size(len(similar))])
            self._picks += (timed := list(filter(None, starters)))
            self.study.add(timed)
            self.study.use(self._draw())
        most = _PICKS_PER_BUILD * limits.builds
        if not space.builds_each_size:
            most = min(most, limits.plain_sizes + limits.sizes_per_variant * len(space.choices))
        while self._builds_left > 0 and len(self._picks) < most and self._may_go_on():
            if self._is_pool_stale():
                self.study.use(self._draw())
            if not (yield from self._sample_once(most - len(self._picks))):
                break
            # Wrong variants are often the fastest, and would draw the whole search to themselves.
            is_due = len(self._picks) >= due
            if is_due or any(failure.kind == "wrong" for failure in self._history.failures.values()):
                yield from screen()
            due *= 1 + is_due
        sizes_are_cheap = not space.builds_each_size and not space.choices.global_follows_size
        if self._effort.is_modelled and sizes_are_cheap and (ranked := (yield from screen())):
            yield from self._sizes_of_leader(ranked[0])

    def neighbours(self, leader: Config, neighbours: Mapping[Config, Grid], effort: Effort) -> Steps[bool]:
        """The sizes of those variants that are new, beside the leader. False if none is, or time is up."""
        if not self._may_go_on() or not (starts := self._space.add_neighbours(neighbours)):
            return False
        self._space.grids[leader.variant] = self._space.grids[leader.variant].pinned_to(leader.lws)
        self._variants = [leader.variant, *(start.variant for start in starts)]
        self.study.use(self._sampler_of_sizes(starts, effort))
        yield Prefetch(starts)
        yield from self.time(start for start in starts if start.lws is None)
        yield from self._sample(effort.most_sizes(len(self._variants)))
        return True

    def modifiers(self, ranked: Sequence[Config]) -> Steps[None]:
        """Every value at each of the fastest, and then the best value at the next ones."""
        space, history, limits = self._space, self._history, self._effort.limits
        self._has_modifiers_left = False
        if space.neighbourhood:
            # An earlier search chose the baseline's.
            ranked = [each for each in ranked if each.variant != space.baseline.variant]
        for leader in ranked[: limits.modified_sizes]:
            # A value that failed at one size might cost a hang at each.
            lost = (*history.failures, *space.excluded)
            failed = {each.batch_modifier for each in lost if each.unmodified not in history.failures}
            values = [value for value in self._modifier_values() if value not in failed]
            yield from self.time(replace(leader, batch_modifier=value) for value in values)
            if not self._may_go_on():
                return
        ratios = {
            each: time_ns / history.times_ns[each.unmodified]
            for each, time_ns in history.times_ns.items()
            if each.batch_modifier and each != space.baseline and each.unmodified in history.times_ns
        }
        if ratios and ratios[best := min(ratios, key=ratios.__getitem__)] < 1:
            # A batch is counted in groups, so a size that lost without the value may win with it.
            others = ranked[limits.modified_sizes :][: limits.finalists]
            yield from self.time(replace(each, batch_modifier=best.batch_modifier) for each in others)

    def at_own_size(self) -> Steps[None]:
        """Times variants at the baseline's size, where a check has shown that they may win only there."""
        lws, failures = self._space.baseline.lws, self._failures
        variants = [each.config.variant for each in failures.passed if each.config.lws == lws]
        if failures.size_dependence:
            variants += self._leading_variants() if self._pool else self._variants
        yield from self.time(variant.at(lws) for variant in variants)

    def time(self, configs: Iterable[Config]) -> Steps[None]:
        """Those that are new and allowed, without asking the sampler."""
        space = self._space
        left = [
            config
            for config in dict.fromkeys(configs)
            if not self._history.has_tried(config) and config not in space.excluded
            if config.batch_modifier or space.allows(config)
        ]
        while left and self._may_go_on():
            needs_build = space.build_key(left[0]) not in self._history.builds
            if self.has_pool and needs_build and self._builds_left <= 0:
                del left[0]
                continue
            count = self._batch_size(len(left))
            batch, left = left[:count], left[count:]
            self.study.add(filter(None, (yield from self._time_batch(batch))))

    def _sample(self, sizes: int) -> Steps[None]:
        """Times up to that many new sizes. Within reason, failed ones do not count."""
        timed = tried = 0
        while timed < sizes and tried < sizes * _TRIES_PER_SIZE and self._may_go_on():
            if self._space.builds_each_size and self._builds_left <= 0:
                break
            if not (picks := (yield from self._sample_once(sizes - timed))):
                break
            tried += len(picks)
            timed += sum(pick in self._history.times_ns for pick in picks)

    def _sample_once(self, most: int) -> Steps[list[Config]]:
        """Asks the study for a batch, times it and tells the study. Empty if the sampler is done."""
        if not (wanted := min(most, self.study.next_batch_size())):
            return []
        picks = self.study.ask(self._batch_size(wanted))
        self.study.tell(picks, (yield from self._time_batch(picks)))
        self._picks += picks
        return picks

    def _time_batch(self, configs: Sequence[Config]) -> Steps[Sequence[Config | None]]:
        """Returns what was timed for each."""
        if self._variants or configs[0].batch_modifier:
            yield Prefetch(configs)
            yield from self._history.time(*configs)
            timed: Sequence[Config | None] = configs
        else:
            timed = yield from self._time_unbuilt(configs)
        for config in filter(None, timed):
            self._failures.note_if_unbuildable(config)
        return timed

    def _time_unbuilt(self, configs: Sequence[Config]) -> Steps[list[Config | None]]:
        """One at a time, since each kernel's own limits may put another size in its place."""
        history, timed = self._history, list[Config | None]()
        began_s, builds = self._budget.spent_s, len(history.builds)
        yield Prefetch([each for each in configs if self._space.allows(each)])
        for config in configs:
            has_time = not timed or self._may_go_on(is_built=True)
            fitted = (yield from self._space.fit(config)) if has_time else None
            timed.append(None if fitted in self._space.excluded else fitted)
            if timed[-1] and not history.has_tried(timed[-1]):
                yield from history.time(timed[-1])
        if configs and (self._build_cost_s is None or len(history.builds) > builds):
            each_s = (self._budget.spent_s - began_s) / len(configs)
            self._build_cost_s = max(0.0, each_s - history.first_cost_s)
        return timed

    def _sizes_of_leader(self, leader: Config) -> Steps[None]:
        """Its other sizes need no build, and the model of sizes knows the device."""
        self._build_cost_s = None
        if self._failures.size_dependence or not self._may_go_on():
            return
        if (grid := (yield from self._space.add_built(leader.variant))) and grid.has_choice:
            self._variants = [leader.variant]
            self.study.use(self._sampler_of_sizes([leader], self._effort))
            yield from self.time([leader.variant.at(None)])
            yield from self._sample(self._effort.most_sizes())
            self._variants = []

    def _sampler_of_sizes(self, proposals: Sequence[Config], effort: Effort) -> Sampler:
        space, variants = self._space, self._variants
        if effort.is_modelled:
            hints = self._hints(proposals)
            return SizeSampler(space, variants, hints, effort.limits.min_gain, effort.samples_per_trip)
        sizes = tidy_sizes if effort.is_tpe else legal_sizes
        return plain_sampler(
            Candidates.of(space, {each: sizes(space.grids[each]) for each in variants}), effort
        )

    def _hints(self, proposals: Sequence[Config]) -> list[Config]:
        """Legal forms of the nearest shapes' winners, then each variant's pin or first proposals."""
        grids, found = {variant: self._space.grids[variant] for variant in self._variants}, []
        for winner in self._space.similar:
            lws, grid = winner.lws, grids.get(winner.variant)
            if lws and grid and grid.has_choice and len(lws) == len(grid.global_size):
                carried = size_at_shape(lws, grid.global_size, grid.limits)
                found += [winner.variant.at(carried)] if carried else []
        found = list(dict.fromkeys(found))[:_SIMILAR_SHAPES]
        for variant, grid in grids.items():
            sizes = [each.lws for each in proposals if each.variant == variant and each.lws]
            for lws in sizes[: _PROPOSALS if len(grids) == 1 else 1] if grid.has_choice else grid.sizes or ():
                fits = not grid.has_choice or is_legal(lws, grid.global_size, grid.limits)
                found.append(variant.at(lws if fits else make_legal(lws, grid.global_size, grid.limits)))
        return list(dict.fromkeys(found))

    def _draw(self) -> Sampler:
        """A sampler for a new pool of macros, around the variants that lead."""
        space, effort, grid = self._space, self._effort, self._grid_of_macros()
        if self._pool is None or self._pool.grid != grid:
            most = SWEPT_POINTS if effort.mode == "exhaustive" else MODELLED_POINTS
            self._pool = Pool(space, grid, most, effort.numpy_seed)
        kept = [*self._picks, *self._history.times_ns, *space.excluded]
        candidates = self._pool.draw(kept, self._leading_variants() or [space.baseline.variant])
        self._drawn_at = len(self._picks)
        if not effort.is_modelled:
            return plain_sampler(candidates, effort)
        # SciPy's optimiser is slow to import, and few launches have so many macros.
        from tuner.search.samplers.macros import MacroSampler

        return MacroSampler(candidates, grid, effort.numpy_seed)

    def _is_pool_stale(self) -> bool:
        assert self._pool is not None
        if self._pool.grid != self._grid_of_macros():
            return True
        is_old = self._effort.is_modelled and len(self._picks) >= self._drawn_at + _REDRAW_EVERY
        return not self._pool.is_whole and (is_old or not self.study.next_batch_size())

    def _grid_of_macros(self) -> Grid:
        space = self._space
        grid = space.safety.safe_part(space.grid, space.baseline.macros)
        return grid.pinned_to(space.baseline.lws) if self._failures.size_dependence else grid

    def _leading_variants(self) -> list[Variant]:
        return list(dict.fromkeys(each.variant for each in self._history.fastest_first()))[:_LEADING_VARIANTS]

    def _modifier_values(self) -> list[int]:
        unit = self._space.batch_unit
        return [sign * step for step in (_MODIFIER_STEPS[unit] if unit else ()) for sign in (1, -1)]

    @property
    def _builds_left(self) -> int:
        return self._effort.limits.builds - len(self._history.builds)

    def _batch_size(self, wanted: int) -> int:
        history, budget = self._history, self._budget
        if not self._variants:
            count = max(1, min(wanted, self._builds_left, _MOST_PREFETCHED))
            # Until one config has been timed, nothing says what a build costs.
            build_s = budget.total_s if self._build_cost_s is None else self._build_cost_s
            while count > 1 and not budget.has_room(count * build_s + self._cost_s(count), _BUDGET_SHARE):
                count //= 2
            return count
        # Until a second config has run, or once one has failed, any result may change what is safe.
        if wanted <= 1 or history.failures or len(history.times_ns) == 1:
            return 1
        count = min(wanted, history.room_in_block, self._effort.limits.lost_launches)
        return count if budget.has_room_for_batch(self._cost_s(count), _BUDGET_SHARE) else 1

    def _may_go_on(self, *, is_built: bool = False) -> bool:
        cost_s = self._cost_s(1) + (0 if is_built else self._build_cost_s or 0)
        return not self.gave_up and self._budget.allows(cost_s, _BUDGET_SHARE)

    def _cost_s(self, sizes: int) -> float:
        return sizes * self._history.first_cost_s + self.confirmation_cost_s() + self._modifiers_cost_s()

    def _modifiers_cost_s(self) -> float:
        """To try them and confirm one. Nothing, if the budget is too short for one size's values."""
        if not self._has_modifiers_left:
            return 0.0
        values, limits = len(self._modifier_values()), self._effort.limits
        least_s, wanted_s = (
            count * self._history.repeat_cost_s + self.confirmation_cost_s()
            for count in (values, values * limits.modified_sizes + limits.finalists)
        )
        most_s = _MODIFIERS_SHARE * self._budget.total_s
        return min(wanted_s, most_s) if least_s <= most_s else 0.0
