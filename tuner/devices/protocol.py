"""The messages between the host and a runner. docs/reference/device-interface.md has the overview."""

import struct
from enum import IntEnum

import msgspec

from tuner.model.sizes import Size

VERSION = 2
FRAME_HEAD = struct.Struct("<I")
"""The length of the MessagePack array that follows."""
MAX_FRAME_BYTES = 2**28
NULL = 0
"""The handle of no object."""
_FIRST_BORROWED = 2**20


def borrowed_handle(place: int, *, is_enclosing: bool) -> int:
    """Of the paused launch's argument, or of the buffer that this is a part of."""
    return _FIRST_BORROWED + 2 * place + is_enclosing


class StatusCode(IntEnum):
    """OpenCL's codes that tuning can meet, and a few of our own."""

    NOT_READY = 4
    """The commands before the paused launch did not end in time, so the program has gone on."""
    RESUMED = 3
    """The program went on before it had read the message."""
    LOST = 2
    """Never sent: the host's stand-in for a reply that the runner did not live to give."""
    SKIPPED = 1
    SUCCESS = 0
    DEVICE_NOT_AVAILABLE = -2
    COMPILER_NOT_AVAILABLE = -3
    MEM_OBJECT_ALLOCATION_FAILURE = -4
    OUT_OF_RESOURCES = -5
    OUT_OF_HOST_MEMORY = -6
    IMAGE_FORMAT_NOT_SUPPORTED = -10
    BUILD_PROGRAM_FAILURE = -11
    MISALIGNED_SUB_BUFFER_OFFSET = -13
    EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST = -14
    INVALID_VALUE = -30
    INVALID_DEVICE = -33
    INVALID_CONTEXT = -34
    INVALID_COMMAND_QUEUE = -36
    INVALID_MEM_OBJECT = -38
    INVALID_IMAGE_FORMAT_DESCRIPTOR = -39
    INVALID_IMAGE_SIZE = -40
    INVALID_SAMPLER = -41
    INVALID_BINARY = -42
    INVALID_BUILD_OPTIONS = -43
    INVALID_PROGRAM = -44
    INVALID_PROGRAM_EXECUTABLE = -45
    INVALID_KERNEL_NAME = -46
    INVALID_KERNEL = -48
    INVALID_ARG_INDEX = -49
    INVALID_ARG_VALUE = -50
    INVALID_ARG_SIZE = -51
    INVALID_KERNEL_ARGS = -52
    INVALID_WORK_DIMENSION = -53
    INVALID_WORK_GROUP_SIZE = -54
    INVALID_WORK_ITEM_SIZE = -55
    INVALID_GLOBAL_OFFSET = -56
    INVALID_OPERATION = -59
    INVALID_BUFFER_SIZE = -61
    INVALID_GLOBAL_WORK_SIZE = -63
    INVALID_IMAGE_DESCRIPTOR = -65


def status_name(code: int) -> str:
    return next((status.name for status in StatusCode if status == code), f"error {code}")


class _Array(msgspec.Struct, array_like=True):
    """Sent as its tag, if it has one, and then its fields in order."""


class SetValue(_Array, tag=20):
    kernel: int
    place: int
    data: bytes


class SetObject(_Array, tag=21):
    kernel: int
    place: int
    handle: int


class SetLocal(_Array, tag=22):
    kernel: int
    place: int
    nbytes: int


class Copy(_Array, tag=23):
    source: int
    target: int
    nbytes: int


class CopyToImage(_Array, tag=24):
    buffer: int
    image: int
    region: tuple[int, int, int]


class CopyFromImage(_Array, tag=25):
    image: int
    buffer: int
    region: tuple[int, int, int]


class Enqueue(_Array, tag=26):
    kernel: int
    global_size: Size
    lws: Size | None
    offset: Size | None = None


class Time(_Array, tag=27):
    """Empty the queue, enqueue `ahead` and `timed` back to back, and wait. The deadline ends the runner."""

    timed: Enqueue
    ahead: Enqueue | None
    deadline_ms: int
    count: int = 1
    """How often `timed` is enqueued before the one wait."""


