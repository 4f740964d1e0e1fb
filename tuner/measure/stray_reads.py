"""Looks for reads outside a launch's buffers, which change no output and no guard but may crash a program."""

import re
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from pathlib import Path

from tuner.devices import protocol as wire
from tuner.devices.kernel_limits import limits_for
from tuner.devices.link import Transport
from tuner.measure.context import DeviceContext, DeviceError, Scope
from tuner.measure.memory import MemoryBudget
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask
from tuner.measure.uploads import Uploads
from tuner.measure.workspace import Workspace
from tuner.model.arguments import Buffer, MemoryArg
from tuner.model.config import Config
from tuner.model.sizes import enqueued_size, round_up
from tuner.model.trial import Failure, Unchecked
from tuner.support.errors import TunerError

ELSEWHERE_SECONDS = 4.0
"""For one replay on another device, with its build and its data. A GPU's work may take a CPU very long."""
_WIDEST_TYPE_BYTES = 128
_OCLGRIND_REPORT = re.compile(rb"Invalid (read|write) of size \d+ at (global|constant) memory")

_Detector = Callable[[Config], bool]
"""Whether a launch strays. Raises `TunerError` if it cannot tell."""
_LOCATE = """kernel void locate(global uchar *memory, global uint2 *address) {
    *address = (uint2)((uint)(size_t)memory, (uint)((size_t)memory >> 16 >> 16));
}"""
_ADDRESS = struct.Struct("<Q")


class _OutOfTime(TunerError):
    pass


class _CrashesAnyway(TunerError):
    pass


class _NotInPlace(TunerError):
    """The driver gives kernels a copy of host memory, around which there is no fence."""


@dataclass(frozen=True)
class _Fences:
    """Where each buffer lies between its two fences."""

    at_end: bool
    alignment: int = 1
    is_closed: bool = True


class StrayReads:
    def __init__(
        self, supervisor: Supervisor, task: MeasureTask, baseline: Config, deadline_s: float
    ) -> None:
        """`deadline_s` is for a launch on the worker's own device."""
        self._supervisor, self._task, self._baseline = supervisor, task, baseline
        self._deadline_s = deadline_s

    def check(self, config: Config) -> Failure | Unchecked | None:
        """The first driver that can tell decides. The worker's runner may not survive."""
        if self._task.launch.is_bundled:
            return Unchecked("the project's own tests check the bundled operators")
        reasons = []
        for name, detectors in self._detectors_by_driver():
            try:
                return self._verdict(config, detectors)
            except TunerError as error:
                reasons.append(f"on {name}, {str(error).splitlines()[0]}")
                if isinstance(error, _OutOfTime):
                    break
        return Unchecked("; ".join(reasons) or "it takes a CPU driver or Oclgrind to see them")

    def _detectors_by_driver(self) -> Iterator[tuple[str, dict[str, _Detector]]]:
        """For each driver, a detector by where it sees a launch stray."""
        is_portable = isinstance(self._task.launch.code, str)
        for listed in self._supervisor.cpus:
            if is_portable or listed == self._supervisor.listed:
                sides = {
                    "past the end of": _Fences(at_end=True),
                    "before the start of": _Fences(at_end=False),
                }
                yield (
                    listed.device.platform,
                    {where: partial(self._hits, listed.index, fences) for where, fences in sides.items()},
                )
        if is_portable and (command := shutil.which("oclgrind")):
            yield "Oclgrind", {"outside": partial(self._is_reported, command)}

    def _verdict(self, config: Config, detectors: dict[str, _Detector]) -> Failure | Unchecked | None:
        verdict = None
        for where, strays in detectors.items():
            if strays(config):
                if not self._baseline_strays(strays):
                    return Failure("wrong", f"it reads or writes {where} a buffer")
                verdict = verdict or Unchecked(f"the baseline itself reads or writes {where} a buffer")
        return verdict

    def _baseline_strays(self, strays: _Detector) -> bool:
        try:
            return strays(self._baseline)
        except TunerError:
            # The config was seen to stray, and nothing excuses it.
            return False

    def _hits(self, index: int, fences: _Fences, config: Config) -> bool:
        try:
            return self._hits_as_placed(index, fences, config)
        except (_NotInPlace, _CrashesAnyway):
            if not fences.at_end:
                raise
            # A buffer that ends at the fence may begin where a driver, or a kernel's vectors, cannot have it.
            return self._hits_as_placed(index, replace(fences, alignment=_WIDEST_TYPE_BYTES), config)

    def _hits_as_placed(self, index: int, fences: _Fences, config: Config) -> bool:
        if not self._crashes(self._supervisor.sibling(index), fences, config):
            return False
        if self._crashes(self._supervisor.sibling(index), replace(fences, is_closed=False), config):
            raise _CrashesAnyway("it crashes even without guard pages")
        return True

    def _is_reported(self, command: str, config: Config) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log")
            problem: TunerError | None = None
            local = Transport.local()
            transport = Transport([command, "--log", str(log), *local.command], local.environment)
            with closing(Supervisor(transport, "oclgrind")) as simulator:
                try:
                    if self._crashes(simulator, None, config):
                        raise TunerError("it crashes")
                except TunerError as error:
                    problem = error
            # What it reported before its time ran out counts too.
            is_reported = log.exists() and bool(_OCLGRIND_REPORT.search(log.read_bytes()))
        if problem and not is_reported:
            raise problem
        return is_reported

    def _crashes(self, supervisor: Supervisor, fences: _Fences | None, config: Config) -> bool:
        context, is_own = supervisor.live_context(), supervisor is self._supervisor
        deadline_s = self._deadline_s if is_own else ELSEWHERE_SECONDS
        with context.link.within(inf if is_own else deadline_s):
            try:
                failure = _replay(context, supervisor.uploads, self._task, config, fences, deadline_s)
            except DeviceError as error:
                failure = error.failure
                if failure.kind != "timeout":
                    raise
        if failure and supervisor.connection and (loss := supervisor.connection.loss()):
            raise DeviceError(loss)
        if failure and failure.kind == "timeout":
            raise _OutOfTime(f"it takes more than {deadline_s:.3g} s")
        if failure and failure.kind != "crash":
            raise DeviceError(failure)
        return failure is not None


