"""The space of a launch's own kernel: its sizes and its owner's macros."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tuner.measure.evaluator import DeviceEvaluator
from tuner.model.config import Config, Variant
from tuner.model.launch import Launch
from tuner.model.target import Target
from tuner.model.trial import Failure
from tuner.search import Budget, Space
from tuner.search.grid import Grid
from tuner.table import Entry
from tuner.tuning.safety import SizeSafety
from tuner.tuning.suggesting import proposals_within, subject_of

FEW_VARIANTS = 8
"""So many are all timed, and the model of sizes serves them better than that of macros."""
_BUILDING_SHARE = 1 / 3
"""Of the budget. After it, variants are built only if the search comes to them."""


def bare_space(safety: SizeSafety, evaluator: DeviceEvaluator) -> Space:
    """It knows what is legal and safe, and has no variant built but the baseline's."""
    launch, setup = safety.launch, evaluator.setup
    return Space(
        launch.config_id,
        setup.baseline,
        setup.grid,
        choices=launch.choices,
        safety=safety,
        batch_unit=setup.batch_unit,
        builds_each_size=bool(launch.local_macros),
        has_oracle=launch.has_oracle,
    )


def plain_space(
    safety: SizeSafety,
    evaluator: DeviceEvaluator,
    target: Target,
    budget: Budget,
    *,
    similar: Iterable[Entry] = (),
    excluded: Iterable[Config] = (),
    every_size: bool = False,
) -> Space:
    launch = safety.launch
    space = replace(
        bare_space(safety, evaluator),
        similar=tuple(_winners(launch, similar)),
        excluded=frozenset(excluded) - {evaluator.setup.baseline},
        every_size=every_size,
    )
    if not _has_many_variants(launch):
        space.grids = _grids(space, launch, evaluator, budget)
        space.proposals = tuple(filter(launch.allows, _proposals(space, safety, target)))
    return space


def _has_many_variants(launch: Launch) -> bool:
    """Whether they must be left unbuilt. A grid also has just one global size."""
    if (choices := launch.choices) is None:
        return False
    return choices.global_follows_size or len(choices) > (1 if choices.local_macros else FEW_VARIANTS)


def _grids(space: Space, launch: Launch, evaluator: DeviceEvaluator, budget: Budget) -> dict[Variant, Grid]:
    """Those that have some size, with their own limits for as long as there is time to build them."""
    others = {}
    for macros, global_size in list(launch.variants.items())[1:]:
        grid = space.narrowed(replace(space.grid, global_size=global_size), macros)
        # A required size may follow the macros, so only the built kernel tells.
        if space.grid.limits.required or grid.sizes != () or grid.default_allowed:
            others[Variant(macros)] = grid
    to_build = [] if launch.local_macros else [variant.at(launch.baseline) for variant in others]
    if budget.left_s is None:
        evaluator.prefetch(to_build)
    for config in to_build:
        # One that does not build stays, so that its failure becomes a trial.
        if budget.has_room(0, _BUILDING_SHARE) and not isinstance(own := evaluator.build(config), Failure):
            others[config.variant] = space.narrowed(own, config.macros)
    return {space.baseline.variant: space.narrowed(space.grid, launch.macros)} | others


def _proposals(space: Space, safety: SizeSafety, target: Target) -> Iterator[Config]:
    """All that the heuristics say of the first variant, then their first choice for each other one."""
    for variant, grid in space.grids.items():
        proposals = proposals_within(grid, subject_of(safety, variant.macros, grid, target), target)
        most = None if variant == space.baseline.variant else 1
        yield from (variant.at(proposal.lws) for proposal in proposals[:most])


def _winners(launch: Launch, entries: Iterable[Entry]) -> Iterator[Config]:
    for entry in entries:
        if (macros := launch.variant_with(entry.macros)) is not None:
            yield Config(entry.lws, macros)
