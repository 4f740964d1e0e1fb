"""A run of the program that pauses at chosen occurrences of its launches, while work is done on each."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np
from numpy.typing import NDArray

from tuner.devices import protocol as wire
from tuner.devices.pauses import NEVER, Offer, Pauses, PauseSettings, Place
from tuner.inputs.capture.records import NEARBY_SCALARS
from tuner.layer.capturing import Window
from tuner.layer.logs import Timings
from tuner.measure.worker import Worker
from tuner.model.launch import Launch
from tuner.optimizing.runs import ProgramRun
from tuner.optimizing.workflow import Workflow
from tuner.tuning.retiming import WEIGHTY_SHARE
from tuner.tuning.running import RunningProgram

_LATER_LAUNCHES = (0.5, 0.9)
"""A winner is checked again this far through the launch's occurrences."""
_MOST_NOT_READY = 2
_LEAST_READY_S = 1.0

Occurrences = Mapping[str, NDArray[np.intp]]
"""By `config_id`, for launches that share a `running_id`: which of its occurrences are theirs, from 0."""


@dataclass(frozen=True)
class Visit:
    """One occurrence of a launch, with all that share its scalars."""

    earlier: int
    count: int
    time_ns: int


@dataclass(frozen=True)
class Plan:
    """Where in the run a launch is tuned, and then checked again."""

    first: Visit
    later: Sequence[Visit]
    last_ns: int


def _plan(timings: Timings, numbers: NDArray[np.intp] | None, is_one_process: bool) -> Plan:
    """`timings` are in order, and `numbers` pick the launch's own.

    Each process counts for itself, so several allow no aim.
    """
    numbers = np.arange(len(timings)) if numbers is None else numbers
    if not len(timings := timings[numbers]):
        return Plan(Visit(0, 1, 0), (), 0)
    _, sets, counts = np.unique(timings["scalars"], return_inverse=True, return_counts=True)
    times_ns = np.bincount(sets, timings["duration_ns"])

    def visit(place: int) -> Visit:
        own = sets[place]
        return Visit(int(numbers[place]) * is_one_process, int(counts[own]), int(times_ns[own]))

    weighty = [each for each in np.argsort(-times_ns) if times_ns[each] >= WEIGHTY_SHARE * times_ns.sum()]
    places = np.flatnonzero(sets == weighty[0]) if weighty else np.arange(len(sets))
    # A program's very first launch often has blank data.
    first = int(places[int(len(places) > 2)])
    later = {int(share * len(sets)) for share in _LATER_LAUNCHES}
    later |= {int(np.flatnonzero(sets == each)[-1]) for each in weighty[1:]}
    visits = [visit(each) for each in sorted(later) if each > first]
    return Plan(visit(first), visits, int(timings["enqueued_ns"][-1]))


def same_window(first: ProgramRun) -> Window:
    """Pauses shift the times of a window, but not the launch with which it starts."""
    timings = first.outcome.timings
    inside = timings["enqueued_ns"][timings["id"] != 0]
    before = int((timings["enqueued_ns"] < inside.min()).sum()) if len(inside) else 0
    return Window(before, inf, is_in_seconds=False)


class PausedRun:
    def __init__(
        self,
        worker: Worker,
        first: ProgramRun,
        launches: Sequence[Launch],
        occurrences: Occurrences,
        others: Sequence[Launch] = (),
    ) -> None:
        """The work on the `launches` may wait for the `others` too. `first` is their profile."""
        self._worker, self._first, self._occurrences = worker, first, occurrences
        self._waiting: dict[int | None, list[Launch]] = defaultdict(list)
        for launch in launches:
            self._waiting[launch.running_id].append(launch)
        profile = first.outcome.timings
        profile = profile[np.argsort(profile["enqueued_ns"], kind="stable")]
        ids = {
            each.config_id: each.running_id for each in (*launches, *others) if each.running_id is not None
        }
        self.plans = {
            config_id: _plan(
                profile[(profile["id"] == np.uint64(key)) & (profile["scalars"] != NEARBY_SCALARS)],
                occurrences.get(config_id),
                first.outcome.processes == 1,
            )
            for config_id, key in ids.items()
        }
        ready_s = _LEAST_READY_S + 2 * int(profile["duration_ns"].sum()) / 1e9
        self._settings = PauseSettings(None, ready_s=ready_s, launches=set(ids.values()))

    def run(self, workflow: Workflow, work: Callable[[Launch], None]) -> ProgramRun:
        """`work` begins at each launch's first visit. It is cut off if it waits for one that never comes."""
        self._work = work
        self.pauses = pauses = Pauses(self._settings, self._worker.board)
        self._program = RunningProgram(pauses, self._worker, None)
        settings = self._settings.for_library(self._worker.board)
        settings["LWSTUNE_CAPTURE_WINDOW"] = same_window(self._first).for_library()
        # The program is started and ended by this thread, which is the one that gets signals.
        pool = ThreadPoolExecutor(1)
        served = pool.submit(pauses.serve, self._on_offer, self._on_resume)
        try:
            run = workflow.program.run_for_tuning(settings, max(0.0, workflow.deadline - time.monotonic()))
        finally:
            pauses.close()
            pool.shutdown(wait=False)
        served.result()
        return run

    @property
    def program(self) -> RunningProgram:
        return self._program

    def occurrence_of(self, launch: Launch, earlier: int = 0, after: Offer | None = None) -> Launch:
        """As `RunningProgram.occurrence_of`."""
        found = self._program.occurrence_of(launch, earlier, after)
        # With other scalars it may be another launch of the same id, at which no work on this one must go on.
        return replace(found, varying=frozenset()) if launch.config_id in self._occurrences else found

    def visits(self, launch: Launch) -> Iterator[Launch]:
        """For the work on a launch: its planned occurrences, each while the program is paused there."""
        yield (here := self.occurrence_of(launch))
        for visit in self.plans[launch.config_id].later:
            yield self.occurrence_of(here, visit.earlier, self.pauses.hold())

    def _next_turn(self, launch: Launch, earlier: int) -> int:
        """Its first occurrence from that one on at which work may begin."""
        earlier = max(earlier, self.plans[launch.config_id].first.earlier)
        if (own := self._occurrences.get(launch.config_id)) is None:
            return earlier
        return int(own[own >= earlier][0]) if own[-1] >= earlier else NEVER.count

    def _on_offer(self, offer: Offer) -> bool:
        if sum(task.not_ready for task in self.pauses.tasks) >= _MOST_NOT_READY:
            self._waiting.clear()
            while self.pauses.tasks:
                self.pauses.cancel(self.pauses.tasks[0])
        for launch in self._waiting.pop(offer.launch, ()):
            if self._next_turn(launch, offer.earlier) == offer.earlier:
                self.pauses.start(Place(offer.launch, lambda _: True), partial(self._work, launch))
            else:
                self._waiting[offer.launch].append(launch)
        return True

    def _on_resume(self, offer: Offer) -> wire.Resume:
        self._program.free_released(offer)
        if waiting := self._waiting.get(offer.launch):
            return wire.Resume(min(self._next_turn(each, offer.earlier + 1) for each in waiting), 0)
        # A launch that is still to be tuned may want to try its size on this one.
        is_wanted = self._waiting or self.pauses.tasks
        return wire.Resume(1 + offer.earlier + offer.earlier // 4, 0) if is_wanted else NEVER
