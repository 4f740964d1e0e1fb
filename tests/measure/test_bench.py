from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from tests.own_kernels import SCALE, int_arg, launch_of
from tuner.measure.bench import Bench
from tuner.measure.clock import Reading
from tuner.measure.rig import Rig
from tuner.model.arguments import Buffer, Constant, Inputs, LocalArg, MemoryArg
from tuner.model.launch import Variant
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Candidate, Failure
from tuner.support.errors import TunerError

EIGHT = Candidate((8,))


@pytest.fixture(scope="module")
def rig(found):
    return Rig(found.handle)


def writing(expression, element="float"):
    """A kernel in which `other` is true at any size but the baseline's."""
    return f"""kernel void k(global const {element} *x, global {element} *y) {{
        const int i = get_global_id(0), other = get_local_size(0) != 4;
        {expression};
    }}"""


def check(rig, code, *args, **fields):
    return Bench(rig, launch_of(code, *args, baseline=(4,), **fields)).check(EIGHT)


def test_a_right_size_passes_and_is_timed(rig):
    bench = Bench(rig, launch_of(SCALE))
    assert bench.setup.unverifiable is None
    assert bench.check(EIGHT) is None
    assert bench.sample(EIGHT) > 0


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
def test_floats_match_within_the_tolerance_and_nan_equals_nan(rig, expression, tolerance, passes):
    assert (check(rig, writing(expression), tolerance=tolerance) is None) == passes


@pytest.mark.parametrize(
    ("dtype", "element", "expression"),
    [("float16", "half", "vstore_half(1 + other * E, i, y)"), ("float64", "double", "y[i] = 1 + other * E")],
)
def test_halves_and_doubles_have_a_tolerance_too(rig, dtype, element, expression):
    buffers = Buffer(dtype, 256), Buffer(dtype, 256)
    code, loose = writing(expression, element), Tolerance(0.01)
    assert check(rig, code, *buffers, tolerance=loose, options="-DE=0.002f") is None
    assert check(rig, code, *buffers, tolerance=loose, options="-DE=0.02f").kind == "wrong"


def test_an_update_smaller_than_the_tolerance_may_not_be_skipped(rig):
    assert check(rig, writing("if (!other) y[i] *= 1.000003f"), *[Buffer("float32", 256)] * 2).kind == "wrong"


def test_integers_must_match_exactly(rig):
    code = writing("y[i] = 1000000000 + (other && i == 254)", "int")
    failure = check(rig, code, Buffer("int32", 256), Buffer("int32", 256))
    assert failure == Failure("wrong", "the output in argument 2 differs")


def test_a_size_that_skips_elements_is_not_hidden_by_earlier_output(rig):
    assert check(rig, writing("if (!other || i != 9) y[i] = x[i] + 1")).kind == "wrong"


def test_a_size_that_changes_an_input_is_wrong(rig):
    code = writing("y[i] = 1; if (other) ((global float *)x)[i] = 5")
    assert "argument 1" in check(rig, code).reason


@pytest.mark.parametrize("expression", ["y[i] = x[i]", "y[i] += 1"])
def test_a_write_past_the_end_is_caught(rig, expression):
    failure = check(rig, writing(expression), size=(252,), pad=True)
    assert failure == Failure("wrong", "it writes past the end of argument 2")


def test_a_size_that_fails_only_now_and_then_is_caught(rig, monkeypatch):
    bench = Bench(rig, launch_of(SCALE))
    real, runs = rig.run, iter(range(1000))

    def run(kernel, global_size, *rest):
        return real(kernel, (128,) if next(runs) % 9 == 8 else global_size, *rest)

    monkeypatch.setattr(rig, "run", run)
    monkeypatch.setattr("tuner.measure.bench.CHECK_SECONDS", 600)
    assert bench.check(EIGHT).kind == "wrong"


def test_every_sample_of_an_in_place_kernel_starts_from_the_same_data(rig):
    code = "kernel void k(global int *x) { x[get_global_id(0)] += 1; }"
    bench = Bench(rig, launch_of(code, Buffer("int32", 256, Constant(5))))
    for _ in range(4):
        bench.sample(EIGHT)
    after = np.empty(256, np.int32)
    cl.enqueue_copy(rig.queue, after, bench._workspaces[0]._memories[0].flat)
    assert (after == 6).all()
    assert bench.check(EIGHT) is None


