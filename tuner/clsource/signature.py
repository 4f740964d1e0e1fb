"""A kernel's parameters: read from source text, and held against the arguments that a user gave."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tuner.clsource.source_text import without_comments
from tuner.model.arguments import Argument, Buffer, Inputs, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.support.errors import TunerError

DTYPES = {
    "char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32", "uint": "uint32",
    "long": "int64", "ulong": "uint64", "half": "float16", "float": "float32", "double": "float64",
}  # fmt: skip
"""OpenCL's scalar types, and NumPy's names for them."""
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

Kind = Literal["buffer", "local memory", "image", "sampler", "scalar"]

_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)")
_KERNEL = re.compile(r"\b(?:__)?kernel\s+void\s+(\w+)\s*\(([^)]*)\)")
_QUALIFIER = re.compile(
    r"\b_*(?:global|local|constant|private|const|restrict|volatile|read_only|write_only|read_write)_*\b"
)


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    type_name: str
    """Without qualifiers or a pointer's star."""

    @property
    def element(self) -> tuple[str, int] | None:
        return split_type(self.type_name)


def split_type(type_name: str) -> tuple[str, int] | None:
    """`float4` is ("float32", 4). None for a structure or an unknown name."""
    match = re.fullmatch(r"([a-z]+)(2|3|4|8|16)?", type_name)
    return (DTYPES[match[1]], int(match[2] or 1)) if match and match[1] in DTYPES else None


def pack_scalar(values: Sequence[float], dtype: str) -> ScalarArg:
    """A scalar, or a vector of several values. One of three takes the room of four."""
    width = len(values)
    data = np.array([*values, 0] if width == 3 else values, dtype).tobytes()
    return ScalarArg(data, TYPE_NAMES[dtype] + (str(width) if width > 1 else ""))


def parse_kernels(source: str) -> dict[str, list[Parameter]]:
    """The kernels written out in the source. No preprocessor runs, so it needs no options and no device."""
    text = _ATTRIBUTE.sub(" ", without_comments(source))
    return {
        name: [parse_parameter(part, text) for part in listing.split(",") if part.strip() not in ("", "void")]
        for name, listing in _KERNEL.findall(text)
    }


def parse_parameter(declaration: str, source: str) -> Parameter:
    """`source` is searched for what a type's alias stands for."""
    bare = re.sub(r"\[.*\]", " ", _QUALIFIER.sub(" ", declaration))
    *type_words, name = re.findall(r"\w+", bare) or [""]
    type_name = _resolved(" ".join(type_words), source)
    kind: Kind = "scalar"
    if type_name.startswith("image"):
        kind = "image"
    elif type_name == "sampler_t":
        kind = "sampler"
    elif re.search(r"[*\[]", declaration):
        kind = "local memory" if re.search(r"\b(__)?local\b", declaration) else "buffer"
    return Parameter(name, kind, type_name)


def _resolved(type_name: str, source: str) -> str:
    alias = re.escape(type_name)
    meanings = {
        (typedef or define).strip()
        for typedef, define in re.findall(
            rf"\btypedef\s+([\w ]+?)\s+{alias}\s*;|#\s*define[ \t]+{alias}[ \t]+([\w ]+)$", source, re.M
        )
    }
    # With two meanings the preprocessor picks one, and we cannot tell which.
    meaning = meanings.pop() if len(meanings) == 1 else type_name
    words = meaning.split()
    if not words or not set(words) <= {"signed", "unsigned", "char", "short", "int", "long"}:
        return meaning
    base = next((word for word in ("char", "short", "long") if word in words), "int")
    return "u" * ("unsigned" in words) + base


def check_arguments(parameters: Sequence[Parameter], inputs: Inputs) -> None:
    """Raise for the first argument of the wrong kind or type. Signedness is not held against it."""
    for place, (parameter, arg) in enumerate(zip(parameters, inputs.args, strict=True), 1):
        kind, type_name = _describe(arg, inputs)
        given, wanted = split_type(type_name), parameter.element
        if kind == "image" and parameter.kind == "image":
            fits = type_name == parameter.type_name
        elif kind == parameter.kind and given and wanted:
            same_dtype = given[0].lstrip("u") == wanted[0].lstrip("u")
            fits = same_dtype and (kind == "buffer" or given[1] == wanted[1])
        else:
            fits = kind == parameter.kind
        if not fits:
            raise TunerError(
                f"argument {place} ({parameter.name}) has the wrong type: the kernel takes "
                f"{parameter.kind} {parameter.type_name}, but it is given {kind} {type_name}".rstrip()
            )


def _describe(arg: Argument, inputs: Inputs) -> tuple[Kind, str]:
    match arg:
        case MemoryArg(index):
            memory = inputs.memories[index]
            if isinstance(memory, Buffer):
                return "buffer", TYPE_NAMES[memory.dtype]
            return "image", f"image{len(memory.extent)}d_t"
        case ScalarArg():
            return "scalar", arg.type_name or ""
        case LocalArg():
            return "local memory", ""
        case SamplerArg():
            return "sampler", "sampler_t"
    return "buffer", ""
