"""The sizes that each variant may be tried at: legal for its kernel, cleared, and within the restrictions."""

from dataclasses import replace

import numpy as np

from tuner.measure.client import WorkerTimer
from tuner.model.launch import Launch
from tuner.model.options import with_macros
from tuner.model.sizes import divides, is_legal
from tuner.model.trial import Candidate, Failure
from tuner.search.budget import Budget
from tuner.search.problem import Grid
from tuner.search.space import nearest_size, sizes_within
from tuner.tuning.clearance import Clearance

FEW_VARIANTS = 8
"""So many are all timed, and the model of sizes serves them better than that of macros."""
_BUILDING_SHARE = 1 / 3
"""Of the budget. After it, variants are built only if the search comes to them."""


class Grids:
    """The search's `Unbuilt`. A variant is built and read only when something is asked about it."""

    def __init__(self, clearance: Clearance, timer: WorkerTimer, *, every_size: bool) -> None:
        """Without `every_size`, restrictions are held against the tidy sizes, if enough of those pass."""
        self._clearance, self._launch, self._timer = clearance, clearance.launch, timer
        self._every_size = every_size

    @property
    def are_many(self) -> bool:
        """Whether the variants must be left unbuilt. A grid also has just one global size."""
        choices = self._launch.choices
        if choices is None:
            return False
        return choices.global_follows_size or len(choices) > (1 if choices.local_macros else FEW_VARIANTS)

    def first(self) -> Grid:
        """The baseline's, before restrictions."""
        return self._clearance.restrict(self._timer.setup.grid, 0)

    def all(self, budget_s: float | None) -> dict[int, Grid]:
        """Those that have some size, with their own limits for as long as there is time to build them."""
        launch, budget = self._launch, Budget(budget_s)
        grids = {0: self._narrowed(self._timer.setup.grid, 0)}
        # A required size may follow the macros, so only the built kernel tells.
        is_required = self._timer.setup.grid.limits.required is not None
        for variant in range(1, len(launch.variants)):
            grid = self._narrowed(self._assumed(variant), variant)
            if is_required or grid.sizes != () or grid.default_allowed:
                grids[variant] = grid
        others = [] if launch.local_macros else list(grids)[1:]
        if budget_s is None:
            self._timer.expect([Candidate(launch.baseline, variant) for variant in others])
        for variant in others:
            if budget.has_room(0, _BUILDING_SHARE):
                # One that does not build stays, so that its failure becomes a trial.
                grids[variant] = self.grid(variant) or grids[variant]
        return grids

    def grid(self, variant: int) -> Grid | None:
        own = self._own(Candidate(self._launch.baseline, variant))
        return own and self._narrowed(own, variant)

    def allows(self, candidate: Candidate) -> bool:
        if not self._launch.allows(candidate):
            return False
        assumed = replace(
            self._assumed(candidate.variant), global_size=self._launch.global_size_for(candidate)
        )
        return self._fits(candidate, replace(assumed, limits=replace(assumed.limits, required=None)))

    def fit(self, candidate: Candidate) -> Candidate | None:
        launch, variant = self._launch, candidate.variant
        own = self._own(candidate) if launch.allows(candidate) else self._assumed(variant)
        # A build that failed is reported when the candidate is timed.
        if own is None or (launch.allows(candidate) and self._fits(candidate, own)):
            return candidate
        grid = self._narrowed(own, variant)
        sizes = sizes_within(grid)
        wanted = candidate.lws or (1,) * len(own.global_size)
        stand_in = Candidate(nearest_size(wanted, sizes) if len(sizes) else None, variant)
        own = replace(own, global_size=launch.global_size_for(stand_in))
        return stand_in if launch.allows(stand_in) and self._fits(stand_in, own) else None

    def _fits(self, candidate: Candidate, own: Grid) -> bool:
        launch, lws = self._launch, candidate.lws
        is_whole = lws is not None and divides(lws, own.global_size)
        # Reading the kernel could tell nothing against these.
        is_cleared = (lws == launch.baseline and (is_whole or lws is None)) or (
            launch.is_vouched and is_whole
        )
        grid = own if is_cleared else self._clearance.restrict(own, candidate.variant)
        if lws is None:
            return grid.default_allowed and grid.limits.required is None
        return is_legal(lws, grid.global_size, grid.limits) and (grid.sizes is None or lws in grid.sizes)

    def _assumed(self, variant: int) -> Grid:
        chosen = self._launch.variants[variant]
        return replace(
            self._timer.setup.grid, global_size=chosen.global_size, label=with_macros("", chosen.macros)
        )

    def _own(self, candidate: Candidate) -> Grid | None:
        if self._launch.local_macros:
            # Its limits hold for one size only, and the timer will test them.
            return replace(
                self._assumed(candidate.variant), global_size=self._launch.global_size_for(candidate)
            )
        grid = self._timer.grid_for(candidate)
        return None if isinstance(grid, Failure) else grid

    def _narrowed(self, own: Grid, variant: int) -> Grid:
        cleared = self._clearance.restrict(own, variant)
        return within_restrictions(self._launch, cleared, variant, every_size=self._every_size)


def within_restrictions(launch: Launch, grid: Grid, variant: int, *, every_size: bool = False) -> Grid:
    """Only the sizes that the owner allows."""
    choices = launch.choices
    if not choices or not choices.restricts_size:
        return grid
    if grid.sizes is None:
        grid = replace(grid, sizes=choices.local_sizes)
    sizes = sizes_within(
        grid, lambda sides: choices.admit(np.array([variant]), sides)[0], every_size=every_size
    )
    listed = tuple(map(tuple, sizes[:, : choices.axes].tolist()))
    if variant == 0 and launch.baseline and launch.baseline not in listed:
        listed = (*listed, launch.baseline)
    return replace(grid, sizes=listed, default_allowed=False)
