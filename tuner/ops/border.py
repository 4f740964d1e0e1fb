"""Border fill."""

from functools import lru_cache
from numbers import Real

import numpy as np
from pyopencl.array import Array

from tuner.model.sizes import format_size
from tuner.ops import parameters
from tuner.ops.execute import TargetLike, check_arrays, execute
from tuner.ops.parameters import IntOrInts, Shape
from tuner.ops.plan import NUMPY_TYPES, QUANTIZED_VALUES, Plan, Step, Tensor
from tuner.support.errors import TunerError
from tuner.table import TableLike


def fill_border(
    x: Array,
    border: IntOrInts,
    *,
    mode: str = "constant",
    value: float = 0,
    layout: str = "nchw",
    table: TableLike = None,
    target: TargetLike = None,
) -> Array:
    """Overwrite the outer pixels of each image of `x`, in place, and return `x`.

    `border` is an int or (top, bottom, left, right). Mode `constant` writes `value`, and `replicate` the
    nearest pixel inside the border.
    """
    arrays = {"x": x}
    check_arrays(arrays)
    dtype = parameters.type_name(x.dtype)
    sides = parameters.four_sides("border", border)
    plan = plan_fill_border(x.shape, dtype, parameters.layout_name(layout), sides, mode, packed(value, dtype))
    return execute(plan, arrays, table, target)


def packed(value: float, dtype: str) -> bytes:
    values = QUANTIZED_VALUES.get(dtype)
    if not isinstance(value, Real) or (values and value not in values):
        wanted = f"an integer from {values[0]} to {values[-1]}" if values else "a number"
        raise TunerError(f"value must be {wanted}, not {value!r}")
    return np.array(value, NUMPY_TYPES[dtype]).tobytes()


@lru_cache(maxsize=4096)
def plan_fill_border(shape: Shape, dtype: str, layout: str, border: Shape, mode: str, value: bytes) -> Plan:
    batch, channels, height, width = nchw = parameters.as_nchw("x", shape, layout)
    if mode not in ("constant", "replicate"):
        raise TunerError(f"mode must be constant or replicate, not {mode!r}")
    inner_height, inner_width = height - sum(border[:2]), width - sum(border[2:])
    if min(inner_height, inner_width) < 0:
        raise TunerError(f"the border {border} does not fit in an image of {height}x{width}")
    if min(inner_height, inner_width) == 0 and height * width and mode == "replicate":
        raise TunerError(f"the border {border} leaves no pixel of a {height}x{width} image to replicate")
    x = Tensor("x", NUMPY_TYPES[dtype], shape)
    images, depth = (batch * channels, 1) if layout == "nchw" else (batch, channels)
    step = Step(
        config_id=f"fill_border_{mode}_{layout}_{dtype}_{parameters.label(nchw)}_b{format_size(border)}",
        kernel="fill_border",
        sources=("fill_border",),
        dtype=dtype,
        extent=((height * width - inner_height * inner_width) * depth, images, 1),
        args=(x, images, height, width, depth, *border, value),
        writes=x,
        macros={"REPLICATE": 1} if mode == "replicate" else {},
        traits={"layout": layout},
        in_place=True,
    )
    return Plan.of(x, step)
