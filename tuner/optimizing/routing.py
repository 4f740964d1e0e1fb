"""Sends each launch of a profile to where it can be tuned: the running program, or else a capture of it."""

import time
from dataclasses import replace
from math import inf

from tuner.inputs.capture.folder import read_launches
from tuner.inputs.capture.launches import NothingToTune, list_skipped, load_capture
from tuner.layer.capturing import Window
from tuner.measure.worker import Worker
from tuner.optimizing.comparison import check_repeated
from tuner.optimizing.runs import ProgramRun
from tuner.optimizing.tuning_run import InProgramTuning
from tuner.optimizing.workflow import Workflow
from tuner.tuning.run import TuningRun, tune_in_order
from tuner.tuning.running import why_not_in_program
from tuner.tuning.safety import SizeSafety
from tuner.tuning.unchangeable import why_unchangeable


def tune_pending(workflow: Workflow, run: TuningRun, worker: Worker, first: ProgramRun) -> list[ProgramRun]:
    """Inside the program where that is safe, and otherwise from a capture. Gives the runs that this took."""
    safeties = [SizeSafety.on(worker, launch) for launch in run.pending]
    run.pending.clear()
    no_time, inside = workflow.why_no_time(), []
    for safety in safeties:
        launch = safety.launch
        if reason := why_unchangeable(safety, worker.device) or no_time:
            run.unchangeable[reason].append(launch)
            continue
        run.pending.append(launch)
        inside += [launch] * (launch.running_id is not None and not why_not_in_program(safety))
    runs = []
    with workflow.reporter.tuning(run) as (progress, on_start), workflow.naming_failures():
        if inside:
            tuning = InProgramTuning(
                run, worker, inside, first.outcome.timings, is_one_process=first.outcome.processes == 1
            )
            with tuning.serving(progress, on_start) as settings:
                left_s = max(0.0, workflow.deadline - time.monotonic())
                runs.append(
                    workflow.program.run_for_tuning(
                        settings | {"LWSTUNE_CAPTURE_WINDOW": _same_window(first).for_library()}, left_s
                    )
                )
            run.pending.extendleft(tuning.left)
            # The pauses may be to blame, as for a program with a timeout. The capture will tell.
            if runs[0].outcome.status and run.pending and not runs[0].hung_after_s:
                runs.clear()
        for each in runs:
            check_repeated(each)
        if any(launch.running_id is not None for launch in run.pending):
            runs += _capture_pending(workflow, run, worker, first)
        tune_in_order(run, worker, progress, on_start)
    return runs


def _same_window(first: ProgramRun) -> Window:
    """Pauses shift the times of a window, but not the launch with which it starts."""
    timings = first.outcome.timings
    inside = timings["enqueued_ns"][timings["id"] != 0]
    before = int((timings["enqueued_ns"] < inside.min()).sum()) if len(inside) else 0
    return Window(before, inf, is_in_seconds=False)


def _capture_pending(
    workflow: Workflow, run: TuningRun, worker: Worker, first: ProgramRun
) -> list[ProgramRun]:
    """Gives the pending launches data of their own, or else leaves them for a later command."""
    wanted, program, folder = list(run.pending), workflow.program, workflow.scratch / "capture"
    run.pending.clear()
    if not workflow.runs and (workflow.why_no_time() or time.monotonic() > (run.settings.deadline or inf)):
        run.starved += wanted
        return []
    ids = [launch.running_id for launch in wanted if launch.running_id is not None]
    captured = program.latest_run(
        program.capture(folder, ids, window=_same_window(first), digests=not program.padding)
    )
    check_repeated(captured)
    try:
        stored = {
            each.config_id: each
            for each in load_capture(folder, warn=lambda _: None, device=worker.device.id)
        }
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
