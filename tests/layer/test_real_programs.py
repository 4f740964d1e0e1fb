"""The whole loop on programs that know nothing of the tuner."""

import shutil
import sys
from collections import Counter

import pytest

from tests.layer.helpers import PROGRAMS, last_line, launches_in, output_of, smallest_split, write_table
from tuner.table import Table

OPENCV = (sys.executable, PROGRAMS / "opencv_pipeline.py")
FFMPEG = (
    *("ffmpeg", "-v", "error", "-nostdin", "-init_hw_device", "opencl=cl:0.0", "-filter_hw_device", "cl"),
    *("-f", "lavfi", "-i", "testsrc2=size=128x96:rate=3:duration=1"),
    *("-vf", "format=rgba,hwupload,avgblur_opencl=2,sobel_opencl,hwdownload,format=rgba"),
    *("-f", "framemd5", "-"),
)


def assert_stored_sizes_reach_the_driver(lwstune, spy, command, expected_output):
    expected = Counter()
    for launch in launches_in():
        expected[launch.kernel, smallest_split(launch)] += launch.occurrences
    spy.take()
    result = lwstune("run", "--table", "app.json", "--", *command)
    assert result.stdout == expected_output
    assert spy.take() == expected
    assert last_line(result) == f"{expected.total()} hits, 0 misses"


def test_opencv_captured_cold_hits_on_its_cached_binaries(lwstune, loader, spy, tmp_path):
    captured = lwstune("capture", "-o", "cap", "--", *OPENCV)
    launches = launches_in()
    assert all(isinstance(launch.code, str) for launch in launches)
    assert len({launch.program_keys for launch in launches if launch.kernel == "KF"}) == 2
    write_table()
    assert_stored_sizes_reach_the_driver(lwstune, spy, OPENCV, captured.stdout)


def test_opencv_captured_warm_hits_with_either_cache(lwstune, loader, spy, tmp_path):
    plain = output_of(*OPENCV)
    assert lwstune("capture", "-o", "cap", "--", *OPENCV).stdout == plain
    assert all(isinstance(launch.code, bytes) for launch in launches_in())
    write_table()
    assert_stored_sizes_reach_the_driver(lwstune, spy, OPENCV, plain)
    shutil.rmtree(tmp_path / "opencv-cache")
    assert_stored_sizes_reach_the_driver(lwstune, spy, OPENCV, plain)


def test_ffmpeg_filters_get_stored_sizes(lwstune, loader, spy, need):
    need(shutil.which("ffmpeg"), "FFmpeg")
    plain = output_of(*FFMPEG)
    assert lwstune("capture", "-o", "cap", "--", *FFMPEG).stdout == plain
    assert {launch.kernel for launch in launches_in()} == {"avgblur_horiz", "avgblur_vert", "sobel_global"}
    write_table()
    assert_stored_sizes_reach_the_driver(lwstune, spy, FFMPEG, plain)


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


@pytest.mark.parametrize("name", ["pyopencl", "opencv", "ffmpeg", "every_argument"])
def test_a_really_tuned_table_changes_no_output(name, lwstune, script, request, need):
    if name == "pyopencl":
        command = script("x = numbers(4096); build()(queue, (4096,), None, x, np.int32(3)); show(x)")
    else:
        request.getfixturevalue("loader")
        command = {"opencv": OPENCV, "ffmpeg": FFMPEG}.get(name) or [
            request.getfixturevalue("compile_program")(name, "-lOpenCL")
        ]
        need(shutil.which(command[0]), name)
    captured = lwstune("capture", "-o", "cap", "--", *command)
    lwstune("tune", "cap", "--table", "app.json", "--include-explicit", "--mode", "rapid")
    launches = launches_in()
    entries = {entry.config_id: entry for _, entry in Table.load("app.json")}
    assert entries.keys() == {launch.config_id for launch in launches}
    result = lwstune("run", "--table", "app.json", "--", *command)
    assert result.stdout == captured.stdout
    assert last_line(result) == f"{sum(launch.occurrences for launch in launches)} hits, 0 misses"
