"""Which of a captured program's launches are tuned first, and with how much of the budget."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.model.launch import Launch

_FIRST_SHAPES = 3
"""A kernel's further shapes wait until every other kernel has had its turn."""
_SLOW_LAUNCH_NS = 40e6
"""A search of a launch this long takes about twice the time of one that is all builds and overhead."""
_GREATEST_SHARE = 0.8


@dataclass(frozen=True)
class Priorities:
    costs_ns: Mapping[str, float]
    """Of all occurrences, by `config_id`. A launch that is missing counts as free."""

    def cost_ns(self, launch: Launch) -> float:
        return self.costs_ns.get(launch.config_id, 0.0)

    def launch_ns(self, launch: Launch) -> float:
        return self.cost_ns(launch) / max(1, launch.occurrences)

    def families(self, launches: Sequence[Launch]) -> list[list[Launch]]:
        """The shapes of each kernel, the costliest first."""
        families = defaultdict(list)
        for launch in sorted(launches, key=self.cost_ns, reverse=True):
            families[
                launch.kernel, launch.source_hash, len(launch.global_size), tuple(launch.local_args)
            ].append(launch)
        return list(families.values())

    def ordered(self, launches: Sequence[Launch]) -> list[Launch]:
        """A kernel's first shape stands for them all, since its size may be lent to the others."""
        ranks = {}
        for family in self.families(launches):
            for place, launch in enumerate(family):
                cost_ns = self.cost_ns(launch) if place else sum(map(self.cost_ns, family))
                ranks[launch.config_id] = place >= _FIRST_SHAPES, launch.profile.is_start_up, -cost_ns
        return sorted(launches, key=lambda launch: ranks[launch.config_id])

    def share(self, pending: Sequence[Launch], *, is_costliest: bool) -> float:
        """Of what is left, for the first. A search ends by itself, so more than it needs is not lost."""
        needs = [1 + self.launch_ns(launch) / _SLOW_LAUNCH_NS for launch in pending]
        worth = self.cost_ns(pending[0]) / (sum(map(self.cost_ns, pending)) or 1)
        return max(is_costliest * needs[0] / sum(needs), min(worth, _GREATEST_SHARE))
