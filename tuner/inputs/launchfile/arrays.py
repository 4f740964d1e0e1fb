"""NumPy arrays as a launch's memory and as its right outputs, whether from a file or from Python."""

from pathlib import Path

import numpy as np

from tuner.clsource.parameters import TYPE_NAMES
from tuner.inputs.launchfile.structures import buffer_of_records
from tuner.inputs.launchfile.values import COMPLEX_TYPES
from tuner.model.arguments import Buffer
from tuner.support.errors import TunerError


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
