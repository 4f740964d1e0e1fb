"""The run of `optimize` in which the program pauses at each launch that is to be tuned."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from tuner.devices import protocol as wire
from tuner.devices.pauses import NEVER, Offer, Pauses, PauseSettings, Place
from tuner.layer.logs import Timings
from tuner.measure.worker import Worker
from tuner.model.launch import Launch, LaunchProfile
from tuner.search import Budget
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.entry import changes_launch, without_change
from tuner.tuning.pipeline import Job, Tuned, tune_launch
from tuner.tuning.retiming import (
    WEIGHTY_SHARE,
    Retimer,
    configs_of,
    differing_scalars,
    for_own_scalars,
    may_shrink,
    sample_of_shapes,
)
from tuner.tuning.run import Progress, TuningRun
from tuner.tuning.running import RunningProgram, is_like
from tuner.tuning.safety import SizeSafety

_LATER_LAUNCHES = (0.5, 0.9)
"""A winner is checked again this far through the launch's occurrences."""
_MOST_NOT_READY = 2
_LEAST_READY_S = 1.0


@dataclass(frozen=True)
class _Visit:
    """One occurrence of a launch, with all that share its scalars."""

    earlier: int
    count: int
    time_ns: int


@dataclass(frozen=True)
class _Plan:
    """Where in the run a launch is tuned, and then checked again."""

    first: _Visit
    later: Sequence[_Visit]
    last_ns: int


def _plan(timings: Timings, is_one_process: bool) -> _Plan:
    """`timings` are the launch's own, in order. Each process counts for itself, so several allow no aim."""
    if not len(timings):
        return _Plan(_Visit(0, 1, 0), (), 0)
    _, sets, counts = np.unique(timings["scalars"], return_inverse=True, return_counts=True)
    times_ns = np.bincount(sets, timings["duration_ns"])

    def visit(earlier: int) -> _Visit:
        own = sets[earlier]
        return _Visit(earlier * is_one_process, int(counts[own]), int(times_ns[own]))

    weighty = [each for each in np.argsort(-times_ns) if times_ns[each] >= WEIGHTY_SHARE * times_ns.sum()]
    places = np.flatnonzero(sets == weighty[0]) if weighty else np.arange(len(sets))
    # A program's very first launch often has blank data.
    first = int(places[int(len(places) > 2)])
    later = {int(share * len(sets)) for share in _LATER_LAUNCHES}
    later |= {int(np.flatnonzero(sets == each)[-1]) for each in weighty[1:]}
    visits = [visit(each) for each in sorted(later) if each > first]
    return _Plan(visit(first), visits, int(timings["enqueued_ns"][-1]))


