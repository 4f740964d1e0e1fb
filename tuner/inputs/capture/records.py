"""A capture's JSON files, as docs/reference/capture-format.md has them. Unknown fields are ignored."""

from collections import Counter
from collections.abc import Mapping
from json import loads
from math import prod
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, convert, json

from tuner.model.device import DeviceId, identify

KEY_PATTERN = "[0-9a-f]{16}"
"""The names that the library gives to programs (layer/c/2_origins/origin.h)."""
FORMAT = "lws-tuner capture"
VERSION = 2

_Count = Annotated[int, Meta(ge=0)]
_Size = Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=1, max_length=3)]
_Key = Annotated[str, Meta(pattern=rf"^{KEY_PATTERN}\Z")]
_DataName = Annotated[str, Meta(pattern=r"^([0-9a-f]{16}|unread)-[0-9]{1,20}\Z")]
_REPEATED = 5
"""A kernel that is launched this often is part of the program's steady work."""


def is_binary_key(key: str) -> bool:
    """The key of a binary is odd, and that of source is even."""
    return int(key, 16) % 2 == 1


def decode(data: bytes, kind: Any) -> Any:
    """Source, options and paths are the program's own bytes, and msgspec's parser takes only UTF-8."""
    return convert(loads(data.decode("utf-8-sig", "surrogateescape")), kind)


def is_stored(data_name: str) -> bool:
    """Otherwise the memory was left in its program, as in the profile that `optimize` makes."""
    return not data_name.startswith("unread")


def size_of(data_name: str) -> int:
    return int(data_name.partition("-")[2])


class Manifest(Struct):
    format: str
    version: int


class DeviceRecord(Struct):
    name: str
    vendor: str
    compute_units: _Count
    version: str

    @property
    def id(self) -> DeviceId:
        # As a runner reads the driver's strings.
        name, vendor, version = (
            text.encode(errors="surrogateescape").decode(errors="replace")
            for text in (self.name, self.vendor, self.version)
        )
        return identify(name, vendor, self.compute_units, version)


class LaunchRecord(Struct):
    program: _Key
    kernel: str
    global_size: _Size
    local_size: _Size | None
    device: DeviceRecord

    def __post_init__(self) -> None:
        if self.local_size and len(self.local_size) != len(self.global_size):
            raise ValueError("local_size and global_size differ in their number of axes")


class HeaderRecord(Struct):
    paths: list[str]
    text: str


class SourceOrigin(Struct, tag="source"):
    text: str
    options: str
    folder: str
    """The working folder, from which the paths of `headers` and of -I start."""
    headers: list[HeaderRecord]
    embedded: list[HeaderRecord]

    @property
    def sources(self) -> list["SourceOrigin"]:
        return [self]


class LinkedOrigin(Struct, tag="linked"):
    options: str
    parts: "Annotated[list[SourceOrigin | LinkedOrigin], Meta(min_length=1)]"

    @property
    def sources(self) -> list[SourceOrigin]:
        return [source for part in self.parts for source in part.sources]


Origin = SourceOrigin | LinkedOrigin
_CodeKind = Literal["source", "binary"]


class Code(Struct, frozen=True):
    kind: _CodeKind
    data: _DataName
    key: _Key | None = None
    origin: _DataName | None = None


class ScalarRecord(Struct, tag="scalar"):
    hex: Annotated[str, Meta(pattern=r"^([0-9a-f]{2})*\Z")]


class LocalRecord(Struct, tag="local"):
    size: _Count


class NullRecord(Struct, tag="null"):
    size: _Count


class SamplerRecord(Struct, tag="sampler"):
    normalized: bool
    addressing_mode: _Count
    filter_mode: _Count


class MemoryReference(Struct, tag="memory"):
    index: _Count
    region: tuple[_Count, _Count] | None


class BufferRecord(Struct, tag="buffer"):
    data: _DataName


class ImageRecord(Struct, tag="image"):
    data: _DataName
    extent: _Size
    is_array: bool
    channel_order: _Count
    channel_type: _Count

    def __post_init__(self) -> None:
        if size_of(self.data) % prod(self.extent):
            raise ValueError("an image's extent does not fit its data")


class ImageBufferRecord(ImageRecord, tag="image_buffer"):
    """A type and not a field, so that an earlier release passes it over and does not replay it wrongly."""


ArgumentRecord = ScalarRecord | LocalRecord | NullRecord | SamplerRecord | MemoryReference
MemoryRecord = BufferRecord | ImageRecord | ImageBufferRecord


class _Typed(Struct):
    type: str


class _CodeOutline(Struct):
    kind: str


class InputsOutline(Struct):
    """Enough of a set of inputs to tell one that a later release wrote from one that is damaged."""

    code: _CodeOutline
    arguments: list[_Typed]
    memories: list[_Typed]

    @property
    def is_understood(self) -> bool:
        known = {kind.__struct_config__.tag for kind in get_args(ArgumentRecord | MemoryRecord)}
        items = self.arguments + self.memories
        return self.code.kind in get_args(_CodeKind) and all(item.type in known for item in items)


class ArgumentsRecord(Struct):
    offset: tuple[_Count, ...] | None
    arguments: list[ArgumentRecord]
    memories: list[MemoryRecord]

    def __post_init__(self) -> None:
        for argument in self.arguments:
            if isinstance(argument, MemoryReference) and (
                argument.index >= len(self.memories)
                or sum(argument.region or ()) > size_of(self.memories[argument.index].data)
            ):
                raise ValueError("an argument refers to memory that is not there")

    @property
    def contents(self) -> str:
        """Equal for two sets that give the kernel the same values."""
        offset = self.offset if any(self.offset or ()) else None
        return json.encode([offset, self.arguments, self.memories]).decode()


class InputsRecord(ArgumentsRecord):
    time_ns: int
    code: Code
    options: str

    @property
    def data_names(self) -> list[str]:
        names = (self.code.data, self.code.origin, *(memory.data for memory in self.memories))
        return [name for name in names if name and is_stored(name)]


class OfferRecord(ArgumentsRecord):
    """What a paused program says of its launch. It is never stored."""

    launch: LaunchRecord
    skipped: str | None = None


class CodeRecord(Struct):
    """Likewise, of that launch's program."""

    code: Code
    options: str
    keys: list[_Key]


NEARBY_SCALARS = 0
"""The hash that an occurrence has if it is another shape's, and only counted with this one."""


class LaunchProfile(Struct):
    count: _Count
    time_ns: _Count
    first_ns: _Count
    last_ns: _Count
    sets: dict[str, tuple[_Count, _Count]]
    """The count and the time of its commonest sets of scalars, by their hash."""


class RunProfile(Struct):
    launches: dict[str, LaunchProfile]


def start_up_ids(run: RunProfile, kernels: Mapping[str, str]) -> set[str]:
    """Launches of rare kernels that end before the costliest repeated one begins. `kernels` has each id's."""
    counts, times_ns = Counter[str](), Counter[str]()
    known = {launch_id: each for launch_id, each in run.launches.items() if launch_id in kernels}
    for launch_id, each in known.items():
        counts[kernels[launch_id]] += each.count
        times_ns[kernels[launch_id]] += each.time_ns
    main = next((kernel for kernel, _ in times_ns.most_common() if counts[kernel] >= _REPEATED), None)
    begins_ns = min((each.first_ns for at, each in known.items() if kernels[at] == main), default=0)
    return {at for at, each in known.items() if counts[kernels[at]] < _REPEATED and each.last_ns < begins_ns}
