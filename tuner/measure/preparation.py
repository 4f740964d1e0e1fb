"""Puts a launch on the device and runs its baseline, to learn the right outputs and the time they take."""

from dataclasses import dataclass, field, replace
from math import inf

from tuner.devices.protocol import BatchCommand
from tuner.measure import answers
from tuner.measure.builds import Builds
from tuner.measure.clock import Reading
from tuner.measure.context import DeviceContext, DeviceError, Scope, readings_in
from tuner.measure.generated import Varied, as_used, generated_inputs, tolerance_for_generated, uses_by_slot
from tuner.measure.helper_kernels import Stage
from tuner.measure.kernels import KernelCache
from tuner.measure.launch_runner import LaunchRunner
from tuner.measure.memory import MemoryBudget
from tuner.measure.task import MeasureTask, Setup, Spent, Unverifiable
from tuner.measure.uploads import Uploads
from tuner.measure.workspace import RaisedFlags, Workspace
from tuner.model.arguments import Inputs, MemoryArg, Random
from tuner.model.sizes import format_size
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

BASELINE_DEADLINE_S = 60.0
MIN_DEADLINE_S = 2.0
DEADLINE_IN_BASELINES = 50
REJECTED = "the check rejects its outputs"
_NOTHING_CHANGED = "the run changes no buffer, so it proves nothing about any other size"


@dataclass
class DataLimits:
    """How far the launch's data may be changed. It outlives a runner, since finding out may cost one."""

    varied: Varied = Varied.UNLESS_IT_STEERS
    most_unwritten_bytes: float = inf
    """Of one memory for which data is generated."""
    known_inputs: set[tuple[int, int]] = field(default_factory=set)
    """The memories, by set of inputs and slot, that are not precomputed outputs."""


class UnsafeData(Exception):
    """Changed data harmed the runner. The `DataLimits` are tighter now, so a new runner can try again."""


