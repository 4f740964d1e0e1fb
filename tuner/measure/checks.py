"""Checks a config's outputs against the right ones, for as many rounds as its risk calls for."""

import time
from collections.abc import Callable

from tuner.devices import protocol as wire
from tuner.devices.link import Receipt
from tuner.measure import answers
from tuner.measure.kernels import BuiltKernel
from tuner.measure.preparation import REJECTED, PreparedLaunch
from tuner.measure.task import MeasureTask, Setup
from tuner.measure.workspace import Workspace
from tuner.model.config import Config
from tuner.model.sizes import divides
from tuner.model.trial import Failure

FULL_ROUNDS = 40
"""A size that corrupts one run in nine, as has been seen on Adreno, passes this many under 1% of the time."""
PROVED_ROUNDS = 26
"""It passes this many under 5% of the time. A proof leaves no other risk than such rare faults."""
MIN_ROUNDS = 5
"""Enough to show a kernel that seldom gives the same results twice."""
CHECK_SECONDS = 2.0
"""A slow kernel's check ends after this long, once it has had the minimum of rounds."""
_SLOW_NS = 200e6
"""A launch this long gets only the first and the last round."""
MIN_READ_BACK_ROUNDS = 2
READ_BACK_SECONDS = 0.5
"""The same two, for outputs that are read back for the owner's function."""
_ROUND_S, _BYTES_PER_S = 0.0003, 1e9
"""About what restoring and comparing the outputs takes on a slow device."""


def check_rounds(task: MeasureTask, setup: Setup, config: Config) -> int:
    """Fewer than in full only where nothing but the size of a proved kernel changes, in whole groups."""
    launch, grid, lws = task.launch, setup.grid, config.lws
    if not task.is_proved or task.kernel or config != launch.at(lws):
        return FULL_ROUNDS
    only_divisors = grid.limits.edges == "divide"
    if config == setup.baseline:
        # That it agrees with itself is part of the case for any riskier challenger.
        only_sizes = not launch.has_variants and not setup.batch_unit
        return MIN_ROUNDS if only_divisors and only_sizes else FULL_ROUNDS
    is_whole = divides(lws, grid.global_size) if lws else only_divisors
    return PROVED_ROUNDS if is_whole else FULL_ROUNDS


