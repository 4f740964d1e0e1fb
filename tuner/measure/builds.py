"""Builds a launch's programs: when they are needed, or ahead in further runners where that pays."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import psutil

from tuner.devices import protocol as wire
from tuner.devices.kernel_limits import KernelInfo
from tuner.devices.link import PATIENCE_S, Channel, Link, Transport
from tuner.devices.protocol import StatusCode
from tuner.measure.context import DeviceContext, DeviceError, build_failure, lost_in_build
from tuner.measure.memory import bytes_needed
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask
from tuner.model.config import Config
from tuner.model.device import Device
from tuner.model.launch import Compilation
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

MIN_BUILD_DEADLINE_S = 60.0
DEADLINE_IN_BASELINE_BUILDS = 50
_REWRITE_DEADLINE_S = 15.0
"""A rewrite that builds for longer is not worth its program's wait."""
WORTH_BUILDERS_S = 3.0
"""With less building than this in sight, it would be over before builders were of use."""
BUILDER_START_S = 0.5
"""NVIDIA's driver opens the device for one process at a time, in about this long."""
_KEPT_BYTES = 64 * 2**20
_LATEST_BUILDS = 8
_CORES_FOR_TIMING = 2
"""The host's and its runner's."""
_MOST_BUILDERS = 16
_BUILDER_BYTES = 600 * 2**20
"""On an H200, one took 520 MiB of the device's memory and 300 MiB of the host's."""
_LOAD_INTERVAL_S = 0.05
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def build_binary(link: Channel, compilation: Compilation, deadline_s: float) -> bytes | Failure | None:
    """None where the fault may be this runner's, such as a want of memory."""
    handle = link.new_handle()
    with link.within(deadline_s):
        built = link.send(wire.Build.of(handle, *compilation))
        binary = link.send(wire.ReadBinary(handle))
        link.release([handle])
        link.wait()
    if link.loss and link.loss.kind == "timeout" and built.reply.status:
        return lost_in_build(link.loss)
    if built.reply.status == StatusCode.BUILD_PROGRAM_FAILURE:
        return build_failure(built.reply)
    return binary.reply.data or None


class Builders:
    """Further runners that only build, and hand back binaries. A thread waits on each."""

    def __init__(self, transport: Transport, place: int) -> None:
        self._transport, self._place = transport, place
        self._changed = threading.Condition()
        """Guards all that follows."""
        self._waiting: dict[Compilation, float] = {}
        """With their deadlines, the first asked for first."""
        self._under_way: set[Compilation] = set()
        self._built: dict[Compilation, bytes | Failure] = {}
        self._threads: list[threading.Thread] = []
        self._links: list[Link] = []
        self._working = 0
        self._is_closed = self._cannot_start = False
        self._latest_s: deque[float] = deque(maxlen=_LATEST_BUILDS)
        self.spent_s = 0.0
        """On all builds."""

    @property
    def mean_s(self) -> float:
        """Of the latest builds, or 0 if there has been none."""
        with self._changed:
            return fmean(self._latest_s or [0.0])

    @property
    def backlog(self) -> int:
        return len(self._waiting) + len(self._under_way)

    def add(self, compilations: Iterable[Compilation], deadline_s: float) -> None:
        with self._changed:
            for compilation in compilations:
                if compilation not in self._built and compilation not in self._under_way:
                    self._waiting[compilation] = deadline_s
            self._changed.notify_all()

    def grow_to(self, count: int) -> None:
        """It does not wait for the new runners to start."""
        with self._changed:
            while self._working < count and not self._cannot_start:
                self._working += 1
                self._threads.append(threading.Thread(target=self._serve, daemon=True))
                self._threads[-1].start()

    def take(self, compilation: Compilation) -> bytes | Failure | None:
        """Waits for a build that is under way. None leaves the build to the caller."""
        with self._changed:
            self._waiting.pop(compilation, None)
            self._changed.wait_for(lambda: compilation not in self._under_way)
            return self._built.get(compilation)

    def wait_until_idle(self) -> None:
        """Wait until no runner has anything to do."""
        with self._changed:
            self._changed.wait_for(lambda: not (self.backlog and self._working))

    def forget(self) -> None:
        """What was wanted so far is wanted no more. The runners stay, and so do their binaries."""
        with self._changed:
            self._waiting.clear()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for link in self._links:
                link.process.kill()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        has_started = False
        try:
            # The runner that times can do every build, so nothing that goes wrong here is an error.
            with suppress(TunerError, OSError):
                link = Link(self._transport)
                try:
                    with self._changed:
                        self._links.append(link)
                    has_started = not (self._is_closed or link.send(wire.Open(self._place)).reply.status)
                    while has_started and link.is_alive and self._build_next(link):
                        pass
                finally:
                    link.end()
        finally:
            with self._changed:
                self._working -= 1
                self._cannot_start |= not has_started
                self._changed.notify_all()

    def _build_next(self, link: Link) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return False
            compilation = next(iter(self._waiting))
            deadline_s = self._waiting.pop(compilation)
            self._under_way.add(compilation)
        result, began_s = None, time.perf_counter()
        try:
            result = build_binary(link, compilation, deadline_s)
        finally:
            with self._changed:
                self._under_way.remove(compilation)
                self._latest_s.append(took_s := time.perf_counter() - began_s)
                self.spent_s += took_s
                if result:
                    self._keep(compilation, result)
                self._changed.notify_all()
        return True

    def _keep(self, compilation: Compilation, result: bytes | Failure) -> None:
        """A binary stays after it is taken, for a runner that restarts or has let its kernel go."""
        self._built[compilation] = result
        sizes = [len(each if isinstance(each, bytes) else each.log) for each in self._built.values()]
        while sum(sizes) > _KEPT_BYTES and len(sizes) > 1:
            del self._built[next(iter(self._built))], sizes[0]


