"""Has the worker compile for a local size, on a driver that would otherwise do so inside the program.

PoCL compiles a kernel when it is first launched at a size, and keeps the result in a cache that all processes
share. So the worker launches one group on blank memory. If that crashes it, the code is there by then.
"""

from contextlib import suppress
from dataclasses import replace

from tuner.devices import protocol as wire
from tuner.measure.context import Scope
from tuner.measure.helper_kernels import FillRecipe, MemoryLayout
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask
from tuner.measure.workspace import Workspace
from tuner.model.arguments import Buffer, Constant, MemoryArg
from tuner.model.config import Config
from tuner.model.device import Device
from tuner.model.image_formats import size_in_bytes
from tuner.model.sizes import round_up
from tuner.model.tolerance import EXACT
from tuner.support.errors import TunerError

_LARGE_GRID = 2**16
"""PoCL has other code for a grid with a side of this length."""
_FILLED_BYTES = 2**24
"""Larger memory comes zeroed from the system, and costs nothing until it is touched."""
_DEADLINE_S = 10.0


def compiles_for_each_size(device: Device) -> bool:
    return device.platform == "Portable Computing Language"


def precompile_helpers(supervisor: Supervisor) -> None:
    context = supervisor.live_context()
    with Scope(context.link) as scope:
        for nbytes in (16, 32 * _LARGE_GRID):
            buffer, flags, layout = scope.new_handle(), scope.new_handle(), MemoryLayout(nbytes, nbytes + 16)
            for handle in (buffer, flags):
                context.link.send(wire.MakeBuffer(handle, layout.total_bytes))
            helpers, buffers = context.helpers, (buffer, buffer, flags, buffer)
            context.run(helpers.fill(buffer, nbytes, FillRecipe()) + helpers.lay_guard(buffer, layout))
            context.run(helpers.compare(buffers, layout, 0, 0, EXACT, 0, guard_too=False))
        context.link.wait()


def precompile(supervisor: Supervisor, task: MeasureTask, config: Config) -> None:
    program, inputs = task.program_for(config), task.launch.inputs
    grid = program.enqueued_size(config.lws)
    if config.lws:
        grid = round_up(tuple(_LARGE_GRID if side >= _LARGE_GRID - 1 else 1 for side in grid), config.lws)
    # The workspace is there for images and samplers. It would fill and copy every buffer.
    small = [Buffer("uint8", 1) if isinstance(each, Buffer) else each for each in inputs.memories]
    blank = replace(
        inputs,
        args=tuple(MemoryArg(arg.index) if isinstance(arg, MemoryArg) else arg for arg in inputs.args),
        memories=tuple(replace(each, contents=Constant()) for each in small),
    )
    elsewhere, context = (
        replace(task, launch=replace(task.launch, running_id=None)),
        supervisor.live_context(),
    )
    # Whatever fails here is found out inside the program, with the right data.
    with suppress(TunerError), Scope(context.link) as scope:
        context.make_kernel(kernel := scope.new_handle(), *program.compilation, task.launch.kernel)
        workspace = Workspace(context, supervisor.uploads, scope, elsewhere, blank, EXACT)
        commands = workspace.set_args(kernel, 0, program.further_argument)
        for place, arg in enumerate(inputs.args):
            if isinstance(arg, MemoryArg) and isinstance(memory := inputs.memories[arg.index], Buffer):
                nbytes = size_in_bytes(memory)
                context.link.send(wire.MakeBuffer(buffer := scope.new_handle(), nbytes + 16))
                commands += context.helpers.fill(buffer, nbytes, FillRecipe()) * (nbytes <= _FILLED_BYTES)
                commands.append(wire.SetObject(kernel, place, buffer))
        enqueue = wire.Enqueue(kernel, grid, config.lws, inputs.global_offset)
        context.require(context.run([*commands, context.timed(enqueue, _DEADLINE_S)]))
