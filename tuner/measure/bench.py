"""Times and checks one launch during one life of a runner."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf

from tuner.devices import protocol as wire
from tuner.devices.link import Receipt
from tuner.devices.protocol import BatchCommand, StatusCode
from tuner.measure import answers, held_answers
from tuner.measure.builds import Builds
from tuner.measure.check_rounds import MIN_ROUNDS, check_rounds
from tuner.measure.clock import Reading
from tuner.measure.context import DeviceContext, DeviceError, Scope, readings_in
from tuner.measure.generated import Varied, generated_inputs, tolerance_for_generated, with_floats_named
from tuner.measure.room import Room
from tuner.measure.task import NOTHING_CHANGED, Doubt, MeasureTask, Setup, Spent
from tuner.measure.uploads import Uploads
from tuner.measure.variants import KEPT_LATEST, BuiltKernel, VariantKernels
from tuner.measure.workspace import RaisedFlags, Workspace
from tuner.model.config import Config
from tuner.model.sizes import format_size
from tuner.model.trial import Failure
from tuner.search.grid import Grid
from tuner.support.errors import TunerError

CHECK_SECONDS = 2.0
"""A slow kernel's check ends after this long, once it has had the minimum of rounds."""
_SLOW_NS = 200e6
"""A launch this long gets only the first and the last round."""
MIN_READ_BACK_ROUNDS = 2
READ_BACK_SECONDS = 0.5
"""The same two, for outputs that are read back for the owner's function."""

BASELINE_DEADLINE_S = 60.0
MIN_DEADLINE_S = 2.0
DEADLINE_IN_BASELINES = 50
_COMPILING_NS = 5_000_000
_REJECTED = "the check rejects its outputs"


class ProbeFailed(Exception):
    """Changing what turned out to be an input harmed the runner. A new one will leave that memory alone."""


class GeneratedDataFailed(Exception):
    """The kernel needs more of its own data than could be seen. A new runner will vary less."""


