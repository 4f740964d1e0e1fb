"""The wall time that one search may take."""

from math import inf
from time import monotonic


class Budget:
    """The only reader of the wall clock in the search. Tests replace this module's `monotonic`."""

    def __init__(self, total_s: float | None) -> None:
        self.total_s = inf if total_s is None else total_s
        self.ran_out = False
        self._start_s = monotonic()

    @property
    def spent_s(self) -> float:
        return monotonic() - self._start_s

    def allows(self, cost_s: float, share: float = 1.0) -> bool:
        """Whether work of that cost would end within the first `share` of the budget."""
        fits = self.spent_s + cost_s < share * self.total_s
        self.ran_out |= not fits
        return fits
