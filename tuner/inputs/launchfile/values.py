"""The types, values and fillings that a launch file's arguments and their fields share."""

from collections.abc import Sequence

import numpy as np

from tuner.clsource.parameters import TYPE_NAMES, split_type
from tuner.inputs.launchfile.schema import FillingKeys
from tuner.model.arguments import Constant, Random
from tuner.support.errors import TunerError

COMPLEX_TYPES = {"complex64": "float2", "complex128": "double2"}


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
