"""Tunes the costly launches of a program as it runs, and gives it each entry as soon as that is confirmed."""

import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec.structs import replace as changed

from tuner.devices import protocol as wire
from tuner.devices.pauses import Interrupted, Offer, Pauses, Place, Task
from tuner.devices.remote.board import Board
from tuner.inputs.capture.folder import describe_skip
from tuner.measure.worker import Worker
from tuner.model.launch import Launch
from tuner.optimizing.learned import Learned, LearningOptions
from tuner.search import Budget, Effort
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.entry import changes_launch
from tuner.table.store import load_for_writing
from tuner.table.trials import TrialLog
from tuner.tuning.pipeline import Tuned, tune_launch
from tuner.tuning.retiming import Retimer
from tuner.tuning.run import Settings, TuningRun
from tuner.tuning.running import RunningProgram, record_of, why_not_in_program
from tuner.tuning.safety import SizeSafety
from tuner.tuning.shape_ranges import ShapeRanges
from tuner.tuning.unchangeable import why_unchangeable

_COSTLY_SHARE = 0.005
"""Of the device's time since the launch was last offered."""
_WATCHED_NS, _SETTLED_NS = 20e6, 1e9
"""A launch is offered again after so much more of its own time, while it may yet be tuned and after that."""
_RECENT_S = 3.0
_MOST_BUSY, _MOST_TASKS = 2, 8
"""A search whose launch has stopped keeps its memory, since the program may come back to that shape."""
_CROWDED_OUT_S, _FORGOTTEN_S = 20.0, 120.0
_MOST_NOT_READY, _LONGEST_UNLIKE_S = 20, 10.0
_MOST_TRIES = 3
"""Of a launch whose data showed nothing, for which there was no memory, or whose search was stuck."""


@dataclass
class _Watched:
    """One launch of one process, as its latest offer showed it."""

    offer: Offer
    seen_s: float
    share: float = 0.0


def _why_stuck(task: Task, offer: Offer) -> str | None:
    """Its pauses would cost the program time for ever."""
    if task.not_ready >= _MOST_NOT_READY:
        return "the commands that it waits for did not end within a pause"
    if time.monotonic() - task.served_s > _LONGEST_UNLIKE_S and not task.place.accepts(offer):
        return "its buffers' sizes or its context kept changing"
    return None


