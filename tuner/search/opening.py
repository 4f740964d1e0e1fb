"""The sizes that are timed before a model has anything to go on."""

from tuner.model.sizes import Size, is_legal, make_legal, size_at_shape
from tuner.model.trial import Candidate
from tuner.search.problem import Grid, Neighbour, Problem

_PROPOSALS = 2
"""For a lone variant; several get one each. The model soon does better than later proposals."""
_NEIGHBOURS = 3
"""Farther shapes say little, and each costs a launch."""


def hints(problem: Problem) -> list[Candidate]:
    """Legal forms of the nearest shapes' winners, then each variant's pin or first proposals."""
    borrowed = [
        candidate
        for neighbour in problem.neighbours
        if (grid := problem.grids.get(neighbour.winner.variant))
        and grid.has_choice
        and (candidate := _borrow(neighbour, grid))
    ]
    found = list(dict.fromkeys(borrowed))[:_NEIGHBOURS]
    each = _PROPOSALS if len(problem.grids) == 1 else 1
    for variant, grid in problem.grids.items():
        proposed = [hint.lws for hint in problem.proposals if hint.variant == variant and hint.lws]
        if grid.has_choice:
            found += [Candidate(_legal(lws, grid), variant) for lws in proposed[:each]]
        else:
            found += [Candidate(lws, variant) for lws in grid.sizes or ()]
    return list(dict.fromkeys(found))


def _legal(lws: Size, grid: Grid) -> Size:
    fits = is_legal(lws, grid.global_size, grid.limits)
    return lws if fits else make_legal(lws, grid.global_size, grid.limits)


def _borrow(neighbour: Neighbour, grid: Grid) -> Candidate | None:
    lws = neighbour.winner.lws
    if lws is None or not len(lws) == len(neighbour.global_size) == len(grid.global_size):
        return None
    carried = size_at_shape(lws, grid.global_size, grid.limits)
    return Candidate(carried, neighbour.winner.variant) if carried else None
