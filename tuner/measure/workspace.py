"""One set of inputs on the device, with the copies needed to restore it and to check it there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyopencl as cl

from tuner.measure.data import guard_bytes, initial_bytes, is_blank
from tuner.measure.rig import Rig
from tuner.model.arguments import Buffer, Image, Inputs, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.model.device import Device
from tuner.model.image_formats import as_buffer, size_in_bytes
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError

GUARD_BYTES = 64 * 1024
_PAGE_BYTES = 4096
_CHUNK_BYTES = 16
_EXACT = Tolerance(0, 0)


@dataclass(frozen=True)
class Differences:
    """Places in `Inputs.memories`."""

    data: list[int]
    guards: list[int]


class _Memory:
    """A buffer followed by a guard, or an image with a buffer through which it is compared."""

    def __init__(self, rig: Rig, described: Buffer | Image, seed: Sequence[int]) -> None:
        flat, rng = as_buffer(described), np.random.default_rng(seed)
        data, dtype = initial_bytes(flat, rng), np.dtype(flat.dtype)
        self._rig = rig
        self.data_bytes = data.size
        self.float_bytes = dtype.itemsize if dtype.kind == "f" else 0
        self.write_only = flat.write_only
        self.was_copied_blank = isinstance(flat.contents, bytes | Path) and is_blank(data)
        self.pristine, self.flat = self._allocate(), self._allocate()
        if data.size:
            cl.enqueue_copy(rig.queue, self.pristine, data)
        guard = guard_bytes(self.pristine.size - data.size, rng)
        cl.enqueue_copy(rig.queue, self.pristine, guard, dst_offset=data.size)
        cl.enqueue_copy(rig.queue, self.flat, self.pristine)
        self.expected = self.pristine
        self.image = _create_image(rig.context, described) if isinstance(described, Image) else None
        self._extent = described.extent if isinstance(described, Image) else ()

    def restore(self) -> None:
        self._copy(self.flat if self.image is None else self.image, self.pristine)

    def current(self) -> cl.Buffer:
        if self.image is not None:
            self._copy(self.flat, self.image)
        return self.flat

    def expect_current(self) -> None:
        self.expected = self._allocate()
        cl.enqueue_copy(self._rig.queue, self.expected, self.current())

    def _allocate(self) -> cl.Buffer:
        return cl.Buffer(self._rig.context, cl.mem_flags.READ_WRITE, _guarded(self.data_bytes))

    def _copy(self, to: cl.MemoryObject, source: cl.MemoryObject) -> None:
        if self.image is None:
            cl.enqueue_copy(self._rig.queue, to, source)
        else:
            origin = (0,) * len(self._extent)
            cl.enqueue_copy(self._rig.queue, to, source, offset=0, origin=origin, region=self._extent)


class Workspace:
    def __init__(self, rig: Rig, inputs: Inputs, seed: int) -> None:
        self._rig = rig
        self.inputs = inputs
        self._memories = []
        for index, memory in enumerate(inputs.memories):
            try:
                self._memories.append(_Memory(rig, memory, (abs(seed), index)))
            except cl.Error as error:
                raise TunerError(f"the device cannot hold {self.name_of(index)}: {error}") from error
        self._flags = np.zeros((len(self._memories) + 1, 2), np.uint32)
        self._device_flags = cl.Buffer(rig.context, cl.mem_flags.READ_WRITE, self._flags.nbytes)
        self._values = [self._value_of(arg) for arg in inputs.args]
        self._outputs: list[int] = []

    def name_of(self, memory: int) -> str:
        places = (
            place
            for place, arg in enumerate(self.inputs.args, 1)
            if isinstance(arg, MemoryArg) and arg.index == memory
        )
        return f"argument {next(places)}"

    def set_args(self, kernel: cl.Kernel, items: int) -> None:
        """`items` is the size of the group, which local-memory arguments may depend on."""
        for index, value in enumerate(self._values):
            try:
                kernel.set_arg(
                    index, cl.LocalMemory(value.bytes_for(items)) if isinstance(value, LocalArg) else value
                )
            except cl.Error as error:
                raise TunerError(f"argument {index + 1} does not suit the kernel: {error}") from error

    def reset(self) -> None:
        """Put all memory as it was at first, and forget the differences found."""
        for memory in self._memories:
            memory.restore()
        self._flags[:] = 0
        cl.enqueue_copy(self._rig.queue, self._device_flags, self._flags)

    def restore_outputs(self, *, unread_too: bool) -> None:
        """Undo what the baseline's launch does; for timing, only where the next launch may read it."""
        for slot in self._outputs:
            if unread_too or not self._memories[slot].write_only:
                self._memories[slot].restore()

    def adopt_as_expected(self, tolerance: Tolerance) -> Differences:
        """Take the present contents as the right result. Returns what the launch changed."""
        clearly_changed = self.differences(tolerance).data
        changed = self.differences(_EXACT)
        self._outputs = changed.data
        for slot in self._outputs:
            self._memories[slot].expect_current()
            if slot not in clearly_changed:
                # The whole update is within the tolerance, which would therefore pass a size that skips it.
                self._memories[slot].float_bytes = 0
        return changed

    def reads_blank_data(self) -> bool:
        """Whether the largest memory that the baseline leaves alone was copied from a blank one."""
        read = [memory for slot, memory in enumerate(self._memories) if slot not in self._outputs]
        return bool(read) and max(read, key=lambda memory: memory.data_bytes).was_copied_blank

    def compare_outputs(self, tolerance: Tolerance) -> None:
        """Note on the device, for `differences` to find, whatever the next restore would wipe out."""
        for slot in self._outputs:
            self._compare(slot, tolerance)

    def differences(self, tolerance: Tolerance) -> Differences:
        """All that differs now, or was noted since the last reset."""
        for slot in range(len(self._memories)):
            self._compare(slot, tolerance)
        cl.enqueue_copy(self._rig.queue, self._flags, self._device_flags)
        return Differences(*(np.flatnonzero(column).tolist() for column in self._flags.T))

    def _compare(self, slot: int, tolerance: Tolerance) -> None:
        memory = self._memories[slot]
        self._rig.compare(
            self._rig.queue,
            (memory.flat.size // _CHUNK_BYTES,),
            self._rig.compare_lws,
            memory.current(),
            memory.expected,
            memory.data_bytes,
            0 if tolerance == _EXACT else memory.float_bytes,
            tolerance.relative,
            tolerance.absolute,
            self._device_flags,
            slot,
        )

    def _value_of(self, arg: object) -> object:
        match arg:
            case MemoryArg(index, region):
                memory = self._memories[index]
                if memory.image is not None:
                    return memory.image
                return memory.flat.get_sub_region(*region) if region else memory.flat
            case ScalarArg(data):
                return np.frombuffer(data, np.uint8)
            case SamplerArg(normalized, addressing_mode, filter_mode):
                return cl.Sampler(self._rig.context, normalized, addressing_mode, filter_mode)
        return arg


def refuse_oversized(all_inputs: Sequence[Inputs], device: Device) -> None:
    """Raise, before any data is made, if the device cannot hold it."""
    total = 0
    for inputs in all_inputs:
        sizes = [_guarded(size_in_bytes(memory)) for memory in inputs.memories]
        total += sum(sizes)
        for place, arg in enumerate(inputs.args, 1):
            if isinstance(arg, MemoryArg) and sizes[arg.index] > device.max_allocation_bytes:
                raise TunerError(
                    f"argument {place} is too large: it needs {sizes[arg.index] >> 20:,} MiB, and the device "
                    f"allocates at most {device.max_allocation_bytes >> 20:,} MiB at once"
                )
    if 3 * total > device.global_memory_bytes:
        raise TunerError(
            f"the data is too large: checking needs up to three copies of {total >> 20:,} MiB, and the "
            f"device has {device.global_memory_bytes >> 20:,} MiB"
        )


def _guarded(data_bytes: int) -> int:
    return -(-data_bytes // _PAGE_BYTES) * _PAGE_BYTES + GUARD_BYTES


def _create_image(context: cl.Context, image: Image) -> cl.Image:
    image_format = cl.ImageFormat(image.channel_order, image.channel_type)
    return cl.create_image(
        context, cl.mem_flags.READ_WRITE, image_format, shape=image.extent, is_array=image.is_array
    )
