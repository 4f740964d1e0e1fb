"""Tunes a program of ACL through its own tuner file, from the first capture to the values that it keeps."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tuner.acl.choosing import Choice
from tuner.acl.hints import size_used
from tuner.acl.id_mapping import IdMapper, placed_ids
from tuner.acl.layers import Layers, for_tuning
from tuner.acl.rows import Rows, row_for
from tuner.acl.trial_file import TrialFile
from tuner.acl.tuner_file import LocalTunerFile, RemoteTunerFile, TunerFile
from tuner.inputs.capture.launches import launch_from, vouched_names
from tuner.layer.session import REUSE_BUILDS
from tuner.layer.table_file import id_in_profiles
from tuner.measure.worker import Worker
from tuner.model.arguments import ScalarArg
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.optimizing.comparison import ProgramComparison, check_repeated, is_clearly_slower, slowdown
from tuner.optimizing.paired_run import Sample
from tuner.optimizing.paused_run import PausedRun
from tuner.optimizing.routing import can_pause_at, tune_pending
from tuner.optimizing.runs import ProgramRun, UserProgram
from tuner.optimizing.workflow import Workflow, left_untuned, why_kept
from tuner.search import Budget
from tuner.support.access import PRIVATE_FOLDER
from tuner.support.errors import TunerError
from tuner.support.phrases import counted
from tuner.table import Entry, Table
from tuner.table.entry import changes_launch
from tuner.table.program_result import ProgramResult
from tuner.tuning.run import TuningRun
from tuner.tuning.safety import SizeSafety, driver_macros

_ROUNDS_OTHERWISE = "this driver may round its floats otherwise at another size (see --any-size)"
_SHARE_FOR_SEARCHES = 0.8
"""Of the time for tuning, where a winner must then be tried on its id's other launches."""


@dataclass(frozen=True)
class IdReport:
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


def tune_acl_program(workflow: Workflow, path: Path) -> tuple[list[IdReport], ProgramResult]:
    """The file at `path` gets the values that the program has confirmed, and otherwise stays as it was."""
    reporter, board = workflow.reporter, workflow.board
    tuner_file = RemoteTunerFile(board, path) if board else LocalTunerFile(path)
    rows = Rows.parse(path, tuner_file.read_original(reporter.warn))
    for flaw in rows.flaws:
        reporter.warn(f"{path}, {flaw}")
    program = workflow.program
    file = TrialFile(program, tuner_file, workflow.scratch)
    reporter.say(f"This runs the program several times, with trial values in a private copy of {path}.")
    reporter.say("All that it writes or sends, it will write or send each time.")
    _reuse_builds(workflow)
    mapper = IdMapper(program, file, rows, workflow.scratch / "profile")
    first = workflow.first_run(mapper.begin())
    kernels = (group.first.launch.kernel for group in mapper.groups)
    vouched = vouched_names(workflow.any_size, kernels, rows.by_id)

    with workflow.open_worker(mapper.folder) as worker:
        with _reading_kernels(mapper, worker):
            mapper.probe(workflow.deadline)
        if not (placed := placed_ids(mapper.groups)):
            raise TunerError(_why_none_is_placed(path, rows, mapper))
        reporter.say(
            f"Placed {len(placed)} of {counted(len(rows.by_id), 'id')} in {counted(mapper.runs, 'run')}."
        )
        device = worker.device.id
        layers = Layers(placed, mapper.folder, device, vouched)
        file.contents = rows.for_trial({})
        entries, reasons, runs = _tune(workflow, layers, rows, worker, first)

    if workflow.runs:
        _stop_reusing_builds(program)
    trials = _ProgramWithTunerFile(program, file, rows, device, layers.by_id, first)
    comparison = ProgramComparison(
        trials, [first, *runs], device, entries, workflow.deadline, needs_timing=lambda: trials.may_lose
    )
    result = workflow.compare(comparison)
    changed = changed_rows(comparison.entries.values(), rows)
    reasons |= {key: f"its winner is not confirmed: {why}" for key, (_, why) in comparison.withheld.items()}
    # Against the profile alone, a device that has become busy would look like a loss.
    if changed and is_clearly_slower(result.kernel) and (result.runs or trials.may_lose):
        reasons |= dict.fromkeys(changed, "the program's kernels took longer with the new values")
        changed = {}
    if changed or rows.flaws:
        tuner_file.write(_latest_rows(tuner_file, rows).with_values(changed))
    return list(_reports(rows, mapper, comparison.entries, changed, reasons)), result


def _reuse_builds(workflow: Workflow) -> None:
    """ACL spends most of a run on building its kernels. Later runs now load the binaries of the first."""
    machine, settings = workflow.program.machine, {REUSE_BUILDS: "1"}
    # A board has such a folder for each connection. Here the usual one would keep them for good.
    if not workflow.board:
        (folder := workflow.scratch / "binaries").mkdir(PRIVATE_FOLDER)
        settings["LWSTUNE_BINARIES"] = str(folder.absolute())
    machine.environment = {**machine.environment, **settings}


