"""Where an operator's size comes from, and what it does with awkward arrays, threads and events."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from msgspec.structs import replace as changed
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tests.ops import reference
from tests.ops.reference import assert_close, sample, upload
from tuner import DeviceId, Entry, Table, TunerError, ops
from tuner.inputs.workloads.layers import Depthwise
from tuner.ops.dispatch import dispatcher_for

IMAGE = (3, 10, 18)
WEIGHTS = sample((3, 3, 3), np.float32, 1)


def entry_for(found, image=IMAGE, variant=0, lws=(3, 2, 2), **changes):
    call = Depthwise(input=image, padding=1, bias=False).plan(1, "f32", "nchw").steps[0]
    chosen = call.variants(found.device.target)[variant]
    entry = Entry(
        call.config_id,
        None,
        kernel=call.kernel,
        global_size=chosen.global_size,
        pad=True,
        macros=dict(chosen.macros),
        driver_version=found.device.driver_version,
        source_hash=call.source_hash,
    )
    return changed(entry, lws=lws, **changes)


def table_of(device, *entries):
    table = Table()
    for entry in entries:
        table.put(device, entry)
    return table


def convolve(queue, image=IMAGE, **keywords):
    """The one launch of a convolution, whose result is checked."""
    x = sample((1, *image), np.float32)
    with ops.trace() as made:
        output = ops.depthwise_conv2d(*upload(queue, x, WEIGHTS), padding=1, **keywords)
    assert_close(output.get(), reference.depthwise(x, WEIGHTS, padding=(1, 1, 1, 1)), np.float32)
    (launch,) = made
    return launch


@pytest.fixture
def driver(monkeypatch):
    """Notes the sizes that reach PyOpenCL, and refuses those in `refuses`."""

    def enqueue(queue, kernel, global_size, lws, *rest):
        enqueue.sizes.append((global_size, lws))
        # A group far over any limit makes the real driver refuse.
        too_large = (2**20, 1, 1)
        sizes = (too_large, too_large) if enqueue.refuses(lws) else (global_size, lws)
        return real(queue, kernel, *sizes, *rest)

    real, enqueue.sizes, enqueue.refuses = cl.enqueue_nd_range_kernel, [], lambda _: False
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", enqueue)
    return enqueue


@pytest.mark.parametrize("variant", [0, 1])
def test_the_stored_size_and_variant_are_the_ones_enqueued(found, queue, driver, tmp_path, variant):
    entry = entry_for(found, variant=variant)
    path = tmp_path / "table.json"
    path.write_bytes(table_of(found.device.id, entry).to_json())
    launch = convolve(queue, table=path)
    assert driver.sizes == [(entry.enqueued_size, (3, 2, 2))]
    assert (launch.source, launch.lws, launch.macros, launch.reason) == ("table", (3, 2, 2), entry.macros, "")


def test_what_tune_stores_is_what_the_operator_enqueues(found, queue, driver, lwstune, tmp_path, monkeypatch):
    layer = '[[layer]]\nop = "depthwise_conv2d"\ninput = [3, 10, 18]\npadding = 1\nbias = false\n'
    (tmp_path / "one.toml").write_text(layer)
    lwstune("tune", "one.toml", "--table", "t.json", "--mode", "rapid")
    ((_, entry),) = Table.load(tmp_path / "t.json")
    monkeypatch.setenv("LWSTUNE_TABLE", str(tmp_path / "t.json"))
    assert convolve(queue).source == "table"
    assert driver.sizes == [(entry.enqueued_size, entry.lws)]
    assert convolve(queue, table=Table()).source == "heuristic"


def test_without_a_table_the_heuristic_decides(queue, driver):
    launch = convolve(queue)
    assert (launch.source, launch.reason) == ("heuristic", "there is no table")
    assert [lws for _, lws in driver.sizes] == [launch.lws]


def test_the_target_picks_both_variant_and_size(queue):
    launch = convolve(queue, target="g71")
    assert (launch.global_size, launch.lws) == ((9, 10, 3), (1, 5, 2))
    assert "bifrost-depthwise-by-width" in launch.detail


def test_the_target_reaches_every_kernel_of_the_im2col_method(queue):
    arrays = upload(queue, sample((1, *IMAGE), "f4"), sample((3, 5, 5), "f4"))
    with ops.trace() as made:
        ops.depthwise_conv2d(*arrays, method="im2col", target="g76")
    assert [launch.detail.split("-")[0] for launch in made] == ["bifrost", "mali", "bifrost", "mali"]
    assert (made[0].lws, made[2].lws) == ((1, 2, 1), (1, 1, 1))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"source_hash": "0123"}, "source has changed"),
        ({"lws": (512, 512, 512)}, "illegal here"),
        ({"lws": (3, 2), "global_size": (5, 10)}, "tuned for the global size 5x10"),
        ({"macros": {"TILE_X": "1 -Dboom"}}, "no variant"),
    ],
)
def test_an_unusable_entry_is_passed_over_with_the_reason(found, queue, changes, reason):
    launch = convolve(queue, table=table_of(found.device.id, entry_for(found, **changes)))
    assert launch.source == "heuristic"
    assert reason in launch.reason


def test_another_devices_entry_is_not_used(found, queue):
    launch = convolve(queue, table=table_of(DeviceId("Mali-G71"), entry_for(found)))
    assert launch.source == "heuristic"
    assert "no entry" in launch.reason


def test_an_entry_from_another_driver_is_used_and_marked_stale(found, queue):
    launch = convolve(queue, table=table_of(found.device.id, entry_for(found, driver_version="0.1")))
    assert (launch.source, launch.lws) == ("stale", (3, 2, 2))
    assert "driver 0.1" in launch.detail


def test_an_imported_size_keeps_its_three_axes_where_the_pick_is_flat(found, queue):
    image = (3, 7, 7)
    table = table_of(found.device.id, Entry(entry_for(found, image).config_id, (7, 1, 3), origin="imported"))
    assert convolve(queue, image, target="generic").global_size == (37, 1, 1)
    assert convolve(queue, image, target="generic", table=table).global_size == (7, 1, 3)


@pytest.mark.parametrize("lws", [None, (3, 2, 2)])
def test_an_imported_entry_of_only_a_size_is_used(found, queue, lws):
    entry = Entry(entry_for(found).config_id, lws, origin="imported")
    launch = convolve(queue, table=table_of(found.device.id, entry))
    assert (launch.source, launch.lws, launch.detail) == ("table", lws, "imported")


def test_a_change_to_a_table_in_memory_is_seen(found, queue):
    table = Table()
    assert convolve(queue, table=table).source == "heuristic"
    for lws in [(3, 2, 2), (4, 3, 2)]:
        table.put(found.device.id, entry_for(found, lws=lws))
        assert convolve(queue, table=table).lws == lws


def test_an_unseen_shape_borrows_from_the_nearest_and_makes_it_legal(found, queue):
    near = entry_for(found, (64, 11, 20), variant=1, lws=(3, 2, 8))
    far = entry_for(found, (3, 200, 400), lws=(4, 3, 2))
    launch = convolve(queue, table=table_of(found.device.id, far, near))
    assert (launch.source, launch.lws, launch.macros) == ("borrowed", (3, 2, 3), near.macros)
    assert near.config_id in launch.detail


@pytest.mark.parametrize(
    ("target", "source"), [("generic", "heuristic"), ("g71", "heuristic"), ("cpu", "borrowed")]
)
def test_a_far_neighbour_comes_before_reasoned_rules_only(found, queue, target, source):
    table = table_of(found.device.id, entry_for(found, (3, 200, 400)))
    assert convolve(queue, table=table, target=target).source == source


def test_nothing_is_borrowed_from_changed_source(found, queue):
    table = table_of(found.device.id, entry_for(found, (3, 11, 20), source_hash="0123"))
    assert convolve(queue, table=table).source == "heuristic"


def test_a_size_that_the_driver_refuses_is_dropped_for_good(found, queue, driver):
    driver.refuses = lambda lws: lws == (3, 2, 2)
    table = table_of(found.device.id, entry_for(found))
    first, second = convolve(queue, table=table), convolve(queue, table=table)
    assert first.source == second.source == "heuristic"
    assert "refused the table size 3x2x2" in second.reason
    assert [lws for _, lws in driver.sizes].count((3, 2, 2)) == 1


def test_the_driver_decides_last_and_its_failure_is_a_clear_error(found, queue, driver):
    driver.refuses = lambda lws: lws is not None
    assert convolve(queue, table=table_of(found.device.id, entry_for(found))).source == "driver"
    driver.refuses, table = lambda _: True, table_of(found.device.id, entry_for(found))
    with pytest.raises(TunerError, match="cannot run depthwise_conv2d"):
        convolve(queue, table=table)
    driver.refuses = lambda _: False
    assert convolve(queue, table=table).source == "table"


def test_a_missing_table_warns_and_a_damaged_one_is_refused(queue, tmp_path):
    with pytest.warns(UserWarning, match="t.json does not exist"):
        assert convolve(queue, table=tmp_path / "t.json").source == "heuristic"
    (tmp_path / "t.json").write_text("{")
    with pytest.raises(TunerError, match="cannot use table"):
        convolve(queue, table=tmp_path / "t.json")


def test_more_shapes_and_threads_build_no_more_programs(found, monkeypatch):
    context = cl.Context([found.handle])
    builds, real_build = [], cl.Program.build
    monkeypatch.setattr(cl.Program, "build", lambda *args: builds.append(args[1]) or real_build(*args))
    images = [(3, 1, 1), (3, 7, 16), (3, 10, 18), (3, 23, 5)]

    def work(number):
        queue = cl.CommandQueue(context)
        for turn in range(20):
            x = sample((1, *images[turn % 4]), np.float32, number)
            output = ops.depthwise_conv2d(*upload(queue, x, WEIGHTS), padding=1)
            assert_close(output.get(), reference.depthwise(x, WEIGHTS, padding=(1, 1, 1, 1)), np.float32)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(builds) == 1


def test_an_operator_waits_for_the_events_of_its_inputs(queue):
    other = cl.CommandQueue(queue.context)
    x, weights, ready = upload(queue, np.zeros((1, *IMAGE), "f4"), WEIGHTS, sample((1, *IMAGE), "f4"))
    gate = cl.UserEvent(queue.context)
    x.add_event(cl.enqueue_copy(other, x.data, ready.data, wait_for=[gate]))
    try:
        output = ops.depthwise_conv2d(x, weights, padding=1)
        queue.flush()
        assert output.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
        other.flush()
    assert_close(output.get(), reference.depthwise(ready.get(), WEIGHTS, padding=(1, 1, 1, 1)), np.float32)


def test_views_with_an_offset_and_pooled_memory_work(queue):
    host = sample((2, *IMAGE), "f4")
    x = cl.array.to_device(queue, host, allocator=MemoryPool(ImmediateAllocator(queue)))
    (weights,) = upload(queue, np.concatenate([WEIGHTS[:1], WEIGHTS]))
    output = ops.depthwise_conv2d(x[1:], weights[1:], padding=1)
    assert output.allocator is x.allocator
    assert_close(output.get(), reference.depthwise(host[1:], WEIGHTS, padding=(1, 1, 1, 1)), np.float32)


def test_scratch_is_not_pooled_on_an_out_of_order_queue(queue):
    unordered = cl.CommandQueue(
        queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
    pool = MemoryPool(ImmediateAllocator(unordered))
    host, filters = sample((2, 4, 9, 9), "f4"), sample((4, 5, 5), "f4")
    x = cl.array.to_device(unordered, host, allocator=pool)
    output = ops.depthwise_conv2d(x[1:], *upload(unordered, filters), method="im2col")
    assert (pool.active_blocks, pool.held_blocks) == (2, 0)
    assert_close(output.get(), reference.depthwise(host[1:], filters), np.float32)


def test_arrays_that_the_kernels_cannot_read_are_refused(found, queue):
    x, weights = upload(queue, sample((1, *IMAGE), "f4"), WEIGHTS)
    context = cl.Context([found.handle])
    for arrays, complaint in [
        ((x[..., ::2], weights), "x must be C-contiguous"),
        ((x, weights.transpose((0, 2, 1))), "weights must be C-contiguous"),
        ((x, WEIGHTS), "weights must be a pyopencl.array.Array"),
        ((cl.array.Array(queue, (9, *IMAGE), x.dtype, data=x.data), weights), "larger than its buffer"),
        ((x.with_queue(None), weights), "no queue"),
        ((x, *upload(cl.CommandQueue(context), WEIGHTS)), "different OpenCL contexts"),
    ]:
        with pytest.raises(TunerError, match=complaint):
            ops.depthwise_conv2d(*arrays)


def test_a_tensor_too_large_for_the_device_is_a_clear_error(queue, monkeypatch):
    dispatcher = dispatcher_for(queue)
    monkeypatch.setattr(dispatcher, "device", replace(dispatcher.device, max_allocation_bytes=4096))
    arrays = upload(queue, sample((1, *IMAGE), "f4"), sample((3, 5, 5), "f4"))
    with pytest.raises(TunerError, match=r"the patch matrix.*split the batch") as raised:
        ops.depthwise_conv2d(*arrays, method="im2col")
    assert ops.depthwise_conv2d_support(*arrays, method="im2col").reason == str(raised.value)
    assert ops.depthwise_conv2d_support(*arrays)


def test_the_operators_import_neither_optuna_nor_pandas():
    check = "import sys, tuner.ops; assert not {'optuna', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
