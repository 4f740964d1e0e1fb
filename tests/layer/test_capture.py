"""What a capture records."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from tests.layer.helpers import last_line, launches_in, output_of, write_table
from tuner.devices.pyopencl_setup import HAS_CPU_RUNTIME
from tuner.inputs.capture import captured_devices
from tuner.model.arguments import Image, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.support.errors import TunerError

ONE_LAUNCH = "x = numbers(); build()(queue, (64,), None, x, np.int32(1)); show(x)\n"


def contents(inputs, index=0):
    return np.fromfile(inputs.memories[index].contents, np.int32).tolist()


def test_every_kind_of_argument_is_recorded_as_it_was_before_the_launch(
    lwstune, driver, loader, compile_program
):
    program = compile_program("every_argument", "-lOpenCL")
    assert lwstune("capture", "-o", "cap", "--", program).stdout == output_of(program)
    mix, *others = launches_in()
    assert (mix.kernel, mix.occurrences, mix.baseline, mix.options) == ("mix_all", 5, None, "-DUNUSED=1")
    assert mix.inputs.global_offset == (16,)
    assert mix.inputs.args[:7] == (
        MemoryArg(0),
        MemoryArg(0, (512, 256)),
        MemoryArg(0),
        MemoryArg(1),
        SamplerArg(False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST),
        LocalArg(512),
        ScalarArg(bytes(8)),
    )
    # The costliest set comes first, and these cost alike.
    sets = sorted([mix.inputs, *mix.more_inputs], key=lambda inputs: inputs.args[7].data)
    assert [inputs.args[7] for inputs in sets] == [ScalarArg(np.int32(n).tobytes()) for n in (1, 2, 3)]
    assert contents(sets[0]) == list(range(192))
    assert contents(sets[1])[0] == 0 + 128 + 1 + 16 + 1
    image = mix.inputs.with_files_read().memories[1]
    assert image == Image((8, 8), cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8, bytes(range(256)))
    assert len({inputs.memories[1].contents for inputs in sets}) == 1
    assert sorted((each.kernel, type(each.code).__name__, len(each.units)) for each in others) == [
        ("mix_all", "str", 0),
        ("twice", "bytes", 1),
        ("twice", "str", 0),
    ]
    assert captured_devices(Path("cap")) == [driver.id]


def test_sizes_and_local_memory_make_launches_distinct_but_buffers_do_not(lwstune, script):
    command = script("""
        kernel = build("kernel void k(global int *x, local int *y) { x[get_global_id(0)] += 1; }")
        for size, local, room in [(64, None, 4), (64, None, 4), (32, None, 4), (64, (8,), 4), (64, None, 16)]:
            kernel(queue, (size,), local, numbers(), cl.LocalMemory(room)).wait()
    """)
    result = lwstune("capture", "-o", "cap", "--", *command)
    seen = {(*x.global_size, x.baseline, *x.local_bytes_for(None)): x.occurrences for x in launches_in()}
    assert seen == {(64, None, 4): 2, (32, None, 4): 1, (64, (8,), 4): 1, (64, None, 16): 1}
    assert "4 distinct launches" in result.stderr
    assert len(list(Path("cap/data").iterdir())) == 2


def test_host_memory_and_memory_closed_to_the_host_are_read(lwstune, script):
    command = script("""
        host = np.arange(64, dtype=np.int32)
        over_host = cl.Buffer(context, flags.USE_HOST_PTR, hostbuf=host)
        kernel = build("kernel void k(global int *x, global int *y) { x[get_global_id(0)] += y[0] + 1; }")
        kernel(queue, (64,), None, over_host, numbers(32, flags.HOST_NO_ACCESS)).wait()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    [launch] = launches_in()
    assert [contents(launch.inputs, index) for index in (0, 1)] == [list(range(64)), list(range(32))]


