"""The owner's answer, or function, in place of the baseline's outputs."""

from dataclasses import replace

import numpy as np
import pytest

from tests.measure.helpers import EIGHT, check, check_launch, timing, v, variants_of, writing
from tests.own_kernels import launch_of
from tuner.model.arguments import Buffer, Constant, Image, Inputs, LocalArg, MemoryArg
from tuner.model.config import Config
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

ONES = np.ones(256, np.float32).tobytes()
ZEROS = Buffer("float32", 256, Constant(0))
PARTIAL_SUMS = """kernel void k(global const int *x, global int *sums, local int *tile) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int n = 0; !get_local_id(0) && n < min((int)get_local_size(0), 8); n++)
        sums[get_group_id(0)] += tile[n];
}"""


def summing(worker, judge, **fields):
    """Right in groups of up to 8."""
    buffers = Buffer("int32", 256, Constant(3)), Buffer("int32", 256, Constant(0))
    launch = launch_of(PARTIAL_SUMS, *buffers, LocalArg(0, 4), baseline=(4,), has_check=bool(judge))
    return timing(worker, launch, check=judge, **fields)


def judged(worker, judge):
    with summing(worker, judge) as evaluator:
        return evaluator.check(EIGHT)


def adds_up(outputs):
    return np.frombuffer(outputs[1], np.int32).sum() == 3 * 256


@pytest.mark.parametrize(("other", "passes"), [("0.992f", True), ("1.016f", False)])
def test_the_answer_is_the_reference_and_not_the_baseline(worker, other, passes):
    code = writing(f"y[i] = other ? {other} : 1.008f")
    assert (check(worker, code, answer={1: ONES}, tolerance=Tolerance(0.01)) is None) == passes


def test_a_baseline_that_is_off_the_answer_is_told_where_and_by_how_much(worker):
    with pytest.raises(TunerError) as raised:
        check(worker, writing("y[i] = i == 7 ? 1.25f : i == 200 ? 1.5f : 1"), answer={1: ONES})
    assert str(raised.value) == (
        "the baseline (4) is wrong: the output in argument 2 differs from the answer in 2 of 256 values, "
        "first at index 7. The worst is at index 200: 1.5 where the answer is 1.0 (off by 0.5, or 0.5 of it)"
    )


@pytest.mark.parametrize(
    ("dtype", "element", "wrong", "words"),
    [
        ("float32", "float", "NAN", "nan where"),
        ("uint64", "ulong", "0", "0 where the answer is 1 (off by 1)"),
    ],
)
def test_so_is_another_size(worker, dtype, element, wrong, words):
    code, buffer = writing(f"y[i] = other && i == 9 ? {wrong} : 1", element), Buffer(dtype, 256)
    failure = check(worker, code, buffer, buffer, answer={1: np.ones(256, dtype).tobytes()})
    assert (failure.kind, f"index 9: {words}" in failure.reason) == ("wrong", True)


def test_an_answer_that_the_baseline_never_writes_fails_it(worker):
    with pytest.raises(TunerError, match="argument 1 differs from the answer in 256 of 256"):
        check(worker, writing("y[i] = 1"), ZEROS, ZEROS, answer={0: ONES, 1: ONES})


@pytest.mark.parametrize(
    ("answer", "words"),
    [({1: b"abc"}, "has 3 bytes, not 1,024"), ({2: ONES}, "argument 3, which is no buffer")],
)
def test_an_answer_must_fit_its_argument(worker, answer, words):
    with pytest.raises(TunerError, match=words):
        check(worker, writing("y[i] = 1"), answer=answer)


def test_scratch_memory_may_differ_and_is_restored_but_its_guard_holds(worker):
    code = """kernel void k(global float *scratch, global float *y) {
        const int i = get_global_id(0);
        y[i] = 1 + scratch[i];
        if (V) scratch[i + (V == 2) * 256] = 5;
    }"""
    launch = variants_of(code, 3, ZEROS, ZEROS, baseline=(4,))
    assert check_launch(worker, launch, Config((4,), v(1))).kind == "wrong"
    assert check_launch(worker, replace(launch, answer={1: ONES}), Config((4,), v(1))).reason == (
        "the output in argument 1 differs from the baseline's; if it may, mark it as `scratch`"
    )
    with timing(worker, replace(launch, answer={1: ONES}, scratch=frozenset([0]))) as evaluator:
        assert evaluator.check(Config((4,), v(1))) is None
        assert evaluator.check(Config((4,), v(2))).reason == "it writes past the end of argument 1"
        assert evaluator.check(Config((8,), v(0))) is None


