"""Depthwise convolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from pyopencl.array import Array

from tuner.model.arguments import Random
from tuner.ops import parameters
from tuner.ops.execute import TargetLike, check_arrays, check_fits, execute
from tuner.ops.parameters import IntOrInts, Shape
from tuner.ops.plan import NUMPY_TYPES, Plan, Step, Tensor, check_indexable
from tuner.ops.quantization import checked, fixed_point, scale_ratio
from tuner.support.errors import TunerError
from tuner.table import TableLike

Quant = tuple[float, int] | None


def depthwise_conv2d(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    layout: str = "nchw",
    x_quant: Quant = None,
    weights_quant: Quant = None,
    out_quant: Quant = None,
    table: TableLike = None,
    target: TargetLike = None,
) -> Array:
    """Filter each channel of `x` on its own.

    `weights` is (channels * multiplier, height, width) in either layout, and output channel
    `c * multiplier + m` reads input channel `c`. `stride` is an int or (y, x); `padding` is an int or
    (top, bottom, left, right). uint8 data needs the three `*_quant` pairs, and its bias is int32.
    """
    arrays = {"x": x, "weights": weights} | ({} if bias is None else {"bias": bias})
    check_arrays(arrays)
    plan = _plan_for(x, weights, bias, stride, padding, layout, (x_quant, weights_quant, out_quant))
    return execute(plan, arrays, table, target)


@dataclass(frozen=True)
class Support:
    """True if the configuration is supported. Otherwise `reason` is what the operator would raise."""

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


def depthwise_conv2d_support(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    layout: str = "nchw",
    x_quant: Quant = None,
    weights_quant: Quant = None,
    out_quant: Quant = None,
) -> Support:
    """Whether `depthwise_conv2d` takes these arguments. Anything with a shape and a dtype may stand in."""
    given = {"x": x, "weights": weights} | ({} if bias is None else {"bias": bias})
    try:
        on_device = all(isinstance(array, Array) for array in given.values())
        if on_device or not all(hasattr(one, "shape") and hasattr(one, "dtype") for one in given.values()):
            check_arrays(given)
        plan = _plan_for(x, weights, bias, stride, padding, layout, (x_quant, weights_quant, out_quant))
        if on_device:
            check_fits(plan, x.queue)
    except TunerError as error:
        return Support(str(error))
    return Support()


def _plan_for(
    x: Any,
    weights: Any,
    bias: Any,
    stride: IntOrInts,
    padding: IntOrInts,
    layout: str,
    quants: Sequence[Quant],
) -> Plan:
    dtype = parameters.type_name(x.dtype)
    if weights.dtype != x.dtype:
        raise TunerError(f"weights must be {x.dtype} like x, not {weights.dtype}")
    if bias is not None:
        wanted = np.dtype(_bias_type(dtype))
        if bias.dtype != wanted or tuple(bias.shape) != tuple(weights.shape[:1]):
            raise TunerError(
                f"bias must be {wanted} of shape {weights.shape[:1]}, not {bias.dtype} of shape {bias.shape}"
            )
    if dtype != "qasymm8" and any(quant is not None for quant in quants):
        raise TunerError(f"quantization applies to uint8 data, but x is {x.dtype}")
    return plan_depthwise(
        tuple(x.shape),
        tuple(weights.shape),
        dtype,
        parameters.layout_name(layout),
        parameters.spell_out("stride", stride, ("y", "x"), least=1),
        parameters.four_sides("padding", padding),
        bias is not None,
        quantization_args(*quants) if dtype == "qasymm8" else (),
    )


def quantization_args(x_quant: Quant, weights_quant: Quant, out_quant: Quant) -> Shape:
    """The kernels' QUANTIZATION_PARAMETERS."""
    x, weights = checked("x_quant", x_quant), checked("weights_quant", weights_quant)
    out = checked("out_quant", out_quant)
    return x.zero_point, weights.zero_point, out.zero_point, *fixed_point(scale_ratio(out, x, weights.scale))


def _bias_type(dtype: str) -> str:
    return "int32" if dtype == "qasymm8" else NUMPY_TYPES[dtype]


@dataclass(frozen=True)
class _Convolution:
    """A configuration that has passed every check."""

    dtype: str
    layout: str
    x: Tensor
    weights: Tensor
    bias: Tensor | None
    output: Tensor
    stride: Shape
    padding: Shape
    quantization: Shape

    @property
    def sides(self) -> Shape:
        """Batch, channels, height and width of the input, then the last three of the output."""
        output = parameters.as_nchw("output", self.output.shape, self.layout)
        return *parameters.as_nchw("x", self.x.shape, self.layout), *output[1:]

    def config_id(self, stage: str) -> str:
        _, channels, _, _, out_channels, _, _ = self.sides
        return (
            "depthwise_conv2d_{}x{}_".format(*self.weights.shape[1:])
            + f"{stage}{self.layout}_{self.dtype}_{parameters.label(self.sides[:4])}"
            + f"_m{out_channels // channels}"
            + "_s{}x{}_p{}x{}x{}x{}".format(*self.stride, *self.padding)
            + ("_bias" if self.bias else "")
        )


