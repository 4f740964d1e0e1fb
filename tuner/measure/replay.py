"""Launches a config once, on buffers that have no guard behind them, so that a stray access shows."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

from tuner.devices import protocol as wire
from tuner.devices.kernel_limits import limits_for
from tuner.measure.context import DeviceContext, Scope
from tuner.measure.room import Room
from tuner.measure.task import MeasureTask
from tuner.measure.uploads import Uploads
from tuner.measure.workspace import Workspace
from tuner.model.arguments import Buffer, MemoryArg
from tuner.model.config import Config
from tuner.model.sizes import enqueued_size, round_up
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

_LOCATE = """kernel void locate(global uchar *memory, global uint2 *address) {
    *address = (uint2)((uint)(size_t)memory, (uint)((size_t)memory >> 16 >> 16));
}"""
_ADDRESS = struct.Struct("<Q")


class NotInPlace(TunerError):
    """The driver gives kernels a copy of host memory, around which there is no fence."""


@dataclass(frozen=True)
class Fences:
    """Where each buffer lies between its two fences."""

    at_end: bool
    alignment: int = 1
    is_closed: bool = True


def replay(
    context: DeviceContext,
    uploads: Uploads,
    task: MeasureTask,
    config: Config,
    fences: Fences | None,
    deadline_s: float,
) -> Failure | None:
    """What became of the launch itself. Raises `TunerError` if it did not come to that."""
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
            Room(context.device, uploads, [inputs])
            workspace = Workspace(context, uploads, scope, inputs, task.seed, launch.tolerance_in_force)
            commands = workspace.set_args(kernel, prod(config.lws or (limits.max_items,)))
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
    for slot, memory in enumerate(workspace.memories):
        if isinstance(workspace.inputs.memories[slot], Buffer):
            bare[slot] = make(max(1, memory.layout.data_bytes))
            commands += memory.copy(memory.start, bare[slot])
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


def _fenced_buffer(context: DeviceContext, scope: Scope, fences: Fences, nbytes: int) -> int:
    handle, (aligned,) = scope.new_handle(), round_up((nbytes,), (fences.alignment,))
    made = context.link.send(wire.MakeFencedBuffer(handle, aligned, fences.at_end, fences.is_closed))
    if context.require(made, "it has no guard pages").numbers != _address_in_kernels(context, handle):
        raise NotInPlace("it copies host memory, so guard pages see nothing")
    return handle


def _address_in_kernels(context: DeviceContext, buffer: int) -> tuple[int, ...]:
    with Scope(context.link) as scope:
        locate, out = scope.new_handle(), _plain_buffer(context, scope, _ADDRESS.size)
        context.make_kernel(locate, _LOCATE, "", "locate")
        arguments = wire.SetObject(locate, 0, buffer), wire.SetObject(locate, 1, out)
        context.require(context.run([*arguments, wire.Enqueue(locate, (1,), (1,))]))
        return _ADDRESS.unpack(context.read(out, 0, _ADDRESS.size))
