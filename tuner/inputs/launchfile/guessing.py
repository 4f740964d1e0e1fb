"""Guesses a launch that stays inside its memory, from the kernel's parameters and what it does with them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tuner.clsource import DriverMacros, Field, Kernel, Parameter, read_data_flow, read_pattern
from tuner.clsource.kernel import DTYPES, lanes, split_type
from tuner.inputs.launchfile.arrays import element_named, record_type
from tuner.inputs.launchfile.reader import read_argument
from tuner.inputs.launchfile.schema import FieldKeys
from tuner.model.arguments import ArgumentUse, Buffer, Inputs
from tuner.model.config import NO_MACROS
from tuner.model.launch import Launch, Unit
from tuner.model.pattern import Pattern
from tuner.model.sizes import Size, round_up, three_axes

_SIDES = {1: 1048576, 2: 1024, 3: 64, 4: 32}
"""The guessed extent of each axis of the data, by their number."""
_LEAST_SIDE = 8
_GROUPS = {1: (64,), 2: (8, 8), 3: (64, 1, 1)}
"""Every device takes these. Kernels with three axes mostly give each group a row."""
_IMAGE_ROW = 8192
"""Every device with images takes a 1-D image this wide."""
_MAX_BUFFER_BYTES = 2**26
_ROOMY_BYTES = 2**24
"""For a buffer whose addresses could not be followed."""
_CONSTANT_BYTES, _LOCAL_BYTES = 2**16, 2**14
"""Of all such arguments together: the least that a device has, and half of that for the kernel's arrays."""
_STAND_INS = {"void": "uchar", "bool": "uchar", "pointer": "ulong"}

_OFFSET = re.compile(r".*(offs|start|begin|origin).*|(.*_)?off(_.*)?")
_GROUP_SIDE = re.compile(r".*(block|group|local|tile)_?(size|dim).*")
_BYTE_STRIDE = re.compile(r"(.*_)?nb\d*?(?P<axis>[0-3])|.*(stride|pitch|row).*bytes.*")
"""Tensor libraries number them by axis, after the number of the tensor: `nb12`."""
_STRIDE = re.compile(r".*(stride|pitch).*|ld[abc]")
_EXTENT = re.compile(
    r".*(?P<x>width|cols).*|.*(?P<y>height|rows).*|(?:.*_)?ne\d*?(?P<axis>\d)"
    r"|[whdmnk]|n[exyz]|.*(depth|size|count|len|num).*"
)


@dataclass(frozen=True)
class GuessedArgument:
    parameter: Parameter
    keys: dict[str, Any]
    """As in a launch file. Empty for a parameter that no file can give."""
    steers: bool = False
    """It is a value or data on which addresses or loops depend."""
    fields: dict[str, dict[str, Any]] | None = None
    """The keys of each field of a structure, by its name."""
    suits_shapes: bool = False
    """Its name made it an extent, a stride or an offset, with a value that agrees with the buffers."""
    is_followed: bool = True
    """False for a buffer into which the kernel's reach could not be told."""


@dataclass(frozen=True)
class GuessedLaunch:
    kernel: Kernel
    global_size: Size
    local_size: Size | None
    """None if the kernel can leave it to the driver."""
    args: tuple[GuessedArgument, ...]


def guess_from_signature(kernel: Kernel) -> GuessedLaunch:
    """For a program that does not parse, where following its kernels would take long and tell nothing."""
    guesser = _Guesser(kernel, {})
    return guesser.with_room(guesser.launch(), None)


def guess_launch(kernel: Kernel, unit: Unit, driver: DriverMacros | None) -> GuessedLaunch:
    bare = Launch("", unit.code, unit.options, kernel.name, (1,), Inputs.of())
    guesser = _Guesser(kernel, read_data_flow(bare, NO_MACROS, driver).uses)
    while True:
        guess = guesser.launch()
        launch = replace(
            bare, global_size=guess.global_size, baseline=guess.local_size, inputs=_inputs(guess)
        )
        pattern = read_pattern(
            launch, NO_MACROS, driver, "across groups" if guess.local_size else "in the grid"
        )
        guess = guesser.with_room(guess, pattern)
        if not guesser.shrink_for(guess):
            return guess