@lru_cache(maxsize=4096)
def plan_depthwise(
    x_shape: Shape,
    weights_shape: Shape,
    dtype: str,
    layout: str,
    stride: Shape,
    padding: Shape,
    has_bias: bool,
    quantization: Shape,
) -> Plan:
    batch, channels, height, width = parameters.as_nchw("x", x_shape, layout)
    if len(weights_shape) != 3 or 0 in weights_shape:
        raise TunerError(
            f"weights must be (channels * multiplier, height, width), none of them 0, not {weights_shape}"
        )
    out_channels, filter_height, filter_width = weights_shape
    if 0 in (channels, height, width):
        raise TunerError(f"only the batch of x may be empty, but its shape is {x_shape}")
    if out_channels % channels:
        raise TunerError(
            f"weights has {out_channels} filters, which is no multiple of the {channels} channels "
            f"of x (shape {x_shape}, layout {layout})"
        )
    padded_height, padded_width = height + sum(padding[:2]), width + sum(padding[2:])
    if filter_height > padded_height or filter_width > padded_width:
        raise TunerError(
            f"the {filter_height}x{filter_width} filter is larger than "
            f"the padded input, {padded_height}x{padded_width}"
        )
    check_indexable("a padded plane of x", (padded_height, padded_width))
    out_height = (padded_height - filter_height) // stride[0] + 1
    out_width = (padded_width - filter_width) // stride[1] + 1

    element = NUMPY_TYPES[dtype]
    bias_sample = Random(-5000, 5000) if quantization else None
    out_shape = parameters.in_layout((batch, out_channels, out_height, out_width), layout)
    convolution = _Convolution(
        dtype=dtype,
        layout=layout,
        x=Tensor("x", element, x_shape),
        weights=Tensor("weights", element, weights_shape),
        bias=Tensor("bias", _bias_type(dtype), (out_channels,), bias_sample) if has_bias else None,
        output=Tensor("the output", element, out_shape),
        stride=stride,
        padding=padding,
        quantization=quantization,
    )
    steps = [_direct(convolution)] if weights_shape[1:] == (3, 3) else _through_patches(convolution)
    return Plan.of(convolution.output, *steps)


def _direct(conv: _Convolution) -> Step:
    batch, channels, height, width, out_channels, out_height, out_width = conv.sides
    planar = conv.layout == "nchw"
    sides = (batch, out_channels, out_channels // channels, height, width, out_height, out_width)
    return Step(
        config_id=conv.config_id(""),
        kernel=f"depthwise_conv2d_3x3_{conv.layout}",
        sources=("depthwise_arithmetic", "depthwise_3x3"),
        dtype=conv.dtype,
        extent=(out_width, out_height, out_channels) if planar else (out_channels, out_width, out_height),
        stacks=batch,
        args=(conv.x, conv.weights, conv.bias, conv.output, *sides, *conv.padding[::2], *conv.quantization),
        writes=conv.output,
        macros={"STRIDE_Y": conv.stride[0], "STRIDE_X": conv.stride[1]},
        traits={
            "width": width,
            "out_width": out_width,
            "out_height": out_height,
            "stride_y": conv.stride[0],
            "stride_x": conv.stride[1],
        },
    )


def _through_patches(conv: _Convolution) -> list[Step]:
    batch, channels, height, width, out_channels, out_height, out_width = conv.sides
    filter_size = conv.weights.shape[1:]
    taps, positions = filter_size[0] * filter_size[1], out_height * out_width
    patches = Tensor("the patch matrix", conv.x.dtype, (batch, channels, taps, positions))
    number, sample = ("int32", Random(-128, 128)) if conv.quantization else ("float32", None)
    vectors = Tensor("the reshaped weights", number, (out_channels, taps + 1), sample)
    products = Tensor("the products", conv.x.dtype, (batch, out_channels, positions))

    def stage(name: str, extent: Shape, writes: Tensor, *args: Tensor | int | None) -> Step:
        return Step(
            config_id=conv.config_id(f"{name}_"),
            kernel=f"depthwise_{name}",
            sources=("depthwise_arithmetic", "depthwise_generic"),
            dtype=conv.dtype,
            extent=extent,
            args=args,
            writes=writes,
            macros={},
            traits={"layout": conv.layout, "positions": positions},
        )

    return [
        stage(
            "im2col", (1, positions, channels * batch), patches,
            conv.x, patches, batch, channels, height, width,
            *parameters.distances(channels, height * width, conv.layout), out_height, out_width,
            *filter_size, *conv.stride, *conv.padding[::2], *conv.quantization,
        ),
        stage(
            "weights_reshape", (out_channels, 1, 1), vectors,
            conv.weights, conv.bias, vectors, out_channels, taps, *conv.quantization,
        ),
        stage(
            "gemv", (1, positions, out_channels * batch), products,
            patches, vectors, products, batch, out_channels, out_channels // channels, positions, taps,
            *conv.quantization,
        ),
        stage(
            "vector_to_tensor", (positions, out_channels, batch), conv.output,
            products, conv.output, batch, out_channels, positions,
            *parameters.distances(out_channels, positions, conv.layout),
        ),
    ]  # fmt: skip
