"""Concatenation."""

import struct
from collections.abc import Iterable, Sequence, Sized
from functools import lru_cache
from math import prod
from numbers import Integral

from pyopencl.array import Array

from tuner.heuristics.rules import LANES_IN_16_BYTES
from tuner.ops import parameters
from tuner.ops.execute import TargetLike, check_arrays, execute
from tuner.ops.parameters import Shape
from tuner.ops.plan import NUMPY_TYPES, QUANTIZED_VALUES, Plan, Step, Tensor
from tuner.ops.quantization import Quantization, checked, scale_ratio
from tuner.support.errors import TunerError
from tuner.table import TableLike

_AXES_FROM_LAST = ("width", "height", "depth", "batch")
_MOST_INPUTS = 8
"""Of one launch."""


def concatenate(
    arrays: Iterable[Array],
    axis: int = 0,
    *,
    quants: Sequence[tuple[float, int]] | None = None,
    out_quant: tuple[float, int] | None = None,
    table: TableLike = None,
    target: TargetLike = None,
) -> Array:
    """Join arrays along `axis`, as `numpy.concatenate` does.

    For 8-bit data, `quants` gives each input's (scale, zero_point); inputs that differ from `out_quant`,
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
        if dtype not in QUANTIZED_VALUES:
            raise TunerError(
                f"quantization applies to uint8 and int8 data, but the arrays are {NUMPY_TYPES[dtype]}"
            )
        if not isinstance(quants, Sized) or len(quants) != len(named):
            raise TunerError(f"quants must hold a (scale, zero_point) for each of the {len(named)} arrays")
        scales = tuple(checked(f"quants[{number}]", quant, dtype) for number, quant in enumerate(quants))
        scales += (scales[0] if out_quant is None else checked("out_quant", out_quant, dtype),)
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
    rows, lanes = prod(before), LANES_IN_16_BYTES[dtype]
    lengths = {number: prod(shape[axis:]) for number, shape in enumerate(shapes) if prod(shape)}
    out_length = sum(lengths.values())
    axis_name = _AXES_FROM_LAST[min(rank - 1 - axis, 3)]

    steps, start = [], 0
    for first in range(0, len(lengths), _MOST_INPUTS):
        inputs = list(lengths)[first : first + _MOST_INPUTS]
        length = sum(lengths[number] for number in inputs)
        slots = next(count for count in (2, 4, 8) if count >= len(inputs))
        requantizes = bool(quants) and any(quants[number] != quants[-1] for number in inputs)
        if length == out_length:
            spans, span_length, slack, place = 1, output.size, 0, ""
        else:
            # A span that starts inside a run can reach into one more.
            slack = lanes - 1 if start % lanes or out_length % lanes else 0
            spans, span_length, place = rows, length, f"_at{start}_of{out_length}"
        args: list[Tensor | bytes | int | None] = [output, spans, span_length, out_length, start]
        for number in inputs:
            args += [Tensor(_input_name(number), element, shapes[number]), lengths[number]]
            args += _conversion(quants[number], quants[-1]) if requantizes else []
        for _ in range(slots - len(inputs)):
            args += [None, 0, *(_conversion(quants[-1], quants[-1]) if requantizes else [])]
        sizes = "_".join(f"len{lengths[number]}" for number in inputs)
        step = Step(
            config_id=f"concatenate_{axis_name}_x{slots}_{dtype}_rows{rows}_{sizes}{place}"
            + ("_requantize" if requantizes else ""),
            kernel=f"concatenate_x{slots}",
            sources=("concatenate",),
            dtype=dtype,
            extent=(span_length + slack, spans, 1),
            args=tuple(args),
            writes=output,
            macros={"REQUANTIZE": 1} if requantizes else {},
            traits={},
        )
        steps.append(step)
        start += length
    return Plan.of(output, *steps)


def _conversion(source: Quantization, output: Quantization) -> list[bytes | int]:
    return [struct.pack("=f", scale_ratio(output, source)), source.zero_point, output.zero_point]
