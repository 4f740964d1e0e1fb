"""Serves the device interface with PyOpenCL on standard input and output. It decides nothing."""

import ctypes
import mmap
import os
import select
import signal
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

import msgspec
import pyopencl as cl

# PyOpenCL's public `enqueue_copy` refuses the three kinds of 1-D image.
from pyopencl._cl import _enqueue_copy_buffer_to_image, _enqueue_copy_image_to_buffer

from tuner.devices import protocol as wire
from tuner.devices.kernel_limits import read_kernel_info
from tuner.devices.local import all_handles, read_facts, set_batch_modifier
from tuner.devices.protocol import Reply, StatusCode

FENCE_BYTES = 64 * 2**20
"""It costs only addresses, and a stray access may be far off."""
_NO_ACCESS = 0
_DONE = Reply(StatusCode.SUCCESS)
_ORIGIN = (0, 0, 0)


def fenced_memory(nbytes: int, *, at_end: bool, is_closed: bool) -> "ctypes.Array[ctypes.c_char]":
    """Its last byte, or else its first, touches guard pages. Unless closed, those are ordinary memory."""
    pages = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        mapped = mmap.mmap(-1, pages + 2 * FENCE_BYTES, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError from error
    offset = FENCE_BYTES + (pages - nbytes if at_end else 0)
    memory = (ctypes.c_char * nbytes).from_buffer(mapped, offset)
    first = ctypes.addressof(memory) - offset
    for fence in (first, first + FENCE_BYTES + pages) if is_closed else ():
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(FENCE_BYTES), _NO_ACCESS):
            raise MemoryError
    return memory


