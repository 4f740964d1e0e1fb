"""The bookkeeping of one device's tuning into a table: what is left, its share of the time, and saving."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import msgspec

from tuner.clsource import DriverMacros
from tuner.measure.client import Worker
from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.target import Target
from tuner.search.problem import Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.borrowing import find_loans
from tuner.table.rule import Call
from tuner.table.store import editing, load_for_writing
from tuner.table.trials import TrialLog, append_trials, read_trials
from tuner.tuning.clearance import Clearance
from tuner.tuning.pipeline import Job, Tuned, total_cost_ns, tune_launch
from tuner.tuning.staleness import call_of, needs_tuning

_LEAST_SHARE_S = 1.0
"""With less, a search would store little but baselines; better to leave the rest to the next run."""
_LEAST_REWRITING_SHARE_S = 4.0
_SLOW_LAUNCH_NS = 40e6
"""A search of a launch this long takes about twice the time of one that is all builds and overhead."""
_SIMILAR_SHAPES = 3


@dataclass(frozen=True)
class Settings:
    effort: Effort
    target: Target | None = None
    timeout_s: float | None = None
    deadline: float | None = None
    """When the whole run's budget ends, by `time.monotonic`."""
    retune: bool = False
    costliest_first: bool = False


class TuningRun:
    def __init__(
        self,
        path: Path,
        device: Device,
        launches: Sequence[Launch],
        settings: Settings,
        driver: DriverMacros | None = None,
    ) -> None:
        self.path, self.device, self.launches, self.settings = path, device, launches, settings
        self._entries = dict(load_for_writing(path).usable_on(device.id))
        self.pending = deque(
            launch
            for launch in launches
            if settings.retune
            or needs_tuning(self._entries.get(launch.config_id), Clearance(launch, driver), device)
        )
        self._unfinished = {launch.config_id for launch in self.pending}
        self._lost = {} if settings.retune else self._read_losses()
        self.seconds: dict[str, tuple[float, float]] = {}
        """For each configuration tuned in this run, its wall time and the builds' part of that."""
        self.errors: list[str] = []
        self._started = 0
        self._weights = dict.fromkeys(self._unfinished, 1.0)
        """By which the budget is shared out."""
        self._refresh_counts()

    @property
    def entries(self) -> list[Entry]:
        """The up-to-date entries of this run's launches, in their order."""
        ids = (launch.config_id for launch in self.launches)
        return [self._entries[config_id] for config_id in ids if config_id not in self._unfinished]

    def order_by(self, costs: Callable[[list[Job]], Sequence[float]]) -> None:
        """Put the costliest launches first, if the settings ask for it."""
        if self.settings.costliest_first and len(self.pending) > 1:
            costs_ns = costs([self._job(launch, None) for launch in self.pending])
            ranked = sorted(zip(costs_ns, self.pending, strict=True), key=lambda pair: -pair[0])
            self.pending = deque(launch for _, launch in ranked)
            for cost_ns, launch in ranked:
                self._weights[launch.config_id] += cost_ns / max(1, launch.occurrences) / _SLOW_LAUNCH_NS

    def next_job(self, workers: int = 1) -> Job | None:
        """None when all are handed out or the budget is spent."""
        if not self.pending:
            return None
        share_s = None
        if self.settings.deadline is not None:
            left_s = self.settings.deadline - time.monotonic()
            if left_s <= 0 and self._started:
                return None
            weights = [self._weights.get(launch.config_id, 1.0) for launch in self.pending]
            least_s = _LEAST_REWRITING_SHARE_S if self.pending[0].rewrite else _LEAST_SHARE_S
            share_s = max(0.0, min(left_s, max(least_s, left_s * workers * weights[0] / sum(weights))))
        self._started += 1
        return self._job(self.pending.popleft(), share_s)

    def save(self, *results: Tuned) -> None:
        with editing(self.path) as table:
            for tuned in results:
                table.put(self.device.id, tuned.entry)
        append_trials(self.path, [tuned.log for tuned in results])
        for tuned in results:
            config_id = tuned.entry.config_id
            self._entries[config_id] = tuned.entry
            self._unfinished.discard(config_id)
            self.seconds[config_id] = (tuned.wall_s, tuned.build_s)

    def fail(self, launch: Launch, reason: object) -> str:
        self.errors.append(f"{launch.place or launch.config_id}: {reason}")
        return self.errors[-1]

    def _job(self, launch: Launch, budget_s: float | None) -> Job:
        loans = islice(find_loans(self._offers(launch)), _SIMILAR_SHAPES)
        log = self._lost.get(launch.config_id)
        return Job(
            launch,
            replace(self.settings.effort, budget_s=budget_s),
            self.settings.target,
            self.settings.timeout_s,
            tuple(loan.lender for loan, _ in loans),
            log.trials_of(launch) if log else (),
        )

    def _offers(self, launch: Launch) -> Iterator[tuple[Entry, Call]]:
        """A search checks what it borrows, so it can start from any entry of the same kernel."""
        for entry in self._entries.values():
            is_other_shape = entry.kernel == launch.kernel and entry.config_id != launch.config_id
            if is_other_shape and (variant := launch.variant_with(entry.macros)) is not None:
                call = call_of(launch, entry, variant, self.device.widest_limits, self.device)
                yield (
                    entry,
                    replace(call, lws=entry.baseline_lws, local_bytes=entry.local_bytes, any_size=True),
                )

    def _read_losses(self) -> dict[str, TrialLog]:
        """The records of searches that were cut off, which hold only what hung or crashed."""
        return {
            config_id: log
            for (device, config_id), log in (read_trials(self.path) if self.pending else {}).items()
            if (device, log.driver_version, log.winner) == (self.device.id, self.device.driver_version, None)
        }

    def _refresh_counts(self) -> None:
        """A newer capture may count a tuned launch differently, or know more names for its program."""
        changed = {}
        for launch in self.launches:
            if launch.config_id not in self._unfinished:
                entry = self._entries[launch.config_id]
                keys = tuple(dict.fromkeys((*entry.program_keys, *launch.program_keys)))
                if (keys, launch.occurrences) != (entry.program_keys, entry.occurrences):
                    changed[launch.config_id] = msgspec.structs.replace(
                        entry, program_keys=keys, occurrences=launch.occurrences
                    )
        if changed:
            self._entries.update(changed)
            with editing(self.path) as table:
                for entry in changed.values():
                    table.put(self.device.id, entry)


Progress = Callable[[str | None], None]
"""Called once for each finished job, with the error if it failed."""


def tune_here(run: TuningRun, worker: Worker, progress: Progress = lambda _: None) -> None:
    """Work through the run on one local device. A launch that fails costs only itself."""
    run.order_by(lambda jobs: [total_cost_ns(worker, job) for job in jobs])
    while job := run.next_job():
        try:
            tuned = tune_launch(worker, job, lambda log: append_trials(run.path, [log]))
        except TunerError as error:
            progress(run.fail(job.launch, error))
        else:
            run.save(tuned)
            progress(None)
