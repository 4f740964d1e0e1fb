"""What any runner must do. The Arm builds of the C runner run under qemu, on Oclgrind."""

import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from msgspec.structs import replace

from tests.boards import UNPACKED, emulated_runner
from tests.own_kernels import CRASH, HANG, failing
from tuner.devices import protocol as wire
from tuner.devices.kernel_limits import KernelInfo
from tuner.devices.link import Link, Transport
from tuner.devices.local import read_facts
from tuner.devices.protocol import StatusCode
from tuner.devices.remote.compilers import build_runner
from tuner.support.toolchain import Toolchain

NATIVE, EMULATED = ["python", "c"], ["aarch64", "arm"]
PROGRAM, KERNEL, X, Y, Z = range(1, 6)
ADD = "kernel void k(global int *x, int n) { x[get_global_id(0)] += n; }"
EIGHT_ITEMS = wire.Enqueue(KERNEL, (8,), (4,))
TIMED = wire.Time(EIGHT_ITEMS, None, 60_000)


def transport_of(name, need):
    if name == "python":
        return Transport.local()
    if name in EMULATED:
        need(shutil.which(f"qemu-{name}") and (UNPACKED / name).exists(), "qemu, and .ci/unpack-boards")
        return emulated_runner(name)
    need(shutil.which("cc") and Path("/usr/include/CL/cl.h").exists(), "a C compiler and the OpenCL headers")
    # With this process's loader it lists the same devices.
    loaders = [each.path for each in psutil.Process().memory_maps() if "/libOpenCL" in each.path]
    loader = min(loaders, key=lambda path: "pyopencl" not in path)
    return Transport([str(build_runner(Toolchain.native())), "serve", "", loader])


@pytest.fixture(scope="module", params=NATIVE)
def transport(request, need, found):
    return transport_of(request.param, need)


@contextmanager
def opened(transport, found):
    with Link(transport) as link:
        do(link, wire.Open(found.place if found else 0))
        yield link


@pytest.fixture(scope="module", params=NATIVE + EMULATED)
def shared_link(request, need, found):
    with opened(transport_of(request.param, need), found if request.param in NATIVE else None) as link:
        yield link


@pytest.fixture
def native_link(transport, found):
    with opened(transport, found) as link:
        yield link


@pytest.fixture
def link(shared_link):
    yield shared_link
    do(shared_link, wire.Release((PROGRAM, KERNEL, X, Y, Z)))


def do(link, *messages):
    """The last reply. All must succeed."""
    replies = [receipt.reply for receipt in [link.send(message) for message in messages]]
    assert [reply.status for reply in replies] == [0] * len(replies), replies
    return replies[-1]


def status(link, message):
    return link.send(message).reply.status


def build(link, code, options=b""):
    return do(link, wire.Build(PROGRAM, code.encode(), False, options), wire.MakeKernel(KERNEL, PROGRAM, "k"))


def batch(*commands, **fields):
    return wire.RunBatch(commands, **fields)


def ints(link, handle, count=8):
    return np.frombuffer(do(link, wire.Read(handle, 0, 4 * count)).data, "<i4").tolist()


def zeros(handle, nbytes=32):
    return wire.MakeBuffer(handle, nbytes), wire.Write(handle, 0, bytes(nbytes))


def adding_one(link):
    build(link, ADD)
    do(link, *zeros(X), batch(wire.SetObject(KERNEL, 0, X), wire.SetValue(KERNEL, 1, struct.pack("<i", 1))))


