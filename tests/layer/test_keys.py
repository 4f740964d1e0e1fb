"""A program is recognised in a later run, and no other program is taken for it."""

import os

import pytest

from tests.layer.helpers import launches_in, write_table


def test_source_and_options_count_but_include_paths_and_spacing_do_not(lwstune, script, hits):
    lwstune(
        "capture",
        "-o",
        "cap",
        "--",
        *script('build(ADD, "-DA=1")(queue, (64,), None, numbers(), np.int32(1))'),
    )
    write_table()
    later = script("""
        other = ADD.replace("+=", "-=")
        for source, options in [(ADD, "-I /elsewhere  -DA=1"), (ADD, "-DA=2"), (other, "-DA=1")]:
            build(source, options)(queue, (64,), None, numbers(), np.int32(1)).wait()
    """)
    assert hits(*later) == "1 hits, 2 misses"


def test_a_rebuilt_program_is_known_by_its_new_options(lwstune, script):
    command = script("""
        program = cl._cl._Program(context, "kernel void k(global int *x) { x[get_global_id(0)] = N; }")
        for options in (b"-DN=1", b"-DN=2"):
            program.build(options, None)
            cl.Kernel(program, "k")(queue, (64,), None, numbers()).wait()
            queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    first, second = launches_in()
    assert {first.options, second.options} == {"-DN=1", "-DN=2"}
    assert not set(first.program_keys) & set(second.program_keys)


def test_each_device_of_a_program_is_known_by_its_own_options(lwstune, script, driver, hits):
    if "Intel" not in driver.platform or os.cpu_count() < 2:
        pytest.skip("needs two devices, and a driver that keeps a build for each")
    body = """
        halves = queue.device.create_sub_devices([cl.device_partition_property.EQUALLY, 1])[:2]
        context = cl.Context(halves)
        program = cl._cl._Program(context, "kernel void k(global int *x) { x[get_global_id(0)] = N; }")
        for half, options in zip(halves, sys.argv[1:]):
            program.build(options.encode(), [half])
        kernel = cl.Kernel(program, "k")
        for half, items in zip(halves, (32, 64)):
            kernel(cl.CommandQueue(context, half), (items,), None, numbers()).wait()
    """
    lwstune("capture", "-o", "cap", "--", *script(body), "-DN=1", "-DN=2")
    assert {launch.global_size: launch.options for launch in launches_in()} == {
        (32,): "-DN=1",
        (64,): "-DN=2",
    }
    write_table()
    assert hits(*script(body), "-DN=1", "-DN=2") == "2 hits, 0 misses"
    assert hits(*script(body), "-DN=3", "-DN=2") == "1 hits, 1 misses"
