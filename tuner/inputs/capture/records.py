"""The JSON files of a capture, version 1."""

from math import prod
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tuner.inputs.capture.keys import KEY_PATTERN
from tuner.model.device import DeviceId, identify

FORMAT = "lws-tuner capture"
VERSION = 1

_Count = Annotated[int, Meta(ge=0)]
_Size = Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=1, max_length=3)]
_DataName = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}-[0-9]{1,20}\Z")]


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
        return identify(self.name, self.vendor, self.compute_units, self.version)


class LaunchRecord(Struct):
    program: Annotated[str, Meta(pattern=rf"^{KEY_PATTERN}\Z")]
    kernel: str
    global_size: _Size
    local_size: _Size | None
    device: DeviceRecord

    def __post_init__(self) -> None:
        if self.local_size and len(self.local_size) != len(self.global_size):
            raise ValueError("local_size and global_size differ in their number of axes")


class Code(Struct):
    kind: Literal["source", "binary"]
    data: _DataName


class ScalarRecord(Struct, tag="scalar"):
    hex: Annotated[str, Meta(pattern=r"^([0-9a-f]{2})*\Z")]


class LocalRecord(Struct, tag="local"):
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


ArgumentRecord = ScalarRecord | LocalRecord | SamplerRecord | MemoryReference


class InputsRecord(Struct):
    time_ns: int
    code: Code
    options: str
    offset: tuple[_Count, ...] | None
    arguments: list[ArgumentRecord]
    memories: list[BufferRecord | ImageRecord]

    def __post_init__(self) -> None:
        for argument in self.arguments:
            if isinstance(argument, MemoryReference) and (
                argument.index >= len(self.memories)
                or sum(argument.region or ()) > size_of(self.memories[argument.index].data)
            ):
                raise ValueError("an argument refers to memory that is not there")

    @property
    def data_names(self) -> list[str]:
        return [self.code.data, *(memory.data for memory in self.memories)]
