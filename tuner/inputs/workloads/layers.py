"""Turns a workload's `[[layer]]` tables into kernel calls. Shapes are always (channels, height, width)."""

from dataclasses import dataclass, replace
from math import sqrt
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tuner.ops import border, columns, concat, depthwise, parameters, winograd
from tuner.ops.parameters import layout_name, type_name
from tuner.ops.plan import QUANTIZED_VALUES, Plan, Step, check_indexable
from tuner.ops.quantization import Quant, Quantization, WeightsQuant, requantization
from tuner.support.errors import TunerError
from tuner.support.files import read_toml

Count = Annotated[int, Meta(ge=1)]
Planes = tuple[Count, Count, Count]
Sides = int | tuple[int, ...]


def _middle(dtype: str) -> int:
    return QUANTIZED_VALUES[dtype][128]


class _Repeated(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="op"):
    name: str = ""
    repeat: Count = 1


class Depthwise(_Repeated, frozen=True, tag="depthwise_conv2d"):
    input: Planes
    filter: Sides = 3
    stride: Sides = 1
    padding: Sides | str = 0
    dilation: Sides = 1
    multiplier: Count = 1
    bias: bool = True
    method: str = "direct"
    per_channel: bool = False

    @property
    def weights_shape(self) -> tuple[int, ...]:
        sides = parameters.spell_out("filter", self.filter, ("height", "width"), least=1)
        return self.input[0] * self.multiplier, *sides

    def sample_quants(self, dtype: str) -> tuple[Quant, WeightsQuant, Quant]:
        """With random bytes as inputs, these spread the results over all 256 values."""
        (filters, height, width), zero = self.weights_shape, _middle(dtype)
        scales = np.ones(filters) if self.per_channel else 1.0
        return (1.0, zero), (scales, zero), (150 * sqrt(height * width), zero)

    def plan(self, batch: int, dtype: str, layout: str) -> Plan:
        check_indexable("weights", self.weights_shape, "use fewer or smaller filters")
        # A quoted number counts as a number, as it does for every other key.
        padding = (
            int(self.padding) if isinstance(self.padding, str) and self.padding.isdecimal() else self.padding
        )
        quantization = None
        if dtype in QUANTIZED_VALUES:
            quantization = requantization(*self.sample_quants(dtype), dtype, self.weights_shape[0])
        return depthwise.plan_depthwise(
            parameters.in_layout((batch, *self.input), layout),
            self.weights_shape,
            dtype,
            layout,
            parameters.spell_out("stride", self.stride, ("y", "x"), least=1),
            depthwise.padding_for(padding),
            parameters.spell_out("dilation", self.dilation, ("y", "x"), least=1),
            depthwise.method_name(self.method),
            self.bias,
            quantization,
        )


class Concatenate(_Repeated, frozen=True, tag="concatenate"):
    inputs: Annotated[tuple[Planes, ...], Meta(min_length=1)]
    axis: Literal["batch", "channels", "height", "width"] = "channels"
    requantize: bool = False

    def plan(self, batch: int, dtype: str, layout: str) -> Plan:
        shapes = tuple(parameters.in_layout((batch, *image), layout) for image in self.inputs)
        axis = layout.index("n" if self.axis == "batch" else self.axis[0])
        quants: tuple[Quantization, ...] = ()
        if self.requantize and dtype in QUANTIZED_VALUES:
            zero = _middle(dtype)
            quants = (*[Quantization(0.75, zero - 8)] * len(shapes), Quantization(1.0, zero))
        return concat.plan_concatenate(shapes, axis, dtype, quants)


class Col2im(_Repeated, frozen=True, tag="col2im"):
    output: Planes
    groups: Count = 1

    def plan(self, batch: int, dtype: str, layout: str) -> Plan:
        channels, height, width = self.output
        if channels % self.groups:
            raise TunerError(f"{channels} channels do not divide into {self.groups} groups")
        shape = (batch, self.groups, height * width, channels // self.groups)
        return columns.plan_col2im(shape, (height, width), dtype)


class FillBorder(_Repeated, frozen=True, tag="fill_border"):
    input: Planes
    """With its border."""
    border: Sides = 1
    mode: str = "constant"

    def plan(self, batch: int, dtype: str, layout: str) -> Plan:
        shape = parameters.in_layout((batch, *self.input), layout)
        sides = parameters.four_sides("border", self.border)
        return border.plan_fill_border(shape, dtype, layout, sides, self.mode, border.packed(0, dtype))


class Winograd(_Repeated, frozen=True, tag="winograd_filter_transform"):
    in_channels: Count
    out_channels: Count
    filter: Sides = 3
    tile: Sides | None = None

    def plan(self, batch: int, dtype: str, layout: str) -> Plan:
        sides = parameters.spell_out("filter", self.filter, ("height", "width"), least=1)
        shape = parameters.in_layout((self.out_channels, self.in_channels, *sides), layout)
        return winograd.plan_winograd(shape, winograd.tile_sides(self.tile), dtype, layout)


Operation = Depthwise | Concatenate | Col2im | FillBorder | Winograd


_OPERATORS = [layer.__struct_config__.tag for layer in get_args(Operation)]
_KEYWORD_FIELDS = ("op", "axis", "mode")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    layer: list[dict[str, Any]]
    description: str = ""
    batch: Count = 1
    dtype: str = "f32"
    layout: str = "nchw"


@dataclass(frozen=True)
class KernelUse:
    step: Step
    occurrences: int
    place: str
    """Where the file first asks for it."""


@dataclass(frozen=True)
class Workload:
    description: str
    uses: tuple[KernelUse, ...]


def read_workload(path: Path, batch: int | None, dtype: str | None, layout: str | None) -> Workload:
    document = _folded(read_toml(path), str(path))
    if not document.get("layer"):
        raise TunerError(f"{path} has no [[layer]] table; `lwstune workloads mobilenet-v1` prints an example")
    try:
        file = msgspec.convert(document, _File, strict=False)
        defaults = type_name(file.dtype), layout_name(file.layout)
    except (msgspec.ValidationError, TunerError) as error:
        raise TunerError(f"{path}: {error}") from error
    if batch is not None and batch < 1:
        raise TunerError(f"the batch must be at least 1, not {batch}")
    settings = batch or file.batch, type_name(dtype or defaults[0]), layout_name(layout or defaults[1])

    uses: dict[str, KernelUse] = {}
    for number, table in enumerate(file.layer, 1):
        place = f"{path.name}, layer {number}"
        fields = _folded(table, place)
        try:
            if fields.get("op") not in _OPERATORS:
                raise TunerError(f"op must be one of {', '.join(_OPERATORS)}, not {fields.get('op')!r}")
            layer: Operation = msgspec.convert(fields, Operation, strict=False)
            plan = layer.plan(*settings)
        except (msgspec.ValidationError, TunerError) as error:
            name = f" ({fields['name']})" if "name" in fields else ""
            raise TunerError(f"{place}{name}: {error}") from error
        for step in plan.steps:
            use = uses.get(step.config_id, KernelUse(step, 0, place))
            uses[step.config_id] = replace(use, occurrences=use.occurrences + layer.repeat)
    return Workload(file.description, tuple(uses.values()))


def _folded(table: dict[str, Any], place: str) -> dict[str, Any]:
    """The table with its keys and keywords in lower case."""
    folded = {key.lower(): value for key, value in table.items()}
    if len(folded) < len(table):
        raise TunerError(f"{place}: two keys differ only in letter case")
    keywords = (key for key in _KEYWORD_FIELDS if isinstance(folded.get(key), str))
    return folded | {key: folded[key].strip().lower() for key in keywords}