class InProgramTuning:
    """Works through those of the run's pending launches that it is given."""

    def __init__(
        self,
        run: TuningRun,
        worker: Worker,
        launches: Sequence[Launch],
        profile: Timings,
        *,
        is_one_process: bool,
    ) -> None:
        self._run, self._worker = run, worker
        self._waiting = {launch.running_id: launch for launch in launches}
        self.left: list[Launch] = []
        """Those that could not be tuned in the program, and may yet be in a capture of it."""
        profile = profile[np.argsort(profile["enqueued_ns"], kind="stable")]
        others = [each for launch in launches for each in run.other_shapes.get(launch.config_id, ())]
        self._plans = {
            key: _plan(profile[profile["id"] == np.uint64(key)], is_one_process)
            for key in {each.running_id for each in (*launches, *others)}
            if key is not None
        }
        ready_s = _LEAST_READY_S + 2 * int(profile["duration_ns"].sum()) / 1e9
        self._settings = PauseSettings(None, ready_s=ready_s, launches=self._plans)

    @contextmanager
    def serving(self, progress: Progress, on_start: Callable[[Launch], None]) -> Iterator[dict[str, str]]:
        """Yields the library's settings, for a program that is then run."""
        self._progress, self._on_start = progress, on_start
        self._pauses = pauses = Pauses(self._settings, self._worker.board)
        self._program = RunningProgram(pauses, self._worker, None)
        # The program is started and ended by this thread, which is the one that gets signals.
        pool = ThreadPoolExecutor(1)
        served = pool.submit(pauses.serve, self._on_offer, self._on_resume)
        try:
            yield self._settings.for_library(self._worker.board)
        finally:
            pauses.close()
            pool.shutdown(wait=False)
        served.result()

    def _on_offer(self, offer: Offer) -> bool:
        if self._pauses.not_ready >= _MOST_NOT_READY:
            self._waiting.clear()
            while self._pauses.tasks:
                self._pauses.cancel(self._pauses.tasks[0])
        launch = self._waiting.get(offer.launch)
        if launch and offer.earlier >= self._plans[offer.launch].first.earlier:
            del self._waiting[offer.launch]
            self._pauses.start(Place(offer.launch, lambda _: True), partial(self._tune, launch))
        return True

    def _on_resume(self, offer: Offer) -> wire.Resume:
        self._program.free_released(offer)
        if offer.launch in self._waiting:
            return wire.Resume(self._plans[offer.launch].first.earlier, 0)
        # A launch that is still to be tuned may want to try its size on this one.
        is_wanted = self._waiting or self._pauses.tasks
        return wire.Resume(1 + offer.earlier + offer.earlier // 4, 0) if is_wanted else NEVER

    def _tune(self, launch: Launch) -> None:
        self._worker.cool_down(self._run.settings.deadline)
        if not (job := self._run.job_for(launch)):
            return
        self._on_start(launch)
        self.left.append(launch)
        here = self._program.occurrence_of(launch, 0)
        try:
            tuned = tune_launch(self._worker, replace(job, launch=here, other_shapes=None))
        except TunerError:
            return
        if tuned.entry.kept == "unverifiable":
            return
        self.left.remove(launch)
        if tuned.entry.rewrite:
            self._pauses.ask([self._program.entries_for_library([tuned.entry], applies=False)])
        results = [tuned]
        try:
            results.extend(self._followed_up(job, here, tuned))
        finally:
            self._run.save(results[-1])
            self._progress(None)

    def _followed_up(self, job: Job, here: Launch, tuned: Tuned) -> Iterator[Tuned]:
        """Gives the result again whenever the program's other launches have changed it."""
        assert here.running_id is not None
        plan, safety, after = (
            self._plans[here.running_id],
            SizeSafety.on(self._worker, here),
            self._pauses.offer,
        )
        retimer = Retimer(self._worker, safety.task(job.effort.seed, job.timeout_s), Budget(None))
        if job.other_shapes is not None and self._has_time():
            others = () if may_shrink(safety) else self._later_shapes(job.other_shapes, plan)
            yield (tuned := replace(tuned, entry=retimer.with_shapes(tuned.entry, others, safety)))
        for visit in plan.later:
            is_weighty = visit.count > 1 and visit.time_ns >= WEIGHTY_SHARE * here.profile.time_ns
            if not changes_launch(tuned.entry) and not is_weighty:
                continue
            other = self._program.occurrence_of(here, visit.earlier, after)
            after = self._pauses.hold()
            if changes_launch(tuned.entry) and (reason := self._why_wrong(tuned.entry, here, other, retimer)):
                entry = changed(without_change(tuned.entry, "wrong", reason), saw_wrong=True)
                yield replace(tuned, entry=entry, others=())
                return
            group = replace(
                other, varying=frozenset(), occurrences=visit.count, profile=LaunchProfile(visit.time_ns)
            )
            if is_weighty and self._has_time() and _has_new_scalars(group, here, tuned):
                with suppress(TunerError):
                    yield (
                        tuned := self._split(
                            job, replace(here, occurrences=plan.first.count), group, tuned, retimer
                        )
                    )

    def _why_wrong(self, entry: Entry, here: Launch, other: Launch, retimer: Retimer) -> str | None:
        """A rewrite is tried only where the library would run it."""
        configs = configs_of(entry)
        configs = configs if is_like(here, self._pauses.hold()) else configs[-1:]
        with suppress(TunerError), self._worker.evaluator(replace(retimer.task, launch=other)) as evaluator:
            for config in configs if not evaluator.setup.unverifiable else ():
                if config != evaluator.setup.baseline and (failure := evaluator.check(config)):
                    return f"on a later launch {failure.reason}"
        return None

    def _split(self, job: Job, here: Launch, group: Launch, tuned: Tuned, retimer: Retimer) -> Tuned:
        if not retimer.disagrees(tuned.entry, group):
            return tuned
        places = differing_scalars(here)
        named = replace(group, config_id=f"{here.config_id}_{len(tuned.others) + 2}")
        part = tune_launch(self._worker, replace(job, launch=named, other_shapes=None))
        part = replace(part, entry=for_own_scalars(part.entry, group, places))
        first = changed(for_own_scalars(tuned.entry, here, places), shapes=None)
        return replace(tuned, entry=first, others=(*tuned.others, *[part] * (not part.got_no_time)))

    def _later_shapes(self, others: Sequence[Launch], plan: _Plan) -> list[Launch]:
        plans = {each.config_id: self._plans.get(each.running_id or 0) for each in others}
        return sample_of_shapes(
            [each for each in others if (own := plans[each.config_id]) and own.last_ns > plan.last_ns]
        )

    def _has_time(self) -> bool:
        deadline = self._run.settings.deadline
        return deadline is None or time.monotonic() < deadline


def _has_new_scalars(group: Launch, here: Launch, tuned: Tuned) -> bool:
    places = differing_scalars(here)
    own = for_own_scalars(tuned.entry, group, places).scalars
    known = (for_own_scalars(tuned.entry, here, places), *(part.entry for part in tuned.others))
    return all(own != entry.scalars for entry in known)
