"""Outputs that hold the baseline's results before it has run."""

import numpy as np
import pytest

from tests.measure.helpers import EIGHT, setup_of, timing, writing
from tests.own_kernels import CRASH, HANG, launch_of
from tuner.model.arguments import Buffer, Constant, Image
from tuner.model.config import Config
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES
from tuner.model.trial import Failure

SIXTEEN = Config((16,))
SKIPS = "get_local_size(0) == 16 && i == 77"
X = np.random.default_rng(0).random(256, np.float32)


def given(array):
    return Buffer(array.dtype.name, array.size, array.tobytes())


def assert_a_skipped_write_is_caught(worker, code, *args, argument):
    with timing(worker, launch_of(code, *args, baseline=(4,))) as evaluator:
        assert evaluator.setup.unverifiable is None
        assert evaluator.time([EIGHT])[0] > 0
        assert evaluator.check(EIGHT) is None
        assert evaluator.check(SIXTEEN) == Failure("wrong", f"the output in argument {argument} differs")


@pytest.mark.parametrize(
    ("element", "answer"),
    [
        ("float", X),
        ("float", -X),
        ("float", np.zeros(256, np.float32)),
        ("int", np.full(256, -1, np.int32)),
        ("int", np.arange(256, dtype=np.int32) % 2),
        ("uchar", (X * 256).astype(np.uint8)),
        ("uchar", np.full(256, 255, np.uint8)),
        ("long", np.arange(256, dtype=np.int64)),
    ],
)
def test_an_output_that_holds_the_answer_is_still_checked(worker, element, answer):
    code = writing(f"if (!({SKIPS})) y[i] = x[i]", element)
    assert_a_skipped_write_is_caught(worker, code, given(answer), given(answer), argument=2)


def test_one_of_several_outputs_may_hold_its_answer(worker):
    code = f"""kernel void k(global float *fresh, global int *cleared) {{
        const int i = get_global_id(0);
        fresh[i] = 2;
        if (!({SKIPS})) cleared[i] = 0;
    }}"""
    buffers = Buffer("float32", 256), Buffer("int32", 256, Constant(0))
    assert_a_skipped_write_is_caught(worker, code, *buffers, argument=2)


def test_indices_that_share_a_buffer_with_the_answer_are_left_as_they_are(worker):
    records = np.zeros(256, [("index", np.int32), ("value", np.float32)])
    records["index"] = np.random.default_rng(0).permutation(256)
    records["value"] = X[records["index"]]
    code = f"""kernel void k(global const float *x, global int *records) {{
        const int i = get_global_id(0);
        if (!({SKIPS})) records[2 * i + 1] = as_int(x[records[2 * i]]);
    }}"""
    link = worker.supervisor.live_context().link
    assert_a_skipped_write_is_caught(worker, code, given(X), given(records.view(np.int32)), argument=2)
    assert worker.link is link


def test_an_image_may_hold_the_answer(worker):
    code = f"""kernel void k(write_only image2d_t y) {{
        const int i = get_global_id(0);
        if (!({SKIPS})) write_imagef(y, (int2)(i, 0), (float4)(3));
    }}"""
    image = Image((256, 2), CHANNEL_ORDERS["rgba"][0], CHANNEL_TYPES["float32", False], Constant(3))
    assert_a_skipped_write_is_caught(worker, code, image, argument=1)


@pytest.mark.parametrize("element", ["uchar", "ushort", "int", "long"])
def test_an_index_buffer_is_never_sent_out_of_bounds(cpu, worker, element):
    dtype = {"uchar": np.uint8, "ushort": np.uint16, "int": np.int32, "long": np.int64}[element]
    indices = np.random.default_rng(0).integers(0, 200, 256).astype(dtype)
    code = f"""kernel void k(global float *x, global float *y, global {element} *at) {{
        const int i = get_global_id(0);
        if (at[i] < 0 || at[i] >= 200) {{ {CRASH} }}
        if (!({SKIPS})) y[i] = x[at[i]];
    }}"""
    link = worker.supervisor.live_context().link
    assert_a_skipped_write_is_caught(worker, code, given(X), given(X[indices]), given(indices), argument=2)
    assert worker.link is link


@pytest.mark.parametrize("how", [CRASH, HANG])
def test_an_input_that_bears_no_change_costs_a_worker_and_nothing_else(cpu, worker, how):
    code = f"""kernel void k(global float *x, global float *y, global int *magic) {{
        if (*magic != 12345) {{ {how} }}
        y[get_global_id(0)] = 1;
    }}"""
    buffers = Buffer("float32", 256), Buffer("float32", 256, Constant(1)), Buffer("int32", 1, Constant(12345))
    launch, link = launch_of(code, *buffers), worker.supervisor.live_context().link
    with timing(worker, launch, read_only=frozenset({2})):
        assert worker.link is link
    with timing(worker, launch) as evaluator:
        assert worker.link is not link
        assert evaluator.setup.unverifiable is None
        assert evaluator.check(EIGHT) is None


@pytest.mark.parametrize("expression", ["", "y[i] = fmax(y[i], 0)", "if (x[i] > 5) y[i] = 1"])
def test_a_run_that_truly_changes_nothing_says_so_by_a_code(worker, expression):
    setup = setup_of(worker, launch_of(writing(expression), given(X), given(X)))
    assert setup.unverifiable.code == "unchanged"


def test_a_baseline_that_overruns_says_so_by_a_code(worker):
    assert setup_of(worker, launch_of(writing("y[i + 1] = 1"))).unverifiable.code == "overrun"
