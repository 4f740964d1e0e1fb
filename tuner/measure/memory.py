"""A launch's buffers and images on the device, the copies that restore and check them, and their total."""

from collections.abc import Sequence
from pathlib import Path

from tuner.devices import protocol as wire
from tuner.devices.link import Receipt
from tuner.devices.protocol import BatchCommand, StatusCode
from tuner.measure.context import DeviceContext, Scope
from tuner.measure.helper_kernels import MemoryLayout, key_for, lane_type, recipe_for, whole_chunks
from tuner.measure.uploads import Uploads
from tuner.model.arguments import Borrowed, Buffer, Image, Inputs, MemoryArg
from tuner.model.device import Device
from tuner.model.image_formats import as_buffer, image_type, size_in_bytes
from tuner.support.errors import TunerError

GUARD_BYTES = 64 * 1024
_PAGE_BYTES = 4096
_IMAGE_ACCESS = (1, 4, 2)
"""Read and write, read only, write only: a device offers some formats for only one of them."""


class Memory:
    """A buffer followed by a guard, or an image with such a buffer through which it is compared."""

    def __init__(
        self,
        context: DeviceContext,
        uploads: Uploads,
        scope: Scope,
        described: Buffer | Image,
        name: str,
        seed: object,
    ) -> None:
        self._context, self._scope, self.name = context, scope, name
        self._unconfirmed: list[Receipt] = []
        flat, nbytes = as_buffer(described), size_in_bytes(described)
        self.lane = lane_type(flat.dtype)
        self.layout = MemoryLayout(nbytes, guarded_bytes(nbytes), key_for(seed, "guard"))
        self.has_tolerance = self.lane.kind == "f"
        self._copies: set[int] = set()
        self.is_read = not flat.write_only
        self.is_borrowed = isinstance(flat.contents, Borrowed)
        """`initial` is then the program's own object, which may only be copied from."""
        self._borrowed_region = (
            _three(described.extent) if self.is_borrowed and isinstance(described, Image) else None
        )
        if isinstance(flat.contents, Borrowed):
            self.initial = wire.borrowed_handle(flat.contents.place, is_enclosing=flat.contents.is_enclosing)
        elif isinstance(flat.contents, bytes | Path):
            self.initial = uploads.buffer_with(flat.contents, nbytes, name, scope)
        else:
            self.initial = self.new_copy()
            recipe = recipe_for(flat.contents, flat.dtype, key_for(seed))
            self._unconfirmed.append(context.run(context.helpers.fill(self.initial, nbytes, recipe)))
        self.expected = self.new_copy() if self.is_borrowed else self.initial
        self.padding, self.padding_mask = b"", wire.NULL
        self.flat = self._new_buffer(self.layout.total_bytes)
        self._image = self._new_image(described) if isinstance(described, Image) else wire.NULL
        self._region = _region_to_copy(described)
        self.argument = self._image or self.flat
        if not self._image and self.is_read and nbytes <= context.max_constant_bytes:
            # It may be `constant`, and a binary does not say. The guard must not count towards the limit on
            # that, so the kernel is given the data alone, with the guard still behind it.
            self.argument = self.sub_buffer(0, max(1, nbytes))

    def confirm(self) -> None:
        """Raise unless all that was asked of the device for this memory has worked."""
        while self._unconfirmed:
            self._context.require(self._unconfirmed.pop(0), f"the device cannot hold {self.name}")

    def new_copy(self) -> int:
        handle = self._new_buffer(self.layout.padded_bytes)
        self._copies.add(handle)
        return handle

    def sub_buffer(self, origin: int, nbytes: int) -> int:
        handle = self._scope.new_handle()
        self._send(wire.MakeSubBuffer(handle, self.flat, origin, nbytes))
        return handle

    def take_as_output(self, expected: int) -> None:
        self.expected = expected
        self.argument = self._image or self.flat

    def expect(self, origin: int, answer: bytes) -> None:
        """Replace this part of the right result."""
        if self.expected == self.initial or self.expected not in self._copies:
            shared = self.expected
            self.take_as_output(self.new_copy())
            self._unconfirmed.append(self._context.run(self.copy(shared, self.expected)))
        self._unconfirmed += self._context.write(self.expected, origin, answer)
        self.has_tolerance = self.lane.kind == "f"
        self.confirm()

    def ignore(self, padding: bytes) -> None:
        """The bytes of each element that `padding` marks are not compared."""
        self.padding, self.padding_mask = padding, self._new_buffer(len(padding))
        self._unconfirmed += self._context.write(self.padding_mask, 0, padding)

    def read(self, origin: int, nbytes: int) -> bytes:
        return self._context.read(self.flat, origin, nbytes)

    def restore(self) -> list[BatchCommand]:
        if self._borrowed_region:
            return [wire.CopyFromImage(self.initial, self.flat, self._borrowed_region), *self.from_flat()]
        if self._region:
            return [wire.CopyToImage(self.initial, self._image, self._region)]
        return self.copy(self.initial, self.flat)

    def keep_as_expected(self) -> list[BatchCommand]:
        return (
            [*self.to_flat(), *self.copy(self.flat, self.expected)] if self.expected != self.initial else []
        )

    def copy(self, source: int, target: int) -> list[BatchCommand]:
        return [wire.Copy(source, target, self.layout.data_bytes)] if self.layout.data_bytes else []

    def to_flat(self) -> list[BatchCommand]:
        return [wire.CopyFromImage(self._image, self.flat, self._region)] if self._region else []

    def from_flat(self) -> list[BatchCommand]:
        return [wire.CopyToImage(self.flat, self._image, self._region)] if self._region else []

    def _new_buffer(self, nbytes: int) -> int:
        handle = self._scope.new_handle()
        self._send(wire.MakeBuffer(handle, nbytes))
        return handle

    def _new_image(self, image: Image) -> int:
        handle = self._scope.new_handle()
        kind = (image.channel_order, image.channel_type, image_type(image))
        shape, layers = (image.extent[:-1], image.extent[-1]) if image.is_array else (image.extent, 0)
        buffer = self.flat if image.is_buffer else wire.NULL
        for access in _IMAGE_ACCESS:
            receipt = self._context.link.send(
                wire.MakeImage(handle, access, *kind, _three(shape), layers, buffer)
            )
            if receipt.reply.status != StatusCode.IMAGE_FORMAT_NOT_SUPPORTED:
                break
        self._unconfirmed.append(receipt)
        return handle

    def _send(self, message: wire.Message) -> None:
        self._unconfirmed.append(self._context.link.send(message))


