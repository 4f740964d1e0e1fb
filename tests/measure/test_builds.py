"""Variants are built when they are needed, or ahead by further runners."""

import os
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import numpy as np
import psutil
import pytest

from tests.fake_device import faking
from tests.measure.helpers import contents, objects_left, sent_to, setup_of, timing, v, variants_of
from tests.own_kernels import SCALE, launch_of
from tuner.devices import protocol as wire
from tuner.devices.link import Transport
from tuner.measure import builds
from tuner.measure.context import build_failure
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.arguments import Buffer, Constant
from tuner.model.choices import Choices
from tuner.model.config import Config
from tuner.support.errors import TunerError

WRITES_V = "kernel void k(global int *y) { y[get_global_id(0)] = V + 1; }"
ZEROS = Buffer("int32", 256, Constant(0))


def at_four(*variants):
    return [Config((4,), v(variant)) for variant in variants]


def unbuilt(code, count, **fields):
    """No runner or driver has seen its source."""
    return variants_of(f"{code}\n// {uuid4()}", count, ZEROS, baseline=(4,), **fields)


def faked(count, **formulas):
    return variants_of(faking(WRITES_V, **formulas), count, ZEROS, baseline=(4,))


def build_ahead(evaluator, configs):
    """Timing waits for the builders, except on NVIDIA's cards."""
    evaluator.prefetch(configs)
    evaluator.time(at_four(0))


def only_in(variant, line):
    return f"#if V == {variant}\n{line}\n#endif\n{WRITES_V}"


def builds_in(messages):
    return [message for message in messages if isinstance(message, wire.Build)]


@pytest.fixture
def builders(monkeypatch):
    """Two are started at once, whatever the device and the machine."""
    monkeypatch.setattr("tuner.measure.builds.max_builders", lambda *_: 2)
    monkeypatch.setattr("tuner.measure.builds.WORTH_BUILDERS_S", 0)
    monkeypatch.setattr("tuner.measure.builds.BUILDER_START_S", 1e-9)


def test_only_what_is_timed_is_built(worker, monkeypatch):
    sent = sent_to(worker, monkeypatch)
    with timing(worker, unbuilt(WRITES_V, 1000)) as evaluator:
        assert min(evaluator.time(at_four(700, 3, 700))) > 0
        assert (contents(worker, sent, np.int32) == 701).all()
    assert [build.options for build in builds_in(sent)] == [b"-DV=0", b"-DV=700", b"-DV=3"]


def test_the_global_size_follows_the_macros_and_the_local_size(worker, monkeypatch):
    sent = sent_to(worker, monkeypatch)
    choices = Choices(["local_x * V"], {"V": [2, 5]}, baseline=(4,))
    code = "kernel void k(global int *y) { y[get_global_id(0)] = 1; }"
    with timing(
        worker, launch_of(code, ZEROS, size=(8,), variants=choices.variants, baseline=(4,), choices=choices)
    ) as evaluator:
        evaluator.time([Config((8,), v(5))])
        assert contents(worker, sent, np.int32).sum() == 40


def test_few_kernels_are_kept_and_the_fastest_is_among_them(fake, monkeypatch):
    for name in (
        "kernels.KEPT_LATEST",
        "evaluator.KEPT_LATEST",
        "kernels.KEPT_FASTEST",
        "context.KEPT_PROGRAMS",
    ):
        monkeypatch.setattr(f"tuner.measure.{name}", 1)
    with timing(fake, faked(8, time_ns="1000 if V == 1 else 9000")) as evaluator:
        evaluator.time(at_four(1, 1, 1, 2, 3))
        sent = sent_to(fake, monkeypatch)
        assert min(evaluator.time(at_four(4, 5, 6, 7))) > 0
        assert objects_left(sent) <= 0
        sent.clear()
        evaluator.time(at_four(0, 1))
        assert not any(isinstance(message, wire.MakeKernel) for message in sent)


def test_a_size_that_the_variant_does_not_allow_is_not_launched(worker):
    code = f"#if V\n__attribute__((reqd_work_group_size(8, 1, 1)))\n#endif\n{WRITES_V}"
    too_many = Config((2 * worker.device.max_work_group_size,), v(0))
    with timing(worker, unbuilt(code, 2)) as evaluator:
        before = evaluator.spent
        refusals = [
            *evaluator.time([*at_four(1), Config(None, v(1)), too_many]),
            evaluator.check(*at_four(1)),
        ]
        assert {refusal.kind for refusal in refusals} == {"refused"}
        assert refusals[0].reason == "the kernel allows only 8"
        assert replace(evaluator.spent, build_s=0) == replace(before, build_s=0)
        assert evaluator.build(*at_four(1)).limits.required == (8,)
        assert evaluator.time([Config((8,), v(1))])[0] > 0