def test_raw_bytes_get_raw_bytes_and_the_end_of_input_ends_the_runner(transport, found):
    done = "94 00 90 c400 90"
    conversation = [
        ("93 05 01 08", "94 d0de 90 c400 90"),  # A buffer before a device is open: INVALID_CONTEXT.
        (f"92 02 {found.place:02x}", done),
        ("93 05 01 cd0008", done),  # An integer need not have its shortest form.
        ("94 09 01 02 c403 616263", done),
        ("94 0a 01 03 02", "94 00 90 c402 6263 90"),
        ("91 63", "94 e2 90 c400 90"),  # No such message: INVALID_VALUE.
        ("c1", "94 e2 90 c400 90"),
        ("92 0b 91 01", done),
        ("94 0a 01 00 01", "94 d0da 90 c400 90"),  # INVALID_MEM_OBJECT.
    ]
    sent, expected = (
        b"".join(len(body).to_bytes(4, "little") + body for body in map(bytes.fromhex, side))
        for side in zip(*conversation, strict=True)
    )
    ended = subprocess.run(transport.command, env=transport.environment, input=sent, capture_output=True)
    assert (ended.stdout.hex(" "), ended.returncode) == (expected.hex(" "), 0)


def test_devices_are_described_and_only_those_can_be_opened(native_link, found):
    reply = do(native_link, wire.Describe())
    facts = reply.devices[found.place]
    assert reply.numbers == (wire.VERSION,)
    # PoCL works its memory out from what is free.
    unsteady = {"global_mem_size": facts.global_mem_size, "max_mem_alloc_size": facts.max_mem_alloc_size}
    assert facts == replace(read_facts(found.handle, facts.position), **unsteady)
    assert status(native_link, wire.Open(len(reply.devices))) == StatusCode.INVALID_DEVICE


def test_a_kernel_tells_its_limits(link):
    code = """__attribute__((reqd_work_group_size(SIDE, 2, 1))) kernel void k(global int *x, int n) {
        local int tile[64];
        tile[get_local_id(0)] = n;
        barrier(CLK_LOCAL_MEM_FENCE);
        *x = tile[*x];
    }"""
    info = KernelInfo(*build(link, code, b"-DSIDE=4").numbers)
    assert (info.argument_count, *info[-3:]) == (2, 4, 2, 1)
    assert info.max_items >= 8
    assert info.local_bytes >= 256


def test_a_failed_build_gives_its_log_and_a_missing_kernel_the_names(link):
    failed = link.send(wire.Build(PROGRAM, b"kernel void k() { nonsense; }", False, b"")).reply
    assert failed.status == StatusCode.BUILD_PROGRAM_FAILURE
    assert b"nonsense" in failed.data
    assert status(link, wire.MakeKernel(KERNEL, PROGRAM, "k")) == StatusCode.INVALID_PROGRAM
    do(link, wire.Build(PROGRAM, ADD.encode(), False, b""))
    missing = link.send(wire.MakeKernel(KERNEL, PROGRAM, "other")).reply
    assert (missing.status, missing.data) == (StatusCode.INVALID_KERNEL_NAME, b"k")


def test_a_binary_builds_and_its_kernel_outlives_the_program(link):
    build(link, ADD)
    binary = do(link, wire.ReadBinary(PROGRAM)).data
    do(link, wire.Release((PROGRAM, KERNEL)))
    do(link, wire.Build(PROGRAM, binary, True, b""), wire.MakeKernel(KERNEL, PROGRAM, "k"))
    arguments = wire.SetObject(KERNEL, 0, X), wire.SetValue(KERNEL, 1, struct.pack("<i", 5))
    do(link, wire.Release((PROGRAM,)), *zeros(X), batch(*arguments, EIGHT_ITEMS))
    assert ints(link, X) == [5] * 8


def test_a_programs_binary_builds_in_another_runner(native_link, transport, found):
    link = native_link
    build(link, ADD)
    binary = do(link, wire.ReadBinary(PROGRAM)).data
    assert status(link, wire.ReadBinary(Z)) == StatusCode.INVALID_PROGRAM
    with opened(transport, found) as other:
        do(other, wire.Build(PROGRAM, binary, True, b""), wire.MakeKernel(KERNEL, PROGRAM, "k"))
        arguments = wire.SetObject(KERNEL, 0, X), wire.SetValue(KERNEL, 1, struct.pack("<i", 5))
        do(other, *zeros(X), batch(*arguments, EIGHT_ITEMS))
        assert ints(other, X) == [5] * 8