class Builds:
    """The builds of one launch, over all its runners: which failed, and which to make ahead."""

    def __init__(self, task: MeasureTask, supervisor: Supervisor, shared: Builders | None) -> None:
        """`shared` builders outlast the launch. Without them it starts its own, if that pays."""
        transport, listed = supervisor.transport, supervisor.listed
        self._task, self._launch = task, (launch := task.launch)
        self._device, self._is_local = listed.device, transport.is_local
        self._baseline = task.program_for(launch.at(launch.baseline)).compilation
        self._outcomes: dict[Compilation, Failure | None] = {}
        self._own_builds, self._own_s = 0, 0.0
        """Those that no builder made, from which the cost of the others is guessed."""
        self._deadline_s = PATIENCE_S
        self.builders = shared or Builders(transport, listed.place)
        self.close = shared.forget if shared else self.builders.close
        self.waited_s = 0.0
        """For builders."""

    def expect(self, configs: Iterable[Config]) -> None:
        if self._is_local and isinstance(self._launch.code, str):
            wanted = (self._task.program_for(each).compilation for each in dict.fromkeys(configs))
            self.builders.add([each for each in wanted if each not in self._outcomes], self._deadline_s)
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

    def wait_before_timing(self, context: DeviceContext) -> None:
        if context.clock.fault or not times_beside_builds(self._device):
            began_s = time.perf_counter()
            self.builders.wait_until_idle()
            self.waited_s += time.perf_counter() - began_s

    def _from_builder(
        self, context: DeviceContext, handle: int, compilation: Compilation
    ) -> KernelInfo | None:
        began_s = time.perf_counter()
        built = self.builders.take(compilation)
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
            if len(self._outcomes) == 1:
                least_s = _REWRITE_DEADLINE_S if self._task.kernel else MIN_BUILD_DEADLINE_S
                self._deadline_s = max(least_s, DEADLINE_IN_BASELINE_BUILDS * self._own_s)
            self._start_builders()

    def _start_builders(self) -> None:
        backlog = self.builders.backlog
        # A search is likely to go on for as long again, unless it runs out of programs.
        to_come = backlog + len(self._outcomes)
        if self._task.kernel:
            to_come = backlog
        elif not self._launch.local_macros:
            to_come = min(to_come, len(self._launch.variants) - len(self._outcomes))
        to_come_s = to_come * self._own_s / max(1, self._own_builds)
        # A program's own kernel comes from the driver's cache, and so says little of what its rewrites take.
        to_come_s = max(to_come_s, self.builders.spent_s * bool(self._task.kernel))
        if backlog > 1 and to_come_s >= WORTH_BUILDERS_S:
            self.builders.grow_to(min(self._max_builders, backlog, 1 + int(to_come_s / BUILDER_START_S)))

    @cached_property
    def _max_builders(self) -> int:
        data_bytes = sum(bytes_needed(memory, is_written=True) for memory in self._launch.inputs.memories)
        return max_builders(self._device, data_bytes)


def max_builders(device: Device, data_bytes: int) -> int:
    """None but on a GPU, since any other device may be made of the host's cores."""
    if device.kind != "gpu":
        return 0
    busy_percent = dict(enumerate(psutil.cpu_percent(_LOAD_INTERVAL_S, percpu=True)))
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else busy_percent
    idle = min(sum(1 - busy_percent.get(core, 0) / 100 for core in ours), _quota_in_cores())
    free_bytes = min(psutil.virtual_memory().available, device.global_memory_bytes - data_bytes)
    return max(0, min(round(idle) - _CORES_FOR_TIMING, free_bytes // 2 // _BUILDER_BYTES, _MOST_BUILDERS))


def times_beside_builds(device: Device) -> bool:
    """Seen only of NVIDIA's cards. Another GPU may share its memory and its power with the host's cores."""
    return "nvidia" in device.id.vendor.casefold()


def _quota_in_cores() -> float:
    """A container may see many more cores than it may use."""
    with suppress(OSError, ValueError):
        quota, period = CPU_QUOTA.read_text().split()
        return int(quota) / int(period)
    return float("inf")