class SetBatchModifier(_Array, tag=28):
    """Mali's work-group batch size modifier. It stays with the kernel, as an argument does."""

    kernel: int
    value: int


class SetAsGiven(_Array, tag=29):
    """To what the paused launch has in that place."""

    kernel: int
    place: int


SetArgument = SetValue | SetObject | SetLocal | SetAsGiven
BatchCommand = SetArgument | Copy | CopyToImage | CopyFromImage | Enqueue | Time | SetBatchModifier


class Describe(_Array, tag=1):
    pass


class Open(_Array, tag=2):
    place: int
    """In the reply to `Describe`."""


class Build(_Array, tag=3):
    handle: int
    code: bytes
    is_binary: bool
    options: bytes

    @classmethod
    def of(cls, handle: int, code: str | bytes, options: str) -> "Build":
        given = code if isinstance(code, bytes) else code.encode(errors="surrogateescape")
        return cls(handle, given, isinstance(code, bytes), options.encode(errors="surrogateescape"))


class MakeKernel(_Array, tag=4):
    handle: int
    program: int
    name: str


class MakeBuffer(_Array, tag=5):
    handle: int
    nbytes: int


class MakeSubBuffer(_Array, tag=6):
    handle: int
    buffer: int
    origin: int
    nbytes: int


class MakeImage(_Array, tag=7):
    handle: int
    flags: int
    channel_order: int
    channel_type: int
    image_type: int
    shape: tuple[int, int, int]
    array_size: int
    buffer: int


class MakeSampler(_Array, tag=8):
    handle: int
    normalized: bool
    addressing_mode: int
    filter_mode: int


class Write(_Array, tag=9):
    buffer: int
    offset: int
    data: bytes


class Read(_Array, tag=10):
    buffer: int
    offset: int
    nbytes: int


class Release(_Array, tag=11):
    handles: tuple[int, ...]


class RunBatch(_Array, tag=12):
    commands: tuple[BatchCommand, ...]
    repeats: int = 1
    within_ms: int | None = None
    """No further repeat begins after this long."""
    chained: bool = False
    """Skip this batch unless the one before it succeeded."""


class ReadBinary(_Array, tag=13):
    program: int


class MakeFencedBuffer(_Array, tag=14):
    """A buffer over the runner's own memory, whose end or else start touches pages that may be closed."""

    handle: int
    nbytes: int
    at_end: bool
    is_closed: bool


class LoadFile(_Array, tag=15):
    """`Write`, of a whole file on the runner's machine."""

    buffer: int
    path: str


class AwaitLaunch(_Array, tag=16):
    """This and the next three are for a runner inside a program."""


class Resume(_Array, tag=17):
    """The paused launch is offered again once it has been made this often, and has taken this long."""

    count: int
    time_ns: int
    closes: bool = False


class ReadCode(_Array, tag=18):
    pass


class AddEntries(_Array, tag=19):
    table: bytes
    binaries: tuple[tuple[int, bytes], ...]
    """Of their rewrites, each with its digest."""


Message = (
    Describe
    | Open
    | Build
    | MakeKernel
    | MakeBuffer
    | MakeSubBuffer
    | MakeImage
    | MakeSampler
    | Write
    | Read
    | Release
    | RunBatch
    | ReadBinary
    | MakeFencedBuffer
    | LoadFile
)


class DeviceFacts(msgspec.Struct, frozen=True):
    """The driver's own answers, each under the name of its `CL_DEVICE_` query."""

    position: int
    """Among the devices of its platform."""
    platform_name: str
    name: str
    vendor: str
    version: str
    driver_version: str
    extensions: str
    type: int
    max_compute_units: int
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    local_mem_size: int
    global_mem_size: int
    max_mem_alloc_size: int
    max_constant_buffer_size: int
    profiling_timer_resolution: int
    image_support: int
    non_uniform_work_group_support: int
    host_unified_memory: int = 0
    scheduling_controls_capabilities_arm: int = 0


class Reply(_Array):
    status: int
    numbers: tuple[int, ...] = ()
    data: bytes = b""
    devices: tuple[DeviceFacts, ...] = ()


def frame(message: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(message)
    return FRAME_HEAD.pack(len(body)) + body
