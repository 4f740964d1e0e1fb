"""Structures in a launch file: by value, in buffers, and as the records of a .npy file."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from tuner.clsource.parameters import TYPE_NAMES, lanes
from tuner.inputs.launchfile.schema import FieldKeys, StructureKeys, read_keys
from tuner.inputs.launchfile.values import element_named, filling, require_fit
from tuner.model.arguments import Buffer, Constant, Random, ScalarArg
from tuner.support.errors import TunerError

_MAX_BYTES = 2**31 - 1
"""NumPy's limit for one record, and ours for a buffer of them, which is made on the host."""


def read_structure(keys: StructureKeys) -> ScalarArg | Buffer:
    """One structure by value, or with `shape` a buffer of them."""
    fields = []
    for number, table in enumerate(keys.fields, 1):
        try:
            fields.append(_checked(read_keys(table, FieldKeys), is_value=keys.shape is None))
        except TunerError as error:
            raise TunerError(f"field {number}: {error}") from error
    record = record_type(fields, keys.size)
    count = prod(keys.shape) if isinstance(keys.shape, tuple) else keys.shape or 1
    if count * record.itemsize > _MAX_BYTES:
        raise TunerError("so many structures must come from a .npy file")
    # Bytes first, so that the padding is zero too.
    records = np.zeros(count * record.itemsize, np.uint8).view(record)
    generator = np.random.default_rng(0)
    for name, field in zip(record.names or (), fields, strict=True):
        _fill(records[name], field, generator)
    return ScalarArg(records.tobytes()) if keys.shape is None else buffer_of_records(records)


def record_type(fields: Sequence[FieldKeys], size: int | None) -> np.dtype[Any]:
    """Laid out as OpenCL C does it, where the file does not say otherwise."""
    formats, offsets, end, alignment = [], [], 0, 1
    for field in fields:
        dtype, width = element_named(field.dtype)
        step = np.dtype(dtype).itemsize * lanes(width)
        count = len(field.value) // width if isinstance(field.value, list) else field.count
        offset = end + -end % step if field.offset is None else field.offset
        formats.append((dtype, (count, lanes(width))))
        offsets.append(offset)
        end, alignment = max(end, offset + count * step), max(alignment, step)
    size = size or end + -end % alignment
    if not end <= size <= _MAX_BYTES:
        raise TunerError(f"the fields end at byte {end:,}, and cannot make a structure of {size:,}")
    names = [f"f{index}" for index in range(len(fields))]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def buffer_of_records(records: np.ndarray) -> Buffer:
    """Records of one type of number keep it, so that floats are compared within the tolerance."""
    leaves = list(_leaves(records.dtype))
    if strange := [leaf for leaf in leaves if leaf.kind not in "fiubcSV"]:
        raise TunerError(f"OpenCL has no type for a field of {strange[0].name}")
    names = {f"float{leaf.itemsize * 4}" if leaf.kind == "c" else leaf.name for leaf in leaves}
    dtype = names.pop() if len(names) == 1 else "uint8"
    if dtype not in TYPE_NAMES or records.itemsize % np.dtype(dtype).itemsize:
        dtype = "uint8"
    # Copied field by field into zeros, which puts byte order and axis order right.
    data = np.zeros(records.nbytes, np.uint8)
    data.view(records.dtype.newbyteorder("=")).reshape(records.shape)[...] = records
    return Buffer(dtype, data.size // np.dtype(dtype).itemsize, data.tobytes(), record_bytes=records.itemsize)


def _leaves(dtype: np.dtype[Any]) -> Iterator[np.dtype[Any]]:
    if dtype.base.names is None:
        yield dtype.base
    for name in dtype.base.names or ():
        yield from _leaves(dtype.base[name])


def _checked(field: FieldKeys, *, is_value: bool) -> FieldKeys:
    dtype, width = element_named(field.dtype)
    filling(field, dtype)
    if field.value is None:
        if is_value:
            raise TunerError("a structure by value needs a value in each field; a buffer of them needs shape")
        return field
    if field.range is not None or field.fill != "random":
        raise TunerError("give only one of value, fill and range")
    if isinstance(field.value, list) and (not field.value or len(field.value) % width or field.count != 1):
        raise TunerError(f"a list of values needs no count, and must make whole elements of {field.dtype}")
    require_fit(field.value if isinstance(field.value, list) else [field.value], dtype)
    return field


def _fill(column: np.ndarray, field: FieldKeys, generator: np.random.Generator) -> None:
    dtype, width = element_named(field.dtype)
    used = column[..., :width]
    match field.value, filling(field, dtype):
        case list(values), _:
            used[...] = np.array(values, dtype).reshape(-1, width)
        case (int(value) | float(value), _) | (None, Constant(value)):
            used[...] = value
        case None, Random(low, high) if dtype.startswith("float"):
            low, high = (0, 1) if low is None or high is None else (low, high)
            share = generator.random(used.shape)
            used[...] = low * (1 - share) + high * share
        case None, Random(low, high):
            last = 99 if high is None else int(high) - 1
            used[...] = generator.integers(int(low or 0), last, used.shape, used.dtype, endpoint=True)
