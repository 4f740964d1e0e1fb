"""A program's kernels and their parameters as plain data, and the check of arguments against them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tuner.model.arguments import Argument, Buffer, Image, Inputs, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.model.image_formats import CHANNEL_ORDERS
from tuner.support.errors import TunerError
from tuner.support.phrases import counted

DTYPES = {
    "char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32", "uint": "uint32",
    "long": "int64", "ulong": "uint64", "half": "float16", "float": "float32", "double": "float64",
}  # fmt: skip
"""OpenCL's scalar types, and NumPy's names for them."""
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
VECTOR_WIDTHS = (2, 3, 4, 8, 16)
_ELEMENTS = {
    name + (str(width) if width > 1 else ""): (dtype, width)
    for name, dtype in DTYPES.items()
    for width in (1, *VECTOR_WIDTHS)
}

Kind = Literal["buffer", "local memory", "image", "sampler", "scalar", "other"]
"""A structure by value is a scalar. Pipes and queues are the others."""
Verdict = Literal["independent", "dependent", "unknown"]


@dataclass(frozen=True)
class Field:
    """A member of a structure or a union."""

    name: str
    offset: int
    type_name: str
    size: int
    """Of one element, in bytes."""
    count: int = 1
    """The elements of an array, over all its axes."""
    fields: tuple["Field", ...] = ()

    def leaves(self) -> list["Field"]:
        """Itself, or the members at any depth that are no structures."""
        return [leaf for member in self.fields for leaf in member.leaves()] or [self]


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    type_name: str
    """With aliases resolved, and without qualifiers or a pointer's star."""
    size: int = 0
    """In bytes, of the value or of one element behind the pointer. 0 for `void`, images and samplers."""
    address_space: str = "private"
    is_const: bool = False
    """The value or the memory is declared as one that the kernel does not write."""
    fields: tuple[Field, ...] = ()
    """The layout of a structure."""

    @property
    def element(self) -> tuple[str, int] | None:
        return split_type(self.type_name)

    @property
    def is_bytes(self) -> bool:
        """It points to `void`, `char` or `uchar`, through which C lets a kernel reach data of any type."""
        return self.kind == "buffer" and self.type_name in ("void", "char", "uchar")

    @property
    def is_integer(self) -> bool:
        """It is a value that holds an integer: alone, in a vector, or anywhere in a structure."""
        return self.kind == "scalar" and _holds_integer(self)


def _holds_integer(data: Parameter | Field) -> bool:
    element = split_type(data.type_name)
    return "int" in element[0] if element else any(map(_holds_integer, data.fields))


def split_type(type_name: str) -> tuple[str, int] | None:
    """`float4` is ("float32", 4). None for a structure or an unknown name."""
    return _ELEMENTS.get(type_name)


def lanes(width: int) -> int:
    """A vector of three takes the room of four."""
    return 4 if width == 3 else width


def pack_scalar(values: Sequence[float], dtype: str) -> ScalarArg:
    """A scalar, or a vector of several values."""
    width = len(values)
    data = np.array([*values, *[0] * (lanes(width) - width)], dtype).tobytes()
    return ScalarArg(data, TYPE_NAMES[dtype] + (str(width) if width > 1 else ""))


def image_type(image: Image) -> str:
    """Such as `image2d_array_t`."""
    is_depth = image.channel_order == CHANNEL_ORDERS["depth"][0]
    suffix = "_buffer" * image.is_buffer + "_array" * image.is_array + "_depth" * is_depth
    return f"image{len(image.extent) - image.is_array}d{suffix}_t"


