"""Rewrites that regroup a kernel, and that serve other shapes than the one that was tuned."""

import re
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import tuner
from tests.own_kernels import int_arg, launch_of
from tuner.clsource.rewriting import Layout
from tuner.clsource.rewriting.transforms import FixShape, Remap, combine
from tuner.model.arguments import Buffer
from tuner.model.config import Config
from tuner.model.hazards import Hazard, Operation
from tuner.search import Effort
from tuner.search.outcome import Comparison
from tuner.tuning.coalescing import Direction, lines_by_direction
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.retiming import Retimer
from tuner.tuning.rewriting import prepare
from tuner.tuning.rounding import RoundingProbe
from tuner.tuning.safety import SizeSafety
from tuner.tuning.shape_ranges import OtherShape, sample_of_shapes

# Groups of one item are many times slower than any others.
GENERATED = """kernel void k(global const int *x, global int *y, int n) {
    const int place = get_group_id(0) + get_local_id(0);
    y[place] = x[place] * 3 + n;
}"""
N = 1 << 18


def generated(code=GENERATED, dtype="int32", **fields):
    own = {"size": (N,), "baseline": (1,), "any_size": False, "rewrite": True}
    return launch_of(code, Buffer(dtype, N), Buffer(dtype, N), int_arg(5), **own | fields)


def tune(worker, launch, **job):
    return tune_launch(worker, Job(launch, Effort("rapid"), **job)).entry


def test_a_generated_kernel_is_regrouped_with_no_vouching_and_serves_other_shapes(
    found, queue, tmp_path, lwstune
):
    x, path = np.arange(2 * N, dtype=np.int32), tmp_path / "t.json"
    keywords = {"local": 1, "device": found.handle, "mode": "rapid", "table": path, "rewrite": True}
    entry = tuner.tune(GENERATED, "k", N, [x, 0 * x, 5], **keywords).entry
    assert (entry.verdict, entry.safety, entry.lws) == ("dependent", "neither", (1,))
    assert {each.group for each in entry.rewrites} == {(1,)} and entry.speedup > 1.5
    wrapped = tuner.wrap(cl.Program(queue.context, GENERATED).build().k, path)

    def output(kernel, size, lws, n, *further, offset=None):
        a, b = (cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for _ in range(2))
        kernel(queue, (size,), lws, a, b, np.int32(n), *further, global_offset=offset)
        cl.enqueue_copy(queue, values := np.empty_like(x), b)
        return values.tobytes()

    for size, n, offset in [(N, 5, None), (N, 6, None), (100_003, 7, None), (2 * N, 5, None), (N, 5, (9,))]:
        assert output(wrapped, size, (1,), n, offset=offset) == output(
            wrapped.kernel, size, (1,), n, offset=offset
        )
    assert wrapped.rewritten == 5
    output(wrapped, N, (2,), 5), output(wrapped, N, None, 5)
    assert wrapped.rewritten == 5

    # The exported source, launched as its comments say.
    source = lwstune("export", path, "--format", "source").stdout
    grid = eval(
        re.search(r"Launch there: global size {(.*)},", source)[1].replace("/", "//"), {"g": [100_003]}
    )
    lws = entry.rewrites[-1].lws
    exported = cl.Program(queue.context, source).build(f"-DLWSTUNE_KERNEL={len(entry.rewrites)}").k
    extents = np.array([100_003, 1, 1, 1], np.uint32)
    assert output(exported, grid + -grid % lws[0], lws, 7, extents) == output(
        wrapped.kernel, 100_003, (1,), 7
    )


def test_a_launch_that_gave_no_size_is_not_regrouped(worker):
    code = GENERATED.replace("get_group_id(0) +", "get_global_id(0) + 0 *")
    entry = tune(worker, generated(code, baseline=None))
    assert not entry.rewrites and "the driver might give" in entry.notes[-1]


def test_a_kernel_is_not_regrouped_where_its_size_could_move_its_bits(worker, monkeypatch):
    def first_moved(self, hazards, change, options):
        return Hazard(Operation.RELAXED, "float") if change.name == "SIZE" else None

    monkeypatch.setattr(RoundingProbe, "first_moved", first_moved)
    entry = tune(worker, generated(GENERATED.replace("int *", "float *"), "float32"))
    assert not any(each.group for each in entry.rewrites) and entry.speedup_with_tolerance


def test_a_range_ends_before_a_shape_where_the_original_is_faster(worker, monkeypatch):
    def baseline_gain(self, launch, tuned, *, checks):
        speedup = 2 if launch.global_size[0] < N // 4 else 0.5
        return Comparison(1, speedup, 5, (speedup, speedup))

    monkeypatch.setattr(Retimer, "baseline_gain", baseline_gain)
    family = tuple(OtherShape((N // part,), (1,), 1e6) for part in (2, 3, 8))
    assert tune(worker, generated(), family=family).rewrites[-1].shapes == ((N // 3,), (2 * N,))


def test_a_sample_of_shapes_follows_their_time():
    shapes = [OtherShape((side,), None, 1000 if side > 90 else 1) for side in range(100, 0, -1)]
    assert [each.global_size for each in sample_of_shapes(shapes)] == [(91,), (94,), (97,), (100,)]


def test_the_access_pattern_tells_which_id_should_lead():
    code = """kernel void k(global const int *x, global int *y, int n) {
        y[(get_local_id(0) * 8 + get_local_id(1)) * 4096 + get_group_id(0) * 64 + get_group_id(1)] = n; }"""
    launch = generated(code, size=(4 * 64, 8 * 64), baseline=(4, 8))
    lines = lines_by_direction(launch, None, regroups=True)
    assert min(lines, key=lines.get) == Direction(1, is_across_groups=True) and len(lines) == 4
    transposing = """kernel void k(global int *x, global int *y, int n) {
        y[get_global_id(0) * 512 + get_global_id(1)] = n; }"""
    lines = lines_by_direction(replace(launch, code=transposing), None, regroups=False)
    assert min(lines, key=lines.get) == Direction(1)


@pytest.mark.parametrize(
    "body",
    [
        "if (item == 0) y[group] = 0; atomic_add(y + group, x[3 * group + item]);",
        "if (item == 0) y[4 * group] = x[group]; y[4 * group + 1 + item] = y[4 * group] + item;",
    ],
)
def test_work_items_that_pass_values_with_no_barrier_are_not_regrouped(worker, body):
    code = f"""kernel void k(global const int *x, global int *y, int n) {{
        const int group = get_group_id(0), item = get_local_id(0); {body} }}"""
    entry = tune(worker, generated(code, size=(3 << 15,), baseline=(3,)))
    assert not any(each.group for each in entry.rewrites)


@pytest.mark.parametrize("made", ["get_global_id(1)", "(i % 4)"])
def test_a_rewrite_tells_the_compiler_no_id_that_becomes_a_float(worker, made):
    code = f"""kernel void k(global const float *x, global float *y, int n) {{
        const int i = get_global_id(0); y[i] = ((float){made} + 0.3f) * 0.37f + x[i]; }}"""
    safety = SizeSafety.on(worker, launch := generated(code, "float32", size=(4096, 1), baseline=(1, 1)))
    task, _ = prepare(safety, safety.task(), launch.at((1, 1)))
    with worker.evaluator(task) as evaluator:
        assert evaluator.check(Config((1, 1), transforms=combine(Remap(Layout(items=4)), FixShape()))) is None


def test_a_vouched_kernel_for_which_the_drivers_size_won_is_not_regrouped(worker):
    safety = SizeSafety.on(worker, launch := generated(any_size=True))
    assert not prepare(safety, safety.task(), launch.at(None))[1].any_size
