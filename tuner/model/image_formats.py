"""OpenCL's image format constants, and the NumPy data behind each."""

from math import prod

import numpy as np

from tuner.model.arguments import Buffer, Image
from tuner.support.errors import TunerError

CHANNEL_ORDERS = {
    "r": (0x10B0, 1), "a": (0x10B1, 1), "rg": (0x10B2, 2), "ra": (0x10B3, 2), "rgba": (0x10B5, 4),
    "bgra": (0x10B6, 4), "argb": (0x10B7, 4), "intensity": (0x10B8, 1), "luminance": (0x10B9, 1),
    "depth": (0x10BD, 1), "srgba": (0x10C1, 4), "sbgra": (0x10C2, 4), "abgr": (0x10C3, 4),
}  # fmt: skip
"""Name: (constant, channels)."""
CHANNEL_TYPES = {
    ("int8", True): 0x10D0, ("int16", True): 0x10D1, ("uint8", True): 0x10D2, ("uint16", True): 0x10D3,
    ("int8", False): 0x10D7, ("int16", False): 0x10D8, ("int32", False): 0x10D9,
    ("uint8", False): 0x10DA, ("uint16", False): 0x10DB, ("uint32", False): 0x10DC,
    ("float16", False): 0x10DD, ("float32", False): 0x10DE,
}  # fmt: skip
"""(dtype, normalized): constant."""
_PACKED_TYPES = {0x10D4: "uint16", 0x10D5: "uint16", 0x10D6: "uint32", 0x10DF: "uint32", 0x10E0: "uint32"}
_IMAGE_TYPES = {
    (2, False): 0x10F1,
    (3, False): 0x10F2,
    (3, True): 0x10F3,
    (1, False): 0x10F4,
    (2, True): 0x10F5,
}
"""(axes, is an array): constant."""
_IMAGE1D_BUFFER = 0x10F6


def image_type(image: Image) -> int:
    """Its `cl_mem_object_type`."""
    code = _IMAGE_TYPES.get((len(image.extent), image.is_array))
    if code is None or (image.is_buffer and len(image.extent) > 1):
        kind = "image buffer" if image.is_buffer else "image array" if image.is_array else "image"
        raise TunerError(f"OpenCL has no {kind} with {len(image.extent)} axes")
    return _IMAGE1D_BUFFER if image.is_buffer else code


def as_buffer(memory: Buffer | Image) -> Buffer:
    """The memory as a flat run of elements."""
    if isinstance(memory, Buffer):
        return memory
    pixels = prod(memory.extent)
    if memory.channel_type in _PACKED_TYPES:
        return Buffer(_PACKED_TYPES[memory.channel_type], pixels, memory.contents)
    dtype = next((dtype for (dtype, _), code in CHANNEL_TYPES.items() if code == memory.channel_type), None)
    channels = dict(CHANNEL_ORDERS.values()).get(memory.channel_order)
    if dtype is None or channels is None:
        raise TunerError(f"unsupported image format {memory.channel_order:#x}, {memory.channel_type:#x}")
    return Buffer(dtype, pixels * channels, memory.contents)


def size_in_bytes(memory: Buffer | Image) -> int:
    flat = as_buffer(memory)
    return flat.count * np.dtype(flat.dtype).itemsize
