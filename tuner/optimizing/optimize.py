"""`lwstune optimize`: tunes a program into a table, which gets only what the program has confirmed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tuner.clsource import DriverMacros
from tuner.inputs.capture.folder import read_launches
from tuner.inputs.capture.launches import NothingToTune
from tuner.inputs.selection import LaunchSource, Selection
from tuner.layer.capturing import Window
from tuner.layer.logs import Padding
from tuner.layer.source_search import SourceSearch
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.optimizing.comparison import ProgramComparison, entries_in_reach
from tuner.optimizing.pending import PendingTable, pending_beside
from tuner.optimizing.runs import ProgramRun
from tuner.optimizing.workflow import Workflow
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.program_result import ProgramResult, save_program_result
from tuner.tuning.run import TuningRun
from tuner.tuning.safety import SizeSafety, driver_macros


@dataclass(frozen=True)
class OptimizeResult:
    result: ProgramResult
    entries: Sequence[Entry]
    """Those of the table that the program can meet."""
    run: TuningRun | None
    withheld: Sequence[tuple[Entry, str]] = ()
    """Those that stay pending, each with the reason."""


def optimize_program(
    workflow: Workflow,
    table: Path,
    *,
    capture: Path | None,
    window: Window | None,
    rewrite: bool,
    rtol: float | None,
    atol: float | None,
) -> OptimizeResult:
    """The capture is kept only if `capture` names a folder for it."""
    program, folder = workflow.program, capture or workflow.scratch / "capture"
    search = SourceSearch(program.machine, workflow.reporter.say, workflow.reporter.warn)
    first = workflow.first_run(program.capture(folder, window=window, digests=True, search=search))
    if window and not read_launches(folder):
        raise TunerError(f"{window.missed(first.outcome.launches_seen)} in {first.wall_s:.1f} s")
    selection = Selection(
        str(folder), any_size=tuple(workflow.any_size), rewrite=rewrite, rtol=rtol, atol=atol
    )
    with pending_beside(table) as pending:
        run, padding = _tune(workflow, first, selection, pending)
        answer = _confirm(workflow, program.leave_out(padding, first), run, pending)
    save_program_result(table, answer.result)
    return answer


def _tune(
    workflow: Workflow, first: ProgramRun, selection: Selection, pending: PendingTable
) -> tuple[TuningRun | None, Padding]:
    """There is no run if no launch can be replayed."""
    reporter, folder, settings = workflow.reporter, Path(selection.name), workflow.tuning_settings(first)
    work = LaunchSource(selection, reporter.warn)
    with workflow.open_worker(folder) as worker:
        driver = driver_macros(worker)
        reporter.show_profile(folder, driver)
        try:
            launches = work.launches(worker.device)
        except NothingToTune as error:
            reporter.warn(str(error))
            return None, {}
        run = TuningRun(pending.path, worker.device, launches, settings, driver, pending.table)
        reporter.tune(run, worker)
        return run, _find_padding(run.launches, run.entries, driver)


def _find_padding(launches: Sequence[Launch], entries: Sequence[Entry], driver: DriverMacros) -> Padding:
    """The bytes that a right entry may change, in 3-vectors and structures, for the kernels with entries."""
    tuned = {entry.config_id for entry in entries}
    kernels = {(each.kernel, each.source_hash): each for each in launches if each.config_id in tuned}
    return {
        (launch.kernel, place): use.padding
        for launch in kernels.values()
        for place, use in SizeSafety(launch, driver).argument_uses().items()
        if use.padding
    }


def _confirm(
    workflow: Workflow, first: ProgramRun, run: TuningRun | None, pending: PendingTable
) -> OptimizeResult:
    """An entry that does harm leaves the user's table at once, and the others enter it only at the end."""
    device, launches = (run.device.id, run.launches) if run else (DeviceId(""), ())
    comparison = ProgramComparison(
        workflow.program,
        first,
        device,
        entries_in_reach(pending.proposed(device, run.entries if run else ()).values(), launches),
        workflow.deadline,
        held=entries_in_reach(pending.held(device).values(), launches),
        on_rejection=partial(pending.reject, device),
    )
    result = workflow.compare(comparison)
    pending.confirm(
        device, [entry for key, entry in comparison.entries.items() if key not in comparison.withheld]
    )
    return OptimizeResult(result, list(comparison.entries.values()), run, list(comparison.withheld.values()))