def check_arguments(parameters: Sequence[Parameter] | None, inputs: Inputs) -> None:
    """Raise for the first argument of the wrong kind, type or size. Signedness is not held against it."""
    if parameters is None:
        return
    if len(parameters) != len(inputs.args):
        raise TunerError(
            f"the kernel takes {counted(len(parameters), 'argument')}, but {len(inputs.args)} are given"
        )
    for place, (parameter, arg) in enumerate(zip(parameters, inputs.args, strict=True), 1):
        kind, type_name = _describe(arg, inputs)
        if not _fits(parameter, kind, type_name):
            raise TunerError(
                f"argument {place} ({parameter.name}) has the wrong type: the kernel takes "
                f"{parameter.kind} {parameter.type_name}, but it is given {kind} {type_name}".rstrip()
            )
        size = _given_size(arg, inputs)
        # A pointer to plain numbers may walk through the fields of records.
        is_part = kind == "buffer" and not parameter.fields and parameter.size and size % parameter.size == 0
        if size and parameter.size not in (0, size) and not is_part:
            raise TunerError(
                f"argument {place} ({parameter.name}) has the wrong size: the kernel's {parameter.type_name} "
                f"has {counted(parameter.size, 'byte')}, but the one given has {size}"
            )


def _fits(parameter: Parameter, kind: Kind, type_name: str) -> bool:
    given, wanted = split_type(type_name), parameter.element
    if kind != parameter.kind:
        return False
    if kind == "image":
        return parameter.type_name in (type_name, type_name.replace("_depth", ""))
    if kind == "buffer" and parameter.is_bytes:
        return True
    if given and wanted:
        return given[0].lstrip("u") == wanted[0].lstrip("u") and (kind == "buffer" or given[1] == wanted[1])
    return True


def _given_size(arg: Argument, inputs: Inputs) -> int:
    """Of a value, or of one record of a buffer. 0 where the argument does not say."""
    if isinstance(arg, MemoryArg) and isinstance(memory := inputs.memories[arg.index], Buffer):
        return memory.record_bytes
    return len(arg.data) if isinstance(arg, ScalarArg) else 0


def _describe(arg: Argument, inputs: Inputs) -> tuple[Kind, str]:
    match arg:
        case MemoryArg(index):
            memory = inputs.memories[index]
            if isinstance(memory, Buffer):
                return "buffer", "" if memory.record_bytes and memory.dtype == "uint8" else TYPE_NAMES[
                    memory.dtype
                ]
            return "image", image_type(memory)
        case ScalarArg():
            return "scalar", arg.type_name or ""
        case LocalArg():
            return "local memory", ""
        case SamplerArg():
            return "sampler", "sampler_t"
    return "buffer", ""


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: tuple[Parameter, ...] | None
    """None if the signature could not be read."""
    verdict: Verdict
    reason: str
    """A clause that names the construct and its place: `it calls barrier at line 7 of tile.h`."""
    line: int | None = None
    """Of that construct, in the file that the reason names, or else in the source itself."""
    excerpt: str = ""
    """The text of that line."""
    reads_global_size: bool = True
    """Padding would change what it sees. True when unknown."""
    needs_whole_groups: bool = False
    """It computes `group_id * local_size + local_id`, which is not the global id in a ragged last group."""
    axes: int = 1
    """One more than the highest axis that it asks about by number."""
    holds_for_any_driver: bool = False
    """It is independent, and stays so whichever macros another driver, or a later one, defines."""
    required_size: tuple[int, ...] | None = None
    depends_on_order: bool = False
    """Through an atomic, its result shows the order in which the work items ran."""
    is_regroupable: bool = False
    """It is dependent, but its work items only ask about their group and share nothing within it."""

    def as_unknown(self, reason: str) -> "Kernel":
        return replace(
            self,
            verdict="unknown",
            reason=reason,
            line=None,
            excerpt="",
            reads_global_size=True,
            holds_for_any_driver=False,
            is_regroupable=False,
        )


@dataclass(frozen=True)
class ProgramKernels(Mapping[str, Kernel]):
    """A program's kernels by name, in the order of the text."""

    kernels: Mapping[str, Kernel]
    error: str | None = None
    """The first error outside any function's body, which may have hidden kernels."""
    first_error: str | None = None
    """The first anywhere. A driver builds all of a program or none of it."""
    undefined: tuple[str, ...] = ()
    """Names that it uses and that nothing defines, which are mostly macros that its host would give."""

    def __getitem__(self, name: str) -> Kernel:
        return self.kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)
