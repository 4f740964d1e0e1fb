"""The run in which the program pauses at each launch that is to be tuned."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec.structs import replace as changed

from tuner.measure.worker import Worker
from tuner.model.launch import Launch, LaunchProfile
from tuner.optimizing.paused_run import Occurrences, PausedRun, Plan
from tuner.optimizing.runs import ProgramRun
from tuner.optimizing.workflow import Workflow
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
)
from tuner.tuning.run import Progress, TuningRun
from tuner.tuning.running import is_like
from tuner.tuning.safety import SizeSafety
from tuner.tuning.shape_ranges import ShapeRanges, may_shrink, sample_of_shapes


class InProgramTuning:
    """Works through those of the run's pending launches that it is given."""

    def __init__(
        self,
        run: TuningRun,
        worker: Worker,
        launches: Sequence[Launch],
        first: ProgramRun,
        occurrences: Occurrences,
    ) -> None:
        self._run, self._worker = run, worker
        self.left: list[Launch] = []
        """Those that could not be tuned in the program, and may yet be in a capture of it."""
        others = [each for launch in launches for each in run.other_shapes.get(launch.config_id, ())]
        self._paused = PausedRun(worker, first, launches, occurrences, others)

    def run(self, workflow: Workflow, progress: Progress, on_start: Callable[[Launch], None]) -> ProgramRun:
        self._progress, self._on_start = progress, on_start
        return self._paused.run(workflow, self._tune)

    def _tune(self, launch: Launch) -> None:
        self._worker.cool_down(self._run.settings.deadline)
        if not (job := self._run.job_for(launch)):
            return
        self._on_start(launch)
        self.left.append(launch)
        for here in self._paused.visits(launch):
            try:
                tuned = tune_launch(self._worker, replace(job, launch=here, other_shapes=None))
            except TunerError:
                return
            # With a factor of 0, say, one launch changes nothing, and a later one does.
            if tuned.entry.kept != "unverifiable":
                break
        else:
            return
        self.left.remove(launch)
        if tuned.entry.rewrites:
            self._paused.pauses.ask([self._paused.program.entries_for_library([tuned.entry], applies=False)])
        results = [tuned]
        try:
            results.extend(self._followed_up(job, here, tuned))
        finally:
            self._run.save(results[-1])
            self._progress(None)

    def _followed_up(self, job: Job, here: Launch, tuned: Tuned) -> Iterator[Tuned]:
        """Gives the result again whenever the program's other launches have changed it."""
        plan, safety = self._paused.plans[here.config_id], SizeSafety.on(self._worker, here)
        after = self._paused.pauses.offer
        retimer = Retimer(self._worker, safety.task(job.effort.seed, job.timeout_s), Budget(None))
        if job.other_shapes is not None and not tuned.entry.shapes and self._has_time():
            others = () if may_shrink(safety) else self._later_shapes(job.other_shapes, plan)
            ranges = ShapeRanges(retimer, safety, others, job.family)
            # The program makes each of the others only so often. A rewrite was tried on parts of this launch.
            is_rewrites_turn = others and any(each.formula for each in tuned.entry.rewrites)
            find_range = ranges.for_rewrite if is_rewrites_turn else ranges.for_size
            yield (tuned := replace(tuned, entry=find_range(tuned.entry)))
        for visit in plan.later:
            is_weighty = visit.count > 1 and visit.time_ns >= WEIGHTY_SHARE * here.profile.time_ns
            # Only the library can choose among entries by their scalars.
            is_weighty &= bool(here.program_keys)
            if not changes_launch(tuned.entry) and not is_weighty:
                continue
            other = self._paused.occurrence_of(here, visit.earlier, after)
            after = self._paused.pauses.hold()
            if changes_launch(tuned.entry) and (reason := self._why_wrong(tuned.entry, here, other, retimer)):
                entry = changed(without_change(tuned.entry, "wrong", reason), saw_wrong=True)
                yield replace(tuned, entry=entry, others=())
                return
            group = replace(
                other, varying=frozenset(), occurrences=visit.count, profile=LaunchProfile(visit.time_ns)
            )
            if (
                is_weighty
                and is_like(here, after)
                and self._has_time()
                and _has_new_scalars(group, here, tuned)
            ):
                with suppress(TunerError):
                    yield (
                        tuned := self._split(
                            job, replace(here, occurrences=plan.first.count), group, tuned, retimer
                        )
                    )

    def _why_wrong(self, entry: Entry, here: Launch, other: Launch, retimer: Retimer) -> str | None:
        """A rewrite is tried only where the library would run it."""
        configs = configs_of(entry)
        configs = configs if is_like(here, self._paused.pauses.hold()) else configs[-1:]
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

    def _later_shapes(self, others: Sequence[Launch], plan: Plan) -> list[Launch]:
        plans = self._paused.plans
        return sample_of_shapes(
            [each for each in others if (own := plans.get(each.config_id)) and own.last_ns > plan.last_ns]
        )

    def _has_time(self) -> bool:
        deadline = self._run.settings.deadline
        return deadline is None or time.monotonic() < deadline


def _has_new_scalars(group: Launch, here: Launch, tuned: Tuned) -> bool:
    places = differing_scalars(here)
    own = for_own_scalars(tuned.entry, group, places).scalars
    known = (for_own_scalars(tuned.entry, here, places), *(part.entry for part in tuned.others))
    return all(own != entry.scalars for entry in known)