def test_further_inputs_are_checked_too(rig):
    code = "kernel void k(global int *y, int mode) { y[get_global_id(0)] = 1 + mode * get_local_size(0); }"
    launch = launch_of(code, Buffer("int32", 256), int_arg(0), baseline=(4,))
    assert Bench(rig, launch).check(EIGHT) is None
    more = (Inputs.of(Buffer("int32", 256), int_arg(1)),)
    assert Bench(rig, replace(launch, more_inputs=more)).check(EIGHT).kind == "wrong"


def test_a_sub_buffer_is_checked_through_its_parent(rig):
    inputs = Inputs((MemoryArg(0), MemoryArg(0, (4096, 1024))), (Buffer("float32", 2048),))
    for expression, passes in (("y[i] = x[i]", True), ("y[i] = other", False)):
        launch = replace(launch_of(writing(expression), baseline=(4,)), inputs=inputs)
        assert (Bench(rig, launch).check(EIGHT) is None) == passes


def test_a_size_that_the_driver_refuses_is_a_value_and_measuring_goes_on(rig):
    bench = Bench(rig, launch_of(SCALE))
    assert bench.sample(Candidate((7,))) == Failure("refused", "the driver answered INVALID_WORK_GROUP_SIZE")
    assert bench.sample(EIGHT) > 0


@pytest.mark.parametrize(("busy_ns", "kept"), [(3000, True), (9500, False), (0, False)])
def test_a_lead_in_is_kept_only_where_it_shortens_an_empty_launch(found, monkeypatch, busy_ns, kept):
    rig = Rig(found.handle)
    lead_in, rig._lead_in = rig._spinner, None
    with monkeypatch.context() as patched:
        patched.setattr(rig, "_spin", lambda _: Reading(0, busy_ns if rig._lead_in else 10_000, 40_000))
        rig._try_lead_in(lead_in)
    assert (rig._lead_in is not None) == kept
    assert Bench(rig, launch_of(SCALE)).check(EIGHT) is None


def test_a_lost_context_is_told_from_a_refusal(rig, monkeypatch):
    bench = Bench(rig, launch_of(SCALE))
    monkeypatch.setattr(rig, "is_healthy", lambda: False)
    assert bench.sample(Candidate((7,))).kind == "crash"


def test_non_uniform_groups_need_both_the_device_and_the_option(rig):
    assert Bench(rig, launch_of(SCALE)).grids[0].limits.edges == "divide"
    for option in rig.device.non_uniform_options:
        bench = Bench(rig, launch_of(SCALE, options=option))
        assert bench.grids[0].limits.edges == "non-uniform"
        assert bench.check(Candidate((7,))) is None


def test_local_memory_limits_the_group(rig):
    code = "kernel void k(global int *y, local int *t) { t[get_local_id(0)] = 7; y[get_global_id(0)] = 7; }"
    per_item = LocalArg(bytes_per_item=rig.device.local_memory_bytes // 40)
    bench = Bench(rig, launch_of(code, Buffer("int32", 256), per_item, baseline=(4,)))
    assert 32 <= bench.grids[0].limits.max_items <= 40
    fixed = Bench(rig, launch_of(code, Buffer("int32", 256), LocalArg(64), baseline=(16,)))
    assert (fixed.grids[0].limits.max_axes, fixed.setup.default_allowed) == ((16,), False)


def test_a_variant_that_does_not_build_is_left_out(rig):
    variants = (Variant((256,), {"V": 1}), Variant((256,), {"V": 2}))
    setup = Bench(rig, launch_of(f"#if V == 2\n#error two\n#endif\n{SCALE}", variants=variants)).setup
    assert setup.grids[1] is None
    assert "-DV=2" in setup.notes[0]


def test_data_too_large_is_refused_before_it_is_made(rig):
    with pytest.raises(TunerError, match="argument 2 is too large"):
        Bench(rig, launch_of(SCALE, Buffer("float32", 1), Buffer("float32", 2**44)))