def test_images_of_every_shape_lose_their_row_padding(lwstune, script):
    command = script("""
        pixel = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)
        host, use = np.arange(96, dtype=np.int32), flags.READ_ONLY | flags.COPY_HOST_PTR
        padded = cl.create_image(context, use, pixel, (4, 3), (128,), host)
        volume = cl.create_image(context, use, pixel, (4, 3, 2), hostbuf=host)
        layers = cl.create_image(context, use, pixel, (4, 3, 2), hostbuf=host, is_array=True)
        kernel = build("kernel void k(image2d_t a, image3d_t b, image2d_array_t c) {}")
        kernel(queue, (4,), None, padded, volume, layers).wait()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    [launch] = launches_in()
    shapes = [(image.extent, image.is_array) for image in launch.inputs.memories]
    assert shapes == [((4, 3), False), ((4, 3, 2), False), ((4, 3, 2), True)]
    assert contents(launch.inputs) == [32 * row + column for row in range(3) for column in range(4)]
    assert contents(launch.inputs, 2) == list(range(24))


@pytest.mark.timeout(120)
def test_a_launch_that_waits_for_a_user_event_blocks_nothing_and_sees_late_data(lwstune, script):
    command = script("""
        queue = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        add, held, free, go = build(), numbers(), numbers(32), cl.UserEvent(context)
        filled = cl.enqueue_fill_buffer(queue, held, np.int32(7), 0, 256, wait_for=[go])
        waiting = add(queue, (64,), None, held, np.int32(1), wait_for=[filled])
        add(queue, (32,), None, free, np.int32(1)).wait()
        go.set_status(cl.command_execution_status.COMPLETE)
        waiting.wait()
        show(held)
    """)
    assert lwstune("capture", "-o", "cap", "--", *command).stdout == f"{[8] * 64}\n"
    seen = {launch.global_size: contents(launch.inputs) for launch in launches_in()}
    assert seen == {(64,): [7] * 64, (32,): list(range(32))}


def test_a_sub_buffer_outlives_its_parent_and_a_null_buffer_is_no_local_memory(lwstune, script, hits):
    command = script("""
        whole = numbers(2048)
        part = whole.get_sub_region(4096, 256)
        whole.release()
        kernel = build("kernel void k(global int *x, global int *absent, local long *y) { x[0] = !absent; }")
        # This is clSetKernelArg with a pointer's size and no value, for both.
        kernel(queue, (64,), None, part, cl.LocalMemory(8), cl.LocalMemory(8)).wait()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    [launch] = launches_in()
    assert launch.inputs.args == (MemoryArg(0, (4096, 256)), None, LocalArg(8))
    assert contents(launch.inputs) == list(range(2048))
    # The first release counted both as local memory.
    assert launch.config_id == "k_64_72a63d7f"
    for local_bytes in [(8,), (8, 8)]:
        write_table(local_bytes=local_bytes)
        assert hits(*command) == "1 hits, 0 misses"


def test_capturing_other_data_stores_it_and_calls_for_a_new_tuning(lwstune, script):
    command = script("""
        x = cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=np.full(64, int(sys.argv[1]), np.int32))
        build()(queue, (64,), None, x, np.int32(1)).wait()
    """)

    def capture(value):
        lwstune("capture", "-o", "cap", "--", *command, value)
        [launch] = launches_in()
        return launch

    black, bright, again = capture(0), capture(200), capture(0)
    assert [contents(inputs)[0] for inputs in (bright.inputs, *bright.more_inputs)] == [200, 0]
    assert black.config_id == bright.config_id
    assert black.setup_hash != bright.setup_hash == again.setup_hash


def test_scalars_beyond_those_kept_are_reported(lwstune, script):
    command = script("""
        add, x = build(), numbers()
        for size, values in [(32, [1, 2, 3, 1, 2, 3]), (64, [1, 2, 3, 1, 4])]:
            for value in values:
                add(queue, (size,), None, x, np.int32(value)).wait()
    """)
    result = lwstune("capture", "-o", "cap", "--", *command)
    warnings = []
    assert [len(launch.more_inputs) for launch in launches_in(warnings=warnings)] == [2, 2]
    [warning] = warnings
    assert warning.startswith("captured in part: 'add at 64': it ran with more than three sets")
    assert warning in result.stderr


def test_a_kernel_that_may_follow_pointers_is_listed_and_left_alone(
    lwstune, compile_program, spy, monkeypatch
):
    monkeypatch.setenv("SPY_ANY_EXEC_INFO", "1")
    switches = ["11B7", "40B9", "4200", "4201", "4202"]
    harmless = [f"{each}=0" for each in switches] + ["41E5=1", "41E6=1", "41E8=1", "41F1=1"]
    # Lists of SVM, unified and device pointers, and a property that no specification has yet.
    granting = [f"{each}=1" for each in [*switches, "11B6", "40B8", "4203", "5002", "7777"]]
    program = compile_program("exec_info", "-lOpenCL")
    result = lwstune("capture", "-o", "cap", "--every-shape", "--", program, *harmless, *granting)
    assert sorted(launch.global_size[0] for launch in launches_in()) == list(range(1, len(harmless) + 1))
    assert "it may reach other memory than its arguments" in result.stderr
    write_table()
    applied = lwstune("run", "--table", "app.json", "--", program, "4200=1", "4200=0")
    assert last_line(applied) == "1 hits, 1 misses"


def test_show_says_that_an_open_capture_will_get_its_times(lwstune, script):
    command = [sys.executable, "-m", "tuner", "capture", "-o", "cap", "--", *script(ONE_LAUNCH + "input()")]
    with subprocess.Popen(command, env=os.environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as capture:
        capture.stdout.readline()
        during = lwstune("show", "cap")
        capture.communicate(b"\n")
    assert "still open" in during.stderr and "Capture again" not in during.stderr
    after = lwstune("show", "cap")
    assert "100.0%" in after.stdout and "This capture" not in after.stderr
    next(Path("cap").glob("profile-*.json")).unlink()
    assert "Capture again" in lwstune("show", "cap").stderr


def test_svm_is_listed_and_left_alone(lwstune, script, spy):
    command = script("""
        add, x = build(), numbers()
        shared = cl.SVM(cl.csvm_empty(context, 64, np.int32))
        add(queue, (32,), None, shared, np.int32(1)).wait()
        add(queue, (64,), None, shared, np.int32(1)).wait()
        add(queue, (64,), None, x, np.int32(1)).wait()
    """)
    result = lwstune("capture", "-o", "cap", "--", *command)
    warnings = []
    assert [launch.global_size for launch in launches_in(warnings=warnings)] == [(64,)]
    assert warnings == [
        "captured in part: 'add at 64': it uses shared virtual memory (SVM)",
        "not captured: 'add at 32': it uses shared virtual memory (SVM)",
    ]
    assert all(warning in result.stderr for warning in warnings)
    write_table()
    spy.take()
    assert last_line(lwstune("run", "--table", "app.json", "--", *command)) == "1 hits, 2 misses"
    assert spy.take() == {("add", None): 2, ("add", (2,)): 1}


def test_the_size_limit_holds_and_a_second_capture_with_more_room_fills_the_gaps(lwstune, script):
    command = script("""
        add = build()
        for count in (150_000, 160_000, 300_000, 64):
            add(queue, (count,), None, numbers(count), np.int32(1)).wait()
    """)
    result = lwstune("capture", "-o", "cap", "--max-mib", "1", "--", *command)
    assert {launch.global_size for launch in launches_in()} == {(150_000,), (64,)}
    assert "'add at 160000'" in result.stderr and "--max-mib" in result.stderr
    assert sum(file.stat().st_size for file in Path("cap").rglob("*") if file.is_file()) <= 2**20
    again = lwstune("capture", "-o", "cap", "--", *command).stderr
    assert "added to 4" in again and "--max-mib" not in again
    assert [launch.occurrences for launch in launches_in()] == [2] * 4


def test_child_processes_share_one_capture_and_one_count(lwstune, script):
    both = ("sh", "-c", 'cd / && (cd "$2" && "$0" "$1") & "$0" "$1"; wait', *script(ONE_LAUNCH), Path.cwd())
    lwstune("capture", "-o", "cap", "--", *both)
    assert [(launch.occurrences, launch.more_inputs) for launch in launches_in()] == [(2, ())]
    write_table()
    assert last_line(lwstune("run", "--table", "app.json", "--", *both)) == "2 hits, 0 misses"


def test_a_killed_program_leaves_its_capture_and_its_count(lwstune, script):
    command = script(ONE_LAUNCH + "os.kill(os.getpid(), 9)")
    lwstune("capture", "-o", "cap", "--", *command, code=-signal.SIGKILL)
    write_table()
    result = lwstune("run", "--table", "app.json", "--", *command, code=-signal.SIGKILL)
    assert last_line(result) == "1 hits, 0 misses"


def test_a_launch_that_the_driver_rejects_keeps_its_error_and_is_not_counted(lwstune, script):
    command = script("""
        try:
            build()(queue, (64,), (7,), numbers(), np.int32(1))
        except cl.Error as error:
            print(error.code)
    """)
    result = lwstune("capture", "-o", "cap", "--", *command, code=1)
    assert result.stdout == f"{cl.status_code.INVALID_WORK_GROUP_SIZE}\n"
    assert "started OpenCL but launched no kernel" in result.stderr
    with pytest.raises(TunerError, match="holds no launch"):
        launches_in()


def test_seeing_no_launch_is_an_error_with_the_likely_causes(lwstune, own_cache):
    result = lwstune("capture", "-o", "cap", "--", "true", code=1)
    assert "never loaded" in result.stderr and "--stand-in" in result.stderr
    lwstune("capture", "-o", "cap", "--", "sh", "-c", "exit 5", code=5)


def test_a_folder_with_other_files_is_refused_before_the_program_runs(lwstune, own_cache, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not a capture" in lwstune("capture", "-o", ".", "--", "touch", "ran", code=1).stderr
    assert "cannot write" in lwstune("capture", "-o", "notes.txt", "--", "touch", "ran", code=1).stderr
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_the_cpu_extra_serves_only_a_program_that_has_no_other_driver(lwstune, script):
    if not HAS_CPU_RUNTIME:
        pytest.skip("needs the cpu extra")
    report = [sys.executable, "-c", "import os; print(os.environ.get('OCL_ICD_FILENAMES'))"]
    assert lwstune("capture", "-o", "cap", "--", *report, code=1).stdout == "None\n"
    shutil.rmtree(os.environ["OCL_ICD_VENDORS"])
    lwstune("capture", "-o", "cap", "--", *script(ONE_LAUNCH))
    assert "Intel" in captured_devices(Path("cap"))[0].vendor
