"""Sends each launch of a profile to where it can be tuned: the running program, or else a capture of it."""

import time
from collections.abc import Iterable
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Protocol

from tuner.inputs.capture.folder import read_launches
from tuner.inputs.capture.launches import NothingToTune, list_skipped, load_capture
from tuner.measure.worker import Worker
from tuner.model.launch import Launch
from tuner.optimizing.comparison import check_repeated
from tuner.optimizing.paused_run import Occurrences, same_window
from tuner.optimizing.runs import ProgramRun
from tuner.optimizing.tuning_run import InProgramTuning
from tuner.optimizing.workflow import Workflow
from tuner.support.phrases import first_few
from tuner.tuning.run import TuningRun, tune_in_order
from tuner.tuning.running import why_not_in_program
from tuner.tuning.safety import SizeSafety
from tuner.tuning.unchangeable import why_unchangeable


class LaunchParts(Protocol):
    """For tuning apart what the library takes for one launch, such as two layers of a network."""

    @property
    def occurrences(self) -> Occurrences:
        """Of the launches that have only some."""

    def load(self, capture: Path) -> Iterable[Launch]:
        """The parts again, with the data that this capture has stored."""


def tune_pending(
    workflow: Workflow, run: TuningRun, worker: Worker, first: ProgramRun, parts: LaunchParts | None = None
) -> list[ProgramRun]:
    """Inside the program where that is safe, and otherwise from a capture. Gives the runs that this took."""
    safeties = [SizeSafety.on(worker, launch) for launch in run.pending]
    run.pending.clear()
    no_time, inside, occurrences = workflow.why_no_time(), [], parts.occurrences if parts else {}
    for safety in safeties:
        launch = safety.launch
        if reason := why_unchangeable(safety, worker.device) or no_time:
            run.unchangeable[reason].append(launch)
            continue
        run.pending.append(launch)
        inside += [launch] * can_pause_at(safety, first, occurrences)
    runs = []
    with workflow.reporter.tuning(run) as (progress, on_start), workflow.naming_failures():
        if inside:
            tuning = InProgramTuning(run, worker, inside, first, occurrences)
            runs.append(tuning.run(workflow, progress, on_start))
            run.pending.extendleft(tuning.left)
            # The pauses may be to blame, as for a program with a timeout. The capture will tell.
            if runs[0].outcome.status and run.pending and not runs[0].hung_after_s:
                runs.clear()
        for each in runs:
            check_repeated(each)
        if any(launch.running_id is not None for launch in run.pending):
            runs += _capture_pending(workflow, run, worker, first, parts)
        tune_in_order(run, worker, progress, on_start)
    return runs


def can_pause_at(safety: SizeSafety, first: ProgramRun, occurrences: Occurrences) -> bool:
    launch = safety.launch
    # Each process counts for itself, so among several no part of a launch can be aimed at.
    is_found = launch.config_id not in occurrences or first.outcome.processes == 1
    return launch.running_id is not None and is_found and not why_not_in_program(safety)


def _capture_pending(
    workflow: Workflow, run: TuningRun, worker: Worker, first: ProgramRun, parts: LaunchParts | None
) -> list[ProgramRun]:
    """Gives the pending launches data of their own, or else leaves them for a later command."""
    wanted, program, folder = list(run.pending), workflow.program, workflow.scratch / "capture"
    run.pending.clear()
    if not workflow.runs and (workflow.why_no_time() or time.monotonic() > (run.settings.deadline or inf)):
        run.starved += wanted
        return []
    kernels = first_few(sorted({launch.kernel for launch in wanted}), 3)
    workflow.reporter.say(f"Capturing {kernels}, which cannot be tuned inside the program.")
    ids = [launch.running_id for launch in wanted if launch.running_id is not None]
    captured = program.latest_run(
        program.capture(
            folder, ids, window=same_window(first), digests=not program.padding, every_shape=bool(parts)
        )
    )
    check_repeated(captured)
    try:
        loaded = (
            parts.load(folder)
            if parts
            else load_capture(folder, warn=lambda _: None, device=worker.device.id)
        )
        stored = {each.config_id: each for each in loaded}
    except NothingToTune:
        stored = {}
    for line in list_skipped(each for each in read_launches(folder) if int(each.name, 16) in ids):
        workflow.reporter.warn(line)
    for launch in wanted:
        if (own := stored.get(launch.config_id)) and own.running_id is None:
            own = replace(own, any_size=launch.any_size, rewrite=launch.rewrite, tolerance=launch.tolerance)
            varying = launch.varying | own.varying
            run.pending.append(
                replace(own, varying=varying, setup_hash=launch.setup_hash, place=launch.place)
            )
        else:
            run.unchangeable["it could be neither paused at nor captured"].append(launch)
    run.other_shapes = dict.fromkeys(run.other_shapes, ())
    return [captured]
