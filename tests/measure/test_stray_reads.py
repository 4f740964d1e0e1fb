"""Reads outside a buffer, which only guard pages or a simulator can see."""

import shutil
from dataclasses import replace

import pytest

from tests.measure.helpers import EIGHT, timing
from tests.own_kernels import CRASH, HANG, SCALE, failing, launch_of
from tuner.devices import protocol as wire
from tuner.devices.link import Link
from tuner.devices.local import find_devices
from tuner.measure.stray_reads import Unchecked
from tuner.measure.supervisor import Supervisor
from tuner.measure.worker import Worker
from tuner.model.arguments import Buffer, Constant, Image, Inputs, LocalArg, MemoryArg
from tuner.model.trial import Failure

PAST_THE_END = Failure("wrong", "it reads or writes past the end of a buffer")


def reading(index, count=256, when="get_local_size(0) != 4", **fields):
    """A launch that reads `x[index]` and makes no use of it."""
    code = failing(f"volatile float unused = ((volatile global float *)x)[{index}];", when)
    buffers = Buffer("float32", count), Buffer("float32", 256, Constant(0))
    return launch_of(code, *buffers, baseline=(4,), **fields)


def reads_of(worker, launch):
    with timing(worker, launch) as evaluator:
        return evaluator.check_reads(EIGHT)


@pytest.fixture(scope="module", params=["Intel", "Portable Computing Language"])
def on_each_cpu(request, cpu, need):
    index = next((each.index for each in find_devices() if request.param in each.device.platform), None)
    need(index is not None, f"the CPU driver {request.param}")
    with Worker(str(index)) as worker:
        yield worker


@pytest.fixture
def no_other_watcher(cpu, worker, monkeypatch):
    monkeypatch.setattr(Supervisor, "cpus", property(lambda self: [self.listed]))
    monkeypatch.setattr(shutil, "which", lambda _: None)


@pytest.fixture
def elsewhere(cpu, worker, need, monkeypatch):
    """As if the worker's device were a GPU, beside one CPU driver."""
    others = need(
        [each for each in worker.supervisor.cpus[1:] if each.device.platform != "rusticl"], "two CPU drivers"
    )
    monkeypatch.setattr(Supervisor, "cpus", property(lambda _: others[:1]))
    monkeypatch.setattr(shutil, "which", lambda _: None)
    monkeypatch.setattr("tuner.measure.stray_reads.ELSEWHERE_SECONDS", 120)


def test_reads_up_to_the_last_element_pass_and_cost_no_runner(on_each_cpu):
    link = on_each_cpu.supervisor.live_context().link
    assert reads_of(on_each_cpu, reading(256, count=257)) is None
    assert on_each_cpu.link is link


def test_a_read_of_the_very_next_element_is_seen_and_measuring_goes_on(on_each_cpu):
    with timing(on_each_cpu, reading(257, count=257)) as evaluator:
        assert evaluator.check(EIGHT) is None
        assert evaluator.check_reads(EIGHT) == PAST_THE_END
        assert evaluator.time([EIGHT])[0] > 0


def test_a_read_before_the_start_is_seen(worker, no_other_watcher):
    assert reads_of(worker, reading(-1)).reason == "it reads or writes before the start of a buffer"


def test_what_the_baseline_does_too_is_not_the_winners_fault(worker, no_other_watcher):
    unseen = reads_of(worker, reading(256, when="1"))
    assert unseen == Unchecked("the baseline itself reads or writes past the end of a buffer")


def test_vectors_may_need_more_alignment_than_the_buffers_end_gives(on_each_cpu, no_other_watcher):
    code = """kernel void k(volatile global float4 *x, global float4 *y) {
        y[get_global_id(0)] = x[get_global_id(0)] + 1;
    }"""
    assert reads_of(on_each_cpu, launch_of(code, *[Buffer("float32", 1025)] * 2, baseline=(4,))) is None


