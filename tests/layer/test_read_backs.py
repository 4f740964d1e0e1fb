"""The library digests what a program reads back from the device, and the program sees no difference."""

import os
import subprocess

import numpy as np
import pytest

from tuner import Table
from tuner.layer.local import LocalMachine
from tuner.optimizing.runs import LineDigests, UserProgram

WAYS = ["buffer", "rect", "image", "map", "map image", "svm copy", "svm map"]
LATER = [*(f"{way} later" for way in WAYS), "later unordered", "later polled", "later callback"]


@pytest.fixture
def reads_back(driver, compile_program):
    return str(compile_program("reads_back", "-lOpenCL", "-pthread"))


def run(*command, vendor=None, padding=None):
    ran = UserProgram(command, LocalMachine(vendor), [], padding=padding or {}).run(
        Table(), is_dry=True, digests=True
    )
    assert ran.outcome.status == 0
    return ran


def assert_follows_the_data(*command, vendor=None):
    """Its last argument is a value among the data."""
    runs = [run(*command, value, vendor=vendor) for value in ("1", "1", "2")]
    first, again, other = (each.read_backs.digests for each in runs)
    assert all(each.read_backs.is_complete for each in runs) and np.array_equal(first, again)
    assert 0 < len(np.setdiff1d(first, other)) < len(first) / 4
    return runs[0]


@pytest.mark.parametrize("way", [*WAYS, *LATER, "threads"])
def test_the_digests_change_with_the_data_and_with_nothing_else(reads_back, way):
    ran, alone = assert_follows_the_data(reads_back, way), LineDigests()
    alone.add(subprocess.check_output([reads_back, way, "1"], env=os.environ))
    assert ran.written["standard output"] == alone.digests()


def test_the_reads_of_several_processes_are_all_logged(reads_back):
    assert_follows_the_data("sh", "-c", '"$0" buffer 7 & "$0" buffer "$1"; wait', reads_back)


def test_reads_are_digested_through_the_stand_in(reads_back, loader):
    assert_follows_the_data(reads_back, "svm map later polled", vendor=loader)


@pytest.mark.parametrize(
    "script", ['ulimit -f 0; "$0" buffer 1', '"$0" buffer 1; : > "$LWSTUNE_DIGESTS"'], ids=["lost", "emptied"]
)
def test_a_log_that_misses_a_read_is_known_to(reads_back, script):
    assert not run("sh", "-c", script, reads_back).read_backs.is_complete


def digests(*command, **keywords):
    return run(*command, **keywords).read_backs.digests.tolist()


def test_memory_that_nothing_wrote_is_the_same_in_every_run(script):
    command = script("""
        buffer = cl.Buffer(context, flags.READ_WRITE, 4096)
        cl.enqueue_copy(queue, buffer, np.arange(16, dtype=np.int32))
        show(buffer)
        pixel = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)
        image = cl.create_image(context, flags.READ_WRITE, pixel, (32, 32))
        cl.enqueue_copy(queue, np.empty(1024, np.int32), image, origin=(0, 0), region=(32, 32))
    """)
    assert digests("env", "MALLOC_PERTURB_=17", *command) == digests("env", "MALLOC_PERTURB_=34", *command)


def test_padding_is_left_out_wherever_it_is_read_from_and_nothing_else_is(script):
    command = script("""
        k = build("kernel void k(global int4 *x, int z, int w) { x[get_global_id(0)].zw = (int2)(z, w); }")
        x, staging, values = numbers(1024), numbers(1024), np.empty(500, np.int32)
        k(queue, (256,), None, x, *map(np.int32, sys.argv[1:]))
        cl.enqueue_copy(queue, values, x, src_offset=4, is_blocking=False).wait()
        cl.enqueue_copy(queue, values, x.get_sub_region(1024, 2048))
        cl.enqueue_copy(queue, values, x, buffer_origin=(4, 1), host_origin=(0, 0), region=(20, 9),
                        buffer_pitches=(40,), host_pitches=(20,))
        cl.enqueue_copy(queue, staging, x, byte_count=3000, src_offset=4, dst_offset=8)
        cl.enqueue_copy(queue, values, staging, src_offset=8)
    """)
    padding = {("k", 0): bytes(12) + bytes([1] * 4)}
    first, padded, other = (set(digests(*command, *words, padding=padding)) for words in ("11", "12", "21"))
    assert first == padded and not first & other
