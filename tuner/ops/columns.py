"""col2im: the last step of a convolution done as a matrix product."""

from functools import lru_cache

from pyopencl.array import Array

from tuner.ops import parameters
from tuner.ops.execute import TargetLike, check_arrays, execute
from tuner.ops.parameters import IntOrInts, Shape
from tuner.ops.plan import NUMPY_TYPES, Plan, Step, Tensor
from tuner.support.errors import TunerError
from tuner.table import TableLike


def col2im(columns: Array, size: IntOrInts, *, table: TableLike = None, target: TargetLike = None) -> Array:
    """Turn a row per output position into an NCHW tensor of `size`, an int or (height, width).

    `columns` is (batch, height * width, channels), or (batch, groups, height * width, channels per group).
    """
    arrays = {"columns": columns}
    check_arrays(arrays)
    sides = parameters.spell_out("size", size, ("height", "width"), least=0)
    plan = plan_col2im(columns.shape, sides, parameters.type_name(columns.dtype))
    return execute(plan, arrays, table, target)


@lru_cache(maxsize=4096)
def plan_col2im(shape: Shape, size: Shape, dtype: str) -> Plan:
    height, width = size
    if len(shape) not in (3, 4) or shape[-2] != height * width:
        raise TunerError(
            f"for a size of {height}x{width}, columns must be (batch, {height * width}, channels) "
            f"or (batch, groups, {height * width}, channels per group), not {shape}"
        )
    batch, groups, (positions, channels) = shape[0], shape[1] if len(shape) == 4 else 1, shape[-2:]
    output = Tensor("the output", NUMPY_TYPES[dtype], (batch, groups * channels, height, width))
    step = Step(
        config_id=f"col2im_{dtype}_{parameters.label(output.shape)}_g{groups}",
        kernel="col2im",
        sources=("col2im",),
        dtype=dtype,
        extent=(channels, positions, groups * batch),
        args=(Tensor("columns", output.dtype, shape), output, groups * batch, positions, channels),
        writes=output,
        macros={},
        traits={"width": width, "positions": positions, "channels": channels},
    )
    return Plan.of(output, step)
