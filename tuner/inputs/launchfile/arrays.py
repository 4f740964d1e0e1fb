"""A launch's data as NumPy holds it: types and fillings, structures, and arrays from a file or Python."""

from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tuner.clsource.kernel import TYPE_NAMES, lanes, split_type
from tuner.inputs.launchfile.schema import FieldKeys, FillingKeys, StructureKeys, read_keys
from tuner.model.arguments import Buffer, Constant, Random, ScalarArg
from tuner.support.errors import TunerError

COMPLEX_TYPES = {"complex64": "float2", "complex128": "double2"}
_MAX_BYTES = 2**31 - 1
"""NumPy's limit for one record, and ours for a buffer of them, which is made on the host."""


def element_named(name: str) -> tuple[str, int]:
    """NumPy's name or OpenCL's, as a dtype and a vector width."""
    word = name.strip().lower()
    # NumPy's meaning comes first: int8 and float16 are scalars here, not vectors.
    element = (word, 1) if word in TYPE_NAMES else split_type(COMPLEX_TYPES.get(word, word))
    if element is None:
        raise TunerError(f"unknown dtype {name!r}; use {', '.join(TYPE_NAMES)}, or a name such as float4")
    return element


def filling(keys: FillingKeys, dtype: str) -> Random | Constant:
    if keys.range is not None:
        if keys.fill != "random":
            raise TunerError("give only one of fill and range")
        low, high = keys.range
        require_fit([low, high if dtype.startswith("float") else high - 1], dtype)
        if not low < high:
            raise TunerError("range is [low, high] with high left out, so low must be the smaller")
        return Random(low, high)
    if keys.fill == "random":
        return Random()
    value = {"zeros": 0, "ones": 1}[keys.fill] if isinstance(keys.fill, str) else keys.fill
    require_fit([value], dtype)
    return Constant(value)


def require_fit(values: Sequence[int | float], dtype: str) -> None:
    for value in values:
        if dtype.startswith("float"):
            fits = not float(np.finfo(dtype).max) < abs(value) < float("inf")
        else:
            fits = np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)
        if not fits:
            raise TunerError(f"{value} is not a value of {dtype}")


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


def open_array(path: Path) -> np.ndarray:
    try:
        array: np.ndarray = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise TunerError(f"{path} is not a .npy file of numbers: {error}") from error
    return array


def buffer_of(array: np.ndarray, name: object) -> Buffer:
    """A copy, in the order of the indices and the host's byte order. Messages call the array `name`."""
    # No kernel takes a pointer to bool, so masks are passed as bytes.
    stored = "uint8" if array.dtype.kind == "b" else array.dtype.name
    is_records = array.dtype.names is not None or stored in COMPLEX_TYPES
    if not (is_records or stored in TYPE_NAMES) or array.nbytes == 0:
        raise TunerError(f"{name} holds {array.size} values of {stored}, which make no OpenCL buffer")
    if is_records:
        return buffer_of_records(array)
    return Buffer(stored, array.size, np.asarray(array, stored).tobytes())


def answer_for(buffer: Buffer, array: np.ndarray, name: object) -> bytes:
    """What the buffer must hold. A reference is often worked out in a wider type, so it is converted."""
    given = buffer_of(array, name)
    assert isinstance(given.contents, bytes)
    if given.count != buffer.count:
        raise TunerError(
            f"{name} holds {given.count:,} values of {given.dtype}, "
            f"but its argument holds {buffer.count:,} of {buffer.dtype}"
        )
    if given.dtype == buffer.dtype:
        return given.contents
    numbers = np.frombuffer(given.contents, given.dtype)
    with np.errstate(all="ignore"):
        converted = numbers.astype(buffer.dtype)
    if converted.dtype.kind != "f" and not np.array_equal(converted, numbers):
        raise TunerError(
            f"{name} holds {numbers[converted != numbers][0]}, which is not a value of {buffer.dtype}"
        )
    return converted.tobytes()
