import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import tuner
from tests.own_kernels import SLOW_ALONE, write_launch
from tuner.model.options import source_hash
from tuner.table.decide import decide

REPORTER = """
kernel void k(global int *seen) { seen[0] = get_local_size(0); seen[1] = get_global_size(0); }
kernel void tiled(global int *seen, local int *tile) { seen[0] = get_local_size(0); }
"""


@pytest.fixture
def wrapped(found, queue):
    """Wraps a kernel that reports its sizes. Calling the result gives the (local, global) really enqueued."""

    def make(options="", borrow=False, sibling=None, **fields):
        entry = {
            "config_id": "id", "lws": (5,), "kernel": "k", "global_size": (60,), "baseline_lws": (2,),
            "source_hash": source_hash(REPORTER, ""), "driver_version": found.device.driver_version,
            "safety": "vouched",
        } | fields  # fmt: skip
        table = tuner.Table()
        for each in (entry, entry | (sibling or {})):
            table.put(found.handle, tuner.Entry(**each))
        program = cl.Program(queue.context, REPORTER).build(options)
        kernel = tuner.wrap(cl.Kernel(program, entry["kernel"]), table, borrow=borrow)

        def call(size, lws, *more, **keywords):
            seen = cl_array.zeros(queue, 2, np.int32)
            event = kernel(queue, size, lws, seen.data, *more, **keywords)
            assert isinstance(event, cl.Event)
            return tuple(seen.get())

        call.kernel = kernel
        return call

    return make


def test_the_stored_size_replaces_only_a_null_size_or_the_baseline(wrapped):
    call = wrapped()
    for _ in range(2):
        assert [call((60,), lws)[0] for lws in (None, (2,), (3,))] == [5, 5, 3]
        assert call([60], [2]) == (5, 60)
        assert call((30,), (2,)) == (2, 30)
    assert (call.kernel.hits, call.kernel.misses) == (6, 4)
    assert "no entry's baseline" in call.kernel.decisions[2].reason
    assert call.kernel.function_name == "k"


def test_a_global_size_given_in_groups_is_left_alone(wrapped):
    call = wrapped()
    call((60,), (2,))
    assert call((60,), (2,), g_times_l=True) == (2, 120)


def test_the_global_size_is_padded_only_with_consent(wrapped):
    assert wrapped(lws=(8,), pad=True)((60,), (2,)) == (8, 64)
    unpadded = wrapped(lws=(8,))
    assert unpadded((60,), (2,)) == (2, 60)
    assert "illegal" in unpadded.kernel.decisions[0].reason


def test_an_entry_for_other_source_options_or_macros_is_skipped(wrapped):
    assert wrapped(source_hash="0")((60,), (2,))[0] == 2
    assert wrapped("-DX=1")((60,), (2,))[0] == 2
    assert wrapped("-DV=2", macros={"V": 4})((60,), (2,))[0] == 2
    assert wrapped("-D V=4", macros={"V": 4})((60,), (2,))[0] == 5


def test_an_entry_for_other_local_memory_is_skipped(wrapped):
    call = wrapped(kernel="tiled", local_bytes=(20,))
    assert [call((60,), (2,), cl.LocalMemory(size))[0] for size in (20, 8, 20)] == [5, 2, 5]


def test_an_entry_from_another_driver_is_used_and_says_so(wrapped):
    call = wrapped(driver_version="0.1")
    assert call((60,), None)[0] == 5
    assert (call.kernel.decisions[0].origin, call.kernel.decisions[0].reason) == (
        "stale",
        "tuned with driver 0.1",
    )


def test_a_borrowed_size_is_made_legal_and_labelled(wrapped):
    call = wrapped(borrow=True)
    assert call((44,), (2,)) == (4, 44)
    assert (call.kernel.decisions[0].origin, call.kernel.hits) == ("borrowed", 0)
    assert wrapped(borrow=True, lws=(2,))((45,), (3,)) == (3, 45)


def test_a_stored_size_that_the_driver_refuses_gives_way_to_the_callers(wrapped, monkeypatch):
    monkeypatch.setattr("tuner.table.decide.is_legal", lambda *_: True)
    call = wrapped(lws=(7,))
    assert [call((60,), (2,)) for _ in range(2)] == [(2, 60)] * 2
    assert "refused" in call.kernel.decisions[0].reason
    assert call.kernel.misses == 2


def test_padding_holds_only_at_the_offset_that_it_was_checked_at(wrapped):
    call = wrapped(lws=(8,), pad=True)
    for _ in range(2):
        sizes = [call((60,), (2,), global_offset=offset) for offset in (None, (0,), (60,))]
        assert sizes == [(8, 64), (8, 64), (2, 60)]
    assert wrapped(pad=True)((60,), (2,), global_offset=(60,)) == (5, 60)


def test_an_entry_that_kept_its_baseline_overrules_one_that_differs_only_in_its_data(wrapped):
    call = wrapped(sibling={"config_id": "other data", "lws": (2,)}, borrow=True)
    assert [call(size, (2,))[0] for size in ((60,), (40,))] == [2, 2]