@pytest.mark.parametrize(("at_end", "outside"), [(True, 8), (False, -1)])
def test_a_closed_fence_ends_the_runner_and_an_open_one_does_not(transport, cpu, at_end, outside):
    def status_of_reading(index, is_closed):
        (address,) = do(link, wire.MakeFencedBuffer(X, 32, at_end, is_closed)).numbers
        assert (address + 32 * at_end) % 4096 == 0
        arguments = wire.SetObject(KERNEL, 0, X), wire.SetValue(KERNEL, 1, struct.pack("<i", index))
        ended = status(link, batch(*arguments, TIMED))
        link.release([X])
        return ended

    with opened(transport, cpu) as link:
        build(link, "kernel void k(volatile global int *x, int n) { x[1] = x[n]; }")
        assert [
            status_of_reading(0, True),
            status_of_reading(7, True),
            status_of_reading(outside, False),
        ] == [0] * 3
        assert status_of_reading(outside, True) == StatusCode.LOST


def test_much_data_may_be_on_its_way_in_both_directions(link):
    data = np.random.default_rng(0).bytes(2**21)
    do(link, wire.MakeBuffer(X, len(data)), wire.MakeBuffer(Y, len(data)))
    before = link.round_trips
    messages = wire.Write(X, 0, data), batch(wire.Copy(X, Y, len(data))), wire.Read(Y, 0, len(data))
    assert do(link, *messages * 3).data == data
    assert link.round_trips == before + 1


def test_every_kind_of_argument_and_an_offset_reach_the_kernel(link):
    code = """kernel void k(global int *x, global int *null, local int *tile, int2 pair) {
        tile[0] = pair.y;
        x[get_global_id(0)] = tile[0] + (null == 0);
    }"""
    build(link, code)
    arguments = (
        wire.SetObject(KERNEL, 0, Y),
        wire.SetObject(KERNEL, 1, wire.NULL),
        wire.SetLocal(KERNEL, 2, 4),
        wire.SetValue(KERNEL, 3, struct.pack("<2i", 1, 6)),
    )
    do(link, *zeros(X, 8192), wire.MakeSubBuffer(Y, X, 4096, 16))
    do(link, batch(*arguments, wire.Enqueue(KERNEL, (2,), (1,), (1,))))
    assert ints(link, X, 1028)[1024:] == [0, 7, 7, 0]


def test_an_image_is_copied_to_sampled_and_copied_from(link):
    code = """kernel void k(read_only image2d_t x, sampler_t clamping, global int4 *y) {
        *y = read_imagei(x, clamping, (int2)(5, 0));
    }"""
    build(link, code)
    rgba, int32, image2d, clamp_to_edge, nearest = 0x10B5, 0x10D9, 0x10F1, 0x1131, 0x1140
    do(link, wire.MakeBuffer(X, 32), wire.Write(X, 0, struct.pack("<8i", *range(8))))
    do(link, wire.MakeImage(Y, 1, rgba, int32, image2d, (2, 1, 1), 0, wire.NULL))
    do(link, wire.MakeSampler(Z, False, clamp_to_edge, nearest))
    arguments = (wire.SetObject(KERNEL, place, handle) for place, handle in enumerate((Y, Z, X)))
    do(link, batch(wire.CopyToImage(X, Y, (2, 1, 1)), *arguments, wire.Enqueue(KERNEL, (1,), None)))
    assert ints(link, X) == [4, 5, 6, 7] * 2
    do(link, batch(wire.CopyFromImage(Y, X, (2, 1, 1))))
    assert ints(link, X) == list(range(8))


def test_a_batch_repeats_and_gives_three_times_for_each_timed_launch(link):
    adding_one(link)
    done, *times = do(
        link, batch(EIGHT_ITEMS, wire.Time(EIGHT_ITEMS, EIGHT_ITEMS, 60_000), repeats=4)
    ).numbers
    assert (done, len(times), ints(link, X)) == (2, 12, [12] * 8)
    assert all(start <= end and host > 0 for start, end, host in np.reshape(times, (4, 3)))
    assert len(do(link, batch(TIMED, repeats=1000, within_ms=0)).numbers) == 4