def test_an_input_known_to_be_read_only_is_still_compared(worker):
    code = writing("y[i] = 1; if (other) ((global float *)x)[i] = 5")
    with timing(
        worker, launch_of(code, baseline=(4,), answer={1: ONES}), read_only=frozenset([0])
    ) as evaluator:
        assert evaluator.check(EIGHT).reason == "the output in argument 1 differs"


def test_an_output_that_starts_as_the_answer_may_not_be_skipped_and_its_upload_is_untouched(worker):
    start = np.full(256, 1.000001, np.float32).tobytes()
    code, buffers = writing("if (!other) y[i] = 1.000001f"), (ZEROS, Buffer("float32", 256, start))
    assert check(worker, code, *buffers, answer={1: ONES}).kind == "wrong"
    assert (
        check(worker, writing("y[i] = x[i]"), *buffers[::-1], answer={1: start}, tolerance=Tolerance(0, 0))
        is None
    )


def test_a_sub_buffer_and_an_image_take_an_answer(worker):
    inputs = Inputs((MemoryArg(0), MemoryArg(0, (4096, 1024))), (Buffer("float32", 2048),))
    launch = replace(launch_of(writing("y[i] = 1 + other"), baseline=(4,), answer={1: ONES}), inputs=inputs)
    assert "argument 2 differs from the answer" in check_launch(worker, launch).reason
    code = """kernel void k(write_only image2d_t y) {
        write_imagef(y, (int2)(get_global_id(0), 0), (float4)(get_local_size(0) / 4));
    }"""
    rgba_floats = Image((64, 1), 0x10B5, 0x10DE)
    assert (
        "2.0 where the answer is 1.0" in check(worker, code, rgba_floats, size=(64,), answer={0: ONES}).reason
    )


def test_the_owners_function_judges_outputs_whose_layout_follows_the_size(worker):
    assert judged(worker, None).kind == "wrong"
    with summing(worker, adds_up) as evaluator:
        assert evaluator.check(EIGHT) is None
        assert evaluator.check(Config((16,))) == Failure("wrong", "the check rejects its outputs")


def test_the_function_gets_what_may_be_written_and_not_the_same_twice(worker, monkeypatch):
    monkeypatch.setattr("tuner.measure.checks.READ_BACK_SECONDS", 600)
    seen = []
    with summing(worker, lambda outputs: not seen.append(outputs), read_only=frozenset([0])) as evaluator:
        counts = [evaluator.spent.check_launches]
        for seconds in (600, 0):
            monkeypatch.setattr("tuner.measure.checks.READ_BACK_SECONDS", seconds)
            evaluator.check(EIGHT)
            counts.append(evaluator.spent.check_launches)
    assert np.diff(counts).tolist() == [40, 2]
    assert [{place: len(data) for place, data in outputs.items()} for outputs in seen] == [{1: 1024}] * 3


def test_the_baseline_must_pass_the_function_and_guards_still_hold(worker):
    with pytest.raises(TunerError, match=r"baseline \(4\) is wrong: the check rejects"):
        judged(worker, lambda _: False)
    failure = check(worker, writing("y[i] = 1"), size=(252,), pad=True, check=lambda _: True)
    assert failure.reason == "it writes past the end of argument 2"


def test_an_exception_in_the_function_reaches_its_owner_and_the_worker_goes_on(worker):
    verdicts = [True]
    with pytest.raises(IndexError, match="pop from empty list"):
        judged(worker, lambda _: verdicts.pop())
    assert judged(worker, adds_up) is None


def test_an_answer_for_an_input_alone_is_refused(worker):
    buffers = Buffer("float32", 256, Constant(1)), ZEROS
    with pytest.raises(TunerError, match="covers nothing that the kernel writes; give one for argument 2"):
        check(worker, writing("y[i] = x[i] + other"), *buffers, answer={0: ONES})