def _replay(
    context: DeviceContext,
    uploads: Uploads,
    task: MeasureTask,
    config: Config,
    fences: _Fences | None,
    deadline_s: float,
) -> Failure | None:
    """Launches it once, on buffers with no guard behind them. Raises `TunerError` if it cannot."""
    launch = task.launch
    for inputs in (launch.inputs, *launch.more_inputs):
        with Scope(context.link) as scope:
            kernel = scope.new_handle()
            info = context.make_kernel(kernel, launch.code, launch.options_for(config), launch.kernel)
            limits = limits_for(
                info,
                context.device,
                axes=len(launch.global_size),
                options=launch.options,
                pad=launch.pad,
                local_args=launch.local_args,
            )
            MemoryBudget(context.device, uploads, [inputs])
            workspace = Workspace(context, uploads, scope, task, inputs, launch.tolerance_in_force)
            commands = workspace.set_args(
                kernel, prod(config.lws or (limits.max_items,)), task.program_for(config).further_argument
            )
            make = (
                partial(_fenced_buffer, context, scope, fences)
                if fences
                else partial(_plain_buffer, context, scope)
            )
            commands += _bind_bare_buffers(context, scope, workspace, kernel, make)
            context.require(context.run(commands))
            global_size = enqueued_size(launch.global_size_for(config), config.lws, limits)
            enqueue = wire.Enqueue(kernel, global_size, config.lws, inputs.global_offset)
            if failure := context.failure_of(context.run([context.timed(enqueue, deadline_s)])):
                return failure
    return None


def _bind_bare_buffers(
    context: DeviceContext, scope: Scope, workspace: Workspace, kernel: int, make: Callable[[int], int]
) -> list[wire.BatchCommand]:
    """Images stay as they are, since the driver bounds what is read of them."""
    commands: list[wire.BatchCommand] = []
    bare = {}
    for slot, memory in workspace.memories.items():
        if isinstance(workspace.inputs.memories[slot], Buffer):
            bare[slot] = make(max(1, memory.layout.data_bytes))
            commands += memory.copy(memory.initial, bare[slot])
        else:
            commands += memory.restore()
    for place, arg in enumerate(workspace.inputs.args):
        if isinstance(arg, MemoryArg) and (handle := bare.get(arg.index)):
            if arg.region:
                handle = scope.new_handle()
                context.require(context.link.send(wire.MakeSubBuffer(handle, bare[arg.index], *arg.region)))
            commands.append(wire.SetObject(kernel, place, handle))
    return commands


def _plain_buffer(context: DeviceContext, scope: Scope, nbytes: int) -> int:
    handle = scope.new_handle()
    context.require(context.link.send(wire.MakeBuffer(handle, nbytes)))
    return handle


def _fenced_buffer(context: DeviceContext, scope: Scope, fences: _Fences, nbytes: int) -> int:
    handle, (aligned,) = scope.new_handle(), round_up((nbytes,), (fences.alignment,))
    made = context.link.send(wire.MakeFencedBuffer(handle, aligned, fences.at_end, fences.is_closed))
    if context.require(made, "it has no guard pages").numbers != _address_in_kernels(context, handle):
        raise _NotInPlace("it copies host memory, so guard pages see nothing")
    return handle


def _address_in_kernels(context: DeviceContext, buffer: int) -> tuple[int, ...]:
    with Scope(context.link) as scope:
        locate, out = scope.new_handle(), _plain_buffer(context, scope, _ADDRESS.size)
        context.make_kernel(locate, _LOCATE, "", "locate")
        arguments = wire.SetObject(locate, 0, buffer), wire.SetObject(locate, 1, out)
        context.require(context.run([*arguments, wire.Enqueue(locate, (1,), (1,))]))
        return _ADDRESS.unpack(context.read(out, 0, _ADDRESS.size))