def test_kernels_from_a_list_or_a_binary_can_be_wrapped(found, queue):
    code, x = "kernel void k(global int *x) { x[get_global_id(0)] += 1; }", cl_array.zeros(queue, 4, np.int32)
    program = cl.Program(queue.context, code).build()
    from_binary = cl.Program(queue.context, [found.handle], program.binaries).build().k
    for kernel in (cl.Program(queue.context, code).build().all_kernels()[0], from_binary):
        wrapped = tuner.wrap(kernel, tune=True, any_size=True)
        wrapped(queue, (4,), None, x.data)
        assert wrapped.hits == 1
    assert (x.get() == 2).all()


def test_threads_share_a_wrapped_kernel(wrapped):
    call = wrapped()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _: call((60,), None), range(400)))
    finally:
        sys.setswitchinterval(interval)
    assert results == [(5, 60)] * 400
    assert call.kernel.hits == 400


def test_a_missing_table_warns_and_a_damaged_one_raises(queue, tmp_path):
    kernel = cl.Program(queue.context, REPORTER).build().k
    with pytest.warns(UserWarning, match="no table"):
        tuner.wrap(kernel, tmp_path / "t.json")
    (tmp_path / "t.json").write_text("{")
    with pytest.raises(tuner.TunerError, match="damaged"):
        tuner.wrap(kernel, tmp_path / "t.json")


def test_an_entry_from_a_launch_file_is_found_whether_or_not_the_program_was_cached(queue, lwstune, tmp_path):
    (tmp_path / "two.h").write_text("#define TWO 2")
    code = '#include "two.h"\n' + SLOW_ALONE.replace("2 *", "TWO *")
    file = write_launch(tmp_path, code, 'options = "-DA=1 -DB=2"', size=64)
    lwstune("tune", file, "--table", "t.json", "--mode", "rapid")
    x = cl_array.zeros(queue, 64, np.float32)
    for _ in range(2):
        program = cl.Program(queue.context, code).build(
            f"-DB=2 -I {tmp_path} -D A=1", cache_dir=str(tmp_path / "c")
        )
        kernel = tuner.wrap(program.k, table=tmp_path / "t.json")
        kernel(queue, (64,), None, x.data, x.data).wait()
        assert (kernel.hits, kernel.misses) == (1, 0)
    (tmp_path / "two.h").write_text("#define TWO 3")
    kernel = tuner.wrap(cl.Kernel(program, "k"), table=tmp_path / "t.json")
    kernel(queue, (64,), None, x.data, x.data).wait()
    assert kernel.misses == 1


