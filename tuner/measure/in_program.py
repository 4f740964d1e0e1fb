"""Measures a launch inside its running program, and leaves to the worker all that could hang or crash."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import inf

from tuner.devices import protocol as wire
from tuner.devices.discovery import ListedDevice
from tuner.devices.pauses import Pauses
from tuner.devices.program_link import ProgramLink
from tuner.devices.protocol import DeviceFacts
from tuner.measure.builds import Builders
from tuner.measure.checks import OutputChecker, SlicedChecker
from tuner.measure.context import DeviceContext, Scope
from tuner.measure.evaluator import DeviceEvaluator
from tuner.measure.generated import Varied, as_used, generated_inputs, tolerance_for_generated, uses_by_slot
from tuner.measure.kernels import BuiltKernel
from tuner.measure.memory import is_used_in_place
from tuner.measure.precompiling import compiles_for_each_size, precompile, precompile_helpers
from tuner.measure.preparation import DataLimits
from tuner.measure.task import MeasureTask
from tuner.measure.uploads import Uploads
from tuner.measure.worker import Worker
from tuner.model.arguments import Borrowed, Buffer, Image
from tuner.model.config import Config
from tuner.model.image_formats import size_in_bytes
from tuner.model.launch import Compilation
from tuner.model.trial import Failure, Unchecked
from tuner.support.errors import TunerError

_MOST_BYTES_IN_A_SLICE = 64 * 2**20
"""More could not be generated, or sent to the worker, within a short pause."""
_SHARE_OF_MEMORY, _SHARE_WHILE_IT_RUNS = 0.6, 0.1
"""Of the device's memory, or of what is free where it shares the host's. The program may need the rest."""
_BATCHES_PER_PAUSE = 4
_PASSES_IN_A_CHECK = 4
"""Over what a launch writes: two copies to start from, one of the right results, and the comparison."""
_PROBED_BYTES = 8 * 2**20


class ProgramContext(DeviceContext):
    """No compiler runs inside the program: it loads what the worker has built."""

    link: ProgramLink

    def __init__(self, link: ProgramLink, pauses: Pauses, worker: Worker, facts: DeviceFacts) -> None:
        self.link, self.pauses, self.facts, self._worker = link, pauses, facts, worker
        if compiles_for_each_size(worker.device):
            self.let_go_on()
            precompile_helpers(worker.supervisor)
        super().__init__(link, ListedDevice(0, 0, worker.device), facts)

    def let_go_on(self) -> None:
        """Before work that needs no pause, unless the program will not come back to the launch."""
        if self.pauses.is_sliced:
            self.link.wait()
            self.pauses.resume()

    def _to_load(self, code: str | bytes, options: str) -> bytes:
        deadline_s = self.link.build_deadline_s
        self.let_go_on()
        if isinstance(code, str):
            code = self._worker.binary_of(Compilation(code, options), deadline_s)
        # The wait for the next pause is no part of the load's time.
        self.pauses.hold()
        return code


def _refuse_slow_copies(context: DeviceContext, task: MeasureTask, pause_s: float) -> None:
    """One pause must hold all the passes of a check, since the program's data differs in the next."""
    memories = as_used(task.launch.inputs, task.uses).memories
    nbytes = sum(size_in_bytes(each) for each in memories if not is_used_in_place(each))
    if nbytes <= _PROBED_BYTES:
        return
    copy_s = min(_first_copy_s(context) for _ in range(3)) * nbytes / _PROBED_BYTES
    if _PASSES_IN_A_CHECK * copy_s > pause_s:
        raise TunerError(f"copies of the {nbytes >> 20} MiB that it may write would not fit in a pause")


def _first_copy_s(context: DeviceContext) -> float:
    """Between new buffers, which a driver fills with pages only at their first use."""
    with Scope(context.link) as scope:
        source, target = scope.new_handle(), scope.new_handle()
        for handle in (source, target):
            context.require(context.link.send(wire.MakeBuffer(handle, _PROBED_BYTES)))
        began_s = time.perf_counter()
        context.require(context.run([wire.Copy(source, target, _PROBED_BYTES)]))
        return time.perf_counter() - began_s