def test_a_variant_with_too_much_local_memory_is_not_launched(worker):
    code = f"""kernel void k(global int *y) {{
        volatile local int tile[4 + V * {worker.device.local_memory_bytes // 4}];
        tile[get_local_id(0)] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        y[get_global_id(0)] = tile[y[get_global_id(0)]];
    }}"""
    with timing(worker, unbuilt(code, 2)) as evaluator:
        before = evaluator.spent.launches
        assert (evaluator.time(at_four(1))[0].kind, evaluator.spent.launches) == ("build", before)


def test_the_owners_size_is_tried_beyond_a_limit_that_every_kernel_claims(fake):
    with timing(fake, faked(3, max_items="1 if V == 2 else 2")) as evaluator:
        tried, lower, other = evaluator.time([*at_four(1, 2), Config((8,), v(1))])
    assert (tried > 0, lower.kind, other.kind) == (True, "refused", "refused")


def test_a_failed_build_is_one_line_with_a_log_and_is_not_repeated(worker, monkeypatch):
    with timing(worker, unbuilt(only_in(1, "#warning mild\n#error first\n#error second"), 2)) as evaluator:
        sent = sent_to(worker, monkeypatch)
        failure = evaluator.time(at_four(1))[0]
        assert evaluator.check(Config((8,), v(1))) == evaluator.build(*at_four(1)) == failure
        assert len(builds_in(sent)) == 1
    assert (failure.kind, failure.reason.endswith("first"), "\n" in failure.reason) == ("build", True, False)
    assert "second" in failure.log


def test_a_baseline_that_does_not_build_shows_its_log(worker):
    with pytest.raises(TunerError, match=r"(?s)^the build failed: [^\n]*first\n.*second"):
        setup_of(worker, unbuilt(only_in(0, "#error first\n#error second"), 2))


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (
            b"a.cl:1: warning: unused\n int error;\na.cl:2: error: no\r\n1 error generated.",
            "a.cl:2: error: no",
        ),
        (b"error: /home/a/.cache/pocl/kcache/tempfile_Ab.cl:2:5: no", "error: 2:5: no"),
        (
            b"ptxas info : 0 bytes\nptxas error   : too much shared data\n\0",
            "ptxas error : too much shared data",
        ),
        (b"\nout of registers\nsorry", "out of registers"),
        (b"\0", "BUILD_PROGRAM_FAILURE"),
        (b"x" * 999, "x" * 200 + "..."),
    ],
)
def test_the_line_is_the_compilers_first_error(log, line):
    assert build_failure(wire.Reply(-11, data=log)).reason == f"the build failed: {line}"


@pytest.fixture
def endless_header(tmp_path, monkeypatch):
    """An include that the compiler waits on for ever."""
    monkeypatch.setattr("tuner.measure.builds.MIN_BUILD_DEADLINE_S", 2)
    monkeypatch.setattr("tuner.measure.builds.DEADLINE_IN_BASELINE_BUILDS", 10)
    os.mkfifo(tmp_path / "endless.h")
    return f'#include "{tmp_path}/endless.h"'


def test_a_compiler_that_hangs_costs_one_candidate(cpu, worker, endless_header):
    losses = []
    with worker.evaluator(
        MeasureTask(unbuilt(only_in(1, endless_header), 3)), lambda *loss: losses.append(loss)
    ) as evaluator:
        hung, after = evaluator.time(at_four(1, 2))
        link = worker.link
        assert (evaluator.time([Config((8,), v(1))])[0].kind, worker.link) == ("build", link)
    assert (hung.kind, "build hung" in hung.reason, after > 0) == ("timeout", True, True)
    assert losses == [(*at_four(1), hung)]


def test_a_compiler_that_crashes_costs_one_candidate(fake):
    with timing(fake, faked(4, build_crash="V == 2")) as evaluator:
        before, crashed, after = evaluator.time(at_four(1, 2, 3))
    assert (crashed.kind, crashed.reason.startswith("its build")) == ("crash", True)
    assert min(before, after) > 0


