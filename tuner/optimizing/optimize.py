"""`lwstune optimize`: tunes a program into a table, which gets only what the program has confirmed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tuner.clsource import DriverMacros
from tuner.inputs.capture.folder import SKIP_REASONS, read_launches
from tuner.inputs.capture.launches import NothingToTune
from tuner.inputs.selection import LaunchSource, Selection
from tuner.layer.capturing import Window
from tuner.layer.logs import Padding
from tuner.layer.source_search import SourceSearch
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.optimizing.comparison import ProgramComparison, entries_in_reach
from tuner.optimizing.paired_run import launches_per_block
from tuner.optimizing.pending import PendingTable, pending_beside
from tuner.optimizing.routing import tune_pending
from tuner.optimizing.runs import ProgramRun
from tuner.optimizing.workflow import Workflow
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.entry import changes_launch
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
    start_s: float | None = None
    """What the command that applies the table adds to each run, if that was timed."""


def optimize_program(
    workflow: Workflow,
    table: Path,
    *,
    capture: Path | None,
    window: Window | None,
    rewrite: bool,
    rtol: float | None,
    atol: float | None,
    time_start: Callable[[Path], float | None],
) -> OptimizeResult:
    """With a `capture` to keep, all is tuned from that. `time_start` times applying a table to nothing."""
    program, folder = workflow.program, capture or workflow.scratch / "profile"
    search = SourceSearch(program.machine, workflow.reporter.say, workflow.reporter.warn, workflow.deadline)
    profiled = program.capture(folder, None if capture else (), window=window, digests=True, search=search)
    first = workflow.first_run(profiled)
    if window and not read_launches(folder):
        raise TunerError(f"{window.missed(first.outcome.launches_seen)} in {first.wall_s:.1f} s")
    selection = Selection(
        str(folder), any_size=tuple(workflow.any_size), rewrite=rewrite, rtol=rtol, atol=atol
    )
    with pending_beside(table) as pending:
        run, earlier = _tune(workflow, first, selection, pending)
        answer = _confirm(workflow, earlier, run, pending, time_start, folder)
    save_program_result(table, answer.result)
    return answer


def _tune(
    workflow: Workflow, first: ProgramRun, selection: Selection, pending: PendingTable
) -> tuple[TuningRun | None, list[ProgramRun]]:
    """Also gives the program's runs so far. There is no `TuningRun` if no launch can be made again."""
    reporter, folder = workflow.reporter, Path(selection.name)

    def warn(message: str) -> None:
        # A profile has the first few sets of scalars, but the program is paused at whichever matter.
        if folder.parent != workflow.scratch or not message.endswith(SKIP_REASONS["more-scalars"]):
            reporter.warn(message)

    work = LaunchSource(selection, warn)
    with workflow.open_worker(folder) as worker:
        driver = driver_macros(worker)
        reporter.show_profile(folder, driver)
        try:
            launches = work.launches(worker.device)
        except NothingToTune as error:
            reporter.warn(str(error))
            return None, [first]
        run = TuningRun(
            pending.path, worker.device, launches, workflow.tuning_settings(), driver, pending.table
        )
        run.order_by(lambda jobs: [0.0] * len(jobs))
        earlier = [
            workflow.program.choose_digests(_find_padding(run.launches, driver), first, _kernels_in(folder))
        ]
        return run, earlier + tune_pending(workflow, run, worker, first)


def _kernels_in(profile: Path) -> dict[int, str]:
    return {int(each.name, 16): each.launch.kernel for each in read_launches(profile)}


def _find_padding(launches: Sequence[Launch], driver: DriverMacros) -> Padding:
    """The bytes that a right entry may change, in 3-vectors and structures."""
    kernels = {(each.kernel, each.source_hash): each for each in launches}
    return {
        (launch.kernel, place): use.padding
        for launch in kernels.values()
        for place, use in SizeSafety(launch, driver).argument_uses().items()
        if use.padding
    }


def _confirm(
    workflow: Workflow,
    earlier: Sequence[ProgramRun],
    run: TuningRun | None,
    pending: PendingTable,
    time_start: Callable[[Path], float | None],
    profile: Path,
) -> OptimizeResult:
    """An entry that does harm leaves the user's table at once, and the others enter it only at the end."""
    device, launches = (run.device.id, run.launches) if run else (DeviceId(""), ())
    entries = entries_in_reach(pending.proposed(device, run.entries if run else ()).values(), launches)
    start_s = None
    if any(map(changes_launch, entries)):
        start_s = time_start(
            pending.path if (run and run.seconds) or not pending.table.exists() else pending.table
        )
    comparison = ProgramComparison(
        workflow.program,
        earlier,
        device,
        entries,
        workflow.deadline,
        held=entries_in_reach(pending.held(device).values(), launches),
        on_rejection=partial(pending.reject, device),
        paired_launches=launches_per_block(earlier[0].outcome.timings, _kernels_in(profile)),
        start_s=start_s or 0.0,
    )
    result = workflow.compare(comparison)
    pending.confirm(
        device, [entry for key, entry in comparison.entries.items() if key not in comparison.withheld]
    )
    return OptimizeResult(
        result, list(comparison.entries.values()), run, list(comparison.withheld.values()), start_s
    )