class Learner:
    def __init__(
        self, table: Path, pauses: Pauses, board: Board | None, options: LearningOptions, learned: Learned
    ) -> None:
        self._table, self._pauses, self._board = table, pauses, board
        self._options, self._learned = options, learned
        self._program: RunningProgram | None = None
        self._watched: dict[tuple[int, int], _Watched] = {}
        self._settled: set[int] = set()
        self._tries: dict[int, int] = defaultdict(int)
        self._updates: list[wire.AddEntries] = []
        self._updates_sent: dict[int, int] = defaultdict(int)
        """By process."""
        self._passed_over: set[int] = set()
        self._worked_s = self._went_round_s = time.monotonic()

    def serve(self) -> None:
        with ExitStack() as self._stack:
            self._pauses.serve(self._on_offer, self._on_resume)

    def _on_offer(self, offer: Offer) -> bool:
        watched, pauses = self._watch(offer), self._pauses
        self._learned.note_pauses(offer.paused_ns)
        if self._program is None:
            # A worker takes seconds to start, which the program must not wait for.
            pauses.resume()
            worker = self._stack.enter_context(
                Worker(None, [record_of(offer.description).launch.device.id], board=self._board)
            )
            self._program = RunningProgram(pauses, worker, self._options.longest_pause_s)
            return False
        gave_up = False
        for task in list(pauses.tasks):
            if task.place.launch == offer.launch and (reason := _why_stuck(task, offer)):
                pauses.cancel(task)
                self._end_try(offer, reason, may_pass=True)
                gave_up = True
            elif task.place.launch != offer.launch and time.monotonic() - task.served_s > (
                _CROWDED_OUT_S if len(pauses.tasks) >= _MOST_TASKS else _FORGOTTEN_S
            ):
                pauses.cancel(task)
        self._send_updates(offer)
        if self._is_next(watched) and not gave_up:
            pauses.start(Place(offer.launch, lambda _: True), partial(self._learn, self._program))
        return any(task.place.launch == offer.launch for task in pauses.tasks) and self._has_its_turn(watched)

    def _has_its_turn(self, watched: _Watched) -> bool:
        """A loop's first launch would get every pause, so it gives a costlier one a turn to come first."""
        now_s, launch = time.monotonic(), watched.offer.launch
        begun = {task.place.launch for task in self._pauses.tasks}
        is_costliest = all(
            each.share <= watched.share for each in self._watched.values() if each.offer.launch in begun
        )
        if launch in self._passed_over:
            self._went_round_s = now_s
        elif not is_costliest or now_s - self._went_round_s > _RECENT_S / 2:
            self._passed_over.add(launch)
            return False
        self._passed_over.clear()
        return True

    def _on_resume(self, offer: Offer) -> wire.Resume:
        now_s = time.monotonic()
        self._worked_s = now_s if self._pauses.tasks else self._worked_s
        # Our queue would keep a context alive that the program has done with.
        closes = now_s - self._worked_s > _RECENT_S
        if self._program:
            self._send_updates(offer)
            self._program.free_released(offer)
            if closes:
                self._program.close(offer.process)
        is_settled = offer.launch in self._settled
        later_ns = _SETTLED_NS if is_settled else _WATCHED_NS * 30 ** self._tries.get(offer.launch, 0)
        return wire.Resume(0, offer.time_ns + int(later_ns), closes)

    def _watch(self, offer: Offer) -> _Watched:
        now_s, key = time.monotonic(), (offer.process, offer.launch)
        watched = self._watched.pop(key, None) or _Watched(offer, now_s)
        if (
            spent_ns := offer.total_ns - watched.offer.total_ns
        ) > 0 and offer.time_ns > watched.offer.time_ns:
            watched.share = (offer.time_ns - watched.offer.time_ns) / spent_ns
        watched.offer, watched.seen_s = offer, now_s
        self._watched[key] = watched
        while now_s - self._watched[oldest := next(iter(self._watched))].seen_s > _FORGOTTEN_S:
            del self._watched[oldest]
        return watched

    def _is_next(self, watched: _Watched) -> bool:
        """Whether to start on it, rather than on a costlier one that the program is making too."""
        now_s, tasks, offer = time.monotonic(), self._pauses.tasks, watched.offer
        taken = self._settled | {task.place.launch for task in tasks}
        busy = sum(now_s - task.served_s < _RECENT_S for task in tasks)
        if offer.launch in taken or watched.share < _COSTLY_SHARE or len(tasks) >= _MOST_TASKS:
            return False
        rivals = (each for each in self._watched.values() if now_s - each.seen_s < _RECENT_S)
        greatest = max(
            each.share
            for each in rivals
            if (each.offer.launch not in self._settled and each.offer.launch not in self._tries)
            or each is watched
        )
        # A runner is open in one context at a time.
        is_free = offer.is_open or not busy
        return bool(is_free) and busy < _MOST_BUSY and watched.share >= greatest / 2

    def _send_updates(self, offer: Offer) -> None:
        unsent = self._updates[self._updates_sent[offer.process] :]
        if unsent and record_of(offer.description).launch.device.id == self._learned.device:
            self._updates_sent[offer.process] += len(self._pauses.ask(unsent))

    def _learn(self, program: RunningProgram) -> None:
        offer = self._pauses.hold()
        record = record_of(offer.description)
        try:
            if record.skipped:
                reason: str | None = describe_skip(record.skipped)
            elif offer.time_ns > 1e9 * self._options.longest_pause_s * offer.earlier:
                reason = "one launch takes longer than a pause may (see --pause)"
            else:
                launch = program.launch_at(offer)
                self._pauses.resume()
                reason = self._tune(program, replace(launch, rewrite=self._options.rewrites))
        except TunerError as error:
            self._end_try(offer, str(error).splitlines()[0], may_pass=True)
        else:
            self._end_try(offer, reason, may_pass=False)

    def _end_try(self, offer: Offer, reason: str | None, *, may_pass: bool) -> None:
        self._tries[offer.launch] += 1 if may_pass else _MOST_TRIES
        if self._tries[offer.launch] >= _MOST_TRIES:
            del self._tries[offer.launch]
            self._settled.add(offer.launch)
        self._learned.note_left_alone(record_of(offer.description).launch.kernel, reason)

    def _tune(self, program: RunningProgram, launch: Launch) -> str | None:
        """Gives the reason if it was left alone."""
        worker = program.worker
        if held := load_for_writing(self._table).usable_on(worker.device.id).get(launch.config_id):
            if held.safety == "vouched" or held.scalars:
                return None
            # A service's data never repeats, which is no reason to tune it anew at every start.
            launch = replace(launch, setup_hash=held.setup_hash, occurrences=held.occurrences)
        safety = SizeSafety.on(worker, launch)
        run = TuningRun(self._table, worker.device, [launch], Settings(Effort()), safety.driver)
        if not (job := run.next_job()):
            return None
        if reason := why_unchangeable(safety, worker.device) or why_not_in_program(safety):
            return reason

        def publish_size(entry: Entry) -> Entry:
            if entry.kept == "unverifiable":
                raise TunerError("its outputs could not be checked")
            log = TrialLog(
                worker.device.id,
                entry.config_id,
                entry.source_hash,
                entry.driver_version,
                launch.at(launch.baseline),
                (),
            )
            if changes_launch(entry):
                self._publish(program, run, Tuned(entry, log, 0, 0))
            lent = ShapeRanges(Retimer(worker, safety.task(), Budget(None)), safety).for_size(entry)
            if lent != entry:
                self._publish(program, run, Tuned(lent, log, 0, 0))
            return lent

        job = replace(job, before_rewrites=publish_size, says_tolerance_gain=False)
        self._publish(program, run, tune_launch(worker, job))
        return None

    def _publish(self, program: RunningProgram, run: TuningRun, tuned: Tuned) -> None:
        self._pauses.resume()
        (launch,) = run.launches
        counts = (each.offer.earlier for (_, key), each in self._watched.items() if key == launch.running_id)
        entry = changed(tuned.entry, occurrences=max(launch.occurrences, *counts, 1))
        with self._learned.lock:
            if self._learned.is_over:
                raise Interrupted
            run.save(replace(tuned, entry=entry))
            self._learned.device = run.device.id
            self._learned.entries[entry.config_id] = entry
        self._updates.append(program.entries_for_library([entry], applies=True))
