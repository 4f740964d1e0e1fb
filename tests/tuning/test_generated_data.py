"""Checks run on data that is made to show differences, as well as on the user's."""

from dataclasses import replace

import numpy as np
import pytest

import tuner
from tests.own_kernels import launch_of
from tuner.model.arguments import Buffer, Constant
from tuner.model.config import Config
from tuner.model.tolerance import Tolerance
from tuner.search import Effort
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.safety import SizeSafety

ITEMS = 256


def blank(dtype="int32"):
    return Buffer("uint8", ITEMS * np.dtype(dtype).itemsize, bytes(ITEMS * np.dtype(dtype).itemsize))


def kernel(body, x="int", y="int"):
    return f"kernel void k(global const {x} *x, global {y} *y) {{ const int i = get_global_id(0); {body} }}"


def check(worker, launch, lws):
    with worker.evaluator(SizeSafety.on(worker, launch).task()) as evaluator:
        assert evaluator.setup.unverifiable is None
        return evaluator.check(Config(lws))


@pytest.mark.parametrize(("type_name", "dtype"), [("uchar", "uint8"), ("int", "int32"), ("float", "float32")])
def test_a_black_frame_hides_no_difference(worker, type_name, dtype):
    code = kernel("y[i] = x[i] * get_local_size(0);", type_name, "float")
    failure = check(worker, launch_of(code, blank(dtype), blank("float32"), baseline=(4,)), (8,))
    assert failure.kind == "wrong" and "on generated data" in failure.reason


def test_a_fluid_at_rest_is_tuned(worker):
    code = kernel("if (x[i] > 0) y[i] += x[i];", "float", "float")
    launch = launch_of(code, blank(), blank(), any_size=False)
    tuned = tune_launch(worker, Job(launch, Effort("rapid")))
    assert tuned.entry.kept != "unverifiable" and len(tuned.log.trials) > 3


def test_a_kernel_that_reads_its_neighbours_output_is_caught_on_sparse_data(cpu, worker):
    code = (
        "kernel void k(global int *y) { int x = get_global_id(0), row = get_global_id(1), i = row * 64 + x;"
    )
    code += "if (row && x < 63) y[i] += y[i - 63]; }"
    sparse = np.zeros(64 * 64, np.int32)
    sparse[-65] = sparse[-127] = 1
    launch = launch_of(code, Buffer("int32", sparse.size, sparse.tobytes()), size=(64, 64), baseline=(64, 64))
    assert check(worker, launch, (1, 64)).kind == "wrong"


def test_indices_stay_as_they_were(cpu, worker):
    code = kernel("y[x[i] * 100000000L + i] += 1;")
    assert check(worker, launch_of(code, blank(), blank(), baseline=(4,)), (8,)) is None


def test_data_that_guards_an_access_stays_once_varying_it_has_done_harm(cpu, worker):
    code = kernel("y[i] += 1; if (x[i]) y[i + 256] = 1;")
    assert check(worker, launch_of(code, blank(), blank(), baseline=(4,)), (8,)) is None


@pytest.mark.parametrize(("stored", "is_wrong"), [("3", False), ("4", True)])
def test_only_padding_goes_uncompared(worker, stored, is_wrong):
    """The built kernel differs from the one that is read, as a compiler may fill padding as it likes."""
    code = kernel("y[i] = x[i];", "float", f"float{stored}")
    launch = launch_of(code, blank(), Buffer("float32", 4 * ITEMS, Constant(0)), baseline=(4,))
    request = SizeSafety.on(worker, launch).task()
    filling = kernel("y[i] = (float4)((float3)x[i], get_local_size(0));", "float", "float4")
    with worker.evaluator(replace(request, launch=replace(launch, code=filling))) as evaluator:
        assert bool(evaluator.check(Config((8,)))) == is_wrong


def test_an_answer_need_not_know_the_padding(found):
    code, x = kernel("y[i] = x[i];", "float", "float3"), np.arange(ITEMS, dtype=np.float32)
    answer = {1: np.stack([x, x, x, x + 7], axis=1)}
    keywords = {"answer": answer, "local_sizes": [1, 64], "device": found.handle}
    trials = tuner.tune(code, "k", ITEMS, [x, np.zeros((ITEMS, 4), np.float32)], **keywords).trials
    assert len(trials) == 2 and trials.failure.isna().all()


@pytest.mark.parametrize("any_size", [False, True])
def test_a_list_that_an_atomic_appends_to_needs_vouching(worker, any_size):
    one_fault = Buffer("int32", ITEMS, np.eye(1, ITEMS, 5, np.int32).tobytes())
    code = kernel("if (x[i]) y[1 + atomic_inc(y)] = i;")
    launch = launch_of(code, one_fault, blank(), baseline=(64,), any_size=any_size, rewrite=True)
    tuned = tune_launch(worker, Job(launch, Effort("rapid")))
    assert (len(tuned.log.trials) > 1, bool(tuned.log.rewrites)) == (any_size, any_size)
    assert any_size or "the value that atomic_inc returns" in tuned.entry.notes[0]


@pytest.mark.parametrize(("other", "passes"), [("y[i] = x[i] * 1.00002f", True), ("return", False)])
def test_a_tolerance_holds_where_the_output_is_nearly_there_and_skipped_work_still_shows(
    worker, other, passes
):
    code = kernel(f"if (get_local_size(0) == 4) y[i] = x[i] * 1.00001f; else {other};", "float", "float")
    ones = Buffer("float32", ITEMS, Constant(1))
    launch = launch_of(code, ones, ones, baseline=(4,), tolerance=Tolerance(1e-3))
    assert (check(worker, launch, (8,)) is None) == passes