def test_builders_hand_back_binaries_and_failures_and_end_with_the_launch(worker, builders, monkeypatch):
    monkeypatch.setattr(builds, "times_beside_builds", lambda _: False)
    sent = sent_to(worker, monkeypatch)
    children = set(psutil.Process().children())
    with timing(worker, unbuilt(only_in(2, "#error two"), 9)) as evaluator:
        build_ahead(evaluator, at_four(1, 2, 3, 4))
        assert len(set(psutil.Process().children()) - children) == 2
        one, two, three = evaluator.time(at_four(1, 2, 3))
        assert (contents(worker, sent, np.int32) == 4).all()
        assert (min(one, three) > 0, two.reason.endswith("two")) == (True, True)
        assert [build.is_binary for build in builds_in(sent)] == [False, True, True]
    assert set(psutil.Process().children()) == children


def test_a_builder_that_hangs_costs_neither_the_runner_nor_other_builds(fake, builders, monkeypatch):
    monkeypatch.setattr(builds, "MIN_BUILD_DEADLINE_S", 1)
    with timing(fake, faked(4, build_s="600 * (V == 1)")) as evaluator:
        link = fake.link
        build_ahead(evaluator, at_four(1, 2, 3))
        hung, *others = evaluator.time(at_four(1, 2, 3))
        assert (hung.kind, min(others) > 0, fake.link) == ("timeout", True, link)


@pytest.mark.parametrize("command", [["false"], ["/absent"]])
def test_builders_that_do_not_start_are_not_missed(fake, builders, monkeypatch, command):
    fake.supervisor.live_context()
    monkeypatch.setattr(fake.supervisor, "transport", Transport(command, is_local=True))
    with timing(fake, faked(3)) as evaluator:
        build_ahead(evaluator, at_four(1, 2))
        assert min(evaluator.time(at_four(1, 2))) > 0


def test_a_binary_that_the_driver_refuses_is_built_from_source(fake, builders, monkeypatch):
    with timing(fake, faked(3, bad_binary=True)) as evaluator:
        build_ahead(evaluator, at_four(1, 2))
        sent = sent_to(fake, monkeypatch)
        assert evaluator.time(at_four(1))[0] > 0
    assert [build.is_binary for build in builds_in(sent)] == [True, False]


@pytest.mark.parametrize(
    ("variants", "build_s", "is_local", "started"),
    [(1000, 1.0, True, 4), (1000, 0.1, True, 0), (5, 0.5, True, 0), (1000, 1.0, False, 0)],
)
def test_builders_start_only_where_they_pay(fake, monkeypatch, variants, build_s, is_local, started):
    context, counts = fake.supervisor.live_context(), [0]
    make_kernel = context.make_kernel

    def slow_build(*args):
        context.build_s += build_s
        return make_kernel(*args)

    monkeypatch.setattr(context, "make_kernel", slow_build)
    monkeypatch.setattr(builds, "max_builders", lambda *_: 14)
    monkeypatch.setattr(builds.Builders, "grow_to", lambda _, count: counts.append(count))
    monkeypatch.setattr(fake.supervisor, "transport", replace(fake.supervisor.transport, is_local=is_local))
    with timing(fake, faked(variants)) as evaluator:
        evaluator.prefetch(at_four(1, 2, 3, 4))
    assert max(counts) == started


@pytest.mark.parametrize(
    ("kind", "busy_cores", "quota", "device_gib", "room"),
    [
        ("gpu", 0, "max 100000", 80, 14),
        ("cpu", 0, "max 100000", 80, 0),
        ("gpu", 10, "max 100000", 80, 4),
        ("gpu", 16, "max 100000", 80, 0),
        ("gpu", 0, "500000 100000", 80, 3),
        ("gpu", 0, "max 100000", 3, 1),
    ],
)
def test_builders_take_only_what_is_spare(
    fake, monkeypatch, tmp_path, kind, busy_cores, quota, device_gib, room
):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(builds, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [100] * busy_cores + [0] * (64 - busy_cores))
    plenty = psutil.virtual_memory()._replace(available=2**40)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: plenty)
    device = replace(fake.device, kind=kind, global_memory_bytes=device_gib << 30)
    assert builds.max_builders(device, 2**30) == room


def test_with_nvidias_cache_off_no_build_outlasts_its_launch(found, monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")
    with Worker(str(found.index)) as worker:
        variables = psutil.Process(worker.link.process.pid).environ()
        cache = Path(variables["CUDA_CACHE_PATH"])
        with timing(worker, launch_of(SCALE)):
            cache.mkdir(exist_ok=True)
            (cache / "built").touch()
        assert (variables["CUDA_CACHE_DISABLE"], cache.exists()) == ("0", False)
