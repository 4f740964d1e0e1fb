"""`lwstune acl`."""

import sys
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import shared
from tuner.cli.boards import machine_for, open_board
from tuner.cli.intercept import DEFAULT_CAPTURE_MIB, Command, StandInOption
from tuner.cli.optimize import (
    BudgetOption,
    OutputOption,
    RunsOption,
    check_first_run,
    deadline_after,
    settings_before_comparing,
    unwinding_on_signals,
)
from tuner.cli.shared import print_json, say, warn
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.sizes import Size, format_size
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, printable
from tuner.table import Entry

if TYPE_CHECKING:
    from tuner.acl.lent_file import TunerFile
    from tuner.acl.placing import Placing
    from tuner.acl.rows import Rows
    from tuner.acl.strands import Strand
    from tuner.measure.client import Worker
    from tuner.table.program_result import ProgramResult
    from tuner.tuning.run import Settings

app = typer.Typer()

_SHARE_FOR_SEARCHES = 0.8
"""Of the time for tuning, where a winner must then be tried on its id's other launches."""


@dataclass(frozen=True)
class _IdReport:
    id: str
    placed: bool
    launches: Sequence[Mapping[str, object]]
    before: Size | None
    after: Size | None
    wbsm: int | None
    changed: bool
    speedup: float | None
    reason: str | None
    """Why it keeps its value."""


@app.command()
def acl(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            readable=False,
            help="The tuner file that the program loads, on the board if --remote.",
        ),
    ],
    command: Command,
    output: OutputOption = None,
    runs: RunsOption = None,
    budget: BudgetOption = 300,
    any_size: shared.AnySizeOption = None,
    stand_in: StandInOption = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Tune a program of Arm Compute Library or Arm NN, and write the sizes into its own tuner file."""
    deadline = deadline_after(budget)
    from tuner.acl.board_file import BoardFile
    from tuner.acl.lent_file import LentFile
    from tuner.acl.placing import Placing
    from tuner.acl.rows import Rows
    from tuner.acl.strands import placed_ids
    from tuner.acl.trials import FileTrials, changed_rows
    from tuner.cli.measuring import open_worker, progress_bar
    from tuner.inputs.capture.launches import captured_devices, vouched_names
    from tuner.optimizing.comparison import USUAL_RUNS, ProgramComparison, is_clearly_slower
    from tuner.optimizing.runs import UserProgram
    from tuner.optimizing.scratch import scratch_folder

    with ExitStack() as stack:
        stack.enter_context(unwinding_on_signals())
        board = stack.enter_context(open_board(remote))
        lent: TunerFile = stack.enter_context(BoardFile(board, file, warn) if board else LentFile(file, warn))
        rows = Rows.parse(file, lent.original)
        for flaw in rows.flaws:
            warn(f"{file}, {flaw}")
        program = UserProgram(
            command,
            machine_for(board, stand_in),
            output or [],
            inherited=lent.for_the_program,
            prepare=lent.renew,
        )
        say(f"This runs the program several times, with trial values in {file}.")
        say("All that it writes or sends, it will write or send each time.")
        stack.enter_context(redirect_stdout(sys.stderr if as_json else sys.stdout))
        scratch = stack.enter_context(scratch_folder())
        placing = Placing(program, lent, rows, scratch / "capture", DEFAULT_CAPTURE_MIB * 2**20)
        first = program.latest_run(placing.begin())
        check_first_run(program, first.ending)
        vouched = vouched_names(
            any_size or (), (strand.first.launch.kernel for strand in placing.strands), rows.by_id
        )
        with open_worker(None, captured_devices(placing.folder), board) as worker:
            placing.probe(deadline)
            if not (placed := placed_ids(placing.strands)):
                raise TunerError(_why_none_is_placed(file, rows, placing))
            say(
                f"Placed {len(placed)} of {counted(len(rows.by_id), 'id')} in {counted(placing.runs, 'run')}."
            )
            device = worker.device.id
            launches, reasons = _replayable(placed, placing.folder, device, vouched)
            settings = settings_before_comparing(deadline, min(first.wall_s, program.wall_s), runs)
            entries = _tune(launches, rows, worker, settings, scratch / "table.json", reasons)
        trials = FileTrials(program, lent, rows, device, launches)
        with progress_bar("Timing the program", 2 * (runs or USUAL_RUNS)) as bar:
            comparison = ProgramComparison(trials, first, device, entries, deadline, bar.advance)
            result = comparison.measure(runs or (None if changed_rows(entries, rows) else 1))
        changed = changed_rows(comparison.entries.values(), rows)
        reasons |= {
            key: f"its winner is not confirmed: {why}" for key, (_, why) in comparison.withheld.items()
        }
        if changed and is_clearly_slower(result.kernel):
            reasons |= dict.fromkeys(changed, "the program's kernels took longer with the new values")
            changed = {}
        if changed or rows.flaws:
            lent.keep(rows.with_values(changed))
    reports = list(_reports(rows, placing, comparison.entries, changed, reasons))
    (_print_as_json if as_json else _print)(file, reports, result)


def _why_none_is_placed(file: Path, rows: "Rows", placing: "Placing") -> str:
    reasons = "; ".join(dict.fromkeys(map(placing.why_unplaced, rows.by_id)))
    return (
        f"no id of {file} could be placed: {reasons}. Check that the program loads this very file, and that "
        "ACL made it with this program on this device"
    )


def _replayable(
    placed: Mapping[str, Sequence["Strand"]], folder: Path, device: DeviceId, vouched: Container[str]
) -> tuple[dict[str, list[Launch]], dict[str, str]]:
    """Each id's launches, or else the reason why it has none."""
    from tuner.acl.replays import NotReplayable, launches_of

    launches, reasons = {}, {}
    for acl_id, strands in placed.items():
        if all(max(strand.first.launch.global_size) == 1 for strand in strands):
            reasons[acl_id] = "a single work item leaves nothing to choose"
            continue
        try:
            launches[acl_id] = launches_of(acl_id, strands, folder, device, vouched)
        except NotReplayable as error:
            reasons[acl_id] = str(error)
    return launches, reasons


