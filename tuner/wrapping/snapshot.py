"""Copies a call's arguments into plain data, leaving the caller's memory untouched."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

# The public `enqueue_copy` refuses 1-D images.
from pyopencl._cl import _enqueue_copy_image_to_buffer

from tuner.clsource import Parameter
from tuner.model.arguments import Argument, Buffer, Image, Inputs, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.model.image_formats import size_in_bytes
from tuner.model.sizes import Size
from tuner.support.errors import TunerError

_PIPE = 0x10F7
_IMAGE_SIDES = {
    cl.mem_object_type.IMAGE1D: ("WIDTH",),
    cl.mem_object_type.IMAGE1D_BUFFER: ("WIDTH",),
    cl.mem_object_type.IMAGE1D_ARRAY: ("WIDTH", "ARRAY_SIZE"),
    cl.mem_object_type.IMAGE2D: ("WIDTH", "HEIGHT"),
    cl.mem_object_type.IMAGE2D_ARRAY: ("WIDTH", "HEIGHT", "ARRAY_SIZE"),
    cl.mem_object_type.IMAGE3D: ("WIDTH", "HEIGHT", "DEPTH"),
}


def snapshot(
    queue: cl.CommandQueue, args: Sequence[Any], parameters: Sequence[Parameter] | None, offset: Size | None
) -> Inputs:
    """`parameters`, where known, give Python's numbers a type, and tell which buffers hold floats."""
    places: dict[int, int] = {}
    storage: dict[int, int] = {}
    memories: list[Buffer | Image] = []

    def memory_arg(memory: cl.MemoryObject, dtype: str, region: tuple[int, int] | None) -> MemoryArg:
        index = places.setdefault(memory.int_ptr, len(places))
        if index == len(memories):
            is_image = isinstance(memory, cl.Image)
            memories.append(copy_image(queue, memory) if is_image else _buffer(queue, memory, dtype))
        else:
            # Memory seen through two arguments may hold two types.
            shared = memories[index]
            if isinstance(shared, Buffer) and shared.dtype != dtype:
                memories[index] = replace(shared, dtype="uint8", count=memory.size)
        return MemoryArg(index, region)

    def argument(place: int, value: Any) -> Argument:
        parameter = parameters[place] if parameters and len(parameters) == len(args) else None
        element = parameter.element if parameter else None
        if value is None:
            return None
        if isinstance(value, cl.LocalMemory):
            return LocalArg(value.size)
        if isinstance(value, cl.Sampler):
            return copy_sampler(value)
        if isinstance(value, cl.MemoryObjectHolder):
            if value.type == _PIPE:
                raise TunerError(f"argument {place + 1}, a pipe, cannot be copied")
            dtype = element[0] if element and not (parameter and parameter.is_bytes) else "uint8"
            if storage.setdefault(_storage_of(value), _whole(value)) != _whole(value):
                raise TunerError(f"argument {place + 1} shares its memory with another, as an image")
            parent = None if isinstance(value, cl.Image) else value.associated_memobject
            if parent is None:
                return memory_arg(value, dtype, None)
            return memory_arg(parent, dtype, (value.offset, value.size))
        if isinstance(value, int | float | np.integer | np.floating) and element and element[1] == 1:
            # After `set_scalar_arg_dtypes`, PyOpenCL converts any number to the parameter's type.
            return ScalarArg(np.array(value).astype(element[0]).tobytes())
        if isinstance(value, complex | np.complexfloating) and parameter and parameter.size in (8, 16):
            return ScalarArg(np.array(value, f"c{parameter.size}").tobytes())
        if isinstance(value, np.generic | np.ndarray | bytes):
            return ScalarArg(value if isinstance(value, bytes) else value.tobytes())
        raise TunerError(f"argument {place + 1}, a {type(value).__name__}, cannot be copied")

    copied = tuple(argument(place, value) for place, value in enumerate(args))
    return Inputs(copied, tuple(memories), offset)


def copy_sampler(sampler: cl.Sampler) -> SamplerArg:
    return SamplerArg(bool(sampler.normalized_coords), sampler.addressing_mode, sampler.filter_mode)


def _whole(memory: cl.MemoryObjectHolder) -> int:
    """What is copied for the memory: a sub-buffer's parent, or itself."""
    parent = None if isinstance(memory, cl.Image) else memory.associated_memobject
    return int((parent or memory).int_ptr)


def _storage_of(memory: cl.MemoryObjectHolder) -> int:
    parent = memory.associated_memobject
    return int(memory.int_ptr) if parent is None else _storage_of(parent)


def _read(queue: cl.CommandQueue, size: int, copy_into: Callable[[cl.Buffer], cl.Event]) -> bytes:
    """By way of a second buffer, since the caller's memory may be closed to the host."""
    copy = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
    copy_into(copy).wait()
    data = np.empty(size, np.uint8)
    cl.enqueue_copy(queue, data, copy)
    return data.tobytes()


def _buffer(queue: cl.CommandQueue, buffer: cl.MemoryObjectHolder, dtype: str) -> Buffer:
    data = _read(queue, buffer.size, lambda copy: cl.enqueue_copy(queue, copy, buffer))
    count, remainder = divmod(buffer.size, np.dtype(dtype).itemsize)
    return Buffer("uint8", buffer.size, data) if remainder else Buffer(dtype, count, data)


def copy_image(queue: cl.CommandQueue, image: cl.Image) -> Image:
    sides = _IMAGE_SIDES[image.type]
    extent = tuple(image.get_image_info(getattr(cl.image_info, side)) for side in sides)
    described = Image(
        extent,
        image.format.channel_order,
        image.format.channel_data_type,
        is_array="ARRAY_SIZE" in sides,
        is_buffer=image.type == cl.mem_object_type.IMAGE1D_BUFFER,
    )

    def copy_into(copy: cl.Buffer) -> cl.Event:
        # PoCL crashes if asked to copy such an image.
        if described.is_buffer and (buffer := image.associated_memobject) is not None:
            return cl.enqueue_copy(queue, copy, buffer, byte_count=copy.size)
        return _enqueue_copy_image_to_buffer(queue, image, copy, (0, 0, 0), extent, 0)

    return replace(described, contents=_read(queue, size_in_bytes(described), copy_into))
