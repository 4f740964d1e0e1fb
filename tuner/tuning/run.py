"""The bookkeeping of one device's tuning into a table: what is left, its share of the time, and saving."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from pathlib import Path

import msgspec

from tuner.clsource import DriverMacros
from tuner.inputs.capture.launches import MOST_INPUT_SETS
from tuner.measure.task import OutputCheck
from tuner.measure.worker import Worker
from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.target import Target
from tuner.search import Budget, Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.decide import Call
from tuner.table.entry import changes_launch
from tuner.table.shapes import nearest_entries
from tuner.table.store import editing, load_for_writing
from tuner.table.table import remove_entry
from tuner.table.trials import TrialLog, append_trials, read_trials
from tuner.tuning.pipeline import LAUNCHES_FOR_A_SEARCH, Job, Tuned, total_cost_ns, tune_launch
from tuner.tuning.priorities import Priorities
from tuner.tuning.safety import SizeSafety
from tuner.tuning.shape_ranges import OtherShape, is_one_of_many, shapes_of
from tuner.tuning.staleness import (
    call_of,
    entry_by_range,
    has_key_of,
    needs_tuning,
    starting_entries,
    withdraw_refuted,
)

_LEAST_SHARE_S = 1.0
"""With less, a search would store little but baselines; better to leave the rest to the next run."""
_LEAST_REWRITING_SHARE_S = 4.0
_ORDERING_SHARE = 0.2
"""Of the budget, for timing launches whose capture has no times."""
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
    least_share: float = 0.0
    """Of a captured program's device time. The cheapest launches that take less together are left alone."""
    check: OutputCheck | None = None
    """For launches that have one."""


def further_ids(entries: Mapping[str, Entry], config_id: str) -> list[str]:
    """Those of a captured launch's entries for its other sets of scalars."""
    first = entries.get(config_id)
    numbers = range(2, MOST_INPUT_SETS + 1) if first and first.program_keys and first.scalars else ()
    return [each for number in numbers if (each := f"{config_id}_{number}") in entries]


def overlaid(older: Mapping[str, Entry], newer: Mapping[str, Entry]) -> dict[str, Entry]:
    outdated = {each for config_id in newer for each in further_ids(older, config_id)}
    return {config_id: entry for config_id, entry in older.items() if config_id not in outdated} | dict(newer)


