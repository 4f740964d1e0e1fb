"""Winograd's filter transform."""

from functools import lru_cache

from pyopencl.array import Array

from tuner.ops import parameters
from tuner.ops.execute import TargetLike, check_arrays, execute
from tuner.ops.parameters import IntOrInts, Shape
from tuner.ops.plan import NUMPY_TYPES, QUANTIZED_VALUES, Plan, Step, Tensor
from tuner.support.errors import TunerError
from tuner.table import TableLike

_TILE_SIDES = {3: (4, 2), 5: (4,), 7: (2,)}
"""By the filter's side; the first is the default."""


def winograd_filter_transform(
    weights: Array,
    tile: IntOrInts | None = None,
    *,
    layout: str = "nchw",
    table: TableLike = None,
    target: TargetLike = None,
) -> Array:
    """Transform each filter for an output tile of `tile`, an int or (height, width).

    `weights` is (out, in, height, width) for `nchw` and (out, height, width, in) for `nhwc`. The result is
    (points, in, out), with (tile + filter - 1) points a side. By default the tile is the largest supported.
    """
    arrays = {"weights": weights}
    check_arrays(arrays)
    dtype = parameters.type_name(weights.dtype)
    plan = plan_winograd(weights.shape, tile_sides(tile), dtype, parameters.layout_name(layout))
    return execute(plan, arrays, table, target)


def tile_sides(tile: IntOrInts | None) -> Shape | int | None:
    """A single number stays one, since it does not apply to an axis along which the filter is 1."""
    if tile is None:
        return None
    sides = parameters.spell_out("tile", tile, ("height", "width"), least=1)
    return sides if hasattr(tile, "__len__") else sides[0]


@lru_cache(maxsize=4096)
def plan_winograd(shape: Shape, tile: Shape | int | None, dtype: str, layout: str) -> Plan:
    out_channels, in_channels, height, width = parameters.as_nchw("weights", shape, layout)
    if dtype in QUANTIZED_VALUES:
        raise TunerError(
            f"the Winograd filter transform takes f32 or f16, not {dtype} ({NUMPY_TYPES[dtype]})"
        )
    taps = max(height, width)
    if taps not in _TILE_SIDES or min(height, width) not in (1, taps):
        raise TunerError(
            f"a Winograd filter must be NxN, Nx1 or 1xN with N of 3, 5 or 7, "
            f"not {height}x{width} (shape {shape}, layout {layout})"
        )
    tiles = {side: (side if height > 1 else 1, side if width > 1 else 1) for side in _TILE_SIDES[taps]}
    sides = tile if isinstance(tile, tuple) else tiles.get(tile or _TILE_SIDES[taps][0])
    if sides is None or sides not in tiles.values():
        offered = " or ".join(map(str, tiles.values()))
        raise TunerError(f"the tile for a {height}x{width} filter must be {offered}, not {tile}")
    points_y, points_x = sides[0] + height - 1, sides[1] + width - 1
    weights = Tensor("weights", NUMPY_TYPES[dtype], shape)
    output = Tensor("the output", weights.dtype, (points_y * points_x, in_channels, out_channels))
    step = Step(
        config_id=f"winograd_filter_transform_{layout}_{dtype}_k{height}x{width}_t{sides[0]}x{sides[1]}"
        f"_in{in_channels}_out{out_channels}",
        kernel="winograd_filter_transform",
        sources=("winograd",),
        dtype=dtype,
        extent=(out_channels, in_channels, 1),
        args=(
            weights,
            output,
            out_channels,
            in_channels,
            *parameters.distances(in_channels, height * width, layout),
        ),
        writes=output,
        macros={"FILTER_HEIGHT": height, "FILTER_WIDTH": width, "POINTS_Y": points_y, "POINTS_X": points_x},
        traits={"layout": layout},
    )
    return Plan.of(output, step)
