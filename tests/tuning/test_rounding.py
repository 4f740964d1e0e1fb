"""With no tolerance, whatever may be chosen gives the same bytes, also on data that tuning never saw."""

import os
import random
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import tuner
from tests.fake_device import faking
from tests.own_kernels import SCALE, int_arg, launch_of, write_launch
from tuner.measure.evaluator import DeviceEvaluator
from tuner.model.arguments import Buffer
from tuner.model.config import MacroValues
from tuner.model.grid_formula import extents_argument
from tuner.model.hazards import Hazard, Operation
from tuner.model.tolerance import Tolerance
from tuner.search import Effort
from tuner.tuning import rounding
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.rewriting import stored_form
from tuner.tuning.rounding import Change, RoundingProbe
from tuner.tuning.safety import SizeSafety, driver_macros

ITEMS, ROUNDS = 192, 70
TERMS = ("a[i * n + k]", "a[k * 192 + i] * b[k]", "a[i * n + k] * b[k] - b[i] * f", "b[k] / (2 + fabs(a[k]))")
VALUES = (
    "float v = 0; for (int k = 0; k < n; k++) v += TERM;",
    "float v = b[i]; for (int k = 0; k < n; k++) { float t = TERM; v = v + t; }",
    "y[i] = 0; for (int k = 0; k < n; k++) y[i] += TERM; float v = y[i];",
    "y[i] = b[i] * f; for (int k = 0; k < n; k++) y[i] += TERM; float v = y[i];",
    "float v = a[i] * b[i] - a[i + 1] * f;",
    "float v = b[i] < 3 ? b[i] : native_divide(a[i], b[i]);",
    "float v = b[i] < 3 ? b[i] : rsqrt(b[i]) + exp(-b[i]);",
    "float v = a[i] * b[i]; if (n > 2) v += native_sin((float)n);",
    "float v = (n == 70 ? 0.3f : 0.7f) * 1.7f + a[i];",
    "float v = (int)(a[i] / 4) * 8.0f;",
    "float v = step(f, b[i] < -3 ? a[i] * INFINITY * 0 : a[i]);",
)
ENDINGS = ("y[i] = v;", "y[i] = rint(64 * v);", "y[i] = v > 3 ? v : 0;")
OPTIONS = ("", "", "", "-cl-fast-relaxed-math")
SEEDS = int(os.environ.get("LWSTUNE_TEST_SEEDS", len(VALUES)))


def generated_kernel(seed):
    chooser = random.Random(seed)
    value = VALUES[seed % len(VALUES)].replace("TERM", chooser.choice(TERMS))
    code = f"""kernel void k(global const float *a, global const float *b, global float *y, int n, float f) {{
        const int i = get_global_id(0);
        {value} {chooser.choice(ENDINGS)}
    }}"""
    return code, chooser.choice(OPTIONS), chooser.choice([None, (1,), (32,)])


@pytest.fixture
def rewrites_tried(monkeypatch):
    """Any of them might have won on another day, so each must be exact."""
    tried, time = {}, DeviceEvaluator.time

    def noting(evaluator, configs):
        if evaluator.task.launch.tolerance.is_exact:
            tried.update(
                {
                    each: stored_form(evaluator.task, each, 1)
                    for each in configs
                    if each.transforms and evaluator.task.kernel
                }
            )
        return time(evaluator, configs)

    monkeypatch.setattr(DeviceEvaluator, "time", noting)
    return tried


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_kernel_tuned_on_whole_numbers_gives_the_same_bytes_on_any_data_and_shape(
    found, queue, rewrites_tried, seed
):
    (code, options, lws), numbers, table = generated_kernel(seed), np.random.default_rng(seed), tuner.Table()
    whole = [numbers.integers(0, 3, count).astype(np.float32) for count in (2 * ITEMS * ROUNDS, 2 * ITEMS)]
    keywords = {"local": lws, "options": options, "mode": "rapid", "device": found.handle, "table": table}
    tuned = tuner.tune(code, "k", ITEMS, [*whole, 0 * whole[1], ROUNDS, 1.0], rewrite=True, **keywords)
    a, b = (4 * numbers.standard_normal(each.size, np.float32) for each in whole)

    def output(kernel, size, lws, *further):
        buffers = [
            cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in (a, b, 0 * b)
        ]
        kernel(queue, size, lws, *buffers, np.int32(ROUNDS), np.float32(0.3), *further)
        cl.enqueue_copy(queue, y := np.empty_like(b), buffers[-1])
        return y.tobytes()

    original = cl.Program(queue.context, code).build(options).k
    right, wrapped = output(original, (ITEMS,), lws), tuner.wrap(original, table, borrow=True)
    for size, given in [((ITEMS,), lws), ((ITEMS,), None), ((160,), lws), ((352,), lws)]:
        assert output(wrapped, size, given) == output(original, size, given), (code, wrapped.decisions[-1])
    assert wrapped.hits
    for tried in tuned.trials.lws:
        assert output(original, (ITEMS,), tried) == right, (code, tried)
    for rewrite in {config.variant: each for config, each in rewrites_tried.items()}.values():
        rewritten = cl.Program(queue.context, rewrite.code).build(rewrite.options).k
        further = [extents_argument((ITEMS,))] * bool(rewrite.formula)
        assert output(rewritten, rewrite.global_size, rewrite.lws, *further) == right, rewrite.code