def _stop_reusing_builds(program: UserProgram) -> None:
    """For runs whose wall time is reported."""
    machine = program.machine
    machine.environment = {name: value for name, value in machine.environment.items() if name != REUSE_BUILDS}


def _latest_rows(file: TunerFile, at_start: Rows) -> Rows:
    """Another program may have saved further ids meanwhile, or be halfway through saving."""
    try:
        return Rows.parse(file.path, file.read())
    except TunerError:
        return at_start


@contextmanager
def _reading_kernels(mapper: IdMapper, worker: Worker) -> Iterator[None]:
    """Fills the cache while ids are placed, since nobody reads the times of those runs."""
    groups = sorted(mapper.groups, key=lambda group: -int(group.timings["duration_ns"].sum()))
    # Most launches that leave their size to the driver have no id.
    groups.sort(key=lambda group: group.hint is None)
    # Two threads must not both try to mend a board's lost connection.
    wanted = [group.first for group in groups if group.candidates and not worker.board]
    is_over = threading.Event()

    def read() -> None:
        for captured in wanted:
            if not is_over.is_set() and (launch := launch_from(mapper.folder, captured)):
                SizeSafety.on(worker, launch).argument_uses()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(read)
        try:
            yield
        finally:
            is_over.set()


def _why_none_is_placed(file: Path, rows: Rows, mapper: IdMapper) -> str:
    reasons = "; ".join(dict.fromkeys(map(mapper.why_unplaced, rows.by_id)))
    return (
        f"no id of {file} could be placed: {reasons}. Check that the program loads this very file, that it "
        "keeps LD_PRELOAD, and that ACL made it with this program on this device"
    )


def _tune(
    workflow: Workflow, layers: Layers, rows: Rows, worker: Worker, first: ProgramRun
) -> tuple[list[Entry], dict[str, str], list[ProgramRun]]:
    """An entry for each id that was tuned, a reason for each of the others, and the runs that it took."""
    settings, launches = workflow.tuning_settings(), layers.launches
    budget = Budget(left_s := (settings.deadline or 0) - time.monotonic())
    if len(launches) > len(layers.by_id):
        settings = replace(settings, deadline=time.monotonic() + _SHARE_FOR_SEARCHES * left_s)
    run = TuningRun(workflow.scratch / "table.json", worker.device, launches, settings, driver_macros(worker))
    run.order_by(lambda jobs: [0.0] * len(jobs))
    # No size is lent to another shape, since each has its own row.
    run.other_shapes.clear()
    # A search of these could only tell what a tolerance would gain, and this command takes none.
    for launch in [] if worker.device.batch_unit else list(run.pending):
        if SizeSafety.on(worker, launch).rounding_obstacle(launch.macros):
            run.pending.remove(launch)
            run.unchangeable[_ROUNDS_OTHERWISE].append(launch)
    runs = tune_pending(workflow, run, worker, first, layers)
    tuned = {entry.config_id: rows.expressible(entry) for entry in run.entries}
    choices = {
        acl_id: Choice(acl_id, list(map(for_tuning, own)), tuned, worker)
        for acl_id, own in layers.by_id.items()
    }
    runs += _try_winners_on_other_launches(workflow, layers, choices, worker, first, budget)
    entries = {acl_id: choice.entry(budget) for acl_id, choice in choices.items()}
    reasons = dict(layers.reasons)
    for reason, left in left_untuned(run).items():
        reasons |= {launch.place: reason for launch in left if entries[launch.place] is None}
    return [entry for entry in entries.values() if entry], reasons, runs


def _try_winners_on_other_launches(
    workflow: Workflow,
    layers: Layers,
    choices: Mapping[str, Choice],
    worker: Worker,
    first: ProgramRun,
    budget: Budget,
) -> list[ProgramRun]:
    """It takes a further run, since the program may have passed one launch when another's winner is found."""
    inside = []
    for choice in choices.values():
        for launch in choice.launches_to_try:
            if stored := layers.stored.get(launch.config_id) or (
                launch if launch.running_id is None else None
            ):
                choice.try_on(launch, [stored], budget)
            elif can_pause_at(SizeSafety.on(worker, launch), first, layers.occurrences):
                inside.append(launch)
    if not inside or not budget.allows(0):
        return []
    paused = PausedRun(worker, first, inside, layers.occurrences)
    run = paused.run(
        workflow, lambda launch: choices[launch.place].try_on(launch, paused.visits(launch), budget)
    )
    with workflow.naming_failures():
        check_repeated(run)
    return [run]


