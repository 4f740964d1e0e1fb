"""The whole loop on programs that know nothing of the tuner."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.layer.helpers import OPENCV, last_line, launches_in, output_of, write_table
from tuner.inputs.capture import captured_devices
from tuner.table import Table

FFMPEG = (
    *("ffmpeg", "-v", "error", "-nostdin", "-init_hw_device", "opencl=cl:0.0", "-filter_hw_device", "cl"),
    *("-f", "lavfi", "-i", "testsrc2=size=128x96:rate=3:duration=1"),
    *("-vf", "format=rgba,hwupload,avgblur_opencl=2,sobel_opencl,hwdownload,format=rgba"),
    *("-f", "framemd5", "-"),
)


def assert_stored_sizes_reach_the_driver(lwstune, spy, command, expected_output):
    """Returns how many launches were changed."""
    sizes = {entry.config_id: entry.lws for _, entry in Table.load("app.json")}
    launches, expected = launches_in(), Counter()
    for launch in launches:
        expected[launch.kernel, sizes[launch.config_id]] += launch.occurrences
    spy.take()
    result = lwstune("run", "--table", "app.json", "--", *command)
    assert result.stdout == expected_output
    assert spy.take() == expected
    assert last_line(result) == f"{expected.total()} hits, 0 misses"
    return sum(launch.occurrences for launch in launches if sizes[launch.config_id] != launch.baseline)


def test_a_poor_size_that_the_program_chose_is_replaced_with_no_flag(lwstune, script, spy):
    command = script("""
        x = numbers(2**18)
        build()(queue, (2**18,), (1,), x, np.int32(3))
        print(cl.enqueue_map_buffer(queue, x, cl.map_flags.READ, 0, 2**18, np.int32)[0].sum())
    """)
    captured = lwstune("capture", "-o", "cap", "--", *command)
    lwstune("tune", "cap", "--table", "app.json", "--mode", "rapid")
    assert assert_stored_sizes_reach_the_driver(lwstune, spy, command, captured.stdout) == 1


@pytest.mark.parametrize("name", ["opencv", "ffmpeg", "every_argument"])
def test_other_sizes_reach_the_driver_and_change_no_output(name, lwstune, loader, spy, compile_program, need):
    command = {"opencv": OPENCV, "ffmpeg": FFMPEG}.get(name) or [compile_program(name, "-lOpenCL")]
    need(shutil.which(command[0]), name)
    plain = output_of(*command)
    assert lwstune("capture", "-o", "cap", "--", *command).stdout == plain
    launches = launches_in()
    assert all(isinstance(launch.code, str) or launch.units for launch in launches)
    # That kernel takes local memory, so it cannot be proved.
    vouching = ["--any-size", "mix_all"] if name == "every_argument" else []
    lwstune("tune", "cap", "--table", "app.json", "--mode", "rapid", *vouching)

    # At such small shapes a baseline may well win, so each one that did is replaced by hand.
    tuned = {entry.config_id: entry for _, entry in Table.load("app.json")}
    assert all(tuned[launch.config_id].program_keys == launch.program_keys for launch in launches)
    table = Table()
    for launch in launches:
        entry = tuned[launch.config_id]
        is_replaced = entry.lws == launch.baseline and entry.safety != "neither"
        size = (1,) * len(launch.global_size) if is_replaced else entry.lws
        # Noise may have given each set of scalars an entry of its own.
        table.put(captured_devices(Path("cap"))[0], replace(entry, lws=size, scalars={}))
    Path("app.json").write_bytes(table.to_json())
    changed = assert_stored_sizes_reach_the_driver(lwstune, spy, command, plain)
    assert (
        0 < changed == sum(each.occurrences for each in launches if tuned[each.config_id].safety != "neither")
    )


def test_threads_are_counted_exactly_and_each_gets_its_size(lwstune, loader, spy, compile_program):
    program = compile_program("threaded", "-lOpenCL", "-pthread")
    plain = output_of(program)
    assert lwstune("capture", "-o", "cap", "--", program).stdout == plain
    assert [(launch.occurrences, len(launch.more_inputs)) for launch in launches_in()] == [(200, 2)] * 2
    write_table(lambda launch: (4,) if "+=" in launch.options else (8,))
    spy.take()
    result = lwstune("run", "--table", "app.json", "--", program)
    assert result.stdout == plain
    assert spy.take() == {("step_on", (4,)): 200, ("step_on", (8,)): 200}
    assert last_line(result) == "400 hits, 0 misses"