class Bench:
    def __init__(
        self,
        context: DeviceContext,
        uploads: Uploads,
        scope: Scope,
        task: MeasureTask,
        builds: Builds,
        known_inputs: set[tuple[int, int]],
        varied: Varied,
    ) -> None:
        """`known_inputs` gains the memories, by set of inputs and place, that hold no answer."""
        launch, tolerance = task.launch, task.launch.tolerance_in_force
        self._context, self._task, self._earlier_build_s = context, task, context.build_s
        given = [with_floats_named(each, task.uses) for each in (launch.inputs, *launch.more_inputs)]
        sets = [(inputs, tolerance) for inputs in given]
        # The owner's answer and function know only the owner's data.
        if generated := not launch.has_referee and generated_inputs(given[0], task.uses, tolerance, varied):
            sets.append((generated, tolerance_for_generated(tolerance)))
        self._room = Room(context.device, uploads, [inputs for inputs, _ in sets])
        self._kernels = VariantKernels(context, scope, task, builds)
        self._builds = builds
        self._baseline = self._kernels.baseline
        self._workspaces = [
            Workspace(context, uploads, scope, inputs, task.seed, its) for inputs, its in sets
        ]
        self._generated = self._workspaces[-1] if generated else None
        for workspace in self._workspaces:
            workspace.ignore_padding(task.uses)
        self.has_overrun = False
        """A launch wrote to a guard, and so perhaps beyond it."""
        self._launches = self._check_launches = 0
        self._timing_args: dict[int, int] = {}
        """The kernels whose arguments are set for timing, with the size of group that they are set for."""
        self._needs_reset = False
        self._deadline_s = task.timeout_s or BASELINE_DEADLINE_S
        self._compile_allowance_s = 5.0
        first = self._workspaces[0]
        answered = answers.answered_slots(first, launch.answer)
        doubt = self._run_baseline()
        writable = first.writable_slots(task.read_only).union(first.outputs)
        if answered and not launch.has_check:
            first.uncompared = writable - answered
        if doubt is None:
            for number in range(len(given)):
                self._find_held_answers(number, known_inputs)
            if not any(workspace.outputs for workspace in self._workspaces):
                doubt = Doubt("unchanged", NOTHING_CHANGED)
        self._judged_places = [place for place, slot in first.slots_by_place.items() if slot in writable]
        if answered or launch.has_check:
            self._adopt_owners_word(answered, writable)
        self._deadline_s = task.timeout_s or self._deadline_s
        self.setup = Setup(
            self._kernels.grid_for(self._baseline),
            self._baseline,
            doubt,
            self._baseline_ns / 1e9,
            context.batch_unit,
        )

    @property
    def spent(self) -> Spent:
        return Spent(self._launches, self._check_launches, self._context.build_s - self._earlier_build_s)

    @property
    def cold_deadline_s(self) -> float:
        """For a size's first launch."""
        return self._deadline_s + self._compile_allowance_s

    def samples(self, configs: Sequence[Config]) -> list[float | Failure | None]:
        """One round trip, which ends at the first failure. None marks a sample that is still to be taken."""
        results: list[float | Failure | None] = [None] * len(configs)
        self._trim_kernels()
        kernels: list[BuiltKernel] = []
        for place, config in enumerate(configs):
            try:
                kernels.append(self._kernels.kernel_for(config))
            except DeviceError as error:
                results[place] = error.failure
                return results
            if len(set(kernels)) >= KEPT_LATEST:
                break
        self._builds.make_way_for_timing(self._context)
        sent = [
            self._send_sample(configs[place], kernel, chained=place > 0)
            for place, kernel in enumerate(kernels)
        ]
        for place, (receipt, is_first, warm_ups) in enumerate(sent):
            readings = readings_in(receipt.reply)
            self._launches += len(readings)
            if failure := self._context.failure_of(receipt):
                self._launches += 1
                self._timing_args.clear()
                for later in (later for later in range(place, len(sent)) if sent[later][1]):
                    kernels[later].launched.discard(configs[later].lws)
                results[place] = failure
                break
            # Some drivers compile at the first launch of a size; the others need no warm-up for each.
            if warm_ups or not is_first or readings[0].host_ns - readings[0].event_ns <= _COMPILING_NS:
                results[place] = time_ns = self._context.clock.time_ns(readings[warm_ups:])
                kernels[place].best_ns = min(kernels[place].best_ns, time_ns or inf)
        return results

    def check(self, config: Config) -> Failure | None:
        """Two round trips: the first round alone, so that a plainly wrong size does no further harm."""
        self._trim_kernels()
        self._timing_args.clear()
        self._needs_reset = True
        try:
            kernel = self._kernels.kernel_for(config)
            if self._task.check:
                return self._judge_by_reading_back(config, kernel)
            return self._judge(config, kernel, is_first=True) or self._judge(config, kernel, is_first=False)
        except DeviceError as error:
            return error.failure

    def grid_for(self, config: Config) -> Grid | Failure:
        self._trim_kernels()
        try:
            return self._kernels.grid_for(config)
        except DeviceError as error:
            return error.failure

    def _send_sample(
        self, config: Config, kernel: BuiltKernel, *, chained: bool
    ) -> tuple[Receipt, bool, int]:
        """Also tells whether this is the config's first launch, and how many are only to warm it up."""
        workspace, is_first = self._workspaces[0], config.lws not in kernel.launched
        warm_ups = 1 if is_first and (not kernel.launched or self._context.clock.fault) else 0
        commands = workspace.reset() if self._needs_reset else []
        self._needs_reset = False
        items = kernel.items_at(config.lws) if self._task.launch.local_args else 0
        if self._timing_args.get(kernel.handle) != items:
            self._timing_args[kernel.handle] = items
            commands += workspace.set_args(kernel.handle, items)
        commands += self._modifier(config, kernel)
        restore = workspace.restore_outputs(unread_too=False)
        commands += [*restore, self._timed(config, kernel, workspace)]
        kernel.launched.add(config.lws)
        if more := warm_ups + self._batch - 1:
            commands += [*restore, self._timed(config, kernel, workspace)] * more
        return self._context.link.send(wire.RunBatch(tuple(commands), chained=chained)), is_first, warm_ups

    def _judge(self, config: Config, kernel: BuiltKernel, *, is_first: bool) -> Failure | None:
        sent: list[tuple[Workspace, list[Receipt], Receipt]] = []
        for workspace in self._workspaces:
            if workspace is self._generated and not is_first and self._baseline_ns > _SLOW_NS:
                continue
            batches = self._check_batches(config, kernel, workspace, is_first=is_first)
            # Only the first batch of all may follow a failure, which was another call's.
            batches[0] = wire.RunBatch(batches[0].commands, chained=bool(sent))
            sent.append(
                (workspace, [self._context.link.send(batch) for batch in batches], workspace.ask_flags())
            )
        for workspace, receipts, asked in sent:
            self._await_check_launches(receipts)
            kernel.launched.add(config.lws)
            found = workspace.raised_flags(asked)
            if found.overrun:
                self.has_overrun = True
                return Failure("wrong", f"it {_overran(workspace, found)}")
            if found.differing:
                return Failure("wrong", self._difference(workspace, found.differing[0]))
        return None

    def _judge_by_reading_back(self, config: Config, kernel: BuiltKernel) -> Failure | None:
        ends_s, accepted = time.monotonic() + READ_BACK_SECONDS, None
        for done in range(check_rounds(self._task, self.setup, config)):
            if done >= MIN_READ_BACK_ROUNDS and time.monotonic() >= ends_s:
                break
            if failure := self._judge(config, kernel, is_first=True):
                return failure
            outputs = answers.read_back(self._workspaces[0], self._judged_places)
            if outputs != accepted and not self._owner_accepts(outputs):
                return Failure("wrong", _REJECTED)
            accepted = outputs
        return None

    def _owner_accepts(self, outputs: dict[int, bytes]) -> bool:
        check = self._task.check
        return check is None or bool(check(dict(outputs)))

    def _difference(self, workspace: Workspace, slot: int) -> str:
        launch = self._task.launch
        answer = launch.answer if workspace is self._workspaces[0] else {}
        detail = answers.how_it_differs(workspace, slot, answer, launch.tolerance_in_force)
        where = " on generated data" * (workspace is self._generated)
        return detail or f"the output in {workspace.memories[slot].name} differs{where}"

    def _adopt_owners_word(self, answered: set[int], writable: set[int]) -> None:
        """The owner's answer and function replace the baseline's outputs, which must pass them too."""
        launch, workspace = self._task.launch, self._workspaces[0]
        written = set(workspace.outputs)
        self._room.add_outputs(0, sorted(answered))
        answers.adopt(workspace, launch.answer)
        workspace.uncompared = writable - answered
        for slot in sorted(workspace.uncompared):
            # Another variant may write to what the baseline leaves alone.
            workspace.add_output(slot)
        self._needs_reset = True
        _, found = self._run_once(workspace, workspace.reset(), workspace.compare_all())
        if found.differing:
            reason = self._difference(workspace, found.differing[0])
        elif launch.has_check and not self._owner_accepts(answers.read_back(workspace, self._judged_places)):
            reason = _REJECTED
        elif written and written.isdisjoint(answered) and not launch.has_check:
            names = ", ".join(workspace.memories[slot].name for slot in sorted(written))
            raise TunerError(f"the answer covers nothing that the kernel writes; give one for {names}")
        else:
            return
        raise TunerError(f"the baseline ({format_size(self._baseline.lws)}) is wrong: {reason}")

    def _check_batches(
        self, config: Config, kernel: BuiltKernel, workspace: Workspace, *, is_first: bool
    ) -> list[wire.RunBatch]:
        bind = workspace.set_args(kernel.handle, kernel.items_at(config.lws))
        bind += self._modifier(config, kernel)
        timed = self._timed(config, kernel, workspace)
        # Nobody reads these times, so the launch needs nothing ahead of it.
        timed = wire.Time(timed.timed, None, timed.deadline_ms)
        if is_first:
            return [wire.RunBatch((*workspace.reset(), *bind, timed, *workspace.compare_all()))]
        launch = (*workspace.restore_outputs(unread_too=True), timed)
        # The other memory is not restored between rounds, so damage to it is still there at the end.
        each = (*launch, *workspace.compare_outputs())
        if self._baseline_ns > _SLOW_NS:
            return [wire.RunBatch((*bind, *launch, *workspace.compare_all()))]
        # Beside the first and the last round, the timed batch has at least one.
        certain = MIN_ROUNDS - 3
        timed_rounds = check_rounds(self._task, self.setup, config) - certain - 2
        return [
            wire.RunBatch((*bind, *each * certain)),
            wire.RunBatch(each, timed_rounds, self._check_ms_left(), chained=True),
            wire.RunBatch((*launch, *workspace.compare_all()), chained=True),
        ]

    def _check_ms_left(self) -> int:
        """For the rounds that depend on the clock, after those that every check has."""
        return max(0, round(1000 * CHECK_SECONDS - (MIN_ROUNDS - 1) * self._baseline_ns / 1e6))

    def _await_check_launches(self, receipts: Sequence[Receipt]) -> list[Reading]:
        readings = []
        for receipt in receipts:
            finished = readings_in(receipt.reply)
            self._check_launches += len(finished) + (receipt.reply.status != StatusCode.SUCCESS)
            self._context.require(receipt)
            readings += finished
        return readings

    def _run_baseline(self) -> Doubt | None:
        """Record the right results, and how long they take."""
        runs: list[tuple[Reading, RaisedFlags]] = []
        for each in self._workspaces:
            try:
                runs.append(self._run_once(each, each.reset(), each.compare_all()))
            except DeviceError as error:
                if each is self._generated:
                    raise GeneratedDataFailed from error
                raise self._baseline_error(error.failure) from error
        if self._generated and runs[-1][1].overrun and not any(found.overrun for _, found in runs[:-1]):
            raise GeneratedDataFailed
        for number, (workspace, (_, changed)) in enumerate(zip(self._workspaces, runs, strict=True)):
            self._room.add_outputs(number, changed.bits_differing)
            workspace.adopt_as_expected(changed)
        workspace, kernel = self._workspaces[0], self._kernels.kernel_for(self._baseline)
        commands = workspace.set_args(kernel.handle, kernel.items_at(self._baseline.lws))
        commands += [
            *workspace.restore_outputs(unread_too=False),
            self._timed(self._baseline, kernel, workspace),
        ]
        receipt = self._context.run(commands)
        if failure := self._context.failure_of(receipt):
            raise self._baseline_error(failure)
        (warm,) = readings_in(receipt.reply)
        self._launches += 1
        self._batch, self._baseline_ns = self._context.clock.batch_for(warm), warm.host_ns
        self._deadline_s = max(MIN_DEADLINE_S, DEADLINE_IN_BASELINES * warm.host_ns / 1e9)
        first_ns = max(reading.host_ns for reading, _ in runs)
        self._compile_allowance_s = 1 + 3 * max(0, first_ns - warm.host_ns) / 1e9
        for workspace, (_, changed) in zip(self._workspaces, runs, strict=True):
            if changed.overrun:
                self.has_overrun = True
                return Doubt("overrun", f"the baseline itself {_overran(workspace, changed)}")
        return None

    def _baseline_error(self, failure: Failure) -> TunerError:
        limits = self._kernels.against_baseline()
        if failure.kind != "refused":
            return DeviceError(replace(failure, reason=f"{failure.reason}; {limits}") if limits else failure)
        if limits:
            return TunerError(f"{limits}; {failure.reason}")
        return TunerError(f"the baseline ({format_size(self._baseline.lws)}) failed: {failure.reason}")

    def _find_held_answers(self, number: int, known_inputs: set[tuple[int, int]]) -> None:
        workspace = self._workspaces[number]
        run = partial(self._probe, workspace)
        for slot in held_answers.suspects(workspace, self._task.read_only):
            if (number, slot) in known_inputs:
                continue
            known_inputs.add((number, slot))
            self._needs_reset = True
            if held_answers.nudge(workspace, slot, run).disturbed:
                self._room.add_outputs(number, [slot])
                if held_answers.give_new_start(workspace, slot, run):
                    known_inputs.remove((number, slot))

    def _probe(
        self, workspace: Workspace, before: list[BatchCommand], after: list[BatchCommand]
    ) -> RaisedFlags:
        try:
            _, found = self._run_once(workspace, before, after)
        except DeviceError as error:
            raise ProbeFailed from error
        if found.overrun:
            raise ProbeFailed
        return found

    def _run_once(
        self, workspace: Workspace, before: list[BatchCommand], after: list[BatchCommand]
    ) -> tuple[Reading, RaisedFlags]:
        kernel = self._kernels.kernel_for(self._baseline)
        bind = workspace.set_args(kernel.handle, kernel.items_at(self._baseline.lws))
        receipt = self._context.run([*before, *bind, self._timed(self._baseline, kernel, workspace), *after])
        asked = workspace.ask_flags()
        (reading,) = self._await_check_launches([receipt])
        kernel.launched.add(self._baseline.lws)
        return reading, workspace.raised_flags(asked)

    def _trim_kernels(self) -> None:
        if self._kernels.trim():
            # Their handles will be given to other kernels.
            self._timing_args.clear()

    def _modifier(self, config: Config, kernel: BuiltKernel) -> list[BatchCommand]:
        """0 is set too, since configs share a kernel and it keeps the last one's value."""
        if self._context.batch_unit or config.batch_modifier:
            return [wire.SetBatchModifier(kernel.handle, config.batch_modifier)]
        return []

    def _timed(self, config: Config, kernel: BuiltKernel, workspace: Workspace) -> wire.Time:
        global_size = self._kernels.enqueued_size(config)
        enqueue = wire.Enqueue(kernel.handle, global_size, config.lws, workspace.inputs.global_offset)
        return self._context.timed(
            enqueue, self._deadline_s if config.lws in kernel.launched else self.cold_deadline_s
        )


def _overran(workspace: Workspace, found: RaisedFlags) -> str:
    return f"writes past the end of {workspace.memories[found.overrun[0]].name}"
