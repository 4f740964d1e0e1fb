"""The sizes that are timed before a model has anything to go on."""

from tuner.model.sizes import Size, is_legal, make_legal
from tuner.model.trial import Candidate
from tuner.search.problem import Grid, Neighbour, Problem

_PROPOSALS = 2
_NEIGHBOURS = 3


def hints(problem: Problem) -> list[Candidate]:
    """Legal forms of the nearest shapes' winners, then the heuristics' first choices for each variant."""
    borrowed = [
        candidate
        for neighbour in problem.neighbours
        if neighbour.winner.variant < len(problem.grids)
        and (grid := problem.grids[neighbour.winner.variant])
        and (candidate := _borrow(neighbour, grid))
    ]
    found = list(dict.fromkeys(borrowed))[:_NEIGHBOURS]
    each = _PROPOSALS if len(problem.grids) == 1 else 1
    for variant, grid in enumerate(problem.grids):
        proposed = [hint.lws for hint in problem.proposals if hint.variant == variant and hint.lws]
        if grid:
            found += [Candidate(_legal(lws, grid), variant) for lws in proposed[:each]]
    return list(dict.fromkeys(found))


def _legal(lws: Size, grid: Grid) -> Size:
    fits = is_legal(lws, grid.global_size, grid.limits)
    return lws if fits else make_legal(lws, grid.global_size, grid.limits)


def _borrow(neighbour: Neighbour, grid: Grid) -> Candidate | None:
    lws = neighbour.winner.lws
    if lws is None or not len(lws) == len(neighbour.global_size) == len(grid.global_size):
        return None
    # A side that spanned its whole axis there is likely to do best spanning it here.
    sides = zip(lws, neighbour.global_size, grid.global_size, strict=True)
    wanted = tuple(here if side == there > 1 else side for side, there, here in sides)
    return Candidate(make_legal(wanted, grid.global_size, grid.limits), neighbour.winner.variant)