class _Guesser:
    """The data is taken for a cube, whose side every extent gets."""

    def __init__(self, kernel: Kernel, uses: Mapping[int, ArgumentUse]) -> None:
        self._kernel, self._uses, self._parameters = kernel, uses, kernel.parameters or ()
        self._local_size = _local_size(kernel)
        self._axes = len(self._local_size) if self._local_size else kernel.axes
        self._rank = min(max(self._axes, _named_axes(self._parameters)), max(_SIDES))
        self._side = _SIDES[self._rank]
        if any(parameter.type_name.startswith("image1d") for parameter in self._parameters):
            self._side = min(self._side, _IMAGE_ROW)
        for parameter in self._parameters:
            # A loop over an extent may well fill the local memory.
            while parameter.kind == "local memory" and self._side > _LEAST_SIDE:
                if self._side * parameter.size <= self._share(parameter):
                    break
                self._side //= 2

    def launch(self) -> GuessedLaunch:
        args = (self._argument(each, self._uses.get(place)) for place, each in enumerate(self._parameters))
        global_size = round_up((self._side,) * self._axes, self._local_size)
        return GuessedLaunch(self._kernel, global_size, self._local_size, tuple(args))

    def with_room(self, guess: GuessedLaunch, pattern: Pattern | None) -> GuessedLaunch:
        """A buffer gets a further axis where the kernel reaches beyond one element for each point."""
        # The pattern's steps are between groups, if there is a local size. They tell nothing of loops.
        counts = [
            each // side
            for each, side in zip(guess.global_size, three_axes(self._local_size or (1,)), strict=False)
        ]
        is_plain = self._local_size is None and self._rank == self._axes
        args = []
        for arg in guess.args:
            if arg.parameter.kind == "buffer":
                reach = _reach_bytes(arg.parameter.name, pattern, counts)
                arg = replace(arg, is_followed=reach != inf)
                if not is_plain or reach == inf:
                    reach = max(_ROOMY_BYTES, 0 if reach == inf else 2 * reach)
                arg = self._resized(arg, reach)
            args.append(arg)
        return replace(guess, args=tuple(args))

    def shrink_for(self, guess: GuessedLaunch) -> bool:
        """False if no buffer is too large, or if the side is as small as it gets."""
        excess = max((_bytes_of(arg) / _MAX_BUFFER_BYTES for arg in guess.args), default=0)
        before = self._side
        while excess > 1 and self._side > _LEAST_SIDE:
            self._side, excess = self._side // 2, excess / 2**self._rank
        return self._side != before

    def _resized(self, arg: GuessedArgument, nbytes: float) -> GuessedArgument:
        shape, held = arg.keys["shape"], _bytes_of(arg)
        if arg.parameter.address_space == "constant" and max(held, nbytes) > self._share(arg.parameter):
            shape = [max(1, self._share(arg.parameter) * prod(shape) // held)]
        elif nbytes > held:
            shape = [*shape, ceil(nbytes / held)]
        return replace(arg, keys=arg.keys | {"shape": shape})

    def _share(self, parameter: Parameter) -> int:
        """Of local or constant memory, as a power of two."""
        sharing = sum(each.address_space == parameter.address_space for each in self._parameters)
        whole = _LOCAL_BYTES if parameter.kind == "local memory" else _CONSTANT_BYTES
        return whole >> (sharing - 1).bit_length()

    def _argument(self, parameter: Parameter, use: ArgumentUse | None) -> GuessedArgument:
        if parameter.kind == "other":
            return GuessedArgument(parameter, {})
        if parameter.kind == "local memory":
            # Bytes per item would vouch for the kernel, which only its owner may do.
            return GuessedArgument(parameter, {"local_bytes": self._share(parameter)})
        if parameter.kind == "sampler":
            return GuessedArgument(parameter, {"sampler": "nearest"})
        if parameter.kind == "image":
            return GuessedArgument(parameter, self._image(parameter.type_name))
        steers = use.steers if use else parameter.is_integer
        if parameter.fields:
            return replace(self._structure(parameter), steers=steers)
        dtype, width = _element(parameter.type_name)
        if parameter.kind == "scalar":
            value = self._value(parameter.name, dtype)
            keys = {"dtype": dtype, "value": value if width == 1 else [value] * width}
            suits_shapes = parameter.is_integer and value != 1
            return GuessedArgument(parameter, keys, steers or suits_shapes, suits_shapes=suits_shapes)
        if parameter.is_bytes and use and len(use.dtypes) == 1:
            (dtype,) = use.dtypes
        shape = [self._side] * self._rank + [lanes(width)] * (width > 1)
        return GuessedArgument(parameter, {"dtype": dtype, "shape": shape}, steers)

    def _value(self, name: str, dtype: str) -> float:
        name = name.lower()
        if dtype.startswith("float"):
            return 1.5
        if _OFFSET.fullmatch(name):
            return 0
        if np.dtype(dtype).itemsize < 4:
            return 1
        if self._local_size and _GROUP_SIDE.fullmatch(name):
            return self._local_size[0]
        if stride := _BYTE_STRIDE.fullmatch(name):
            return min(_MAX_BUFFER_BYTES, 4 * int(self._side ** int(stride["axis"] or 1)))
        return self._side if _STRIDE.fullmatch(name) or _EXTENT.fullmatch(name) else 1

    def _image(self, type_name: str) -> dict[str, Any]:
        is_array = "_array" in type_name
        rank = int(type_name[len("image")]) + is_array
        shape = [self._side if rank <= self._rank else _SIDES[rank]] * rank
        keys = {"image": "depth" if "_depth" in type_name else "rgba", "dtype": "float32", "shape": shape}
        return keys | {form: True for form in ("array", "buffer") if f"_{form}" in type_name}

    def _structure(self, parameter: Parameter) -> GuessedArgument:
        named = dict(_flat_fields(parameter.fields, 0, ""))
        plain = [msgspec.structs.replace(each, offset=None) for each in named.values()]
        is_natural = record_type(plain, None) == record_type(list(named.values()), parameter.size)
        fields: dict[str, dict[str, Any]] = {}
        for name, each in named.items():
            fields[name] = {"dtype": each.dtype} | ({"count": each.count} if each.count > 1 else {})
            if parameter.kind == "scalar":
                fields[name]["value"] = self._value(name.rpartition(".")[2], element_named(each.dtype)[0])
            if not is_natural:
                fields[name]["offset"] = each.offset
        keys: dict[str, Any] = {"shape": [self._side] * self._rank} if parameter.kind == "buffer" else {}
        return GuessedArgument(
            parameter, keys if is_natural else keys | {"size": parameter.size}, fields=fields
        )


def _local_size(kernel: Kernel) -> Size | None:
    """A CPU's driver may choose thousands of work items, for which no local memory would be enough."""
    if required := kernel.required_size:
        axes = max([kernel.axes, *(axis for axis, side in enumerate(required, 1) if side > 1)])
        return three_axes(required)[:axes]
    return None if kernel.verdict == "independent" else _GROUPS[kernel.axes]


def _named_axes(parameters: Sequence[Parameter]) -> int:
    """How many axes the extents and strides among them stand for. `width` and `out_width` are one."""
    names = [each.name.lower() for each in parameters if each.is_integer]
    strides = (_BYTE_STRIDE.fullmatch(name) for name in names)
    strided = max((int(found["axis"] or 1) + 1 for found in strides if found), default=0)
    others = (_OFFSET, _GROUP_SIDE, _STRIDE)
    extents = (_EXTENT.fullmatch(name) for name in names if not any(kind.fullmatch(name) for kind in others))
    return max(strided, len({found["axis"] or found.lastgroup or found[0] for found in extents if found}))


def _reach_bytes(name: str, pattern: Pattern | None, counts: Sequence[int]) -> float:
    """How far into that buffer the last work item gets. Infinite if that cannot be told."""
    streams = [each for each in pattern.streams if each.memory == name] if pattern else []
    reaches = [
        sum(inf if step is None else step * (side - 1) for step, side in zip(each.steps, counts, strict=True))
        + each.run * max(each.runs, 1)
        for each in streams
    ]
    return max(reaches, default=0 if pattern else inf)


def _bytes_of(arg: GuessedArgument) -> int:
    if arg.parameter.kind != "buffer":
        return 0
    element = arg.parameter.size if arg.fields else np.dtype(arg.keys["dtype"]).itemsize
    return int(prod(arg.keys["shape"]) * element)


def _inputs(guess: GuessedLaunch) -> Inputs:
    """With no data, which reading the kernel does not need."""
    items = []
    for arg in guess.args:
        keys = arg.keys | ({"fields": list(arg.fields.values())} if arg.fields else {})
        is_buffer = arg.parameter.kind == "buffer"
        items.append(
            Buffer("uint8", _bytes_of(arg)) if is_buffer else read_argument(keys, Path()) if keys else None
        )
    return Inputs.of(*items)


def _element(type_name: str) -> tuple[str, int]:
    return split_type(_STAND_INS.get(type_name, type_name)) or (DTYPES["uchar"], 1)


def _flat_fields(fields: Sequence[Field], start: int, prefix: str) -> Iterator[tuple[str, FieldKeys]]:
    """The numbers in a structure, however deeply nested. Of a union, its first member."""
    end = 0
    for field in fields:
        if field.offset < end or not field.size * field.count:
            continue
        end = field.offset + field.size * field.count
        if field.fields:
            for index in range(field.count):
                name = field.name + f"[{index}]" * (field.count > 1)
                inner = f"{prefix}{name}." if name else prefix
                yield from _flat_fields(field.fields, start + field.offset + index * field.size, inner)
            continue
        dtype, width = _element(field.type_name)
        # OpenCL's int8 and float16 are not NumPy's, so such vectors are written as arrays.
        is_vector = width > 1 and element_named(field.type_name) == (dtype, width)
        count = field.count if is_vector else field.count * field.size // np.dtype(dtype).itemsize
        keys = FieldKeys(
            dtype=field.type_name if is_vector else dtype, count=count, offset=start + field.offset
        )
        yield prefix + field.name, keys