def guarded_bytes(data_bytes: int) -> int:
    return -(-data_bytes // _PAGE_BYTES) * _PAGE_BYTES + GUARD_BYTES


def bytes_needed(described: Buffer | Image, *, is_written: bool) -> int:
    """Its initial data, a guarded buffer, an image if it is one, and the right result if it is written."""
    if is_used_in_place(described):
        return 0
    nbytes, copies = (
        size_in_bytes(described),
        1 if isinstance(described.contents, Borrowed) else 1 + is_written,
    )
    return guarded_bytes(nbytes) + whole_chunks(nbytes) * (copies + bool(_region_to_copy(described)))


def is_used_in_place(described: Buffer | Image) -> bool:
    """What a kernel only reads of a running program's memory is never copied."""
    return isinstance(described.contents, Borrowed) and not described.contents.is_written


def _region_to_copy(described: Buffer | Image) -> tuple[int, int, int] | None:
    """None where the kernel works on the guarded buffer itself, as it does through an image buffer."""
    return _three(described.extent) if isinstance(described, Image) and not described.is_buffer else None


def _three(sides: tuple[int, ...]) -> tuple[int, int, int]:
    x, y, z, *_ = (*sides, 1, 1, 1)
    return x, y, z


class MemoryBudget:
    """Refuses a launch that does not fit before it is allocated, and releases kept data for one that does."""

    def __init__(self, device: Device, uploads: Uploads, all_inputs: Sequence[Inputs]) -> None:
        self._device, self._uploads, self._all_inputs = device, uploads, all_inputs
        self._written = {
            (number, slot)
            for number, inputs in enumerate(all_inputs)
            for slot, memory in enumerate(inputs.memories)
            if as_buffer(memory).write_only
        }
        for inputs in all_inputs:
            _refuse_oversized_argument(inputs, device)
        self._enforce()

    def add_outputs(self, number: int, slots: Sequence[int]) -> None:
        """Only the baseline's run shows which memories of these inputs need one more copy."""
        self._written.update((number, slot) for slot in slots)
        self._enforce()

    def _enforce(self) -> None:
        needed = sum(
            bytes_needed(memory, is_written=(number, slot) in self._written)
            for number, inputs in enumerate(self._all_inputs)
            for slot, memory in enumerate(inputs.memories)
        )
        usable = self._uploads.memory_bytes
        if needed > usable:
            is_shared = usable < self._device.global_memory_bytes
            raise TunerError(
                f"the data is too large: checking needs at least {needed >> 20:,} MiB (two copies of a "
                "buffer, three of an image, and one more of each output), and the device has "
                f"{usable >> 20:,} MiB" + " to spare of the memory that it shares with its host" * is_shared
            )
        self._uploads.shrink_to(usable - needed)


def _refuse_oversized_argument(inputs: Inputs, device: Device) -> None:
    for place, arg in enumerate(inputs.args, 1):
        if not isinstance(arg, MemoryArg) or is_used_in_place(inputs.memories[arg.index]):
            continue
        if (nbytes := guarded_bytes(size_in_bytes(inputs.memories[arg.index]))) > device.max_allocation_bytes:
            raise TunerError(
                f"argument {place} is too large: it needs {nbytes >> 20:,} MiB, and the device "
                f"allocates at most {device.max_allocation_bytes >> 20:,} MiB at once"
            )