def test_tuning_from_a_thread_copies_aliases_images_and_plain_numbers(queue):
    code = """kernel void k(global float *a, global float *b, image2d_t image, sampler_t how, int n) {
        b[get_global_id(0)] = a[get_global_id(0)] + n + read_imagef(image, how, (int2)(1, 1)).x;
    }"""
    kernel = tuner.wrap(cl.Program(queue.context, code).build().k, tune=True)
    kernel.set_scalar_arg_dtypes([None, None, None, None, np.int32])
    x = cl_array.zeros(queue, 8, np.float32)
    image = cl.image_from_array(queue.context, np.ones((2, 3, 4), np.float32), 4)
    how = cl.Sampler(queue.context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
    for _ in range(2):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(kernel, queue, (8,), None, x.data, x.data, image, how, 2).result().wait()
    assert (x.get() == 6).all()
    assert kernel.hits == 2


SCRIPT = """
import sys, numpy as np, pyopencl as cl, pyopencl.array, tuner
from tuner.devices.local import LocalDevice, select_device
print("started")
HEAVY = {"pandas", "clang"}
context = cl.Context([select_device(sys.argv[1]).handle])
queue = cl.CommandQueue(context)
program = cl.Program(context, "kernel void k(global int *x) { x[get_global_id(0)] += 1; }").build()
kernel = tuner.wrap(program.k, table="t.json", tune=True)
x = cl.array.zeros(queue, 16, np.int32)
kernel(queue, (16,), None, x.data)
print(set(x.get().tolist()), kernel.hits, "optuna" in sys.modules, bool(sys.modules.keys() & HEAVY))
"""


def test_an_unguarded_script_tunes_once_on_copies_and_then_only_looks_up(found, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", str(found.index)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith("started\n{1} 1 True")
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "started\n{1} 1 False False\n"


def test_the_python_example_uses_the_table(found, lwstune, tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    lwstune("tune", examples / "blur.toml", "--table", "t.json", "--mode", "rapid")
    env = os.environ | {"PYOPENCL_CTX": f"{found.device.platform}:{found.device.id.name}"}
    output = subprocess.check_output([sys.executable, examples / "blur.py", tmp_path / "t.json"], env=env)
    assert output.startswith(b"1 hits, 0 misses")


def test_a_borrowed_size_is_never_padded(wrapped):
    assert wrapped(borrow=True, lws=(12,), pad=True)((50,), (2,)) == (10, 50)


def test_a_kernel_that_was_made_for_one_size_never_gets_the_drivers(wrapped):
    call = wrapped("-DTILE=5", macros={"TILE": 5}, tied=True)
    assert [call((size,), None) for size in (60, 30, 30)] == [(5, 60), (5, 30), (5, 30)]
    with pytest.raises(
        tuner.TunerError, match="made for the local size 5, which does not fit the global size 32"
    ):
        call((32,), None)
    assert call((35,), (5,)) == (5, 35)


def test_more_distinct_calls_than_it_remembers_cost_only_the_oldest(queue):
    kernel, seen = (
        tuner.wrap(cl.Program(queue.context, REPORTER).build().k),
        cl_array.zeros(queue, 2, np.int32),
    )
    for offset in range(17_000):
        kernel(queue, (1 + (offset == 0),), (1,), seen.data, global_offset=(offset,))
    queue.finish()
    assert kernel.misses == 17_000 > len(kernel.decisions)
    assert {decision.global_size for decision in kernel.decisions} == {(1,)}


def test_a_new_call_is_held_against_few_of_many_entries(found, queue, monkeypatch):
    table, asked = tuner.Table(), []
    for size in range(1, 1000):
        fields = {"kernel": "k", "global_size": (size,), "source_hash": source_hash(REPORTER, "")}
        table.put(found.handle, tuner.Entry(f"id{size}", None, **fields))
    kernel = tuner.wrap(cl.Program(queue.context, REPORTER).build().k, table)
    monkeypatch.setattr(
        "tuner.wrapping.lookup.decide", lambda entries, call: asked.extend(entries) or decide(entries, call)
    )
    for size in (500, 5000):
        kernel(queue, (size,), None, cl_array.zeros(queue, 2, np.int32).data).wait()
    assert (kernel.hits, kernel.misses, len(asked)) == (1, 1, 3)


def test_arguments_may_be_set_first_and_the_kernel_enqueued_after(wrapped, queue):
    kernel, seen = wrapped().kernel, cl_array.zeros(queue, 2, np.int32)
    kernel.set_args(seen.data)
    tuner.enqueue_nd_range_kernel(queue, kernel, (60,), (2,))
    assert (tuple(seen.get()), kernel.hits) == ((5, 60), 1)
    kernel(queue, (60,), (2,), seen.data)
    with pytest.warns(UserWarning, match="set every argument"):
        tuner.enqueue_nd_range_kernel(queue, kernel, (60,), (2,))
    assert seen.get()[0] == 2
    kernel.set_arg(0, seen.data)
    tuner.enqueue_nd_range_kernel(queue, kernel, (60,), None)
    assert seen.get()[0] == 5
    tuner.enqueue_nd_range_kernel(queue, kernel.kernel, (60,), (3,))
    assert seen.get()[0] == 3
    assert "3 hits, 1 miss\n" in repr(kernel)


def test_a_kernel_made_for_one_size_never_gets_the_drivers_for_want_of_its_arguments(wrapped, queue):
    kernel, seen = (
        wrapped("-DSIDE=5", macros={"SIDE": 5}, tied=True).kernel,
        cl_array.zeros(queue, 2, np.int32),
    )
    kernel.kernel.set_args(seen.data)
    with pytest.raises(tuner.TunerError, match="made for the local size 5"):
        tuner.enqueue_nd_range_kernel(queue, kernel, (60,), None)


def test_a_wrapped_kernel_shows_its_latest_decisions(wrapped):
    call = wrapped()
    for size in range(12, 62, 2):
        call((size,), (2,))
    title, _, _, *rows, rest = repr(call.kernel).splitlines()
    assert title == "Kernel k, wrapped with a table in memory: 1 hit, 24 misses"
    assert (len(rows), rows[-1].split()) == (20, ["60", "5", "table"])
    assert rest.startswith("and 5 earlier")
    assert call.kernel._repr_html_().count("tuned for the global size 60") == 19


def test_a_kernel_built_for_an_earlier_winner_still_gets_its_own_size(wrapped):
    call = wrapped("-DTILE=4", macros={"TILE": 5}, local_macros=("TILE",), tied=True)
    assert (call((60,), None), call.kernel.misses) == ((4, 60), 1)


def test_a_size_that_nobody_proved_or_vouched_for_is_neither_applied_nor_borrowed(wrapped):
    call = wrapped(borrow=True, safety="neither")
    assert (call((60,), (2,)), call((50,), (2,))) == ((2, 60), (2, 50))
    assert "neither proved nor vouched for" in call.kernel.decisions[0].reason


def test_a_size_is_not_borrowed_where_little_of_it_would_be_left(wrapped):
    call = wrapped(borrow=True, lws=(30,))
    call((53,), None)
    assert call.kernel.decisions[0].origin == "caller"