class OutputChecker:
    """For one check of one config."""

    def __init__(self, prepared: PreparedLaunch, config: Config, kernel: BuiltKernel) -> None:
        self._prepared, self._config, self._kernel = prepared, config, kernel
        self._rounds = check_rounds(prepared.task, prepared.setup, config)
        self._is_slow = prepared.baseline_ns > _SLOW_NS
        self._launch_ns = prepared.baseline_ns
        """Of the config, once it has had a round."""

    def run(self) -> Failure | None:
        """Two round trips: the first round alone, so that a plainly wrong size does no further harm.

        Raises `DeviceError` if a launch fails.
        """
        if self._prepared.task.check:
            return self._check_by_reading_back()
        return self._check_on_device(is_first=True) or self._check_on_device(is_first=False)

    def _check_on_device(self, *, is_first: bool) -> Failure | None:
        prepared, link = self._prepared, self._prepared.context.link
        sent: list[tuple[Workspace, list[Receipt], Receipt]] = []
        for workspace in prepared.workspaces:
            if workspace is prepared.generated and not is_first and self._is_slow:
                continue
            batches = self._batches(workspace, is_first=is_first)
            # Only the first batch of all may follow a failure, which was another call's.
            batches[0] = wire.RunBatch(batches[0].commands, chained=bool(sent))
            sent.append((workspace, [link.send(batch) for batch in batches], workspace.ask_flags()))
        for workspace, receipts, asked in sent:
            self._launch_ns = prepared.runner.await_check_launches(receipts)[-1].host_ns
            self._kernel.launched.add(self._config.lws)
            found = workspace.raised_flags(asked)
            if found.overrun:
                prepared.has_overrun = True
                return Failure("wrong", f"it {workspace.describe_overrun(found)}")
            if found.differing:
                return Failure("wrong", prepared.describe_difference(workspace, found.differing[0]))
        return None

    def _check_by_reading_back(self) -> Failure | None:
        prepared = self._prepared
        ends_s, accepted = time.monotonic() + READ_BACK_SECONDS, None
        for done in range(self._rounds):
            if done >= MIN_READ_BACK_ROUNDS and time.monotonic() >= ends_s:
                break
            if failure := self._check_on_device(is_first=True):
                return failure
            outputs = answers.read_back(prepared.workspaces[0], prepared.writable_places)
            if outputs != accepted and not prepared.task.accepts(outputs):
                return Failure("wrong", REJECTED)
            accepted = outputs
        return None

    def _launch(
        self, workspace: Workspace, config: Config, kernel: BuiltKernel
    ) -> tuple[list[wire.BatchCommand], wire.Time]:
        """The commands that set it up, and the one that makes it."""
        runner = self._prepared.runner
        further = self._prepared.task.program_for(config).further_argument
        bind = workspace.set_args(kernel.handle, kernel.items_at(config.lws), further)
        bind += runner.set_modifier(config, kernel)
        timed = runner.timed(config, kernel, workspace)
        # Nobody reads these times, so the launch needs nothing ahead of it.
        return bind, wire.Time(timed.timed, None, timed.deadline_ms)

    def _batches(self, workspace: Workspace, *, is_first: bool) -> list[wire.RunBatch]:
        bind, timed = self._launch(workspace, self._config, self._kernel)
        if is_first:
            return [wire.RunBatch((*workspace.reset(), *bind, timed, *workspace.compare_all()))]
        launch = (*workspace.restore_outputs(unread_too=True), timed)
        if self._is_slow:
            return [wire.RunBatch((*bind, *launch, *workspace.compare_all()))]
        # The other memory is not restored between rounds, so damage to it is still there at the end.
        each = (*launch, *workspace.compare_outputs())
        # Beside the first and the last round, the batch that the clock ends has at least one.
        certain = MIN_ROUNDS - 3
        left_ms = max(0, round(1000 * CHECK_SECONDS - (MIN_ROUNDS - 1) * self._prepared.baseline_ns / 1e6))
        return [
            wire.RunBatch((*bind, *each * certain)),
            wire.RunBatch(each, self._rounds - certain - 2, left_ms, chained=True),
            wire.RunBatch((*launch, *workspace.compare_all()), chained=True),
        ]


class SlicedChecker(OutputChecker):
    """For a program that goes on between any two batches, and then has other data.

    So each batch first runs the baseline, for the right outputs of that pause.
    """

    def __init__(
        self,
        prepared: PreparedLaunch,
        config: Config,
        kernel: BuiltKernel,
        batch_s: float,
        let_go_on: Callable[[], None],
    ) -> None:
        super().__init__(prepared, config, kernel)
        self._batch_s, self._let_go_on = batch_s, let_go_on

    def run(self) -> Failure | None:
        if failure := self._check_on_device(is_first=True):
            return failure
        # However short the check, it sees more than one of the program's launches.
        self._let_go_on()
        return self._check_on_device(is_first=False)

    def _batches(self, workspace: Workspace, *, is_first: bool) -> list[wire.RunBatch]:
        prepared, baseline = self._prepared, self._prepared.setup.baseline
        bind_baseline, run_baseline = self._launch(workspace, baseline, prepared.kernels.kernel_for(baseline))
        expect = (*bind_baseline, run_baseline, *workspace.keep_as_expected())
        bind, timed = self._launch(workspace, self._config, self._kernel)
        restore = workspace.restore_outputs(unread_too=True)
        if is_first:
            return [
                wire.RunBatch((*workspace.reset(), *expect, *restore, *bind, timed, *workspace.compare_all()))
            ]
        launch_s = self._launch_ns / 1e9
        rounds = min(self._rounds, max(MIN_ROUNDS, int(CHECK_SECONDS / launch_s))) - 1
        output_bytes = sum(workspace.memories[slot].layout.data_bytes for slot in workspace.outputs)
        at_once = max(1, int(self._batch_s / (launch_s + _ROUND_S + output_bytes / _BYTES_PER_S)))
        each = (*restore, timed, *workspace.compare_outputs())
        batches = [
            (*restore, *expect, *bind, *each * min(at_once, left)) for left in range(rounds, 0, -at_once)
        ]
        batches[-1] += (*workspace.compare_all(),)
        return [wire.RunBatch(commands, chained=True) for commands in batches]
