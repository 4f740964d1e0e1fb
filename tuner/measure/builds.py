"""The builds of one launch, over all the lives of its runner: which failed, and which to make ahead."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from tuner.devices.kernel_limits import KernelInfo
from tuner.devices.link import PATIENCE_S
from tuner.measure.builders import Builders
from tuner.measure.context import DeviceContext, DeviceError
from tuner.measure.memory import bytes_needed
from tuner.measure.spare_cores import room_for_builders, times_beside_builds
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask
from tuner.model.config import Config
from tuner.model.launch import Compilation
from tuner.model.trial import Failure

MIN_BUILD_DEADLINE_S = 60.0
DEADLINE_IN_BASELINE_BUILDS = 50
_REWRITE_DEADLINE_S = 15.0
"""A rewrite that builds for longer is not worth its program's wait."""
WORTH_BUILDERS_S = 3.0
"""With less building than this in sight, it would be over before builders were of use."""
_BUILDER_START_S = 0.5
"""NVIDIA's driver opens the device for one process at a time, in about this long."""


class Builds:
    def __init__(self, task: MeasureTask, supervisor: Supervisor, standing: Builders | None) -> None:
        """`standing` builders outlast the launch. Without them it starts its own, if that pays."""
        transport, listed = supervisor.transport, supervisor.listed
        self._task, self._launch = task, (launch := task.launch)
        self._device, self._is_local = listed.device, transport.is_local
        self._baseline = task.program_for(launch.at(launch.baseline)).compilation
        self._outcomes: dict[Compilation, Failure | None] = {}
        self._own_builds, self._own_s = 0, 0.0
        """Those that no builder made, from which the cost of the others is guessed."""
        self._deadline_s = PATIENCE_S
        self._builders = standing or Builders(transport, listed.place)
        self.close = standing.forget if standing else self._builders.close
        self.waited_s = 0.0
        """For builders."""

    @property
    def count(self) -> int:
        """Of the programs that were needed, wherever they were built, so that a search is repeatable."""
        return len(self._outcomes)

    def expect(self, configs: Iterable[Config]) -> None:
        if self._is_local and isinstance(self._launch.code, str):
            wanted = (self._task.program_for(each).compilation for each in dict.fromkeys(configs))
            self._builders.add([each for each in wanted if each not in self._outcomes], self._deadline_s)
            self._start_builders()

    def make_kernel(self, context: DeviceContext, handle: int, compilation: Compilation) -> KernelInfo:
        """Raises `DeviceError`. A build that has failed is not tried again, unless it is the baseline's."""
        if failure := self._outcomes.get(compilation):
            raise DeviceError(replace(failure, kind="build"))
        self._outcomes[compilation] = None
        try:
            return self._from_builder(context, handle, compilation) or self._from_source(
                context, handle, compilation
            )
        except DeviceError as error:
            if compilation != self._baseline:
                self._outcomes[compilation] = error.failure
            raise

    def make_way_for_timing(self, context: DeviceContext) -> None:
        if context.clock.fault or not times_beside_builds(self._device):
            began_s = time.perf_counter()
            self._builders.settle()
            self.waited_s += time.perf_counter() - began_s

    def _from_builder(
        self, context: DeviceContext, handle: int, compilation: Compilation
    ) -> KernelInfo | None:
        began_s = time.perf_counter()
        built = self._builders.take(compilation)
        self.waited_s += time.perf_counter() - began_s
        if isinstance(built, Failure):
            raise DeviceError(built)
        if built is not None:
            # A driver may refuse even its own binary.
            with suppress(DeviceError), context.link.within(self._deadline_s):
                return context.make_kernel(handle, built, compilation.options, self._launch.kernel)
        return None

    def _from_source(self, context: DeviceContext, handle: int, compilation: Compilation) -> KernelInfo:
        earlier_s = context.build_s
        try:
            with context.link.within(self._deadline_s):
                return context.make_kernel(handle, *compilation, self._launch.kernel)
        finally:
            if context.build_s > earlier_s and context.link.is_alive:
                self._own_builds += 1
                self._own_s += context.build_s - earlier_s
            if self.count == 1:
                least_s = _REWRITE_DEADLINE_S if self._task.kernel else MIN_BUILD_DEADLINE_S
                self._deadline_s = max(least_s, DEADLINE_IN_BASELINE_BUILDS * self._own_s)
            self._start_builders()

    def _start_builders(self) -> None:
        backlog = self._builders.backlog
        # A search is likely to go on for as long again, unless it runs out of programs.
        to_come = backlog + self.count
        if self._task.kernel:
            to_come = backlog
        elif not self._launch.local_macros:
            to_come = min(to_come, len(self._launch.variants) - self.count)
        to_come_s = to_come * self._own_s / max(1, self._own_builds)
        if backlog > 1 and to_come_s >= WORTH_BUILDERS_S:
            self._builders.grow_to(min(self._room, backlog, 1 + int(to_come_s / _BUILDER_START_S)))

    @cached_property
    def _room(self) -> int:
        data_bytes = sum(bytes_needed(memory, is_written=True) for memory in self._launch.inputs.memories)
        return room_for_builders(self._device, data_bytes)
