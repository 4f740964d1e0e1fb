"""Counts the device memory that a launch needs, and refuses one that does not fit before it is allocated."""

from collections.abc import Sequence

from tuner.measure.memory import bytes_needed, guarded_bytes
from tuner.measure.uploads import Uploads
from tuner.model.arguments import Inputs, MemoryArg
from tuner.model.device import Device
from tuner.model.image_formats import as_buffer, size_in_bytes
from tuner.support.errors import TunerError


class Room:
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
        self._make()

    def add_outputs(self, number: int, slots: Sequence[int]) -> None:
        """Only the baseline's run shows which memories of these inputs need one more copy."""
        self._written.update((number, slot) for slot in slots)
        self._make()

    def _make(self) -> None:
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
        nbytes = guarded_bytes(size_in_bytes(inputs.memories[arg.index])) if isinstance(arg, MemoryArg) else 0
        if nbytes > device.max_allocation_bytes:
            raise TunerError(
                f"argument {place} is too large: it needs {nbytes >> 20:,} MiB, and the device "
                f"allocates at most {device.max_allocation_bytes >> 20:,} MiB at once"
            )
