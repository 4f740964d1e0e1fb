"""Whole tunings on the real device, of kernels that must not be given another size."""

import pytest

from tests.fake_device import faking
from tests.own_kernels import SLOW_ALONE, launch_of
from tuner.model.arguments import Buffer, Constant
from tuner.search import Effort
from tuner.support.errors import TunerError
from tuner.tuning.pipeline import Job, tune_launch


def tune(worker, launch):
    return tune_launch(worker, Job(launch, Effort("rapid"))).entry


def test_a_better_size_is_stored_with_its_evidence(worker):
    entry = tune(worker, launch_of(SLOW_ALONE, size=(4096,), baseline=(1,)))
    assert entry.lws != (1,) == entry.baseline_lws
    assert 1 < entry.interval[0] <= entry.speedup <= entry.interval[1]
    assert entry.launches > entry.samples > 1
    assert entry.driver_version == worker.device.driver_version


def test_a_fixed_tile_keeps_its_baseline_with_an_explanation(worker):
    code = """kernel void k(global const float *x, global float *y) {
        local float tile[64];
        tile[get_local_id(0)] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        y[get_global_id(0)] = tile[63 - get_local_id(0)];
    }"""
    entry = tune(worker, launch_of(code, baseline=(64,)))
    assert entry.lws == (64,)
    assert "depends on" in " ".join(entry.notes)


def test_a_tile_keeps_the_default_and_a_blank_frame_proves_nothing(worker):
    tile = """kernel void k(global const float *x, global float *y) {
        local float tile[8];
        tile[get_local_id(0) % 8] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        y[get_global_id(0)] = x[get_global_id(0)] + tile[get_local_id(0) % 8];
    }"""
    assert tune(worker, launch_of(tile, any_size=False)).lws is None
    code = SLOW_ALONE.replace("2 * x[i]", "x[i] - x[i - get_local_id(0)] + 1")
    blank, output = Buffer("float32", 4096, bytes(4 * 4096)), Buffer("float32", 4096)
    entry = tune(worker, launch_of(code, blank, output, size=(4096,), baseline=(1,), any_size=False))
    assert (entry.lws, entry.kept) == ((1,), "unproved")


def test_one_partial_sum_per_group_keeps_its_baseline(worker):
    code = """kernel void k(global const int *x, global int *sums) {
        atomic_add(sums + get_group_id(0), x[get_global_id(0)]);
    }"""
    entry = tune(
        worker, launch_of(code, Buffer("int32", 256), Buffer("int32", 256, Constant(0)), baseline=(1,))
    )
    assert (entry.lws, entry.speedup) == ((1,), 1)
    assert "depends on" in " ".join(entry.notes)


def test_a_wrong_claim_of_guarded_edges_stores_no_padded_size(worker):
    entry = tune(worker, launch_of(SLOW_ALONE, size=(1009 * 2,), baseline=(1,), pad=True))
    assert entry.enqueued_size == (1009 * 2,)


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ("", "changes no buffer, so it proves nothing"),
        ("y[get_global_id(0) + 1] = 1;", "past the end of y"),
    ],
)
def test_a_run_that_proves_nothing_says_so(worker, body, note):
    entry = tune(worker, launch_of(f"kernel void k(global float *x, global float *y) {{ {body} }}"))
    assert entry.lws is None
    assert note in entry.notes[0]


def test_a_baseline_that_disagrees_with_itself_stays(fake):
    # No real driver races dependably.
    entry = tune(fake, launch_of(faking(SLOW_ALONE, wrong="run == 9"), baseline=(1,)))
    assert entry.lws == (1,)
    assert "disagrees with itself from run to run (the output in y differs)" in entry.notes[0]


def test_a_kernel_that_remembers_earlier_runs_disagrees_with_itself(worker):
    if "-cl-std=CL2.0" not in worker.device.non_uniform_options:
        pytest.skip("needs OpenCL C 2.0, for a variable at program scope")
    code = "global int runs; kernel void k(global int *y) { if (get_global_id(0) == 0) *y = ++runs; }"
    entry = tune(worker, launch_of(code, Buffer("int32", 1, Constant(0)), options="-cl-std=CL2.0"))
    assert entry.lws is None
    assert "disagrees with itself" in entry.notes[0]


def test_a_required_size_is_honoured_without_a_search(worker):
    launch = launch_of("__attribute__((reqd_work_group_size(16, 1, 1)))" + SLOW_ALONE)
    tuned = tune_launch(worker, Job(launch, Effort()))
    assert tuned.entry.lws == (16,)
    assert [trial.config.lws for trial in tuned.log.trials] == [(16,)]


def test_an_illegal_baseline_is_refused_with_the_reason(worker):
    with pytest.raises(TunerError, match="7 is illegal: it does not divide the global size 256"):
        tune(worker, launch_of(SLOW_ALONE, baseline=(7,)))