SUM = """kernel void k(global const float *x, global float *y, int n) {
    float sum = 0;
    for (int k = 0; k < n; k++) sum += x[get_global_id(0) + k];
    y[get_global_id(0)] = sum;
}"""


def summing(**fields):
    buffers = Buffer("float32", 4096), Buffer("float32", 64)
    return launch_of(
        SUM, *buffers, int_arg(500), size=(64,), **{"any_size": False, "baseline": (1,)} | fields
    )


@pytest.fixture
def sizes_move_sums(monkeypatch):
    """Stands for a driver that rounds by size."""

    def first_sum(_probe, hazards, *_):
        return next((hazard for hazard in hazards if hazard.operation == Operation.SUM), None)

    monkeypatch.setattr(RoundingProbe, "first_moved", first_sum)


def test_an_exposed_kernel_keeps_its_size_and_its_source_and_is_told_why(fake, sizes_move_sums):
    tuned = tune_launch(fake, Job(summing(rewrite=True), Effort("rapid")))
    entry = tuned.entry
    assert (entry.lws, entry.rewrite, entry.kept, entry.safety) == ((1,), None, "rounding", "neither")
    assert len(tuned.log.trials) == 1 and "rtol" in entry.notes[0]


def test_what_a_tolerance_would_gain_is_said(fake, sizes_move_sums):
    launch = replace(summing(), code=faking(SUM, time_ns="3e4 if items == 1 else 1e4"))
    entry = tune_launch(fake, Job(launch, Effort("rapid"))).entry
    assert (entry.lws, entry.speedup_with_tolerance) == ((1,), pytest.approx(3, rel=0.02))
    assert f"rtol = 0.001 it would be {entry.speedup_with_tolerance:.2f}x" in entry.notes[-1]


@pytest.mark.parametrize(
    ("fields", "tolerance"),
    [
        ({}, (0, 0)),
        (
            {"tolerance": Tolerance(0, 0), "variants": {MacroValues(): (64,), MacroValues({"A": 1}): (64,)}},
            (0, 0),
        ),
        ({"tolerance": Tolerance(absolute=1e-3)}, (0, 1e-3)),
        ({"any_size": True}, (1e-5, 0)),
        ({"answer": {1: bytes(256)}}, (1e-5, 0)),
        ({"variants": {MacroValues(): (64,), MacroValues({"A": 1}): (64,)}}, (1e-5, 0)),
    ],
)
def test_only_an_owner_who_asks_for_other_arithmetic_frees_it(fake, sizes_move_sums, fields, tolerance):
    launch = summing(**fields)
    assert launch.tolerance_in_force.bounds == tolerance
    assert (SizeSafety.on(fake, launch).basis(launch.macros) == "proved") == any(tolerance)


def test_the_probe_sees_what_intels_runtime_does_to_a_sum(worker):
    is_intel = "Intel" in worker.device.platform and worker.device.kind == "cpu"
    probe = RoundingProbe(worker, driver_macros(worker))

    def moves(operation, change):
        return bool(probe.first_moved([Hazard(operation, "float")], change, ""))

    assert (moves(Operation.SUM, Change.SIZE), moves(Operation.SUM_IN_MEMORY, Change.REWRITE)) == (
        is_intel,
    ) * 2
    assert not moves(Operation.SUM_IN_MEMORY, Change.ORDERED_REWRITE)


def test_the_probe_is_run_once_for_each_driver_version(fake, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for version, is_run in [("1", True), ("1", False), ("2", True)]:
        driver = rounding.DriverMacros(replace(fake.device, driver_version=version), fake.query)
        before = fake.link.round_trips
        assert not RoundingProbe(fake, driver).first_moved([Hazard(Operation.SUM, "float")], Change.SIZE, "")
        assert (fake.link.round_trips > before) == is_run


def test_a_probe_that_does_not_build_has_not_passed(worker):
    hazard, probe = Hazard(Operation.DIVISION, "float"), RoundingProbe(worker, driver_macros(worker))
    assert probe.first_moved([hazard], Change.SIZE, "-cl-std=CL9.9") == hazard


def test_an_entry_that_rests_on_a_cpus_probe_is_bound_to_its_driver(cpu, worker):
    fused = launch_of(SCALE.replace("2 *", "1 + 3 *"), size=(4,), any_size=False)
    assert tune_launch(worker, Job(fused, Effort("rapid"))).entry.driver_bound


def test_a_launch_file_is_pointed_to_its_own_key_for_a_tolerance(lwstune, tmp_path):
    write_launch(tmp_path, SCALE)
    assert "a launch file says rtol" in lwstune("tune", "k.toml", "--rtol", "1e-4", code=1).stderr