def test_the_replay_has_the_launchs_data_and_every_kind_of_argument(worker, no_other_watcher):
    code = """kernel void k(constant int *at, global int *part, read_only image2d_t image, local int *tile) {
        tile[get_local_id(0)] = read_imagei(image, (int2)(0)).x;
        part[get_global_id(0)] = ((volatile global int *)part)[*at + tile[get_local_id(0)] - 1000] < 0;
    }"""
    rgba_ints = Image((1, 1), 0x10B5, 0x10D9, Constant(300))
    memories = Buffer("int32", 1, Constant(1000)), Buffer("int32", 2048), rgba_ints
    inputs = Inputs((MemoryArg(0), MemoryArg(1, (4096, 2048)), MemoryArg(2), LocalArg(0, 4)), memories)
    assert reads_of(worker, replace(launch_of(code, baseline=(4,)), inputs=inputs)) is None


def copying(monkeypatch, unless):
    """The driver now keeps a copy of host memory, `unless` that has a size that it likes."""
    send = Link.send

    def send_to_a_driver_that_copies(link, message):
        receipt = send(link, message)
        if isinstance(message, wire.MakeFencedBuffer) and not unless(message.nbytes):
            send(link, wire.MakeBuffer(message.handle, message.nbytes))
        return receipt

    monkeypatch.setattr(Link, "send", send_to_a_driver_that_copies)


def test_a_driver_that_copies_gives_no_false_pass(worker, no_other_watcher, monkeypatch):
    copying(monkeypatch, unless=lambda _: False)
    assert "it copies host memory" in reads_of(worker, reading(256)).reason


def test_a_driver_that_copies_unaligned_memory_sees_as_near_as_it_allows(
    worker, no_other_watcher, monkeypatch
):
    copying(monkeypatch, unless=lambda nbytes: nbytes % 128 == 0)
    assert reads_of(worker, reading(288, count=257)) == PAST_THE_END


def test_another_devices_winner_is_replayed_on_a_cpu(worker, elsewhere):
    link = worker.supervisor.live_context().link
    assert reads_of(worker, reading(255)) is None
    assert reads_of(worker, reading(256)) == PAST_THE_END
    assert worker.link is link


def test_what_goes_wrong_only_there_is_not_the_winners_fault(worker, elsewhere, monkeypatch):
    def reason_with(body):
        def with_option(link, message):
            if isinstance(message, wire.Build) and link is not worker.link and b"void k(" in message.code:
                message = wire.Build(message.handle, message.code, False, b"-DHERE=1")
            return send(link, message)

        monkeypatch.setattr(Link, "send", with_option)
        code = f"#ifndef HERE\n#define HERE 0\n#endif\n{body}"
        unseen = reads_of(worker, launch_of(code, baseline=(4,)))
        assert isinstance(unseen, Unchecked)
        return unseen.reason

    send = Link.send
    assert "the build failed" in reason_with(f"#if HERE\n#error here\n#endif\n{SCALE}")
    assert "INVALID_WORK_GROUP" in reason_with(f"__attribute__((reqd_work_group_size(4, 1, 1))){SCALE}")
    assert "crashes even without guard pages" in reason_with(failing(CRASH, "HERE"))
    monkeypatch.setattr("tuner.measure.stray_reads.ELSEWHERE_SECONDS", 1)
    assert "takes more than 1 s" in reason_with(failing(HANG, "HERE"))


def test_oclgrind_serves_where_there_is_no_cpu_driver(cpu, worker, need, monkeypatch):
    need(shutil.which("oclgrind"), "Oclgrind")
    monkeypatch.setattr(Supervisor, "cpus", [])
    monkeypatch.setattr("tuner.measure.stray_reads.ELSEWHERE_SECONDS", 120)
    assert reads_of(worker, reading(255)) is None
    assert reads_of(worker, reading(256)) == Failure("wrong", "it reads or writes outside a buffer")


def test_with_nothing_to_see_them_or_for_a_bundled_operator_reads_are_unseen(worker, monkeypatch):
    assert "bundled" in reads_of(worker, launch_of(SCALE, traits={})).reason
    monkeypatch.setattr(Supervisor, "cpus", [])
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert reads_of(worker, launch_of(SCALE)) == Unchecked("it takes a CPU driver or Oclgrind to see them")
