"""A kernel's arguments and the memory behind them, as plain data."""

from dataclasses import dataclass, replace
from pathlib import Path

from tuner.model.sizes import Size
from tuner.model.spans import Span


@dataclass(frozen=True)
class Random:
    """Seeded uniform values in [low, high). Defaults: floats [0, 1), bytes any, other integers [0, 100)."""

    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Constant:
    value: float = 0


@dataclass(frozen=True)
class Borrowed:
    """What a running program has in one of its launch's arguments, whenever it pauses there."""

    place: int = 0
    is_enclosing: bool = False
    """The argument is a sub-buffer, and this is its parent."""
    is_written: bool = True
    """If not, kernels are given the program's own memory."""


Contents = Random | Constant | Borrowed | bytes | Path
"""What memory holds before the launch. A path names a file of raw bytes, read when needed."""


@dataclass(frozen=True)
class Buffer:
    dtype: str
    """A NumPy type name. Floats are compared within the tolerance; `uint8` suits memory of unknown type."""
    count: int
    contents: Contents = Random()
    write_only: bool = False
    """The kernel never reads it, so it need not be restored between timed launches."""
    record_bytes: int = 0
    """The size of one record, where the user gave structures, to hold against the kernel's."""


@dataclass(frozen=True)
class Image:
    extent: Size
    """Width; width and height; or width, height and depth. The contents have no row padding."""
    channel_order: int
    channel_type: int
    contents: Contents = Random()
    is_array: bool = False
    """The last axis of `extent` counts the images of an image array."""
    is_buffer: bool = False
    """An `image1d_buffer_t`: one row, kept in a buffer."""


@dataclass(frozen=True)
class MemoryArg:
    """A buffer or image, by its place in `Inputs.memories`. Two arguments may name the same one."""

    index: int
    region: tuple[int, int] | None = None
    """Origin and length in bytes, for a sub-buffer."""


@dataclass(frozen=True)
class ScalarArg:
    data: bytes
    type_name: str | None = None
    """The OpenCL type that the user gave, such as `float4`, to hold against the kernel's signature."""


@dataclass(frozen=True)
class LocalArg:
    fixed_bytes: int = 0
    bytes_per_item: int = 0

    def bytes_for(self, items: int) -> int:
        return self.fixed_bytes + self.bytes_per_item * items


@dataclass(frozen=True)
class SamplerArg:
    normalized: bool
    addressing_mode: int
    filter_mode: int


Argument = MemoryArg | ScalarArg | LocalArg | SamplerArg | None
"""None is a null buffer."""


@dataclass(frozen=True)
class ArgumentUse:
    """What a kernel does with the data of one argument."""

    dtypes: frozenset[str]
    """The numbers that it takes the data for, whatever the parameter's own type."""
    is_read: bool
    steers: bool
    """The data may decide an address or the length of a loop, so no other is safe."""
    decides: bool
    """It may decide a branch."""
    may_be_negative: bool
    """The kernel calls no function that makes NaN of a negative number."""
    padding: bytes = b""
    """For each byte of an element, whether a store may leave anything there. Empty if there is none."""
    is_written: bool = True


@dataclass(frozen=True)
class Inputs:
    args: tuple[Argument, ...]
    memories: tuple[Buffer | Image, ...]
    global_offset: Size | None = None

    @classmethod
    def of(cls, *items: Buffer | Image | Argument, global_offset: Size | None = None) -> "Inputs":
        """Inputs in which every buffer and image is a memory of its own."""
        args: list[Argument] = []
        memories: list[Buffer | Image] = []
        for item in items:
            if isinstance(item, Buffer | Image):
                args.append(MemoryArg(len(memories)))
                memories.append(item)
            else:
                args.append(item)
        return cls(tuple(args), tuple(memories), global_offset)

    def spans(self) -> dict[int, Span]:
        return {
            place: Span(arg.index, arg.region[0], sum(arg.region)) if arg.region else Span(arg.index)
            for place, arg in enumerate(self.args)
            if isinstance(arg, MemoryArg)
        }

    def with_files_read(self) -> "Inputs":
        """The same inputs, fit to send to a machine that cannot see our files."""
        memories = tuple(
            replace(memory, contents=memory.contents.read_bytes())
            if isinstance(memory.contents, Path)
            else memory
            for memory in self.memories
        )
        return replace(self, memories=memories)
