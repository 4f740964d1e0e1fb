"""Which layer is tuned next: the one that promises to save most, by what its kernel's others have."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tuner.model.launch import Launch
from tuner.table import Entry
from tuner.tuning.pipeline import Job
from tuner.tuning.run import TuningRun

_HOPED_SAVING = 0.2
"""Of a launch's time. It counts as one result, so a single tie does not condemn a kernel."""


def by_promise(launches: Iterable[Launch], tuned: Iterable[Entry]) -> list[Launch]:
    """Kernels go by name, since ACL builds one source anew for each layer."""
    savings: dict[str, list[float]] = defaultdict(list)
    for entry in tuned:
        savings[entry.kernel].append(1 - 1 / (entry.speedup or 1))

    def promise_ns(launch: Launch) -> float:
        seen = savings[launch.kernel]
        return launch.occasions.time_ns * (_HOPED_SAVING + sum(seen)) / (1 + len(seen))

    return sorted(launches, key=promise_ns, reverse=True)


class RunByPromise(TuningRun):
    """By cost alone, a network's many matrix products would use a short budget up, even if none gains."""

    def order_by(self, costs: Callable[[list[Job]], Sequence[float]], at_once: int = 1) -> None:
        # A network has dozens of small layers, so those that are passed over must be negligible together.
        least_share = self.settings.least_share / max(1, len(self.launches))
        self.settings = replace(self.settings, least_share=least_share)
        super().order_by(costs, at_once)

    def next_job(self, workers: int = 1) -> Job | None:
        self.pending = deque(by_promise(self.pending, self.entries))
        return super().next_job(workers)
