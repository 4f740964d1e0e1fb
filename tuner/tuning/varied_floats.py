"""On a black frame all ways of rounding agree, so rewrites are then checked on random floats too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tuner.clsource import Parameter
from tuner.model.arguments import Buffer, Constant, Contents, MemoryArg, Random, ScalarArg
from tuner.model.launch import Launch


def with_varied_floats(launch: Launch, parameters: Sequence[Parameter]) -> Launch:
    """With one more set of inputs, if some buffer of floats holds just one value. Integers may be indices."""
    inputs = launch.inputs
    types: dict[int, set[str | None]] = {}
    for parameter, arg in zip(parameters, inputs.args, strict=True):
        if isinstance(arg, MemoryArg):
            types.setdefault(arg.index, set()).add(parameter.element and parameter.element[0])
    memories = list(inputs.memories)
    for index, (dtype, *others) in types.items():
        memory = memories[index]
        if isinstance(memory, Buffer) and dtype and dtype.startswith("float") and not others:
            width = np.dtype(dtype).itemsize
            count, rest = divmod(memory.count * np.dtype(memory.dtype).itemsize, width)
            if count and not rest and not memory.write_only and _is_uniform(memory.contents, width):
                memories[index] = Buffer(dtype, count, Random())
    if tuple(memories) == inputs.memories or not launch.tolerance.is_exact:
        return launch
    return replace(launch, more_inputs=(*launch.more_inputs, replace(inputs, memories=tuple(memories))))


def round_floats(launch: Launch, parameters: Sequence[Parameter]) -> dict[int, bytes]:
    """Arguments that are 0 or a power of two in every set, by which a product is exact however it is rounded.

    They may be geometry, so they cannot be varied. A rewrite is held to these values instead.
    """
    found = {}
    for place, (parameter, arg) in enumerate(zip(parameters, launch.inputs.args, strict=True)):
        dtype, width = parameter.element or ("", 0)
        if not dtype.startswith("float") or not isinstance(arg, ScalarArg) or len(arg.data) != parameter.size:
            continue
        mantissas = np.abs(np.frexp(np.frombuffer(arg.data, dtype, width))[0])
        if np.isin(mantissas, (0, 0.5)).all() and launch.is_constant(place) and launch.tolerance.is_exact:
            found[place] = arg.data
    return found


def _is_uniform(contents: Contents, width: int) -> bool:
    if isinstance(contents, Random | Constant):
        return isinstance(contents, Constant)
    lane = f"u{width}"
    values = np.memmap(contents, lane, "r") if isinstance(contents, Path) else np.frombuffer(contents, lane)
    # A look at a few spares most buffers from being read whole.
    return all((part == values[0]).all() for part in (values[:: len(values) // 64 + 1], values))
