"""On a black frame all ways of rounding agree, so rewrites are then checked on random floats too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tuner.clsource import Parameter
from tuner.model.arguments import Buffer, Constant, Contents, MemoryArg, Random
from tuner.model.launch import Launch


def with_varied_floats(launch: Launch, parameters: Sequence[Parameter]) -> Launch:
    """With one more set of inputs, if each buffer of floats holds just one value. Integers may be indices."""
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
            if rest or not count or not _is_uniform(memory.contents, width):
                return launch
            memories[index] = Buffer(dtype, count, Random())
    if tuple(memories) == inputs.memories or not launch.tolerance.is_exact:
        return launch
    return replace(launch, more_inputs=(*launch.more_inputs, replace(inputs, memories=tuple(memories))))


def _is_uniform(contents: Contents, width: int) -> bool:
    if isinstance(contents, Random | Constant):
        return isinstance(contents, Constant)
    lane = f"u{width}"
    values = np.memmap(contents, lane, "r") if isinstance(contents, Path) else np.frombuffer(contents, lane)
    # A look at a few spares most buffers from being read whole.
    return all((part == values[0]).all() for part in (values[:: len(values) // 64 + 1], values))