def _tune(
    launches: Mapping[str, Sequence[Launch]],
    rows: "Rows",
    worker: "Worker",
    settings: "Settings",
    table: Path,
    reasons: dict[str, str],
) -> list[Entry]:
    """An entry for each id that was tuned. The others are added to `reasons`."""
    from tuner.acl.choosing import entry_for
    from tuner.acl.order import RunByPromise
    from tuner.acl.replays import for_tuning
    from tuner.cli.answer import left_untuned
    from tuner.cli.measuring import tune_with_progress
    from tuner.search.budget import Budget
    from tuner.tuning.pipeline import driver_macros

    everything = [for_tuning(launch) for own in launches.values() for launch in own]
    budget = Budget(left_s := (settings.deadline or 0) - time.monotonic())
    if len(everything) > len(launches):
        settings = replace(settings, deadline=time.monotonic() + _SHARE_FOR_SEARCHES * left_s)
    run = RunByPromise(table, worker.device, everything, settings, driver_macros(worker))
    tune_with_progress(run, worker)
    tuned = {entry.config_id: rows.expressible(entry) for entry in run.entries}
    entries = {acl_id: entry_for(acl_id, own, tuned, worker, budget) for acl_id, own in launches.items()}
    for reason, left in left_untuned(run).items():
        reasons |= {launch.place: reason for launch in left if entries[launch.place] is None}
    return [entry for entry in entries.values() if entry]


def _reports(
    rows: "Rows",
    placing: "Placing",
    entries: Mapping[str, Entry],
    changed: Mapping[str, Entry],
    reasons: Mapping[str, str],
) -> Iterator[_IdReport]:
    from tuner.acl.strands import placed_ids
    from tuner.cli.answer import why_kept

    placed = placed_ids(placing.strands)
    for acl_id, old in rows.by_id.items():
        new, speedup, reason = changed.get(acl_id, old), None, None
        if acl_id in changed:
            speedup = round(entries[acl_id].speedup or 1, 3)
        elif acl_id in placed:
            reason = reasons.get(acl_id) or why_kept(entries[acl_id])
        else:
            reason = placing.why_unplaced(acl_id)
        records = (strand.first.launch for strand in placed.get(acl_id, ()))
        launches = [{"kernel": each.kernel, "global_size": each.global_size} for each in records]
        yield _IdReport(
            acl_id, acl_id in placed, launches, old.lws, new.lws, new.wbsm, acl_id in changed, speedup, reason
        )


def _answer(file: Path, reports: Sequence[_IdReport], result: "ProgramResult") -> str:
    if not (changed := sum(report.changed for report in reports)):
        return f"No gain: {file} keeps its values."
    wrote = f"Wrote {counted(changed, 'new value')} into {file}. The program needs nothing else."
    if result.kernel.interval and result.kernel.interval[0] > 1:
        return wrote
    return f"{wrote} Each won by itself, but these runs cannot tell the whole gain from noise (see --runs)."


def _print_gains(reports: Sequence[_IdReport]) -> None:
    """The id comes last and whole: ACL's are too long for a column, and differ only in their middle."""
    rows = [("before", "after", "speed-up", "id")]
    for each in reports:
        after = format_size(each.after) + f" wbsm {each.wbsm}" * bool(each.wbsm)
        rows.append((format_size(each.before), after, f"{each.speedup:.2f}x", printable(each.id)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, acl_id in rows:
        print(*map(str.rjust, cells, widths), acl_id, sep="  ")
    print()


def _print(file: Path, reports: Sequence[_IdReport], result: "ProgramResult") -> None:
    from tuner.cli.answer import print_measured
    from tuner.cli.terminal import print_wrapped

    if gains := [each for each in reports if each.changed]:
        _print_gains(gains)
    kept = defaultdict(list)
    for each in sorted(reports, key=lambda each: not each.placed):
        if not each.changed:
            kept[f"{'Kept' if each.placed else 'Not placed'}, since {each.reason}:"].append(each.id)
    for heading, ids in kept.items():
        print_wrapped(heading)
        print("".join(f"  {printable(acl_id)}\n" for acl_id in ids))
    print_measured(result)
    print_wrapped(_answer(file, reports, result))


def _print_as_json(file: Path, reports: Sequence[_IdReport], result: "ProgramResult") -> None:
    from tuner.cli.answer import measured_fields

    print_json(
        {
            **measured_fields(result),
            "answer": _answer(file, reports, result),
            "placed": sum(each.placed for each in reports),
            "unplaced": [each.id for each in reports if not each.placed],
            "ids": reports,
        }
    )