class PreparedLaunch:
    """All that one runner holds of one launch."""

    def __init__(
        self,
        context: DeviceContext,
        uploads: Uploads,
        scope: Scope,
        task: MeasureTask,
        builds: Builds,
        limits: DataLimits,
    ) -> None:
        launch, tolerance = task.launch, task.launch.tolerance_in_force
        self.context, self.task, self._limits = context, task, limits
        self.earlier_builds, self._earlier_build_s = context.builds, context.build_s
        given = [as_used(each, task.uses) for each in (launch.inputs, *launch.more_inputs)]
        sets = [(inputs, tolerance) for inputs in given]
        # The owner's answer and function know only the owner's data.
        generated = not launch.has_oracle and generated_inputs(
            given[0], task.uses, tolerance, limits.varied, limits.most_unwritten_bytes
        )
        if generated:
            sets.append((generated, tolerance_for_generated(tolerance)))
        self._budget = MemoryBudget(context.device, uploads, [inputs for inputs, _ in sets])
        self.kernels = KernelCache(context, scope, task, builds)
        self._baseline = self.kernels.baseline
        self.workspaces = [Workspace(context, uploads, scope, task, inputs, its) for inputs, its in sets]
        """The first is the one that is timed."""
        self.generated = self.workspaces[-1] if generated else None
        for workspace in self.workspaces:
            workspace.ignore_padding(task.uses)
        self.runner = LaunchRunner(context, task, self.workspaces[0], task.timeout_s or BASELINE_DEADLINE_S)
        self.has_overrun = False
        """A launch wrote to a guard, and so perhaps beyond it."""
        unverifiable = self._learn_right_outputs()
        self.runner.deadline_s = task.timeout_s or self.runner.deadline_s
        grid = self.kernels.grid_for(self._baseline)
        self.setup = Setup(grid, self._baseline, unverifiable, self.baseline_ns / 1e9, context.batch_unit)

    @property
    def spent(self) -> Spent:
        build_s = self.context.build_s - self._earlier_build_s
        return Spent(self.runner.launches, self.runner.check_launches, build_s)

    def describe_difference(self, workspace: Workspace, slot: int) -> str:
        launch = self.task.launch
        answer = launch.answer if workspace is self.workspaces[0] else {}
        detail = answers.how_it_differs(workspace, slot, answer, launch.tolerance_in_force)
        differs = f"the output in {workspace.memories[slot].name} differs"
        if not detail and answer and slot in workspace.writable_slots(self.task.read_only):
            return f"{differs} from the baseline's; if it may, mark it as `scratch`"
        return detail or differs + " on generated data" * (workspace is self.generated)

    def _learn_right_outputs(self) -> Unverifiable | None:
        launch, first = self.task.launch, self.workspaces[0]
        answered = answers.answered_slots(first, launch.answer)
        unverifiable = self._run_baseline()
        writable = first.writable_slots(self.task.read_only).union(first.outputs)
        self.writable_places = [place for place, slot in first.slots_by_place.items() if slot in writable]
        if answered and not launch.has_check:
            first.uncompared = {first.slots_by_place[place] for place in launch.scratch} - answered
        # Perturbed data may crash a kernel, so inside a program generated outputs serve instead.
        if unverifiable is None and launch.running_id is None:
            for number, workspace in enumerate(self.workspaces):
                if workspace is not self.generated:
                    self._find_precomputed_outputs(number, workspace)
            if not any(workspace.outputs for workspace in self.workspaces):
                unverifiable = Unverifiable("unchanged", _NOTHING_CHANGED)
        if answered or launch.has_check:
            self._adopt_answer(answered, writable)
        return unverifiable

    def _run_baseline(self) -> Unverifiable | None:
        runs: list[tuple[Reading, RaisedFlags]] = []
        for each in self.workspaces:
            try:
                runs.append(self._run_once(each, each.reset() + each.keep_as_expected(), each.compare_all()))
            except DeviceError as error:
                if each is self.generated:
                    raise self._generate_less() from error
                raise self._baseline_error(error.failure) from error
        if self.generated and runs[-1][1].overrun and not any(found.overrun for _, found in runs[:-1]):
            raise self._generate_less()
        for number, (workspace, (_, changed)) in enumerate(zip(self.workspaces, runs, strict=True)):
            self._budget.add_outputs(number, changed.bits_differing)
            has_its_slots = self.generated and _slots(workspace.inputs) == _slots(self.generated.inputs)
            moved_elsewhere = runs[-1][1].differing if has_its_slots else ()
            workspace.adopt_as_expected(changed, moved_elsewhere, self._outputs_of_other_launches(workspace))
        self._calibrate_runner(cold_ns=max(reading.host_ns for reading, _ in runs))
        for workspace, (_, changed) in zip(self.workspaces, runs, strict=True):
            if changed.overrun:
                self.has_overrun = True
                return Unverifiable("overrun", f"the baseline itself {workspace.describe_overrun(changed)}")
        if self.task.launch.running_id is not None and not any(changed.bits_differing for _, changed in runs):
            return Unverifiable("unchanged", _NOTHING_CHANGED)
        return None

    def _outputs_of_other_launches(self, workspace: Workspace) -> list[int]:
        """A running program's next launch may write what this one left alone."""
        if self.task.launch.running_id is None:
            return []
        uses = uses_by_slot(workspace.inputs, self.task.uses)
        return [slot for slot in workspace.memories if slot not in uses or uses[slot].is_written]

    def _generate_less(self) -> UnsafeData:
        """The kernel needs more of its own data than reading it could tell."""
        self._limits.varied = Varied(self._limits.varied - 1)
        return UnsafeData()

    def _calibrate_runner(self, cold_ns: int) -> None:
        """One warm launch sets the deadlines, and how many launches make a sample."""
        workspace, kernel, runner = self.workspaces[0], self.kernels.kernel_for(self._baseline), self.runner
        commands = workspace.set_args(kernel.handle, kernel.items_at(self._baseline.lws))
        commands += workspace.restore_outputs(unread_too=False)
        receipt = self.context.run([*commands, runner.timed(self._baseline, kernel, workspace)])
        if failure := self.context.failure_of(receipt):
            raise self._baseline_error(failure)
        (warm,) = readings_in(receipt.reply)
        self.baseline_ns = warm.host_ns
        runner.launches += 1
        runner.launches_per_sample = self.context.clock.batch_for(warm)
        runner.deadline_s = max(MIN_DEADLINE_S, DEADLINE_IN_BASELINES * warm.host_ns / 1e9)
        runner.compile_allowance_s = 1 + 3 * max(0, cold_ns - warm.host_ns) / 1e9

    def _baseline_error(self, failure: Failure) -> TunerError:
        limits = self.kernels.why_baseline_is_illegal()
        if failure.kind != "refused":
            return DeviceError(replace(failure, reason=f"{failure.reason}; {limits}") if limits else failure)
        if limits:
            return TunerError(f"{limits}; {failure.reason}")
        return TunerError(f"the baseline ({format_size(self._baseline.lws)}) failed: {failure.reason}")

    def _adopt_answer(self, answered: set[int], writable: set[int]) -> None:
        """The owner's answer and function replace the baseline's outputs, which must pass them too."""
        launch, workspace = self.task.launch, self.workspaces[0]
        written = set(workspace.outputs)
        self._budget.add_outputs(0, sorted(answered))
        answers.adopt(workspace, launch.answer)
        if launch.has_check:
            workspace.uncompared = writable - answered
        for slot in sorted(workspace.uncompared):
            # Another variant may write to what the baseline leaves alone.
            workspace.add_output(slot)
        self.runner.forget_timing_state()
        _, found = self._run_once(workspace, workspace.reset(), workspace.compare_all())
        if found.differing:
            reason = self.describe_difference(workspace, found.differing[0])
        elif launch.has_check and not self.task.accepts(answers.read_back(workspace, self.writable_places)):
            reason = REJECTED
        elif written and written.isdisjoint(answered) and not launch.has_check:
            names = ", ".join(workspace.memories[slot].name for slot in sorted(written))
            raise TunerError(f"the answer covers nothing that the kernel writes; give one for {names}")
        else:
            return
        raise TunerError(f"the baseline ({format_size(self._baseline.lws)}) is wrong: {reason}")

    def _find_precomputed_outputs(self, number: int, workspace: Workspace) -> None:
        """Those that the baseline seems to leave alone, because they held its results before it ran.

        No check could see a size skip a write to one. So it gets other initial data, in which every byte that
        the baseline writes is wrong. The memory may as well be an input, and hold indices, so it is only
        perturbed at first.
        """
        writable, known_inputs = workspace.writable_slots(self.task.read_only), self._limits.known_inputs
        for slot in sorted(writable.difference(workspace.outputs, workspace.uncompared)):
            if isinstance(workspace.inputs.memories[slot].contents, Random) or (number, slot) in known_inputs:
                continue
            known_inputs.add((number, slot))
            self.runner.forget_timing_state()
            if self._is_written_when_perturbed(workspace, slot):
                self._budget.add_outputs(number, [slot])
                if self._poison_initial_data(workspace, slot):
                    known_inputs.remove((number, slot))

    def _is_written_when_perturbed(self, workspace: Workspace, slot: int) -> bool:
        """The words that the baseline then changes are left poisoned."""
        memory = workspace.memories[slot]
        before = workspace.reset() + memory.to_flat() + workspace.perturb(slot, Stage.PERTURB)
        after = workspace.compare_all() + workspace.perturb(slot, Stage.POISON)
        return bool(self._probe(workspace, before + memory.from_flat(), after).poisoned)

    def _poison_initial_data(self, workspace: Workspace, slot: int) -> bool:
        """It holds only if the baseline gives the same results from there as it did before."""
        memory = workspace.memories[slot]
        results, poisoned = memory.initial, memory.new_copy()
        memory.confirm()
        before = memory.copy(memory.flat, poisoned) + workspace.reset()
        before += memory.copy(poisoned, memory.flat) + memory.from_flat()
        after = memory.to_flat() + workspace.perturb(slot, Stage.KEEP_REWRITTEN, poisoned)
        if not self._probe(workspace, before, after).poisoned:
            return False
        memory.initial = poisoned
        if self._probe(workspace, workspace.reset(), workspace.compare_all()).differing:
            memory.initial = results
            return False
        memory.take_as_output(results)
        memory.is_read = False
        workspace.add_output(slot)
        return True

    def _probe(
        self, workspace: Workspace, before: list[BatchCommand], after: list[BatchCommand]
    ) -> RaisedFlags:
        """`_run_once`, on data that may be an input after all."""
        try:
            _, found = self._run_once(workspace, before, after)
        except DeviceError as error:
            raise UnsafeData from error
        if found.overrun:
            raise UnsafeData
        return found

    def _run_once(
        self, workspace: Workspace, before: list[BatchCommand], after: list[BatchCommand]
    ) -> tuple[Reading, RaisedFlags]:
        """Runs the baseline between these two lists of commands."""
        kernel = self.kernels.kernel_for(self._baseline)
        bind = workspace.set_args(kernel.handle, kernel.items_at(self._baseline.lws))
        timed = self.runner.timed(self._baseline, kernel, workspace)
        receipt = self.context.run([*before, *bind, timed, *after])
        asked = workspace.ask_flags()
        (reading,) = self.runner.await_check_launches([receipt])
        kernel.launched.add(self._baseline.lws)
        return reading, workspace.raised_flags(asked)


def _slots(inputs: Inputs) -> list[MemoryArg | None]:
    return [arg if isinstance(arg, MemoryArg) else None for arg in inputs.args]
