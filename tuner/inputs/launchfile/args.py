"""One element of a launch file's `args`."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tuner.clsource.signature import TYPE_NAMES, pack_scalar, split_type
from tuner.inputs.launchfile.schema import (
    BufferKeys,
    ImageKeys,
    LocalKeys,
    SamplerKeys,
    ScalarKeys,
    read_keys,
)
from tuner.model.arguments import (
    Argument,
    Buffer,
    Constant,
    Contents,
    Image,
    LocalArg,
    Random,
    SamplerArg,
    ScalarArg,
)
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES
from tuner.model.sizes import Size
from tuner.support.errors import TunerError

_ADDRESSING = {
    "none": 0x1130, "clamp_to_edge": 0x1131, "clamp": 0x1132, "repeat": 0x1133, "mirrored_repeat": 0x1134,
}  # fmt: skip
_FILTERS = {"nearest": 0x1140, "linear": 0x1141}


def read_argument(table: dict[str, Any], folder: Path) -> Buffer | Image | Argument:
    if "value" in table:
        return _scalar(read_keys(table, ScalarKeys))
    if "image" in table:
        return _image(read_keys(table, ImageKeys), folder)
    if "sampler" in table:
        sampler = read_keys(table, SamplerKeys)
        return SamplerArg(sampler.normalized, _ADDRESSING[sampler.addressing], _FILTERS[sampler.sampler])
    if any(key.startswith("local") for key in table):
        local = read_keys(table, LocalKeys)
        if not (local.local_bytes or local.local_bytes_per_item):
            raise TunerError("local memory must have at least one byte")
        return LocalArg(local.local_bytes, local.local_bytes_per_item)
    dtype, shape, contents = _data(read_keys(table, BufferKeys), folder)
    return Buffer(dtype, prod(shape), contents)


def _element(name: str) -> tuple[str, int]:
    """NumPy's name or OpenCL's, as a dtype and a vector width."""
    word = name.strip().lower()
    # NumPy's meaning comes first: int8 and float16 are scalars here, not vectors.
    element = (word, 1) if word in TYPE_NAMES else split_type(word)
    if element is None:
        raise TunerError(f"unknown dtype {name!r}; use {', '.join(TYPE_NAMES)}, or a name such as float4")
    return element


def _scalar(keys: ScalarKeys) -> ScalarArg:
    dtype, width = _element(keys.dtype)
    values = keys.value if isinstance(keys.value, list) else [keys.value]
    if len(values) not in ((width,) if width > 1 else (1, 2, 3, 4, 8, 16)):
        raise TunerError(f"{len(values)} values make no {keys.dtype} scalar or vector")
    _require_fit(values, dtype)
    return pack_scalar(values, dtype)


def _data(keys: BufferKeys, folder: Path) -> tuple[str, Size, Contents]:
    shape = (keys.shape,) if isinstance(keys.shape, int) else keys.shape
    if (keys.fill != "random") + (keys.range is not None) + (keys.file is not None) > 1:
        raise TunerError("give only one of fill, range and file")
    if keys.file is not None:
        return _from_file(folder / keys.file, keys.dtype, shape)
    if keys.dtype is None or shape is None:
        raise TunerError("a buffer needs dtype and shape, or file; a scalar needs dtype and value")
    dtype, width = _element(keys.dtype)
    shape = shape if width == 1 else (*shape, 4 if width == 3 else width)
    if keys.range is not None:
        low, high = keys.range
        _require_fit([low, high if dtype.startswith("float") else high - 1], dtype)
        if not low < high:
            raise TunerError("range is [low, high] with high left out, so low must be the smaller")
        return dtype, shape, Random(low, high)
    if keys.fill == "random":
        return dtype, shape, Random()
    value = {"zeros": 0, "ones": 1}[keys.fill] if isinstance(keys.fill, str) else keys.fill
    _require_fit([value], dtype)
    return dtype, shape, Constant(value)


def _from_file(path: Path, dtype: str | None, shape: Size | None) -> tuple[str, Size, bytes]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise TunerError(f"{path} is not a .npy file of numbers: {error}") from error
    stored = array.dtype.name
    if stored not in TYPE_NAMES or array.size == 0:
        raise TunerError(f"{path} holds {array.size} values of {stored}, which make no OpenCL buffer")
    if dtype is not None and _element(dtype)[0] != stored:
        raise TunerError(f"{path} holds {stored}, not {dtype}")
    if shape is not None and prod(shape) * (_element(dtype)[1] if dtype else 1) != array.size:
        raise TunerError(f"{path} has the shape {list(array.shape)}, not {list(shape)}")
    # The conversion puts a file of the other byte order right, and tobytes one in Fortran order.
    return stored, array.shape, np.asarray(array, stored).tobytes()


def _image(keys: ImageKeys, folder: Path) -> Image:
    if keys.image.lower() not in CHANNEL_ORDERS:
        raise TunerError(f"unknown channel order {keys.image!r}; use {', '.join(CHANNEL_ORDERS)}")
    order, channels = CHANNEL_ORDERS[keys.image.lower()]
    dtype, shape, contents = _data(keys, folder)
    if keys.file is not None and channels > 1:
        if shape[-1:] != (channels,):
            raise TunerError(f"the last axis of {keys.file} must hold the {channels} channels")
        shape = shape[:-1]
    if len(shape) not in (2, 3):
        raise TunerError("an image's shape is [height, width] or [depth, height, width]")
    if (dtype, keys.normalized) not in CHANNEL_TYPES:
        raise TunerError(f"OpenCL has no {'normalized ' * keys.normalized}image of {dtype}")
    return Image(shape[::-1], order, CHANNEL_TYPES[dtype, keys.normalized], contents)


def _require_fit(values: list[int | float], dtype: str) -> None:
    for value in values:
        if dtype.startswith("float"):
            fits = not float(np.finfo(dtype).max) < abs(value) < float("inf")
        else:
            fits = np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)
        if not fits:
            raise TunerError(f"{value} is not a value of {dtype}")