def _reports(
    rows: Rows,
    mapper: IdMapper,
    entries: Mapping[str, Entry],
    changed: Mapping[str, Entry],
    reasons: Mapping[str, str],
) -> Iterator[IdReport]:
    placed = placed_ids(mapper.groups)
    for acl_id, old in rows.by_id.items():
        new, speedup, reason = changed.get(acl_id, old), None, None
        if acl_id in changed:
            speedup = round(entries[acl_id].speedup or 1, 3)
        elif acl_id in placed:
            reason = reasons.get(acl_id) or why_kept(entries[acl_id])
        else:
            reason = mapper.why_unplaced(acl_id)
        records = (group.first.launch for group in placed.get(acl_id, ()))
        launches = [{"kernel": each.kernel, "global_size": each.global_size} for each in records]
        yield IdReport(
            acl_id, acl_id in placed, launches, old.lws, new.lws, new.wbsm, acl_id in changed, speedup, reason
        )


def changed_rows(entries: Iterable[Entry], rows: Rows) -> dict[str, Entry]:
    changed = {}
    for entry in filter(changes_launch, entries):
        old = rows.by_id[entry.config_id]
        # The size was timed with the entry's modifier, so the row's own must not stay beside it.
        wbsm = entry.batch_modifier or (None if old.wbsm is None else 0)
        if (row := row_for(entry.config_id, entry.lws, wbsm)) != old:
            changed[entry.config_id] = row
    return changed


def is_faster(before: ProgramRun, before_ns: int, after: ProgramRun, after_ns: int) -> bool:
    """Of some launches that took those times in the two runs. The others tell of a busy device."""
    own, others = 1, 0
    plain, tuned = (
        Sample(run.wall_s, {own: time_ns, others: sum(run.device_ns.values()) - time_ns})
        for run, time_ns in ((before, before_ns), (after, after_ns))
    )
    return 0 < slowdown(own, {own}, plain, tuned) < 1


class _ProgramWithTunerFile:
    """For a `ProgramComparison`: its entries, which have ACL's ids, reach the program through the file."""

    def __init__(
        self,
        program: UserProgram,
        file: TrialFile,
        rows: Rows,
        device: DeviceId,
        launches: Mapping[str, Sequence[Launch]],
        first: ProgramRun,
    ) -> None:
        self._first = first
        self.may_lose = False
        """Whether, in some run with new values, their launches were together no faster than in the first."""
        self.wall_s, self.runs = program.wall_s, 1
        self._program, self._file, self._rows, self._device = program, file, rows, device
        self._launches = launches
        self._kinds = Counter(_kind(launch) for own in launches.values() for launch in own)

    def run(self, table: Table, *, is_dry: bool, digests: bool, paired_launches: int = 0) -> ProgramRun:
        changed = {} if is_dry else changed_rows((entry for _, entry in table), self._rows)
        self._file.contents = self._rows.for_trial(changed)
        labels, owners = Table(), {}
        for acl_id, label in self._labels(changed):
            labels.put(self._device, label)
            owners[id_in_profiles(label)] = acl_id
        run = self._program.run(labels, is_dry=True, digests=digests)
        self.wall_s, self.runs = run.wall_s, self.runs + 1
        # Layers that are alike in all but their data share a label, so one may get no time of its own.
        device_ns = Counter({id_in_profiles(self._rows.by_id[acl_id]): 0 for acl_id in self._launches})
        for key, time_ns in run.device_ns.items():
            device_ns[id_in_profiles(self._rows.by_id[owners[key]]) if key in owners else 0] += time_ns
        if changed:
            before_ns = sum(launch.profile.time_ns for acl_id in changed for launch in self._launches[acl_id])
            after_ns = sum(device_ns[id_in_profiles(self._rows.by_id[acl_id])] for acl_id in changed)
            self.may_lose |= not is_faster(self._first, before_ns, run, after_ns)
        keys = np.array([key for key, acl_id in owners.items() if acl_id in changed], np.uint64)
        outcome = replace(run.outcome, changed=int(np.isin(run.outcome.timings["id"], keys).sum()))
        return replace(run, device_ns=dict(device_ns), outcome=outcome)

    def _labels(self, changed: Mapping[str, Entry]) -> Iterator[tuple[str, Entry]]:
        """Entries that change nothing, by which the library names the time of each id's launches."""
        for acl_id, launches in self._launches.items():
            for launch in launches:
                lws = launch.baseline
                if acl_id in changed:
                    lws = size_used(changed[acl_id].lws, launch.global_size)
                scalars = {
                    place: arg.data.hex()
                    for place, arg in enumerate(launch.inputs.args)
                    if self._kinds[_kind(launch)] > 1
                    and isinstance(arg, ScalarArg)
                    and launch.is_constant(place)
                }
                label = Entry(
                    launch.config_id,
                    lws,
                    launch.kernel,
                    launch.global_size,
                    baseline_lws=lws,
                    local_bytes=launch.local_bytes_for(lws),
                    program_keys=launch.program_keys,
                    scalars=scalars,
                )
                yield acl_id, label


def _kind(launch: Launch) -> tuple[object, ...]:
    """Launches of one kind differ only in their scalars and data."""
    return launch.program_keys, launch.kernel, launch.global_size
