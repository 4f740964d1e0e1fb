"""The bundled operators. They take and return `pyopencl.array` arrays, and never tune by themselves."""

from tuner.ops.border import fill_border
from tuner.ops.columns import col2im
from tuner.ops.concat import concatenate
from tuner.ops.depthwise import Support, depthwise_conv2d, depthwise_conv2d_support
from tuner.ops.quantization import Quantization
from tuner.ops.tracing import Enqueued, trace
from tuner.ops.winograd import winograd_filter_transform

__all__ = [
    "Enqueued",
    "Quantization",
    "Support",
    "col2im",
    "concatenate",
    "depthwise_conv2d",
    "depthwise_conv2d_support",
    "fill_border",
    "trace",
    "winograd_filter_transform",
]
