"""The keys of a launch file and their types."""

import difflib
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from tuner.support.errors import TunerError

_Positive = Annotated[int, Meta(ge=1)]
_Natural = Annotated[int, Meta(ge=0)]
_Size = Annotated[tuple[_Positive, ...], Meta(min_length=1, max_length=3)]
_Shape = Annotated[tuple[_Positive, ...], Meta(min_length=1)]
_Extent = _Positive | str
_GlobalSize = Annotated[tuple[_Extent, ...], Meta(min_length=1, max_length=3)] | _Extent


class _Strict(Struct, forbid_unknown_fields=True, frozen=True):
    pass


class MacroKeys(_Strict, frozen=True):
    values: Annotated[list[_Positive], Meta(min_length=1)]
    divides_axis: _Natural


class KernelKeys(_Strict, frozen=True, kw_only=True):
    """What a launch file and `tuner.tune` say alike. `Choices` judges the macros and the expressions."""

    kernel: Annotated[str, Meta(min_length=1)]
    global_size: _GlobalSize
    options: str = ""
    config_id: Annotated[str, Meta(min_length=1)] | None = None
    local: _Size | _Positive | None = None
    pad: bool = False
    any_size: bool = False
    offset: tuple[_Natural, ...] | None = None
    macros: dict[str, list[bool | int | float | str] | MacroKeys] = field(default_factory=dict)
    local_macros: tuple[str, ...] = ()
    restrictions: tuple[str, ...] | str = ()
    local_sizes: tuple[_Size | _Positive, ...] | None = None
    rtol: Annotated[float, Meta(ge=0, le=1)] | None = None
    atol: Annotated[float, Meta(ge=0, le=1e30)] | None = None


class LaunchKeys(KernelKeys, frozen=True, kw_only=True):
    source: str
    global_size: _GlobalSize = field(name="global")
    args: list[dict[str, Any]]


class FillingKeys(_Strict, frozen=True):
    fill: Literal["random", "zeros", "ones"] | int | float = "random"
    range: tuple[int | float, int | float] | None = None


class FieldKeys(FillingKeys, frozen=True, kw_only=True):
    dtype: str
    value: int | float | list[int | float] | None = None
    count: _Positive = 1
    offset: _Natural | None = None


class StructureKeys(_Strict, frozen=True):
    fields: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    shape: _Shape | _Positive | None = None
    size: _Positive | None = None
    expect: str | None = None
    scratch: bool = False


class BufferKeys(FillingKeys, frozen=True):
    dtype: str | None = None
    shape: _Shape | _Positive | None = None
    file: str | None = None
    expect: str | None = None
    scratch: bool = False


class ImageKeys(BufferKeys, frozen=True, kw_only=True):
    image: str
    normalized: bool = False
    array: bool = False
    buffer: bool = False


class ScalarKeys(_Strict, frozen=True):
    dtype: str
    value: int | float | list[int | float]


class LocalKeys(_Strict, frozen=True):
    local_bytes: _Natural = 0
    local_bytes_per_item: _Natural = 0


class SamplerKeys(_Strict, frozen=True):
    sampler: Literal["nearest", "linear"]
    addressing: Literal["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"] = "clamp_to_edge"
    normalized: bool = False


Keys = TypeVar("Keys", bound=Struct)


def read_keys(table: object, kind: type[Keys]) -> Keys:
    """Check a TOML table, with messages in the file's own terms."""
    known = kind.__struct_encode_fields__
    for key in table if isinstance(table, dict) else ():
        if key not in known:
            near = difflib.get_close_matches(re.sub("(_work)?_size$", "", key.lower()), known, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"the keys here are {', '.join(known)}"
            raise TunerError(f"unknown key {key!r}; {hint}")
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        message = str(error).replace("Object missing required field", "missing key").replace(" | null", "")
        raise TunerError(re.sub(r" - at `\$\.?", " at `", message)) from error
