"""Turns a launch file into Launches."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from tuner.clsource import read_source
from tuner.clsource.kernel import VECTOR_WIDTHS, lanes, pack_scalar
from tuner.inputs.launchfile.arrays import (
    answer_for,
    buffer_of,
    element_named,
    filling,
    open_array,
    read_structure,
    require_fit,
)
from tuner.inputs.launchfile.draft import Draft
from tuner.inputs.launchfile.schema import (
    BufferKeys,
    ImageKeys,
    LaunchKeys,
    LocalKeys,
    SamplerKeys,
    ScalarKeys,
    StructureKeys,
    read_keys,
)
from tuner.model.arguments import (
    Argument,
    Buffer,
    Image,
    Inputs,
    LocalArg,
    SamplerArg,
    ScalarArg,
)
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES, as_buffer
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.support.errors import TunerError

_ADDRESSING = {
    "none": 0x1130, "clamp_to_edge": 0x1131, "clamp": 0x1132, "repeat": 0x1133, "mirrored_repeat": 0x1134,
}  # fmt: skip
_FILTERS = {"nearest": 0x1140, "linear": 0x1141}
_IMAGE_AXES = {(False, False): (1, 2, 3), (True, False): (2, 3), (False, True): (1,)}
"""How many axes a shape may have, by `array` and `buffer`."""


def read_launches(path: Path, document: dict[str, Any], refuse: Callable[[str], None]) -> list[Launch]:
    """The launches of a parsed file. `refuse` is told of each bad one, and the others are kept."""
    if unknown := sorted(document.keys() - {"launch"}):
        raise TunerError(f"{path}: unknown key {unknown[0]!r}; everything belongs under a [[launch]] line")
    tables = document.get("launch")
    if not isinstance(tables, list) or not tables:
        raise TunerError(f"{path}: nothing to tune; each launch starts with a [[launch]] line")
    launches: dict[str, Launch] = {}
    for number, table in enumerate(tables, 1):
        place = f"{path}, launch {number}"
        try:
            launch = _launch(read_keys(table, LaunchKeys), path.parent, place)
        except TunerError as error:
            refuse(f"{place}: {error}")
            continue
        if (first := launches.setdefault(launch.config_id, launch)) is not launch:
            refuse(f"{place}: config_id {launch.config_id!r} is also that of {first.place}; name them apart")
    return list(launches.values())


def _launch(keys: LaunchKeys, folder: Path, place: str) -> Launch:
    source = folder / keys.source
    draft = Draft(keys, read_source(source), source, folder)
    items, files, answer = [], [], {}
    for index, table in enumerate(keys.args):
        try:
            item = read_argument(table, folder)
            if "expect" in table:
                answer[index] = read_expected(item, folder / table["expect"])
            if table.get("scratch") and ("expect" in table or not isinstance(item, Buffer | Image)):
                raise TunerError("only a buffer or an image without `expect` can be `scratch`")
        except TunerError as error:
            raise TunerError(f"argument {index + 1}: {error}") from error
        items.append(item)
        if "file" in table and isinstance(item, Buffer | Image) and isinstance(item.contents, bytes):
            files.append(item.contents)
    scratch = frozenset(index for index, table in enumerate(keys.args) if table.get("scratch"))
    launch = draft.complete(Inputs.of(*items), keys.args, files, answer, scratch)
    return replace(launch, place=f"{place} ({keys.kernel} in {keys.source})")


def read_argument(table: dict[str, Any], folder: Path) -> Buffer | Image | Argument:
    if "fields" in table:
        return read_structure(read_keys(table, StructureKeys))
    if "value" in table:
        return _scalar(read_keys(table, ScalarKeys))
    if "image" in table:
        image = read_keys(table, ImageKeys)
        return image_of(image, *_data(image, folder), image.file)
    if "sampler" in table:
        return read_sampler(table)
    if any(key.startswith("local") for key in table):
        local = read_keys(table, LocalKeys)
        if not (local.local_bytes or local.local_bytes_per_item):
            raise TunerError("local memory must have at least one byte")
        return LocalArg(local.local_bytes, local.local_bytes_per_item)
    return _data(read_keys(table, BufferKeys), folder)[0]


def read_expected(item: Buffer | Image | Argument, path: Path) -> bytes:
    if not isinstance(item, Buffer | Image):
        raise TunerError("only a buffer or an image can have `expect`")
    return answer_for(as_buffer(item), open_array(path), path)


def _scalar(keys: ScalarKeys) -> ScalarArg:
    dtype, width = element_named(keys.dtype)
    values = keys.value if isinstance(keys.value, list) else [keys.value]
    if len(values) not in ((width,) if width > 1 else (1, *VECTOR_WIDTHS)):
        raise TunerError(f"{len(values)} values make no {keys.dtype} scalar or vector")
    require_fit(values, dtype)
    return pack_scalar(values, dtype)


def _data(keys: BufferKeys, folder: Path) -> tuple[Buffer, Size]:
    """The memory, and its shape in numbers or records."""
    shape = (keys.shape,) if isinstance(keys.shape, int) else keys.shape
    if (keys.fill != "random") + (keys.range is not None) + (keys.file is not None) > 1:
        raise TunerError("give only one of fill, range and file")
    if keys.file is not None:
        return _from_file(folder / keys.file, keys.dtype, shape)
    if keys.dtype is None or shape is None:
        raise TunerError("a buffer needs dtype and shape, or file; a scalar needs dtype and value")
    dtype, width = element_named(keys.dtype)
    shape = shape if width == 1 else (*shape, lanes(width))
    return Buffer(dtype, prod(shape), filling(keys, dtype)), shape


def _from_file(path: Path, dtype: str | None, shape: Size | None) -> tuple[Buffer, Size]:
    array = open_array(path)
    buffer = buffer_of(array, path)
    if dtype is not None and element_named(dtype)[0] != buffer.dtype:
        raise TunerError(f"{path} holds {'records' if array.dtype.names else array.dtype.name}, not {dtype}")
    if shape is not None and prod(shape) * (element_named(dtype)[1] if dtype else 1) != (
        buffer.count if dtype else array.size
    ):
        raise TunerError(f"{path} has the shape {list(array.shape)}, not {list(shape)}")
    return buffer, (*array.shape, buffer.count // array.size) if buffer.record_bytes else array.shape


def read_sampler(table: Mapping[str, Any]) -> SamplerArg:
    keys = read_keys(table, SamplerKeys)
    return SamplerArg(keys.normalized, _ADDRESSING[keys.addressing], _FILTERS[keys.sampler])


def image_of(keys: ImageKeys, data: Buffer, shape: Size, array_name: str | None) -> Image:
    """The shape of an array, which messages call `array_name`, has an axis for several channels."""
    if keys.image.lower() not in CHANNEL_ORDERS:
        raise TunerError(f"unknown channel order {keys.image!r}; use {', '.join(CHANNEL_ORDERS)}")
    order, channels = CHANNEL_ORDERS[keys.image.lower()]
    dtype = data.dtype
    if array_name is not None and channels > 1:
        if shape[-1:] != (channels,):
            raise TunerError(f"the last axis of {array_name} must hold the {channels} channels")
        shape = shape[:-1]
    if len(shape) not in _IMAGE_AXES.get((keys.array, keys.buffer), ()):
        raise TunerError(
            "an image's shape is [width], [height, width] or [depth, height, width]; with `array` it is "
            "[layers, width] or [layers, height, width], and with `buffer` it is [width]"
        )
    if (dtype, keys.normalized) not in CHANNEL_TYPES:
        raise TunerError(f"OpenCL has no {'normalized ' * keys.normalized}image of {dtype}")
    return Image(
        shape[::-1], order, CHANNEL_TYPES[dtype, keys.normalized], data.contents, keys.array, keys.buffer
    )
