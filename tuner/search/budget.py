"""The wall time that one search may take."""

from math import inf
from time import monotonic

_BATCH_MARGIN = 4
"""A batch must fit this many times over, since its cost is a guess and the later stages need time too."""


class Budget:
    """The only reader of the wall clock in the search. Tests replace this module's `monotonic`."""

    def __init__(self, total_s: float | None) -> None:
        self.total_s = inf if total_s is None else total_s
        self.ran_out = False
        self._start_s = monotonic()

    @property
    def spent_s(self) -> float:
        return monotonic() - self._start_s

    @property
    def left_s(self) -> float | None:
        return None if self.total_s == inf else max(0.0, self.total_s - self.spent_s)

    def has_room_for_batch(self, cost_s: float, share: float = 1.0) -> bool:
        """Whether launches of that likely cost may go in one round trip, which nothing can cut short."""
        return self.has_room(_BATCH_MARGIN * cost_s, share)

    def has_room(self, cost_s: float, share: float) -> bool:
        """As `allows`, for work whose omission does not cut the search short."""
        return self.total_s == inf or self.spent_s + cost_s < share * self.total_s

    def allows(self, cost_s: float, share: float = 1.0) -> bool:
        """Whether work of that cost would end within the first `share` of the budget."""
        fits = self.has_room(cost_s, share)
        self.ran_out |= not fits
        return fits
