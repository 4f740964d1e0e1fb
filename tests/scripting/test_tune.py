"""`tuner.tune`, on a real driver."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import tuner
from tests.own_kernels import SCALE, SLOW_ALONE
from tuner import TunerError
from tuner.inputs.selection import LaunchSource, Selection
from tuner.tuning.shared_worker import shared_worker

X = np.arange(256, dtype=np.float32)
# Each work item takes PER values. A PER of 1 is slow, one of 3 does not build, and a GAIN of 0.5 is quick.
CHOICES = """
kernel void k(global const float *x, global float *y, int count) {
#if PER == 3
#error three will not do
#endif
    volatile int waste = 0;
    for (int n = 0; n < (PER == 1 ? 20000 : 1) + (GAIN > 1 ? 1000 : 0); n++) waste += n;
    const int first = (get_group_id(0) * GROUP + get_local_id(0)) * PER;
    for (int i = first; i < min(first + PER, count); i++) y[i] = (TYPE)GAIN * x[i];
}
"""
SPACE = {
    "local_macros": ["GROUP"],
    "local_sizes": [4, 8],
    "macros": {"PER": range(1, 5), "GAIN": [2.0], "TYPE": ["float"]},
    "restrictions": ["PER != 2", "GROUP * PER <= 24"],
    "mode": "exhaustive",
}


def tune(source=SCALE, kernel="k", global_size=256, args=(X, 0 * X), **keywords):
    return tuner.tune(source, kernel, global_size, args, **{"mode": "rapid"} | keywords)


def tune_choices(**keywords):
    return tune(CHOICES, "k", "ceil(256 / PER / GROUP) * GROUP", [X, 0 * X, 256], **SPACE | keywords)


@pytest.fixture(scope="module")
def tuned(found, tmp_path_factory):
    path = tmp_path_factory.mktemp("tuned") / "t.json"
    return tune_choices(table=path), path


def test_the_winner_runs_through_wrap_with_the_entrys_options(tuned, queue):
    result, path = tuned
    entry = result.entry
    assert (entry.build_options, entry.lws) == ("-DPER=4 -DGAIN=2.0 -DTYPE=float -DGROUP=4", (4,))
    kernel = tuner.wrap(cl.Program(queue.context, CHOICES).build(entry.build_options).k, path)
    x, first, second = (cl_array.to_device(queue, each) for each in (X, 0 * X, 0 * X))
    kernel(queue, entry.global_size, None, x.data, first.data, np.int32(256))
    kernel.set_args(x.data, second.data, np.int32(256))
    tuner.enqueue_nd_range_kernel(queue, kernel, entry.global_size, None)
    assert (kernel.hits, list(first.get()), list(second.get())) == (2, list(2 * X), list(2 * X))


def test_the_trials_have_a_row_for_each_candidate_and_none_breaks_a_restriction(tuned):
    trials = tuned[0].trials
    assert list(trials) == ["lws", "PER", "GAIN", "TYPE", "GROUP", "time_ns", "samples", "failure", "reason"]
    ran = trials[trials.failure.isna()]
    assert sorted(zip(ran.PER, ran.lws, strict=True)) == [(1, (4,)), (1, (8,)), (4, (4,))]
    assert (ran.time_ns > 0).all()
    assert set(trials[trials.failure == "build"].PER) == {3}


def test_a_failed_build_is_one_line_and_its_log_is_kept(tuned):
    result = tuned[0]
    assert not any("\n" in reason for reason in result.trials.reason.dropna())
    assert {options.split()[0] for options in result.build_logs} == {"-DPER=3"}
    assert all("three will not do" in log for log in result.build_logs.values())


def test_the_result_shows_the_winner_and_the_baseline(tuned):
    result = tuned[0]
    title, headings, _, first, *rest = repr(result).splitlines()
    assert title.endswith(f"at local size 4 {result.entry.build_options}, global size 64")
    assert headings.split()[:6] == ["size", "PER", "GAIN", "TYPE", "GROUP", "time"]
    assert first.split()[-1] == "winner"
    assert sum(row.endswith("baseline") for row in rest) == 1
    assert result._repr_html_().count("<tr>") == 4


def test_an_entry_that_is_up_to_date_is_reused_with_its_trials(tuned):
    result, path = tuned
    again = tune_choices(table=str(path))
    assert again.entry == result.entry
    assert again.trials.equals(result.trials)
    assert again.build_logs == result.build_logs
    assert "Taken from the table" in repr(again)
    without_trials = tune_choices(table=tuner.Table.load(path))
    assert (without_trials.entry, len(without_trials.trials)) == (result.entry, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"args": [X + 1, 0 * X]},
        {"answer": {1: 2 * X}},
        {"restrictions": ["local_x > 0"]},
        {"local_sizes": [8]},
        {"source": SCALE.replace("2 *", "3 *")},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_table_in_memory_keeps_an_entry_until_the_question_changes(found, change):
    table, first_call = tuner.Table(), {"local_sizes": [4]}
    first = tune(table=table, **first_call)
    again = tune(table=table, **first_call)
    assert (again.entry is first.entry, again.trials.equals(first.trials)) == (True, True)
    changed = tune(table=table, **first_call | change)
    assert changed.entry is not first.entry
    assert [entry for _, entry in table] == [changed.entry]


def test_retune_replaces_an_entry_that_is_up_to_date(found):
    table = tuner.Table()
    first, again = (tune(table=table, local_sizes=[4], retune=retune) for retune in (False, True))
    assert again.entry is not first.entry


def test_python_and_a_launch_file_make_the_same_id_and_find_headers_alike(found, tmp_path):
    (tmp_path / "two.h").write_text("#define TWO 2")
    (tmp_path / "k.cl").write_text(
        '#include "two.h"\nkernel void k(global int *x, int n) { *x = TWO * n * A; }'
    )
    (tmp_path / "k.toml").write_text(
        '[[launch]]\nsource = "k.cl"\nkernel = "k"\nglobal = [1]\nlocal = [1]\noptions = "-DA=1 -DB"\n'
        'args = [{ dtype = "int", shape = 1 }, { dtype = "int", value = 7 }]'
    )
    (launch,) = LaunchSource(Selection(str(tmp_path / "k.toml")), print).launches(None)
    for source in (tmp_path / "k.cl", str(tmp_path / "k.cl")):
        entry = tune(source, "k", np.array([1]), [np.int32([0]), 7], local=1, options=["-DB", "-DA=1"]).entry
        assert (entry.config_id, entry.source_hash) == (launch.config_id, launch.source_hash)
        assert entry.headers == launch.headers != {}


def test_a_size_changes_only_if_proved_or_vouched_for_and_the_arrays_never(found):
    y = np.zeros(256, np.float32)
    kept = tune(SLOW_ALONE, args=[X, y], local=1)
    assert (kept.entry.lws, kept.entry.kept) == ((1,), "unproved")
    assert "any_size=True" in repr(kept)
    assert tune(SLOW_ALONE, args=[X, y], local=1, any_size=True).entry.lws != (1,)
    assert tune(SLOW_ALONE, args=[X, y], local=1, local_sizes=[1, 2]).entry.lws == (1,)
    assert tune(SLOW_ALONE, args=[X, y], local=1, restrictions=["local_x < 3"]).entry.lws == (2,)
    assert not y.any()


def test_a_macro_may_have_a_columns_name(found):
    trials = tune(macros={"samples": np.float32([0.1])}, local_sizes=[4]).trials
    assert (list(trials["-Dsamples"]), trials.samples[0] >= 1) == ([0.1], True)


def test_every_way_to_name_a_device_shares_one_worker(found):
    with shared_worker(found.handle) as worker:
        process = worker.supervisor.live_context().link.process
    for device in (found.handle, found.index, str(found.index), None):
        assert tune(local_sizes=[4], device=device).device == found.device.id
    with shared_worker(os.environ.get("LWSTUNE_DEVICE")) as worker:
        assert worker.link.process is process


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"source": "absent.cl"}, "source: cannot read absent.cl"),
        ({"source": Path()}, "source: cannot read"),
        ({"source": lambda: SCALE}, "source must be OpenCL C as text"),
        ({"source": "kernel void k(global float *x, global float *y) { oops; }"}, "(?s)build failed.*oops"),
        ({"kernel": "other"}, "no kernel 'other'; its kernels: k"),
        ({"kernel": 3}, "`kernel`"),
        ({"global_size": (0,)}, r"`global_size\[0\]`"),
        ({"global_size": (1, 1, 1, 1)}, "`global_size`"),
        ({"global_size": "256 // ROWS"}, "the global size .* unknown name ROWS"),
        ({"args": X}, "args must be a list"),
        ({"args": [X]}, r"takes 2 arguments \(x, y\), but args has 1"),
        ({"local": (4, 4)}, "local must have 1 values"),
        ({"local": 7}, "local size 7 is illegal"),
        ({"local_macros": "X"}, "`local_macros`"),
        ({"macros": {"A": 4}}, "`macros"),
        ({"macros": {"A": ["two words"]}}, "the macro A"),
        ({"macros": {"A": range(10**12)}}, "macros has more values than the limit"),
        ({"macros": {name: range(100) for name in "ABCD"}}, "100,000,000 combinations"),
        ({"restrictions": [4]}, r"`restrictions\[0\]`"),
        ({"restrictions": ["local_x < 0"]}, "the restriction 'local_x < 0' rules out"),
        ({"local_sizes": []}, "local_sizes is empty"),
        ({"answer": {5: X}}, r"answer\[5\]"),
        ({"answer": {1: X}, "scratch": [5]}, r"places of arrays in args, which are \[0, 1\]"),
        ({"scratch": [0]}, "`scratch` needs the right values"),
        ({"check": True}, "check must be a function"),
        ({"options": 3}, "`options`"),
        ({"pad": "yes"}, "`pad`"),
        ({"rtol": -1}, "`rtol`"),
        ({"atol": float("nan")}, "`atol`"),
        ({"mode": "fast"}, "mode must be one of rapid"),
        ({"budget": -1}, "`budget`"),
        ({"seed": 0.5}, "`seed`"),
        ({"device": "no such thing"}, "no device matches"),
        ({"device": 1.5}, "device must be"),
        ({"table": {}}, "table must be"),
        ({"table": "no/such/folder/t.json"}, "cannot write"),
    ],
)
def test_wrong_use_is_refused_by_the_arguments_name(found, wrong, message):
    with pytest.raises(TunerError, match=message):
        tune(**wrong)


PARTIAL_SUMS = """
kernel void k(global const float *x, global float *sums) {
    volatile int waste = 0;
    for (int n = 0; n < (get_local_size(0) == 2 ? 20000 : get_local_size(0) == 4 ? 500 : 0); n++) waste += n;
    if (get_local_id(0) == 0)
        for (int i = 0; i < min(4, (int)get_local_size(0)); i++)
            sums[get_group_id(0)] += x[get_global_id(0) + i];
}
"""


def test_a_check_admits_another_layout_and_refuses_another_sum(found):
    table, sums = tuner.Table(), np.zeros((16, 16), np.float32)
    keywords = {"args": [X, sums], "local_sizes": [2, 4, 8], "any_size": True, "table": table}

    def check(outputs):
        assert outputs[1].shape == (16, 16)
        np.testing.assert_allclose(outputs[1].sum(), outputs[0].sum())

    result = tune(PARTIAL_SUMS, check=check, **keywords)
    assert result.entry.lws == (4,)
    assert list(result.trials[result.trials.failure == "wrong"].lws) == [(8,)]
    assert tune(PARTIAL_SUMS, check=lambda _: True, **keywords).entry.lws == (8,)
    assert tune(PARTIAL_SUMS, **keywords).entry.lws == (2,)


@pytest.mark.parametrize("wrong", [{"answer": [None, 3 * X]}, {"check": lambda _: False}])
def test_a_baseline_that_is_wrong_is_an_error(found, wrong):
    with pytest.raises(TunerError, match=r"the baseline .* is wrong"):
        tune(**wrong)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_a_check_reaches_the_caller_and_spoils_no_later_call(found, error):
    def check(_):
        raise error

    with pytest.raises(error):
        tune(check=check)
    assert tune(answer={1: 2 * X}, local_sizes=[4]).entry.lws == (4,)


def test_an_output_without_an_answer_must_match_the_baseline_unless_it_is_scratch(found):
    code = """kernel void k(global const float *x, global float *y, global float *other) {
        y[get_global_id(0)] = 2 * x[get_global_id(0)];
        other[get_global_id(0)] = V;
        volatile int waste = 0;
        for (int n = 0; n < 20000 * V; n++) waste += n;
    }"""
    given = {"args": (X, 0 * X, 0 * X), "answer": {1: 2 * X}, "macros": {"V": [1, 0]}, "local_sizes": [4]}
    result = tune(code, **given)
    assert result.entry.macros == {"V": 1} and "`scratch`" in result.trials.reason.dropna().item()
    assert tune(code, **given, scratch=[2]).trials.failure.isna().all()


def test_records_and_complex_numbers_are_tuned_in_place(found):
    code = """typedef struct { int count; float gain; } Pair;
    kernel void k(global const float2 *in, global float2 *out, global const Pair *pairs,
                  Pair more, float2 by) {
        const int i = get_global_id(0);
        out[i] = in[i] * pairs[i].gain * (float)more.count + by;
    }"""
    values = (X + 1j).astype(">c8")
    pairs = np.zeros(256, [("count", "i4"), ("gain", "f4")])
    pairs[:] = (3, 0.5)
    args = [values, values, pairs, pairs[0], 2j]
    assert tune(code, args=args, answer={1: 1.5 * values + 2j}).entry.safety == "proved"


def test_the_example_tunes_a_tiled_product_and_runs_the_winner(found):
    script = Path(__file__).parents[2] / "examples" / "product.py"
    env = os.environ | {"PYOPENCL_CTX": f"{found.device.platform}:{found.device.id.name}"}
    done = subprocess.run([sys.executable, script, "37", "6"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "1 hit, 0 misses" in done.stdout
    assert "wrong" not in done.stdout
    assert "Tuning" not in done.stdout + done.stderr


def test_a_stored_entry_is_reused_only_while_a_function_gives_the_same_answers(found):
    table, most = tuner.Table(), 8

    def tuned():
        return tune(restrictions=lambda p: p["local_x"] <= most, local_sizes=[4, 8, 16], table=table)

    assert set(tuned().trials.lws) == {(4,), (8,)}
    assert "Taken from the table" in repr(tuned())
    most = 4
    assert set(tuned().trials.lws) == {(4,)}


SHIFT = """
kernel void k(read_only image2d_t in, sampler_t how, write_only image2d_t out) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(out, at, read_imagef(in, how, at + (int2)(1, 0)));
}
"""


@pytest.mark.parametrize("is_pyopencls", [False, True])
def test_images_and_samplers_are_arguments(queue, is_pyopencls):
    pixels = np.random.default_rng(0).integers(1, 256, (8, 16, 4), np.uint8)
    args = [
        {"data": pixels, "normalized": True},
        {"sampler": "nearest", "addressing": "clamp"},
        np.ones((8, 16, 4), np.float32),
    ]
    if is_pyopencls:
        args[0] = cl.image_from_array(queue.context, pixels, 4, norm_int=True)
        args[1] = cl.Sampler(queue.context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
    shifted = np.pad(pixels[:, 1:] / 255, [(0, 0), (0, 1), (0, 0)])
    keywords = {"local_sizes": [(4, 2), (8, 1)], "device": queue.device}
    result = tune(
        SHIFT, "k", (16, 8), args, answer={2: shifted}, check=lambda seen: seen[0] == pixels, **keywords
    )
    assert list(result.trials.failure) == [None, None]
    with pytest.raises(TunerError, match=r"baseline .* is wrong"):
        tune(SHIFT, "k", (16, 8), args, answer={2: pixels / 255}, **keywords)


def test_a_macro_that_breaks_the_drivers_header_is_named(found):
    with pytest.raises(TunerError, match=r"^the macro __global breaks .* rename it$"):
        tune(macros={"A": [1], "__global": [0, 1], "B": [2]})
    with pytest.raises(TunerError, match="the build failed"):
        tune(SCALE + "not OpenCL", macros={"A": [1]})


def test_an_entry_outlasts_an_edit_of_comments_but_not_of_code(queue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, header, source = tuner.Table(), tmp_path / "gain.h", f'#include "gain.h"\n{SCALE}'
    keywords = {"table": table, "device": queue.device, "local_sizes": [4, 8]}
    header.write_text("#define GAIN 2 // old\n")
    entry = tune(source, **keywords).entry
    header.write_text("/* new */\n#define GAIN 2\n")
    source = f"// Doubles.\n{source}"
    assert tune(source, **keywords).entry is entry
    program = cl.Program(queue.context, source).build(f"-I {tmp_path}")
    kernel, x = tuner.wrap(program.k, table=table), cl_array.to_device(queue, X)
    kernel(queue, (256,), entry.baseline_lws, x.data, cl_array.empty_like(x).data).wait()
    assert kernel.hits == 1
    header.write_text("#define GAIN 3\n")
    assert tune(source, **keywords).entry is not entry
