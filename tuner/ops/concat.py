"""Concatenation."""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod
from numbers import Integral

import numpy as np
from pyopencl.array import Array

from tuner.errors import TunerError
from tuner.ops import parameters
from tuner.ops.execute import TargetSource, check_arrays, execute
from tuner.ops.parameters import Shape
from tuner.ops.plan import NUMPY_TYPES, Call, Plan, Tensor
from tuner.ops.quantization import Quantization, checked, scale_ratio
from tuner.table import TableSource

_AXES_FROM_LAST = ("width", "height", "depth", "batch")
_SHORT_ROW_BYTES = 1024


def concatenate(
    arrays: Iterable[Array],
    axis: int = 0,
    *,
    quants: Sequence[tuple[float, int]] | None = None,
    out_quant: tuple[float, int] | None = None,
    table: TableSource = None,
    target: TargetSource = None,
) -> Array:
    """Join arrays along `axis`, as `numpy.concatenate` does.

    For uint8 data, `quants` gives each input's (scale, zero_point); inputs that differ from `out_quant`,
    by default the first input's, are requantized.
    """
    if isinstance(arrays, Array) or not isinstance(arrays, Iterable):
        raise TunerError("arrays must be a list of arrays")
    named = {_input_name(number): array for number, array in enumerate(arrays)}
    if not named:
        raise TunerError("there must be at least one array to concatenate")
    check_arrays(named)
    dtypes = {array.dtype for array in named.values()}
    if len(dtypes) > 1:
        raise TunerError(f"the arrays must have one data type, not {' and '.join(sorted(map(str, dtypes)))}")
    if not isinstance(axis, Integral):
        raise TunerError(f"axis must be an integer, not {axis!r}")
    dtype = parameters.type_name(dtypes.pop())
    scales: tuple[Quantization, ...] = ()
    if quants is not None or out_quant is not None:
        if dtype != "qasymm8":
            raise TunerError(f"quantization applies to uint8 data, but the arrays are {NUMPY_TYPES[dtype]}")
        if quants is None or len(quants) != len(named):
            raise TunerError(f"quants must hold a (scale, zero_point) for each of the {len(named)} arrays")
        scales = tuple(checked(f"quants[{number}]", quant) for number, quant in enumerate(quants))
        scales += (scales[0] if out_quant is None else checked("out_quant", out_quant),)
    plan = plan_concatenate(tuple(array.shape for array in named.values()), int(axis), dtype, scales)
    return execute(plan, named, table, target)


def _input_name(number: int) -> str:
    return f"arrays[{number}]"


@lru_cache(maxsize=4096)
def plan_concatenate(
    shapes: tuple[Shape, ...], axis: int, dtype: str, quants: tuple[Quantization, ...] = ()
) -> Plan:
    """`quants` is empty, or has an item for each input and a last one for the output."""
    rank = len(shapes[0])
    if not -rank <= axis < rank:
        raise TunerError(f"axis {axis} is out of range for arrays with {rank} axes")
    axis %= rank
    before, after = shapes[0][:axis], shapes[0][axis + 1 :]
    for number, shape in enumerate(shapes):
        if len(shape) != rank or (shape[:axis], shape[axis + 1 :]) != (before, after):
            raise TunerError(
                f"shapes may differ only on axis {axis}, but arrays[0] is {shapes[0]} "
                f"and arrays[{number}] is {shape}"
            )
    element = NUMPY_TYPES[dtype]
    output = Tensor("the output", element, (*before, sum(shape[axis] for shape in shapes), *after))
    rows = prod(before)
    lengths = {number: prod(shape[axis:]) for number, shape in enumerate(shapes) if prod(shape)}
    out_length = sum(lengths.values())
    axis_name = _AXES_FROM_LAST[min(rank - 1 - axis, 3)]

    def call(suffix: str, inputs: Sequence[int], place: str, *head: int) -> Call:
        requantizes = bool(quants) and any(quants[number] != quants[-1] for number in inputs)
        args: list[Tensor | bytes | int | None] = [output, rows, *head]
        for number in inputs:
            args += [Tensor(_input_name(number), element, shapes[number]), lengths[number]]
            if requantizes:
                ratio = struct.pack("=f", scale_ratio(quants[-1], quants[number]))
                args += [ratio, quants[number].zero_point, quants[-1].zero_point]
        if len(inputs) == 3:
            args += [None, 0, 0, 0, 0] if requantizes else [None, 0]
        sizes = "_".join(f"len{lengths[number]}" for number in inputs)
        return Call(
            config_id=f"concatenate_{axis_name}{suffix}_{dtype}_rows{rows}_{sizes}{place}"
            + ("_requantize" if requantizes else ""),
            kernel=f"concatenate{suffix}",
            sources=("concatenate",),
            dtype=dtype,
            extent=(rows * sum(lengths[number] for number in inputs), 1, 1),
            args=tuple(args),
            writes=output,
            macros={"REQUANTIZE": 1} if requantizes else {},
            traits={},
        )

    # Launches that each write short pieces of every row run at half speed, so three such inputs fuse too.
    is_short = min(lengths.values(), default=0) * np.dtype(element).itemsize < _SHORT_ROW_BYTES
    if len(lengths) in (2, 4) or (len(lengths) == 3 and is_short):
        return Plan.of(output, call("_x2" if len(lengths) == 2 else "_x4", list(lengths), ""))
    starts = zip(lengths, accumulate(lengths.values(), initial=0), strict=False)
    return Plan.of(
        output, *(call("", [number], f"_at{at}_of{out_length}", out_length, at) for number, at in starts)
    )