class TuningRun:
    def __init__(
        self,
        path: Path,
        device: Device,
        launches: Sequence[Launch],
        settings: Settings,
        driver: DriverMacros | None = None,
        base: Path | None = None,
    ) -> None:
        """The table `base` is never written. What it holds counts as tuned, unless `path` has newer."""
        self.path, self.device, self.launches, self.settings = path, device, launches, settings
        self._base = base
        held = load_for_writing(base).usable_on(device.id) if base else {}
        self._stored = load_for_writing(path).offers(device.id, settings.target or device.target)
        own = self._stored[0].entries
        if base and not any(launch.rewrite for launch in launches):
            # An earlier run left them waiting, and this one was asked to put no code in `base`.
            own = {config_id: entry for config_id, entry in own.items() if not entry.rewrites}
        self._entries = overlaid(held, own)
        self._cut_short = {
            config_id
            for config_id, entry in self._entries.items()
            if entry.kept == "budget" and not changes_launch(entry) and not settings.retune
        }
        self.pending = self._in_turn(
            launch
            for launch in launches
            if settings.retune
            or launch.config_id in self._cut_short
            or needs_tuning(self._entries.get(launch.config_id), SizeSafety(launch, driver), device)
        )
        self._unfinished = {launch.config_id for launch in self.pending}
        self._lost = {} if settings.retune else self._read_losses()
        self.seconds: dict[str, tuple[float, float]] = {}
        """For each configuration tuned in this run, its wall time and the builds' part of that."""
        self.errors: list[str] = []
        self._started = 0
        self.starved: list[Launch] = []
        """They had their turn, but too little time for anything to be learnt."""
        self.failed: list[Launch] = []
        self.negligible: list[Launch] = []
        self.unchangeable: dict[str, list[Launch]] = defaultdict(list)
        """By the reason, those that were not even timed."""
        self.priorities = Priorities({launch.config_id: launch.profile.time_ns for launch in launches})
        self.other_shapes: dict[str, tuple[Launch, ...]] = {}
        self._families: dict[str, Sequence[Launch]] = {}
        self._refresh_counts()

    @property
    def entries(self) -> list[Entry]:
        """The up-to-date entries of this run's launches, in their order."""
        ids = (launch.config_id for launch in self.launches if launch.config_id not in self._unfinished)
        return [
            self._entries[each]
            for config_id in ids
            for each in (config_id, *further_ids(self._entries, config_id))
        ]

    def order_by(self, costs: Callable[[list[Job]], Sequence[float]], at_once: int = 1) -> None:
        """Put the costliest first, if the settings ask for it. `costs` replays launches with no times."""
        if not self.settings.costliest_first:
            return
        costs_ns, deadline = dict(self.priorities.costs_ns), self.settings.deadline
        untimed = [launch for launch in self.pending if not launch.profile.time_ns] * (len(self.pending) > 1)
        budget = Budget(deadline and deadline - time.monotonic())
        while untimed and budget.allows(0, _ORDERING_SHARE):
            batch, untimed = untimed[:at_once], untimed[at_once:]
            found = costs([self._job(launch, None) for launch in batch])
            costs_ns |= {launch.config_id: cost_ns for launch, cost_ns in zip(batch, found, strict=True)}
        self.priorities = priorities = Priorities(costs_ns)
        worth_ns = dict(costs_ns)
        for family in priorities.families(self.launches):
            first, *others = family
            self._families |= {each.config_id: family for each in family}
            self.other_shapes[first.config_id] = tuple(
                each for each in others if each.global_size != first.global_size
            )
            worth_ns[first.config_id] += sum(map(priorities.cost_ns, others))
        cheapest = sorted(self.launches, key=lambda launch: worth_ns[launch.config_id])
        totals_ns = accumulate(worth_ns[launch.config_id] for launch in cheapest)
        least_ns = self.settings.least_share * sum(costs_ns.values())
        left_out = {
            launch.config_id
            for launch, total_ns in zip(cheapest, totals_ns, strict=True)
            if total_ns < least_ns
        }
        ordered = [launch for launch in priorities.ordered(self.pending) if not self._is_served(launch)]
        self.negligible = [launch for launch in ordered if launch.config_id in left_out]
        self.pending = self._in_turn(launch for launch in ordered if launch.config_id not in left_out)

    def _in_turn(self, launches: Iterable[Launch]) -> deque[Launch]:
        """What an earlier budget cut short comes last, so that runs with small budgets still get further."""
        return deque(sorted(launches, key=lambda launch: launch.config_id in self._cut_short))

    def next_job(self, workers: int = 1) -> Job | None:
        """None when all are handed out or the budget is spent."""
        deadline = self.settings.deadline
        while self.pending and not (deadline is not None and self._started and deadline <= time.monotonic()):
            if job := self.job_for(self.pending[0], workers):
                return job
        return None

    def job_for(self, launch: Launch, workers: int = 1) -> Job | None:
        """Takes it from the pending ones, since a program makes them in its own order.

        None if it is starved, or another shape's rewrite has come to serve it.
        """
        place = next(place for place, each in enumerate(self.pending) if each.config_id == launch.config_id)
        del self.pending[place]
        if self._is_served(launch):
            return None
        if self.settings.deadline is None:
            return self._job(launch, None)
        least_s = _LEAST_REWRITING_SHARE_S if launch.rewrite else _LEAST_SHARE_S
        # The launches that matter more keep their time.
        left_s = self.settings.deadline - time.monotonic() - place * least_s
        # Otherwise a small budget, spent on starting up, would never get anything done.
        left_s = left_s if self._started or place else max(left_s, _LEAST_SHARE_S)
        needed_s = LAUNCHES_FOR_A_SEARCH * self.priorities.launch_ns(launch) / 1e9
        if needed_s >= left_s:
            self.starved.append(launch)
            return None
        share = self.priorities.share([launch, *self.pending], is_costliest=not place)
        share_s = max(least_s, 2 * needed_s, left_s * workers * share)
        self._started += 1
        return self._job(launch, min(left_s, share_s))

    def save(self, *results: Tuned) -> None:
        starved = {tuned.entry.config_id for tuned in results if tuned.got_no_time}
        self.starved += [launch for launch in self.launches if launch.config_id in starved] if starved else []
        results = tuple(tuned for tuned in results if not tuned.got_no_time)
        if not results:
            return
        parts = [part for tuned in results for part in (tuned, *tuned.others)]
        with editing(self.path) as table:
            for outdated in [
                each for tuned in results for each in further_ids(self._entries, tuned.entry.config_id)
            ]:
                remove_entry(table, self.device.id, outdated)
                del self._entries[outdated]
            for part in parts:
                table.put(self.device.id, part.entry)
            withdraw_refuted(table)
        append_trials(self.path, [part.log for part in parts])
        for part in parts:
            config_id = part.entry.config_id
            self._entries[config_id] = part.entry
            self._unfinished.discard(config_id)
            self.seconds[config_id] = (part.wall_s, part.build_s)

    def fail(self, launch: Launch, reason: object) -> str:
        self.failed.append(launch)
        self.errors.append(f"{launch.place or launch.config_id}: {reason}")
        return self.errors[-1]

    def _job(self, launch: Launch, budget_s: float | None) -> Job:
        nearest = islice(nearest_entries(self._offers(launch)), _SIMILAR_SHAPES)
        log = self._lost.get(launch.config_id)
        return Job(
            launch,
            replace(self.settings.effort, budget_s=budget_s),
            self.settings.target,
            self.settings.timeout_s,
            (*starting_entries(self._stored, launch), *(each.entry for each in nearest)),
            log.trials_of(launch) if log else (),
            self.other_shapes.get(launch.config_id),
            self.settings.check,
            self._family_of(launch),
        )

    def _family_of(self, launch: Launch) -> tuple[OtherShape, ...]:
        family = self._families.get(launch.config_id, ())
        shapes = (shape for each in family for shape in shapes_of(each, family))
        return tuple(each for each in shapes if each.global_size != launch.global_size)

    def is_in_a_range(self, launch: Launch) -> bool:
        """Whether another shape's rewrite serves it, and the shapes that were counted with it."""
        family = self._families.get(launch.config_id, ())
        tuned = [self._entries[each.config_id] for each in family if each.config_id not in self._unfinished]
        shapes = (replace(launch, global_size=each.global_size) for each in shapes_of(launch, family))
        return launch.config_id not in self._entries and all(
            entry_by_range(each, tuned, self.device) for each in shapes
        )

    def _is_served(self, launch: Launch) -> bool:
        """One of many shapes then needs no entry of its own."""
        return self.is_in_a_range(launch) and is_one_of_many(launch, self._family_of(launch))

    def _offers(self, launch: Launch) -> Iterator[tuple[Entry, Call]]:
        """A search checks what it borrows, so it can start from any entry of the same kernel."""
        for entry in self._entries.values():
            is_other_shape = has_key_of(launch, entry) and entry.config_id != launch.config_id
            if is_other_shape and (variant := launch.variant_with(entry.macros)) is not None:
                call = call_of(launch, entry, variant, self.device.widest_limits, self.device)
                yield (
                    entry,
                    replace(call, lws=entry.baseline_lws, local_bytes=entry.local_bytes, any_size=True),
                )

    def _read_losses(self) -> dict[str, TrialLog]:
        """The records of searches that were cut off, which hold only what hung or crashed."""
        paths = filter(None, (self._base, self.path) if self.pending else ())
        logs = {key: log for path in paths for key, log in read_trials(path).items()}
        return {
            config_id: log
            for (device, config_id), log in logs.items()
            if (device, log.driver_version, log.winner) == (self.device.id, self.device.driver_version, None)
        }

    def _refresh_counts(self) -> None:
        """A newer capture may count a tuned launch differently, or know more names for its program."""
        changed = {}
        for launch in self.launches:
            if launch.config_id not in self._unfinished:
                entry = self._entries[launch.config_id]
                keys = tuple(dict.fromkeys((*entry.program_keys, *launch.program_keys)))
                count = entry.occurrences if entry.program_keys and entry.scalars else launch.occurrences
                if (keys, count) != (entry.program_keys, entry.occurrences):
                    changed[launch.config_id] = msgspec.structs.replace(
                        entry, program_keys=keys, occurrences=count
                    )
        if changed:
            self._entries.update(changed)
            with editing(self.path) as table:
                # Without its further entries, a first one would outdate those of the base.
                for config_id in changed:
                    for each in (config_id, *further_ids(self._entries, config_id)):
                        table.put(self.device.id, self._entries[each])


Progress = Callable[[str | None], None]
"""Called once for each finished job, with the error if it failed."""


def tune_here(
    run: TuningRun,
    worker: Worker,
    progress: Progress = lambda _: None,
    on_start: Callable[[Launch], None] = lambda _: None,
) -> None:
    """Work through the run on one device. A launch that fails costs only itself."""
    run.order_by(lambda jobs: [total_cost_ns(worker, job) for job in jobs])
    tune_in_order(run, worker, progress, on_start)


def tune_in_order(
    run: TuningRun, worker: Worker, progress: Progress, on_start: Callable[[Launch], None]
) -> None:
    while True:
        if run.pending:
            worker.cool_down(run.settings.deadline)
        if not (job := run.next_job()):
            return
        on_start(job.launch)
        try:
            tuned = tune_launch(worker, job, lambda log: append_trials(run.path, [log]))
        except TunerError as error:
            progress(run.fail(job.launch, error))
        else:
            run.save(tuned)
            progress(None)
