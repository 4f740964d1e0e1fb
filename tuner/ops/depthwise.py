"""Depthwise convolution."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from pyopencl.array import Array

from tuner.model.arguments import Random
from tuner.ops import depthwise_steps, parameters
from tuner.ops.execute import TargetLike, check_arrays, check_fits, execute
from tuner.ops.parameters import IntOrInts, Shape
from tuner.ops.plan import NUMPY_TYPES, QUANTIZED_VALUES, Plan, Tensor, check_indexable
from tuner.ops.quantization import Quant, Requantization, WeightsQuant, requantization
from tuner.support.errors import TunerError
from tuner.table import TableLike

_METHODS = {"direct": depthwise_steps.direct, "im2col": depthwise_steps.through_patches}


def depthwise_conv2d(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    stride: IntOrInts = 1,
    padding: IntOrInts | str = 0,
    dilation: IntOrInts = 1,
    layout: str = "nchw",
    method: str = "direct",
    x_quant: Quant = None,
    weights_quant: WeightsQuant = None,
    out_quant: Quant = None,
    table: TableLike = None,
    target: TargetLike = None,
) -> Array:
    """Filter each channel of `x` on its own.

    `weights` is (channels * multiplier, height, width) in either layout, and output channel
    `c * multiplier + m` reads input channel `c`. `stride` and `dilation` are an int or (y, x); `padding` is
    `same`, `valid`, an int or (top, bottom, left, right). `method` is `direct` or `im2col`.

    uint8 and int8 data need the three `*_quant` pairs, and their bias is int32. `weights_quant` may hold a
    scale for each filter.
    """
    arrays = {"x": x, "weights": weights} | ({} if bias is None else {"bias": bias})
    check_arrays(arrays)
    quants = x_quant, weights_quant, out_quant
    plan = _plan_for(x, weights, bias, stride, padding, dilation, layout, method, quants)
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
    padding: IntOrInts | str = 0,
    dilation: IntOrInts = 1,
    layout: str = "nchw",
    method: str = "direct",
    x_quant: Quant = None,
    weights_quant: WeightsQuant = None,
    out_quant: Quant = None,
) -> Support:
    """Whether `depthwise_conv2d` takes these arguments. Anything with a shape and a dtype may stand in."""
    given = {"x": x, "weights": weights} | ({} if bias is None else {"bias": bias})
    try:
        on_device = all(isinstance(array, Array) for array in given.values())
        if on_device or not all(hasattr(one, "shape") and hasattr(one, "dtype") for one in given.values()):
            check_arrays(given)
        quants = x_quant, weights_quant, out_quant
        plan = _plan_for(x, weights, bias, stride, padding, dilation, layout, method, quants)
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
    padding: IntOrInts | str,
    dilation: IntOrInts,
    layout: str,
    method: str,
    quants: tuple[Quant, WeightsQuant, Quant],
) -> Plan:
    dtype = parameters.type_name(x.dtype)
    if weights.dtype != x.dtype:
        raise TunerError(f"weights must be {x.dtype} like x, not {weights.dtype}")
    if len(weights.shape) != 3 or 0 in weights.shape:
        raise TunerError(
            f"weights must be (channels * multiplier, height, width), none of them 0, not {weights.shape}"
        )
    if bias is not None:
        wanted = np.dtype(_bias_type(dtype))
        if bias.dtype != wanted or tuple(bias.shape) != tuple(weights.shape[:1]):
            raise TunerError(
                f"bias must be {wanted} of shape {weights.shape[:1]}, not {bias.dtype} of shape {bias.shape}"
                ": one value for each filter, and weights are (filters, height, width) in every layout"
            )
    if dtype not in QUANTIZED_VALUES and any(quant is not None for quant in quants):
        raise TunerError(f"quantization applies to uint8 and int8 data, but x is {x.dtype}")
    return plan_depthwise(
        tuple(x.shape),
        tuple(weights.shape),
        dtype,
        parameters.layout_name(layout),
        parameters.spell_out("stride", stride, ("y", "x"), least=1),
        padding_for(padding),
        parameters.spell_out("dilation", dilation, ("y", "x"), least=1),
        method_name(method),
        bias is not None,
        requantization(*quants, dtype, weights.shape[0]) if dtype in QUANTIZED_VALUES else None,
    )


def padding_for(padding: IntOrInts | str) -> Shape | str:
    """The four pads, or `same`, whose pads depend on the shapes."""
    if not isinstance(padding, str):
        return parameters.four_sides("padding", padding)
    name = padding.strip().lower()
    if name not in ("same", "valid"):
        raise TunerError(
            f"padding must be same, valid, an integer or (top, bottom, left, right), not {padding!r}"
        )
    return name if name == "same" else (0, 0, 0, 0)


def method_name(method: str) -> str:
    name = str(method).strip().lower()
    if name not in _METHODS:
        raise TunerError(f"method must be {' or '.join(_METHODS)}, not {method!r}")
    return name


def _same_pads(side: int, span: int, stride: int) -> Shape:
    """TensorFlow's rule: enough for `side / stride` outputs, rounded up, with the odd one at the end."""
    total = max((side - 1) // stride * stride + span - side, 0)
    return total // 2, total - total // 2


def _bias_type(dtype: str) -> str:
    return "int32" if dtype in QUANTIZED_VALUES else NUMPY_TYPES[dtype]


@lru_cache(maxsize=4096)
def plan_depthwise(
    x_shape: Shape,
    weights_shape: Shape,
    dtype: str,
    layout: str,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    method: str,
    has_bias: bool,
    quantization: Requantization | None,
) -> Plan:
    batch, channels, height, width = parameters.as_nchw("x", x_shape, layout)
    out_channels, filter_height, filter_width = weights_shape
    if 0 in (channels, height, width):
        raise TunerError(f"only the batch of x may be empty, but its shape is {x_shape}")
    if out_channels % channels:
        raise TunerError(
            f"weights has {out_channels} filters, which is no multiple of the {channels} channels "
            f"of x (shape {x_shape}, layout {layout})"
        )
    # Along an axis with one tap, dilation changes nothing, so it must not change the id.
    dilation = tuple(step if taps > 1 else 1 for step, taps in zip(dilation, weights_shape[1:], strict=True))
    span_y, span_x = (filter_height - 1) * dilation[0] + 1, (filter_width - 1) * dilation[1] + 1
    if isinstance(padding, str):
        padding = _same_pads(height, span_y, stride[0]) + _same_pads(width, span_x, stride[1])
    padded_height, padded_width = height + sum(padding[:2]), width + sum(padding[2:])
    if span_y > padded_height or span_x > padded_width:
        dilated = f", dilated to {span_y}x{span_x}," if max(dilation) > 1 else ""
        raise TunerError(
            f"the {filter_height}x{filter_width} filter{dilated} is larger than "
            f"the padded input, {padded_height}x{padded_width}"
        )
    check_indexable("a padded plane of x", (padded_height, padded_width), "pad or dilate less")
    out_height = (padded_height - span_y) // stride[0] + 1
    out_width = (padded_width - span_x) // stride[1] + 1

    element = NUMPY_TYPES[dtype]
    bias_sample = Random(-5000, 5000) if quantization else None
    out_shape = parameters.in_layout((batch, out_channels, out_height, out_width), layout)
    convolution = depthwise_steps.Convolution(
        dtype=dtype,
        layout=layout,
        x=Tensor("x", element, x_shape),
        weights=Tensor("weights", element, weights_shape),
        bias=Tensor("bias", _bias_type(dtype), (out_channels,), bias_sample) if has_bias else None,
        output=Tensor("the output", element, out_shape),
        stride=stride,
        padding=padding,
        dilation=dilation,
        requantization=quantization,
    )
    return Plan.of(convolution.output, *_METHODS[method](convolution))