def test_launches_that_share_a_wait_all_run_and_give_one_reading(link):
    adding_one(link)
    _, _, _, host_ns = do(link, batch(replace(TIMED, count=5))).numbers
    assert host_ns > 0 and ints(link, X) == [5] * 8
    assert link.send(batch(replace(TIMED, count=0))).reply.status == StatusCode.INVALID_VALUE


def test_a_failed_batch_names_its_command_and_stops_the_chain(link):
    adding_one(link)
    ragged = wire.Time(wire.Enqueue(KERNEL, (8,), (3,)), None, 60_000)
    sent = (
        batch(TIMED, ragged, TIMED),
        *[batch(TIMED, chained=True)] * 2,
        batch(TIMED),
        batch(TIMED, chained=True),
    )
    replies = [receipt.reply for receipt in [link.send(each) for each in sent]]
    assert [reply.status for reply in replies] == [
        StatusCode.INVALID_WORK_GROUP_SIZE,
        *[StatusCode.SKIPPED] * 2,
        0,
        0,
    ]
    assert (replies[0].numbers[0], len(replies[0].numbers), ints(link, X)) == (1, 4, [3] * 8)


def test_a_bad_handle_or_size_is_a_status(link):
    adding_one(link)
    assert status(link, batch(wire.Enqueue(Z, (8,), None))) == StatusCode.INVALID_KERNEL
    assert status(link, batch(wire.SetObject(KERNEL, 0, Z))) == StatusCode.INVALID_MEM_OBJECT
    assert status(link, batch(wire.SetValue(KERNEL, 2, bytes(4)))) == StatusCode.INVALID_ARG_INDEX
    assert status(link, wire.MakeFencedBuffer(Y, 2**62, True, True)) == StatusCode.OUT_OF_HOST_MEMORY
    assert status(link, wire.MakeBuffer(Y, 0)) == StatusCode.INVALID_BUFFER_SIZE
    assert status(link, wire.Read(X, 30, 4)) == StatusCode.INVALID_VALUE


def test_a_kernels_printf_stays_out_of_the_replies(link):
    build(link, 'kernel void k() { printf("not a reply\\n"); }')
    assert len(do(link, *[batch(TIMED)] * 3).numbers) == 4


def failing_in_groups_of_two(link, how):
    build(link, failing(how, "get_local_size(0) == 2"))
    do(link, *zeros(X), *zeros(Y), batch(wire.SetObject(KERNEL, 0, X), wire.SetObject(KERNEL, 1, Y)))
    return wire.Enqueue(KERNEL, (8,), (2,))


@pytest.mark.parametrize(("how", "deadline_ms", "kind"), [(HANG, 100, "timeout"), (CRASH, 60_000, "crash")])
def test_the_replies_before_a_hang_or_a_crash_arrive(transport, cpu, how, deadline_ms, kind):
    with opened(transport, cpu) as link:
        fatal = wire.Time(failing_in_groups_of_two(link, how), None, deadline_ms)
        receipts = [link.send(batch(command)) for command in (TIMED, fatal, TIMED)]
        assert [receipt.reply.status for receipt in receipts] == [0, StatusCode.LOST, StatusCode.LOST]
        assert link.loss.kind == kind


def test_a_runner_ends_when_its_host_goes_even_in_a_hang(transport, cpu):
    with opened(transport, cpu) as link:
        hang = wire.Time(failing_in_groups_of_two(link, HANG), None, 600_000)
        link.process.stdin.write(wire.frame(batch(hang)))
        runner = psutil.Process(link.process.pid)
        link.process.stdin.close()
        link.process.stdout.close()
        assert psutil.wait_procs([runner], timeout=60)[1] == []