class ProgramEvaluator(DeviceEvaluator):
    """Its kernels take only the branches of the program's own launch, and so reach only its addresses."""

    def __init__(
        self,
        worker: Worker,
        task: MeasureTask,
        builders: Builders | None,
        open_context: Callable[[], ProgramContext],
        longest_pause_s: float | None,
    ) -> None:
        self._worker, self._open_context, self._longest_pause_s = worker, open_context, longest_pause_s
        limits = DataLimits(Varied.UNLESS_IT_DECIDES, _MOST_BYTES_IN_A_SLICE if longest_pause_s else inf)
        if longest_pause_s:
            _refuse_slow_copies(worker.supervisor.live_context(), task, longest_pause_s)
        self._precompiled: set[Config] = set()
        super().__init__(worker.supervisor, task, builders, lambda *_: None, limits)

    def time(self, configs: Sequence[Config]) -> list[float | Failure]:
        self._precompile(configs)
        return super().time(configs)

    def check(self, config: Config) -> Failure | None:
        self._precompile([config])
        if (failure := super().check(config)) or config == self.setup.baseline or not self._worker_task:
            return failure
        self._context.let_go_on()
        # The baseline itself may crash on such data, which then tells nothing of this config.
        with suppress(TunerError), self._worker.evaluator(self._worker_task) as evaluator:
            failure = None if evaluator.setup.unverifiable else evaluator.check(config)
        return failure and replace(
            failure,
            reason=f"{failure.reason} on generated data" if failure.kind == "wrong" else failure.reason,
        )

    def check_reads(self, config: Config) -> Unchecked:
        return Unchecked("it ran inside the program")

    @cached_property
    def _worker_task(self) -> MeasureTask | None:
        """On generated data that takes other branches. None where the kernel branches on no data."""
        launch, uses = self.task.launch, self.task.uses
        inputs, tolerance = as_used(launch.inputs, uses), launch.tolerance_in_force
        if not any(use.decides and not use.steers for use in uses_by_slot(inputs, uses).values()):
            return None
        if (generated := generated_inputs(inputs, uses, tolerance, Varied.UNLESS_IT_STEERS)) is None:
            return None
        elsewhere = replace(
            launch,
            inputs=replace(generated, memories=tuple(map(self._fetched, generated.memories))),
            tolerance=tolerance if tolerance.is_exact else tolerance_for_generated(tolerance),
            running_id=None,
        )
        return replace(self.task, launch=elsewhere)

    def _fetched(self, memory: Buffer | Image) -> Buffer | Image:
        """With the program's data, which goes from one process's memory to the other's."""
        if not isinstance(borrowed := memory.contents, Borrowed):
            return memory
        context, nbytes = self._context, size_in_bytes(memory)
        if self._longest_pause_s and nbytes > _MOST_BYTES_IN_A_SLICE:
            raise TunerError(
                f"its checks need a copy of {nbytes >> 20} MiB that it reads, which takes too long"
            )
        source = wire.borrowed_handle(borrowed.place, is_enclosing=borrowed.is_enclosing)
        with Scope(context.link) as scope:
            context.link.send(wire.MakeBuffer(copy := scope.new_handle(), nbytes))
            if isinstance(memory, Image):
                width, height, depth, *_ = (*memory.extent, 1, 1)
                context.require(context.run([wire.CopyFromImage(source, copy, (width, height, depth))]))
            else:
                context.require(context.run([wire.Copy(source, copy, nbytes)]))
            return replace(memory, contents=context.read(copy, 0, nbytes))

    def _precompile(self, configs: Sequence[Config]) -> None:
        for config in configs if compiles_for_each_size(self._worker.device) else ():
            if config not in self._precompiled:
                self._precompiled.add(config)
                self._context.let_go_on()
                precompile(self._supervisor, self.task, config)

    def _checker(self, config: Config, kernel: BuiltKernel) -> OutputChecker:
        if self._longest_pause_s is None:
            return super()._checker(config, kernel)
        return SlicedChecker(
            self._prepared,
            config,
            kernel,
            self._longest_pause_s / _BATCHES_PER_PAUSE,
            self._context.let_go_on,
        )

    def _open(self) -> tuple[DeviceContext, Uploads]:
        self._context = context = self._open_context()
        self._precompile([self.task.launch.at(self.task.launch.baseline)])
        free_bytes = self._supervisor.available_bytes() if context.facts.host_unified_memory else None
        usable = min(free_bytes or context.device.global_memory_bytes, context.device.global_memory_bytes)
        share = _SHARE_WHILE_IT_RUNS if self._longest_pause_s else _SHARE_OF_MEMORY
        return context, Uploads(context, 0, int(share * usable))
