"""Picks the values for the next run, so that few runs tell all the ids apart."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod

import numpy as np
from numpy.typing import NDArray

from tuner.acl.hints import SURE_ITEMS, Hint, size_used
from tuner.model.sizes import Size

_SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32)
# Of equally telling values the larger comes first.
_HINTS: tuple[Hint, ...] = (
    None,
    *sorted((each for each in product(_SIDES, repeat=3) if prod(each) <= SURE_ITEMS), key=prod, reverse=True),
)
_OWNS_ANOTHER = 0.01
"""The odds that an id controls a further launch, against one whose first launch is still to be found."""


@dataclass(frozen=True)
class Rivals:
    """Ids that should each give a launch a size of their own."""

    global_size: Size
    ids: Sequence[str]
    taken: Sequence[Hint]
    """Sizes that would tell nothing."""


def choose_probe(questions: Sequence[Rivals], owners: Container[str]) -> dict[str, Hint]:
    """Each id in turn takes the value that leaves the fewest rivals to be expected.

    `owners` already have a launch.
    """
    tallies = defaultdict(list)
    odds = {acl_id: _OWNS_ANOTHER if acl_id in owners else 1.0 for each in questions for acl_id in each.ids}
    for rivals in questions:
        tally = _Crowding(rivals, sum(odds[acl_id] for acl_id in rivals.ids))
        for acl_id in rivals.ids:
            tallies[acl_id].append(tally)
    probe = {}
    for acl_id in sorted(odds, key=lambda acl_id: -odds[acl_id]):
        costs = np.sum([tally.costs(odds[acl_id]) for tally in tallies[acl_id]], axis=0)
        probe[acl_id] = _HINTS[choice := int(costs.argmin())]
        for tally in tallies[acl_id]:
            tally.add(choice, odds[acl_id])
    return probe


class _Crowding:
    """How many of a launch's rivals give it each size so far, and their odds of being its owner."""

    def __init__(self, rivals: Rivals, odds: float) -> None:
        self._used = _used(rivals.global_size)
        self._counts = np.array([float(hint in rivals.taken) for hint in _HINTS])
        self._odds, self._total = self._counts.copy(), odds + len(rivals.taken)

    def costs(self, odds: float) -> NDArray[np.float64]:
        return np.asarray((self._odds + odds * self._counts)[self._used] / self._total)

    def add(self, choice: int, odds: float) -> None:
        self._counts[self._used[choice]] += 1
        self._odds[self._used[choice]] += odds


@cache
def _used(global_size: Size) -> NDArray[np.intp]:
    """For each hint, the place among the hints of the size that the launch gets."""
    return np.array([place if size_used(hint, global_size) else 0 for place, hint in enumerate(_HINTS)])
