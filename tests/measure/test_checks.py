"""Checking and timing on a real driver."""

from dataclasses import replace

import numpy as np
import pytest

from tests.measure.helpers import EIGHT, check, check_launch, contents, sent_to, setup_of, timing, writing
from tests.own_kernels import SCALE, int_arg, launch_of
from tuner.devices.protocol import Enqueue, RunBatch, Time
from tuner.model.arguments import Buffer, Constant, Inputs, LocalArg, MemoryArg
from tuner.model.config import Config
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Failure
from tuner.support.errors import TunerError


def test_a_right_size_passes_and_is_timed(worker):
    with timing(worker, launch_of(SCALE)) as evaluator:
        assert evaluator.setup.unverifiable is None
        before = evaluator.spent
        assert evaluator.check(EIGHT) is None
        assert evaluator.spent.check_launches - before.check_launches in range(5, 41)
        assert evaluator.time([EIGHT])[0] > 0
        assert evaluator.spent.launches > before.launches


@pytest.mark.parametrize(
    ("expression", "tolerance", "passes"),
    [
        ("y[i] = other && i == 77 ? 1.000001f : 1", Tolerance(), True),
        ("y[i] = other && i == 77 ? 1.001f : 1", Tolerance(), False),
        ("y[i] = other && i == 77 ? 1.001f : 1", Tolerance(relative=0.01), True),
        ("y[i] = i ? 1 : other ? 1e-9f : 2e-9f", Tolerance(), False),
        ("y[i] = i ? 1 : other ? 1e-9f : 2e-9f", Tolerance(absolute=1e-6), True),
        ("y[i] = as_float(0x7fc00000 + other)", Tolerance(), True),
        ("y[i] = as_float(0x7fc00000 + other)", Tolerance(0, 0), False),
        ("y[i] = other ? NAN : 1", Tolerance(), False),
        ("y[i] = other ? 1 : INFINITY", Tolerance(), False),
    ],
)
def test_floats_match_within_the_tolerance_and_nan_equals_nan(worker, expression, tolerance, passes):
    assert (check(worker, writing(expression), tolerance=tolerance) is None) == passes


@pytest.mark.parametrize(
    ("dtype", "element", "expression"),
    [("float16", "half", "vstore_half(1 + other * E, i, y)"), ("float64", "double", "y[i] = 1 + other * E")],
)
def test_halves_and_doubles_have_a_tolerance_too(worker, dtype, element, expression):
    buffers = Buffer(dtype, 256), Buffer(dtype, 256)
    code, loose = writing(expression, element), Tolerance(0.01)
    assert check(worker, code, *buffers, tolerance=loose, options="-DE=0.002f") is None
    assert check(worker, code, *buffers, tolerance=loose, options="-DE=0.02f").kind == "wrong"


def test_an_update_smaller_than_the_tolerance_may_not_be_skipped(worker):
    assert (
        check(worker, writing("if (!other) y[i] *= 1.000003f"), *[Buffer("float32", 256)] * 2).kind == "wrong"
    )


def test_integers_must_match_exactly(worker):
    code = writing("y[i] = 1000000000 + (other && i == 254)", "int")
    failure = check(worker, code, Buffer("int32", 256), Buffer("int32", 256))
    assert failure == Failure("wrong", "the output in argument 2 differs")


def test_a_size_that_skips_elements_is_not_hidden_by_earlier_output(worker):
    assert check(worker, writing("if (!other || i != 9) y[i] = x[i] + 1")).kind == "wrong"


def test_a_size_that_changes_an_input_is_wrong(worker):
    code = writing("y[i] = 1; if (other) ((global float *)x)[i] = 5")
    assert "argument 1" in check(worker, code).reason


@pytest.mark.parametrize("expression", ["y[i] = x[i]", "y[i] += 1"])
def test_a_write_past_the_end_is_caught(worker, expression):
    failure = check(worker, writing(expression), size=(252,), pad=True)
    assert failure == Failure("wrong", "it writes past the end of argument 2")


@pytest.mark.parametrize("bad_run", [2, 9, 39, 40])
def test_a_size_that_fails_only_now_and_then_is_caught(worker, monkeypatch, bad_run):
    monkeypatch.setattr("tuner.measure.checks.CHECK_SECONDS", 600)
    link, runs = worker.link, iter(range(1, 1000))
    send = link.send

    def shortened(command):
        if isinstance(command, Time) and next(runs) == bad_run:
            return Time(Enqueue(command.timed.kernel, (128,), (8,)), None, command.deadline_ms)
        return command

    def send_with_one_bad_run(message):
        if isinstance(message, RunBatch):
            message = RunBatch(tuple(map(shortened, message.commands * message.repeats)))
        return send(message)

    with timing(worker, launch_of(SCALE)) as evaluator:
        monkeypatch.setattr(link, "send", send_with_one_bad_run)
        assert evaluator.check(EIGHT).kind == "wrong"
    assert next(runs) == 41


def test_every_sample_of_an_in_place_kernel_starts_from_the_same_data(worker, monkeypatch):
    sent = sent_to(worker, monkeypatch)
    code = "kernel void k(global int *x) { x[get_global_id(0)] += 1; }"
    with timing(worker, launch_of(code, Buffer("int32", 256, Constant(5)))) as evaluator:
        evaluator.time([EIGHT] * 4)
        assert (contents(worker, sent, np.int32) == 6).all()
        assert evaluator.check(EIGHT) is None


