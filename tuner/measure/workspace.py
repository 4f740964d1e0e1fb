"""One set of inputs on the device, and the commands that bind, restore and compare it there."""

import struct
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass

from tuner.devices import protocol as wire
from tuner.devices.link import Receipt
from tuner.devices.protocol import BatchCommand
from tuner.measure.context import DeviceContext, Scope
from tuner.measure.generated import Uses, uses_by_slot
from tuner.measure.helper_kernels import FillRecipe, Flag, Stage
from tuner.measure.memory import Memory, is_used_in_place
from tuner.measure.task import MeasureTask
from tuner.measure.uploads import Uploads
from tuner.model.arguments import Buffer, Inputs, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.model.launch import Launch
from tuner.model.tolerance import Tolerance

_FLAGS = struct.Struct(f"<{len(Flag)}I")


@dataclass(frozen=True)
class RaisedFlags:
    """For each `Flag`, the places in `Inputs.memories` that it was raised for."""

    differing: list[int]
    bits_differing: list[int]
    overrun: list[int]
    poisoned: list[int]


class Workspace:
    def __init__(
        self,
        context: DeviceContext,
        uploads: Uploads,
        scope: Scope,
        task: MeasureTask,
        inputs: Inputs,
        tolerance: Tolerance,
    ) -> None:
        self._context, self._tolerance, self.inputs = context, tolerance, inputs
        self.argument_name = task.argument_name
        self._as_given = _places_as_given(inputs, task.launch)
        self.slots_by_place = {
            place: arg.index
            for place, arg in enumerate(inputs.args)
            if isinstance(arg, MemoryArg) and place not in self._as_given
        }
        self.memories = {
            slot: Memory(context, uploads, scope, described, self._name_of(slot), (abs(task.seed), slot))
            for slot, described in enumerate(inputs.memories)
            if not is_used_in_place(described)
        }
        self.outputs: list[int] = []
        self.uncompared: set[int] = set()
        """The memories in which a launch may leave anything. Their guards are still compared."""
        self._flags, self._flag_bytes = scope.new_handle(), _FLAGS.size * max(1, len(inputs.memories))
        context.link.send(wire.MakeBuffer(self._flags, self._flag_bytes))
        self._objects: dict[int, int] = {}
        """The sub-buffers and samplers, by their argument's place."""
        samplers = {}
        for place, arg in enumerate(inputs.args):
            if place in self._as_given:
                continue
            if isinstance(arg, MemoryArg) and arg.region and isinstance(inputs.memories[arg.index], Buffer):
                self._objects[place] = self.memories[arg.index].sub_buffer(*arg.region)
            elif isinstance(arg, SamplerArg):
                self._objects[place] = scope.new_handle()
                modes = (bool(arg.normalized), arg.addressing_mode, arg.filter_mode)
                samplers[place] = context.link.send(wire.MakeSampler(self._objects[place], *modes))
        for memory in self.memories.values():
            memory.confirm()
        for place, receipt in samplers.items():
            context.require(receipt, f"the device has no sampler like argument {place + 1}")

    def set_args(self, kernel: int, items: int, further: bytes = b"") -> list[BatchCommand]:
        """`items` is the size of the group, which local-memory arguments may depend on.

        `further` is a rewrite's own last argument.
        """
        commands: list[BatchCommand] = (
            [wire.SetValue(kernel, len(self.inputs.args), further)] if further else []
        )
        for place, arg in enumerate(self.inputs.args):
            if place in self._as_given:
                commands.append(wire.SetAsGiven(kernel, place))
            elif isinstance(arg, ScalarArg):
                commands.append(wire.SetValue(kernel, place, arg.data))
            elif isinstance(arg, LocalArg):
                commands.append(wire.SetLocal(kernel, place, arg.bytes_for(items)))
            else:
                whole = self.memories[arg.index].argument if isinstance(arg, MemoryArg) else wire.NULL
                commands.append(wire.SetObject(kernel, place, self._objects.get(place, whole)))
        return commands

    def reset(self) -> list[BatchCommand]:
        """Put all memory as it was at first, and forget what was found."""
        helpers = self._context.helpers
        commands = helpers.fill(self._flags, self._flag_bytes, FillRecipe())
        for memory in self.memories.values():
            commands += memory.restore() + helpers.lay_guard(memory.flat, memory.layout)
        return commands

    def restore_outputs(self, *, unread_too: bool) -> list[BatchCommand]:
        """Undo what the baseline's launch does; for timing, only where the next launch may read it."""
        outputs = (self.memories[slot] for slot in self.outputs)
        return [command for memory in outputs if unread_too or memory.is_read for command in memory.restore()]

    def keep_as_expected(self) -> list[BatchCommand]:
        """Take what the memory now holds as right, wherever that has a copy of its own."""
        return [command for memory in self.memories.values() for command in memory.keep_as_expected()]

    def compare_outputs(self) -> list[BatchCommand]:
        """Note on the device whatever the next restore would wipe out."""
        return self._compare((slot for slot in self.outputs if slot not in self.uncompared), guard_too=False)

    def compare_all(self) -> list[BatchCommand]:
        return self._compare(self.memories, guard_too=True)

    def perturb(self, slot: int, stage: Stage, poisoned: int | None = None) -> list[BatchCommand]:
        memory = self.memories[slot]
        buffers = (memory.flat, memory.initial, poisoned or memory.flat, self._flags)
        return self._context.helpers.perturb(buffers, memory.layout, slot, stage)

    def ask_flags(self) -> Receipt:
        """For `raised_flags`: all that was noted since the last reset."""
        return self._context.link.send(wire.Read(self._flags, 0, self._flag_bytes))

    def raised_flags(self, asked: Receipt) -> RaisedFlags:
        rows = list(_FLAGS.iter_unpack(self._context.require(asked).data))
        return RaisedFlags(*([slot for slot, row in enumerate(rows) if row[flag]] for flag in Flag))

    def describe_overrun(self, found: RaisedFlags) -> str:
        return f"writes past the end of {self.memories[found.overrun[0]].name}"

    def adopt_as_expected(
        self, changed: RaisedFlags, moved_elsewhere: Container[int] = (), also: Collection[int] = ()
    ) -> None:
        """Take what the baseline left as the right result. `compare_all` found what it `changed`.

        On other data, it changed the slots in `moved_elsewhere` by more than the tolerance. The slots in
        `also` are outputs even if it left them alone.
        """
        self.outputs = sorted({*changed.bits_differing, *also})
        copies: list[BatchCommand] = []
        for slot in self.outputs:
            memory = self.memories[slot]
            memory.take_as_output(memory.expected if memory.is_borrowed else memory.new_copy())
            copies += memory.copy(memory.flat, memory.expected)
            if slot not in changed.differing and slot not in moved_elsewhere:
                # The whole update is within the tolerance, which would therefore pass a size that skips it.
                memory.has_tolerance = False
        copied = self._context.run(copies)
        for memory in self.memories.values():
            memory.confirm()
        self._context.require(copied, "the device cannot hold a copy of the outputs")

    def ignore_padding(self, uses: Uses) -> None:
        for slot, use in uses_by_slot(self.inputs, uses).items():
            if use.padding and slot in self.memories:
                self.memories[slot].ignore(use.padding)

    def add_output(self, slot: int) -> None:
        if slot not in self.outputs:
            self.outputs.append(slot)

    def writable_slots(self, read_only: Collection[int]) -> set[int]:
        """`read_only` holds places of arguments."""
        return {slot for place, slot in self.slots_by_place.items() if place not in read_only}

    def _compare(self, slots: Iterable[int], *, guard_too: bool) -> list[BatchCommand]:
        commands = []
        for slot in slots:
            memory = self.memories[slot]
            float_bytes = memory.lane.itemsize if memory.has_tolerance and not self._tolerance.is_exact else 0
            expected = memory.flat if slot in self.uncompared else memory.expected
            buffers = (memory.flat, expected, self._flags, memory.padding_mask or memory.expected)
            commands += memory.to_flat() + self._context.helpers.compare(
                buffers,
                memory.layout,
                slot,
                float_bytes,
                self._tolerance,
                len(memory.padding),
                guard_too=guard_too,
            )
        return commands

    def _name_of(self, slot: int) -> str:
        names = (self.argument_name(place) for place, its in self.slots_by_place.items() if its == slot)
        return next(names, f"memory {slot + 1}")


def _places_as_given(inputs: Inputs, launch: Launch) -> set[int]:
    """Inside a program, these arguments follow whichever of its launches it is paused at."""
    if launch.running_id is None:
        return set()
    return {
        place
        for place, arg in enumerate(inputs.args)
        if (isinstance(arg, ScalarArg) and arg == launch.inputs.args[place])
        or (isinstance(arg, MemoryArg) and is_used_in_place(inputs.memories[arg.index]))
    }
