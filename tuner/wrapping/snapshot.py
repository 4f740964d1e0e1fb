"""Copies a call's arguments into plain data, leaving the caller's memory untouched."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.clsource.signature import Parameter
from tuner.model.arguments import Argument, Buffer, Image, Inputs, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.model.image_formats import size_in_bytes
from tuner.model.sizes import Size
from tuner.support.errors import TunerError


def snapshot(
    queue: cl.CommandQueue, args: Sequence[Any], parameters: Sequence[Parameter], offset: Size | None
) -> Inputs:
    """`parameters` may be empty. They give Python's numbers a type, and tell which buffers hold floats."""
    places: dict[int, int] = {}
    memories: list[Buffer | Image] = []

    def memory_arg(memory: cl.MemoryObject, dtype: str, region: tuple[int, int] | None) -> MemoryArg:
        index = places.setdefault(memory.int_ptr, len(places))
        if index == len(memories):
            is_image = isinstance(memory, cl.Image)
            memories.append(_image(queue, memory) if is_image else _buffer(queue, memory, dtype))
        else:
            # Memory seen through two arguments may hold two types.
            shared = memories[index]
            if isinstance(shared, Buffer) and shared.dtype != dtype:
                memories[index] = replace(shared, dtype="uint8", count=memory.size)
        return MemoryArg(index, region)

    def argument(place: int, value: Any) -> Argument:
        element = parameters[place].element if len(parameters) == len(args) else None
        if value is None:
            return None
        if isinstance(value, cl.LocalMemory):
            return LocalArg(value.size)
        if isinstance(value, cl.Sampler):
            return SamplerArg(bool(value.normalized_coords), value.addressing_mode, value.filter_mode)
        if isinstance(value, cl.MemoryObjectHolder):
            dtype = element[0] if element else "uint8"
            parent = None if isinstance(value, cl.Image) else value.associated_memobject
            if parent is None:
                return memory_arg(value, dtype, None)
            return memory_arg(parent, dtype, (value.offset, value.size))
        if isinstance(value, int | float | np.integer | np.floating) and element and element[1] == 1:
            # After `set_scalar_arg_dtypes`, PyOpenCL converts any number to the parameter's type.
            return ScalarArg(np.array(value).astype(element[0]).tobytes())
        if isinstance(value, np.generic | np.ndarray | bytes):
            return ScalarArg(value if isinstance(value, bytes) else value.tobytes())
        raise TunerError(f"argument {place + 1}, a {type(value).__name__}, cannot be copied")

    copied = tuple(argument(place, value) for place, value in enumerate(args))
    return Inputs(copied, tuple(memories), offset)


def _buffer(queue: cl.CommandQueue, buffer: cl.MemoryObjectHolder, dtype: str) -> Buffer:
    # By way of a second buffer, since the caller's may be closed to the host.
    copy = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, buffer.size)
    cl.enqueue_copy(queue, copy, buffer).wait()
    data = np.empty(buffer.size, np.uint8)
    cl.enqueue_copy(queue, data, copy)
    count, remainder = divmod(buffer.size, np.dtype(dtype).itemsize)
    return Buffer("uint8", buffer.size, data.tobytes()) if remainder else Buffer(dtype, count, data.tobytes())


def _image(queue: cl.CommandQueue, image: cl.Image) -> Image:
    if image.type not in (cl.mem_object_type.IMAGE2D, cl.mem_object_type.IMAGE3D):
        raise TunerError("only 2-D and 3-D images can be copied")
    described = Image(image.shape, image.format.channel_order, image.format.channel_data_type)
    data = np.empty(size_in_bytes(described), np.uint8)
    cl.enqueue_copy(queue, data, image, origin=(0,) * len(image.shape), region=image.shape)
    return replace(described, contents=data.tobytes())