def test_further_inputs_are_checked_too(worker):
    code = "kernel void k(global int *y, int mode) { y[get_global_id(0)] = 1 + mode * get_local_size(0); }"
    launch = launch_of(code, Buffer("int32", 256), int_arg(0), baseline=(4,))
    assert check_launch(worker, launch) is None
    more = (Inputs.of(Buffer("int32", 256), int_arg(1)),)
    assert check_launch(worker, replace(launch, more_inputs=more)).kind == "wrong"


def test_a_sub_buffer_is_checked_through_its_parent(worker):
    inputs = Inputs((MemoryArg(0), MemoryArg(0, (4096, 1024))), (Buffer("float32", 2048),))
    for expression, passes in (("y[i] = x[i]", True), ("y[i] = other", False)):
        launch = replace(launch_of(writing(expression), baseline=(4,)), inputs=inputs)
        assert (check_launch(worker, launch) is None) == passes


def test_a_size_that_the_driver_refuses_is_a_value_and_measuring_goes_on(worker):
    refusal = Failure("refused", "the driver answered INVALID_WORK_GROUP_SIZE")
    with timing(worker, launch_of(SCALE)) as evaluator:
        first, refused, second, again = evaluator.time([EIGHT, Config((7,))] * 2)
        assert refused == again == evaluator.check(Config((7,))) == refusal
        assert min(first, second) > 0
        assert evaluator.check(EIGHT) is None


def test_non_uniform_groups_need_both_the_device_and_the_option(worker):
    assert setup_of(worker, launch_of(SCALE)).grid.limits.edges == "divide"
    for option in worker.device.non_uniform_options:
        with timing(worker, launch_of(SCALE, options=option)) as evaluator:
            assert evaluator.setup.grid.limits.edges == "non-uniform"
            assert evaluator.check(Config((7,))) is None


def test_local_memory_limits_the_group(worker):
    code = "kernel void k(global int *y, local int *t) { t[get_local_id(0)] = 7; y[get_global_id(0)] = 7; }"
    per_item = LocalArg(bytes_per_item=worker.device.local_memory_bytes // 40)
    setup = setup_of(worker, launch_of(code, Buffer("int32", 256), per_item, baseline=(4,)))
    assert 32 <= setup.grid.limits.max_items <= 40
    too_much = LocalArg(worker.device.local_memory_bytes + 1)
    with pytest.raises(TunerError, match="the local memory is too large"):
        setup_of(worker, launch_of(code, Buffer("int32", 256), too_much, check_signature=True))


def test_each_kernel_keeps_its_own_arguments_while_others_come_and_go(worker, monkeypatch):
    sent = sent_to(worker, monkeypatch)
    monkeypatch.setattr("tuner.measure.kernels.KEPT_LATEST", 1)
    monkeypatch.setattr("tuner.measure.kernels.KEPT_FASTEST", 0)
    code = "kernel void k(global int *y) { y[get_global_id(0)] = SIDE; }"
    launch = launch_of(code, Buffer("int32", 256), baseline=(4,), local_macros=("SIDE",))
    with timing(worker, launch) as evaluator:
        assert not evaluator.setup.grid.default_allowed
        for sides in ([2, 4, 8], [2], [4], [8, 2]):
            assert min(evaluator.time([Config((side,)) for side in sides])) > 0
            assert (contents(worker, sent, np.int32) == sides[-1]).all()


def test_a_wrong_count_of_arguments_and_one_that_the_driver_refuses_are_named(worker):
    with pytest.raises(TunerError, match="takes 2 arguments, but 1 are given"):
        setup_of(worker, launch_of(SCALE, Buffer("float32", 256)))
    with pytest.raises(TunerError, match=r"argument 2 does not suit the kernel \(INVALID_ARG_SIZE"):
        setup_of(worker, launch_of(SCALE, Buffer("float32", 256), int_arg(1)))


def test_a_ragged_baseline_is_tried_unless_it_was_typed_by_hand(worker, monkeypatch):
    if not worker.device.non_uniform_options:
        pytest.skip("needs non-uniform groups")
    launch = launch_of(SCALE, baseline=(7,), options=worker.device.non_uniform_options[0])
    # Like a binary that is loaded with no options, it now gives no sign that it allows this.
    monkeypatch.setattr(
        worker.supervisor.live_context(), "device", replace(worker.device, non_uniform_options=())
    )
    assert setup_of(worker, launch).unverifiable is None
    with pytest.raises(TunerError, match="7 is illegal: it does not divide"):
        setup_of(worker, replace(launch, check_signature=True))


def test_a_baseline_that_the_driver_refuses_is_explained_by_the_limits(worker):
    side = 2 * worker.device.max_work_group_size
    with pytest.raises(TunerError, match=r"illegal: the kernel allows \d+ items.*answered INVALID_WORK"):
        setup_of(worker, launch_of(SCALE, size=(side,), baseline=(side,)))


def test_a_question_is_answered_in_a_zeroed_buffer(worker):
    code = "kernel void ask(global uchar *out) { out[1] = N; }"
    assert worker.query(code, "-DN=7", 3) == bytes([0, 7, 0])
    with pytest.raises(TunerError, match="build failed"):
        worker.query(code, "", 3)
