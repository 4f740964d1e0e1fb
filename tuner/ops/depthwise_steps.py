"""The launches of a depthwise convolution, by either method."""

from dataclasses import dataclass

from tuner.model.arguments import Random
from tuner.ops import parameters
from tuner.ops.parameters import Shape
from tuner.ops.plan import Step, Tensor
from tuner.ops.quantization import Requantization

_DIRECT_SOURCES = {"nchw": ("depthwise_flat", "depthwise_nchw"), "nhwc": ("depthwise_nhwc",)}


@dataclass(frozen=True)
class Convolution:
    """A configuration that has passed every check."""

    dtype: str
    layout: str
    x: Tensor
    weights: Tensor
    bias: Tensor | None
    output: Tensor
    stride: Shape
    padding: Shape
    dilation: Shape
    requantization: Requantization | None

    @property
    def sides(self) -> Shape:
        """Batch, channels, height and width of the input, then the last three of the output."""
        output = parameters.as_nchw("output", self.output.shape, self.layout)
        return *parameters.as_nchw("x", self.x.shape, self.layout), *output[1:]

    @property
    def is_dilated(self) -> bool:
        return self.dilation != (1, 1)

    @property
    def is_per_channel(self) -> bool:
        return self.requantization is not None and isinstance(self.requantization.multipliers, bytes)

    @property
    def dilation_macros(self) -> dict[str, int]:
        return {"DILATION_Y": self.dilation[0], "DILATION_X": self.dilation[1]} if self.is_dilated else {}

    @property
    def quantization_macros(self) -> dict[str, int]:
        return {"PER_CHANNEL": 1} if self.is_per_channel else {}

    @property
    def quantization_args(self) -> tuple[Tensor | int, ...]:
        """The kernels' QUANTIZATION_PARAMETERS."""
        if self.requantization is None:
            return ()
        zero_points, multipliers = self.requantization.zero_points, self.requantization.multipliers
        if isinstance(multipliers, bytes):
            shape = (self.weights.shape[0], 2)
            return *zero_points, Tensor("the multipliers", "int32", shape, contents=multipliers)
        return *zero_points, *multipliers

    def config_id(self, stage: str) -> str:
        _, channels, _, _, out_channels, _, _ = self.sides
        return (
            "depthwise_conv2d_{}x{}_".format(*self.weights.shape[1:])
            + f"{stage}{self.layout}_{self.dtype}_{parameters.label(self.sides[:4])}"
            + f"_m{out_channels // channels}"
            + "_s{}x{}_p{}x{}x{}x{}".format(*self.stride, *self.padding)
            + ("_d{}x{}".format(*self.dilation) if self.is_dilated else "")
            + ("_bias" if self.bias else "")
            + ("_perchannel" if self.is_per_channel else "")
        )


def direct(conv: Convolution) -> list[Step]:
    batch, channels, height, width, out_channels, out_height, out_width = conv.sides
    _, filter_height, filter_width = conv.weights.shape
    # The plain 3x3 has a name of its own, since it has tiles and rules of its own.
    is_plain_3x3 = (filter_height, filter_width) == (3, 3) and not conv.is_dilated
    filter_macros = {} if is_plain_3x3 else {"FILTER_HEIGHT": filter_height, "FILTER_WIDTH": filter_width}
    planar = conv.layout == "nchw"
    sides = (batch, out_channels, out_channels // channels, height, width, out_height, out_width)
    step = Step(
        config_id=conv.config_id(""),
        kernel=f"depthwise_conv2d_{'3x3_' if is_plain_3x3 else ''}{conv.layout}",
        sources=("depthwise_arithmetic", "depthwise_direct", *_DIRECT_SOURCES[conv.layout]),
        dtype=conv.dtype,
        extent=(out_width, out_height, out_channels) if planar else (out_channels, out_width, out_height),
        stacks=batch,
        args=(
            conv.x,
            conv.weights,
            conv.bias,
            conv.output,
            *sides,
            *conv.padding[::2],
            *conv.quantization_args,
        ),
        writes=conv.output,
        macros={"STRIDE_Y": conv.stride[0], "STRIDE_X": conv.stride[1]}
        | filter_macros
        | conv.dilation_macros
        | conv.quantization_macros,
        traits={
            "width": width,
            "out_width": out_width,
            "out_height": out_height,
            "stride_y": conv.stride[0],
            "stride_x": conv.stride[1],
            "filter_height": filter_height,
            "filter_width": filter_width,
            "dilation_y": conv.dilation[0],
            "dilation_x": conv.dilation[1],
            "keeps_shape": conv.x.shape == conv.output.shape and (*conv.stride, *conv.padding) == (1,) * 6,
        },
    )
    return [step]


def through_patches(conv: Convolution) -> list[Step]:
    batch, channels, height, width, out_channels, out_height, out_width = conv.sides
    filter_size, quantization = conv.weights.shape[1:], conv.quantization_args
    taps, positions = filter_size[0] * filter_size[1], out_height * out_width
    patches = Tensor("the patch matrix", conv.x.dtype, (batch, channels, taps, positions))
    number, sample = ("int32", Random(-128, 128)) if quantization else ("float32", None)
    vectors = Tensor("the reshaped weights", number, (out_channels, taps + 1), sample)
    products = Tensor("the products", conv.x.dtype, (batch, out_channels, positions))
    macros = {"im2col": conv.quantization_macros | conv.dilation_macros, "vector_to_tensor": {}}

    def stage(name: str, extent: Shape, writes: Tensor, *args: Tensor | int | None) -> Step:
        return Step(
            config_id=conv.config_id(f"{name}_"),
            kernel=f"depthwise_{name}",
            sources=("depthwise_arithmetic", "depthwise_im2col"),
            dtype=conv.dtype,
            extent=extent,
            args=args,
            writes=writes,
            macros=macros.get(name, conv.quantization_macros),
            traits={"layout": conv.layout, "positions": positions},
        )

    return [
        stage(
            "im2col", (1, positions, channels * batch), patches,
            conv.x, patches, batch, channels, height, width,
            *parameters.distances(channels, height * width, conv.layout), out_height, out_width,
            *filter_size, *conv.stride, *conv.padding[::2], *quantization,
        ),
        stage(
            "weights_reshape", (out_channels, 1, 1), vectors,
            conv.weights, conv.bias, vectors, out_channels, taps, *quantization,
        ),
        stage(
            "gemv", (1, positions, out_channels * batch), products,
            patches, vectors, products, batch, out_channels, out_channels // channels, positions, taps,
            *quantization,
        ),
        stage(
            "vector_to_tensor", (positions, out_channels, batch), conv.output,
            products, conv.output, batch, out_channels, positions,
            *parameters.distances(out_channels, positions, conv.layout),
        ),
    ]  # fmt: skip