class _StatusError(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class _Options(str):
    """Any bytes, a character for each. PyOpenCL takes only text, and would encode it as UTF-8."""

    def encode(self, encoding: str = "", errors: str = "strict") -> bytes:
        return super().encode("latin-1")


class _Objects(dict[int, Any]):
    """The objects of one kind, by handle."""

    def __init__(self, status_if_missing: StatusCode) -> None:
        self._status = status_if_missing

    def __missing__(self, handle: int) -> Any:
        raise _StatusError(self._status)


_FAULTS = (cl.Error, _StatusError, MemoryError, TypeError, ValueError, OverflowError, msgspec.DecodeError)


def _status_of(error: Exception) -> int:
    otherwise = StatusCode.OUT_OF_HOST_MEMORY if isinstance(error, MemoryError) else StatusCode.INVALID_VALUE
    return int(getattr(error, "code", None) or otherwise)


def _timestamps(event: Any) -> tuple[int, int]:
    stamp = event.get_profiling_info
    try:
        return stamp(cl.profiling_info.START), stamp(cl.profiling_info.END)
    except cl.Error:
        return 0, 0


def _refuse(_: object) -> Reply:
    return Reply(StatusCode.INVALID_OPERATION)


class Runner:
    def __init__(self) -> None:
        self._device: Any = None
        self._context: Any = None
        self._queue: Any = None
        self._programs = _Objects(StatusCode.INVALID_PROGRAM)
        self._kernels = _Objects(StatusCode.INVALID_KERNEL)
        self._memories = _Objects(StatusCode.INVALID_MEM_OBJECT)
        """Samplers too, since both are set as arguments."""
        self._times: list[int] = []
        self._last_batch_failed = False
        self._decoder = msgspec.msgpack.Decoder(wire.Message)
        self._handlers: dict[type, Callable[[Any], Any]] = {
            wire.Describe: self._describe,
            wire.Open: self._open,
            wire.Build: self._build,
            wire.MakeKernel: self._make_kernel,
            wire.MakeBuffer: self._make_buffer,
            wire.MakeSubBuffer: self._make_sub_buffer,
            wire.MakeImage: self._make_image,
            wire.MakeSampler: self._make_sampler,
            wire.Write: self._write,
            wire.Read: self._read,
            wire.Release: self._release,
            wire.RunBatch: self._run_batch,
            wire.ReadBinary: self._read_binary,
            wire.MakeFencedBuffer: self._make_fenced_buffer,
            wire.SetValue: self._set_value,
            wire.SetObject: self._set_object,
            wire.SetLocal: self._set_local,
            wire.SetBatchModifier: self._set_batch_modifier,
            wire.Copy: self._copy,
            wire.CopyToImage: self._copy_to_image,
            wire.CopyFromImage: self._copy_from_image,
            wire.Enqueue: self._enqueue,
            wire.Time: self._time,
        }

    def answer(self, body: bytes) -> Reply:
        try:
            message = self._decoder.decode(body)
            if self._queue is None and not isinstance(message, wire.Describe | wire.Open):
                return Reply(StatusCode.INVALID_CONTEXT)
            return self._handlers.get(type(message), _refuse)(message) or _DONE
        except _FAULTS as error:
            return Reply(_status_of(error))

    def _describe(self, _: wire.Describe) -> Reply:
        devices = tuple(read_facts(handle, position) for position, handle in all_handles())
        return Reply(StatusCode.SUCCESS, (wire.VERSION,), devices=devices)

    def _open(self, message: wire.Open) -> None:
        handles = all_handles()
        if not 0 <= message.place < len(handles):
            raise _StatusError(StatusCode.INVALID_DEVICE)
        for objects in (self._kernels, self._programs, self._memories):
            objects.clear()
        self._queue = None
        _, self._device = handles[message.place]
        self._context = cl.Context([self._device])
        try:
            self._queue = cl.CommandQueue(self._context, None, cl.command_queue_properties.PROFILING_ENABLE)
        except cl.Error:
            # Mesa refuses to profile where the kernel's driver gives no timestamps.
            self._queue = cl.CommandQueue(self._context)

    def _build(self, message: wire.Build) -> Reply:
        given = ([self._device], [message.code]) if message.is_binary else (message.code,)
        program = cl.Program(self._context, *given)
        # Touching the program first bypasses PyOpenCL's disk cache, whose lock a killed runner would leave.
        _ = program.int_ptr
        try:
            self._programs[message.handle] = program.build([_Options(message.options, "latin-1")])
        except cl.Error as error:
            return Reply(_status_of(error), data=self._build_log(program))
        except UnicodeDecodeError:
            # PyOpenCL met the options or the log as it worded its error.
            return Reply(StatusCode.BUILD_PROGRAM_FAILURE, data=self._build_log(program))
        return _DONE

    def _build_log(self, program: cl.Program) -> bytes:
        try:
            return str(program.get_build_info(self._device, cl.program_build_info.LOG)).encode()
        except UnicodeDecodeError as error:
            return error.object

    def _read_binary(self, message: wire.ReadBinary) -> Reply:
        (binary,) = self._programs[message.program].get_info(cl.program_info.BINARIES)
        return Reply(StatusCode.SUCCESS, data=bytes(binary))

    def _make_kernel(self, message: wire.MakeKernel) -> Reply:
        program = self._programs[message.program]
        try:
            kernel = cl.Kernel(program, message.name)
            numbers = read_kernel_info(kernel, self._device)
        except cl.Error as error:
            return Reply(_status_of(error), data=program.kernel_names.encode())
        self._kernels[message.handle] = kernel
        return Reply(StatusCode.SUCCESS, tuple(numbers))

    def _make_buffer(self, message: wire.MakeBuffer) -> None:
        self._memories[message.handle] = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, message.nbytes)

    def _make_fenced_buffer(self, message: wire.MakeFencedBuffer) -> Reply:
        memory = fenced_memory(message.nbytes, at_end=message.at_end, is_closed=message.is_closed)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        self._memories[message.handle] = cl.Buffer(self._context, flags, hostbuf=memory)
        return Reply(StatusCode.SUCCESS, (ctypes.addressof(memory),))

    def _make_sub_buffer(self, message: wire.MakeSubBuffer) -> None:
        parent = self._memories[message.buffer]
        self._memories[message.handle] = cl.Buffer.get_sub_region(parent, message.origin, message.nbytes)

    def _make_image(self, message: wire.MakeImage) -> None:
        descriptor = cl.ImageDescriptor()
        descriptor.image_type = message.image_type
        descriptor.shape = message.shape
        descriptor.array_size = message.array_size
        descriptor.pitches = (0, 0)
        descriptor.num_mip_levels = descriptor.num_samples = 0
        descriptor.buffer = self._memory_or_null(message.buffer)
        image_format = cl.ImageFormat(message.channel_order, message.channel_type)
        self._memories[message.handle] = cl.Image(self._context, message.flags, image_format, desc=descriptor)

    def _make_sampler(self, message: wire.MakeSampler) -> None:
        self._memories[message.handle] = cl.Sampler(
            self._context, message.normalized, message.addressing_mode, message.filter_mode
        )

    def _write(self, message: wire.Write) -> None:
        cl.enqueue_copy(self._queue, self._memories[message.buffer], message.data, dst_offset=message.offset)

    def _read(self, message: wire.Read) -> Reply:
        data = bytearray(message.nbytes)
        cl.enqueue_copy(self._queue, data, self._memories[message.buffer], src_offset=message.offset)
        return Reply(StatusCode.SUCCESS, data=bytes(data))

    def _release(self, message: wire.Release) -> None:
        for objects in (self._kernels, self._programs, self._memories):
            for handle in message.handles:
                objects.pop(handle, None)

    def _run_batch(self, batch: wire.RunBatch) -> Reply:
        if batch.chained and self._last_batch_failed:
            return Reply(StatusCode.SKIPPED, (0,))
        status, place, self._times = 0, 0, []
        began_s = time.monotonic()
        try:
            for _ in range(batch.repeats):
                place = 0
                for command in batch.commands:
                    self._handlers[type(command)](command)
                    place += 1
                if batch.within_ms is not None and 1000 * (time.monotonic() - began_s) >= batch.within_ms:
                    break
            self._queue.finish()
        except _FAULTS as error:
            status = _status_of(error)
        self._last_batch_failed = status != StatusCode.SUCCESS
        return Reply(status, (place, *self._times))

    def _set_value(self, command: wire.SetValue) -> None:
        # The public `set_arg` first tries every other kind of argument, which takes 40 times as long.
        self._kernels[command.kernel]._set_arg_buf(command.place, command.data)

    def _set_object(self, command: wire.SetObject) -> None:
        self._kernels[command.kernel].set_arg(command.place, self._memory_or_null(command.handle))

    def _set_local(self, command: wire.SetLocal) -> None:
        self._kernels[command.kernel].set_arg(command.place, cl.LocalMemory(command.nbytes))

    def _set_batch_modifier(self, command: wire.SetBatchModifier) -> None:
        if status := set_batch_modifier(self._kernels[command.kernel], command.value):
            raise _StatusError(status)

    def _copy(self, command: wire.Copy) -> None:
        target, source = self._memories[command.target], self._memories[command.source]
        cl.enqueue_copy(self._queue, target, source, byte_count=command.nbytes)

    def _copy_to_image(self, command: wire.CopyToImage) -> None:
        buffer, image = self._memories[command.buffer], self._memories[command.image]
        _enqueue_copy_buffer_to_image(self._queue, buffer, image, 0, _ORIGIN, command.region)

    def _copy_from_image(self, command: wire.CopyFromImage) -> None:
        image, buffer = self._memories[command.image], self._memories[command.buffer]
        _enqueue_copy_image_to_buffer(self._queue, image, buffer, _ORIGIN, command.region, 0)

    def _enqueue(self, command: wire.Enqueue) -> Any:
        kernel = self._kernels[command.kernel]
        return cl.enqueue_nd_range_kernel(
            self._queue, kernel, command.global_size, command.lws, command.offset
        )

    def _time(self, command: wire.Time) -> None:
        if command.count < 1:
            raise _StatusError(StatusCode.INVALID_VALUE)
        self._queue.finish()
        # The alarm's default action is the operating system's, so it works whatever the driver is stuck in.
        signal.setitimer(signal.ITIMER_REAL, command.deadline_ms / 1000)
        try:
            if command.ahead is not None:
                self._enqueue(command.ahead)
            began_ns = time.perf_counter_ns()
            for _ in range(command.count):
                event = self._enqueue(command.timed)
            event.wait()
            host_ns = (time.perf_counter_ns() - began_ns) // command.count
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        self._times += (*_timestamps(event), host_ns)

    def _memory_or_null(self, handle: int) -> Any:
        return None if handle == wire.NULL else self._memories[handle]


def serve(messages: BinaryIO, replies: BinaryIO) -> None:
    runner = Runner()
    while len(head := messages.read(wire.FRAME_HEAD.size)) == wire.FRAME_HEAD.size:
        (length,) = wire.FRAME_HEAD.unpack(head)
        if length > wire.MAX_FRAME_BYTES:
            return
        replies.write(wire.frame(runner.answer(messages.read(length))))
        replies.flush()


def _end_with_host(replies: int) -> None:
    """End once nobody can read the replies, even while a kernel hangs."""
    pipe, parent = select.poll(), os.getppid()
    pipe.register(replies, select.POLLERR | select.POLLHUP)
    # A process that the host forked may hold the pipe open after the host has gone.
    while not pipe.poll(250) and os.getppid() == parent:
        pass
    os._exit(1)


def main() -> None:
    # A kernel's printf and a driver's chatter go to descriptor 1, so the replies move off it.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    threading.Thread(target=_end_with_host, args=(replies.fileno(),), daemon=True).start()
    serve(os.fdopen(0, "rb"), replies)
    # Some drivers hang or crash as they are unloaded.
    os._exit(0)


if __name__ == "__main__":
    main()
