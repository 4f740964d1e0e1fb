"""`lwstune optimize` tunes inside the program, and the program cannot tell."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tuner import Table

# Groups of one item are many times slower than any others.
SLOW = """
    open("runs", "a").write("x")
    SOURCE = '''kernel void k(global const int *from, global int *x, int n)
        { x[get_global_id(0)] += from[get_global_id(0)] * n; }'''
    k = build(SOURCE)
    N = 1 << 18
    source, x, values = numbers(N), numbers(N), np.empty(N, np.int32)
"""
LOOP = """
    for n in range(40):
        k(queue, (N,), (1,), source, x, np.int32(n))
"""
SHOW = """
    cl.enqueue_copy(queue, values, x)
    print(values.sum(), file=open("sums", "a"))
"""


@pytest.fixture
def optimize(lwstune, script, tmp_path):
    """Its scratch folder is left as it was after the program's last run, in `left`."""

    def run(body, *flags, code=0):
        (tmp_path / "tmp").mkdir(exist_ok=True)
        command = ["sh", "-c", '"$@" && find tmp -path "*/data/*" -size +64k >> large', "sh", *script(body)]
        flags = ("--table", "app.json", "--json", *flags)
        result = lwstune("optimize", *flags, "--", *command, env={"TMPDIR": str(tmp_path / "tmp")}, code=code)
        return json.loads(result.stdout) if code == 0 else result.stderr

    return run


def runs():
    return len(Path("runs").read_text())


def was_stored():
    return bool(Path("large").read_text())


def results():
    return set(Path("sums").read_text().split())


def test_a_loop_is_tuned_with_no_buffer_on_disk_and_measured_by_paired_launches(optimize):
    answer = optimize(SLOW + LOOP + SHOW)
    assert (answer["changed"] > 0, answer["same_output"], was_stored(), len(results())) == (
        True,
        True,
        False,
        1,
    )
    assert runs() <= 6 and answer["steady_interval"][0] > 1 and answer["kernel_interval"][0] > 1
    assert "steady state is" in answer["answer"]


def test_a_benchmark_that_reads_nothing_and_prints_its_time_is_compared_by_its_buffers(optimize):
    answer = optimize(SLOW + LOOP + "    queue.finish(); import time; print(time.time())")
    assert (answer["changed"] > 0, answer["outputs"]["data read back"], runs() <= 6) == (True, "same", True)


def test_a_program_may_free_its_own_memory_as_soon_as_a_launch_has_ended(optimize):
    body = """
    import mmap
    k = build("kernel void k(global int *x) { x[get_global_id(0)] = get_global_id(0); }")
    for _ in range(20):
        memory = mmap.mmap(-1, 1 << 25)
        x = cl.Buffer(context, flags.USE_HOST_PTR, hostbuf=memory)
        k(queue, (1 << 18,), (1,), x).wait()
        memory[-4:] = np.random.default_rng().bytes(4)
        x.release()
        del x
        memory.close()
    """
    answer = optimize(body, "--no-rewrite")
    assert (answer["changed"] > 0, answer["outputs"]["data read back"]) == (True, "same")


def test_a_launch_that_is_made_once_is_tuned_before_it_is_made(optimize):
    answer = optimize(SLOW + "    k(queue, (N,), (1,), source, x, np.int32(3))" + SHOW, "--no-rewrite")
    assert (answer["changed"], answer["steady_speedup"], was_stored(), len(results())) == (1, None, False, 1)


def test_memory_that_is_only_read_and_the_rest_of_a_pool_are_not_copied(optimize):
    body = """
    import resource
    k = build("kernel void k(global const int *table, global int *x) "
              "{ x[get_global_id(0)] = table[table[get_global_id(0)]]; }")
    table, pool = (cl.Buffer(context, flags.READ_WRITE, 1 << 29) for _ in range(2))
    x, values = pool.get_sub_region(4096, 1 << 20), np.empty(1 << 18, np.int32)
    cl.enqueue_copy(queue, table, np.arange(1 << 18, dtype=np.int32))
    for _ in range(4):
        k(queue, (1 << 18,), (1,), table, x)
    cl.enqueue_copy(queue, values, x)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, file=open("mib", "a"))
    """
    assert optimize(body, "--no-rewrite")["changed"] > 0
    most_mib = list(map(int, Path("mib").read_text().split()))
    assert max(most_mib) - min(most_mib) < 300


def test_threads_out_of_order_queues_timers_and_callbacks_are_undisturbed(lwstune, driver, compile_program):
    program = compile_program("busy", "-lOpenCL", "-pthread")
    result = lwstune("optimize", "--table", "app.json", "--no-rewrite", "--json", "--", program, 4)
    answer = json.loads(result.stdout)
    assert (answer["changed"] > 0, answer["same_output"]) == (True, True) and "Capturing" not in result.stderr


def test_images_samplers_and_sub_buffers_are_borrowed(optimize):
    body = """
    k = build('''kernel void k(read_only image2d_t from, sampler_t how, write_only image2d_t to,
                               global const int *a, global int *b) {
        const int2 at = (int2)(get_global_id(0), get_global_id(1));
        const int4 pixel = read_imagei(from, how, at);
        write_imagei(to, at, pixel + a[at.x]);
        b[at.y * 256 + at.x] += pixel.x;
    }''')
    pixels, values = np.arange(4 << 16, dtype=np.int32).reshape(256, 256, 4), np.empty(1 << 17, np.int32)
    kind = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)
    source = cl.create_image(context, flags.COPY_HOST_PTR, kind, (256, 256), hostbuf=pixels)
    target = cl.create_image(context, flags.COPY_HOST_PTR, kind, (256, 256), hostbuf=pixels)
    how = cl.Sampler(context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
    x = numbers(1 << 17)
    for _ in range(3):
        k(queue, (256, 256), (1, 1), source, how, target, x[:1024], x[1 << 18 :])
    cl.enqueue_copy(queue, pixels, target, origin=(0, 0), region=(256, 256))
    """
    answer = optimize(body + SHOW, "--no-rewrite")
    [(_, entry)] = Table.load("app.json")
    assert entry.check_launches and entry.kept in (None, "tie", "in-program")
    assert (answer["same_output"], was_stored(), len(results())) == (True, False, 1)


def test_a_launch_that_changes_nothing_at_first_is_tuned_at_a_later_one(optimize):
    answer = optimize(SLOW + LOOP.replace("range(40)", "[0, 0, 0, 0, 1, 2, 3]") + SHOW, "--no-rewrite")
    # Not all seven for certain, since the library now and then times the original.
    assert answer["changed"] > 0 and not was_stored()


def test_a_launch_behind_a_user_event_is_tuned_from_a_capture(optimize):
    body = """
    gate = cl.UserEvent(context)
    for n in range(3):
        k(queue, (N,), (1,), source, x, np.int32(n), wait_for=[gate])
    gate.set_status(cl.command_execution_status.COMPLETE)
    """
    answer = optimize(SLOW + body + SHOW, "--no-rewrite")
    assert (answer["changed"] > 0, was_stored(), len(results())) == (True, True, 1) and runs() <= 6


def test_a_kernel_that_prints_is_never_run_inside_the_program(optimize, lwstune):
    printing = SLOW.replace("{ x[", '{ if (get_global_id(0) == 0) printf(\\"%d\\\\\\\\n\\", n); x[')
    answer = optimize(printing + LOOP.replace("40", "3") + SHOW, "--no-rewrite")
    assert answer["outputs"]["standard output"] == "same" and was_stored()


def test_a_kernel_that_branches_on_its_data_is_also_checked_by_the_worker_on_other_branches(script):
    # No real kernel is sure to differ on those alone, so the worker's verdict is made up.
    objecting = """
from tuner.cli import main
from tuner.measure.evaluator import DeviceEvaluator
from tuner.model.trial import Failure
real = DeviceEvaluator.check
DeviceEvaluator.check = lambda self, config: (
    real(self, config) if self.task.launch.running_id else Failure("wrong", "it differs")
)
main()
"""

    def changed(body):
        Path("app.json").unlink(missing_ok=True)
        flags = [
            "optimize",
            "--table",
            "app.json",
            "--no-rewrite",
            "--json",
            "--",
            *script(body + LOOP + SHOW),
        ]
        return json.loads(subprocess.check_output([sys.executable, "-c", objecting, *flags]))["changed"]

    assert changed(SLOW.replace("{ x[", "{ if (from[get_global_id(0)] > 9) x[")) == 0
    assert changed(SLOW) > 0


def test_scalars_that_want_other_sizes_get_their_own_entries_inside_the_program(optimize):
    body = """
    k = build('''kernel void k(global const int *from, global int *x, int across, int down) {
        const int at = get_global_id(0) * across + get_global_id(1) * down;
        x[at] = from[at] + 1;
    }''')
    source, x, values = numbers(1 << 22), numbers(1 << 22), np.empty(1 << 22, np.int32)
    for strides in [(2048, 1)] * 4 + [(1, 2048)] * 8:
        k(queue, (2048, 2048), (4, 4), source, x, *np.int32(strides))
    """
    optimize(body + SHOW, "--no-rewrite")
    scalars = [entry.scalars for _, entry in Table.load("app.json")]
    assert len(scalars) == 1 or sorted(each[2] for each in scalars) == ["00080000", "01000000"]
    assert len(results()) == 1 and not was_stored()


def test_where_nothing_can_change_the_program_runs_once_and_the_answer_says_why(optimize):
    answer = optimize(SLOW.replace("* n;", "* get_local_id(0);") + LOOP + SHOW, "--no-rewrite")
    assert (runs(), answer["changed"], answer["wall_interval"]) == (1, 0, None)
    assert "looks at its group" in answer["not_improved"][0]["reason"]


def test_a_kernel_known_only_as_a_binary_is_said_to_lack_its_source(optimize, script):
    making = """
    program = cl.Program(context, ADD.replace("n;", "n + 24680;")).build()
    open("k.bin", "wb").write(bytes(byte ^ 255 for byte in program.binaries[0]))
    """
    subprocess.run(script(making, "make.py"), env=os.environ | {"PYOPENCL_NO_CACHE": "1"}, check=True)
    body = """
    binary = bytes(byte ^ 255 for byte in open("k.bin", "rb").read())
    program = cl.Program(context, context.devices, [binary]).build()
    program.add(queue, (64,), (8,), numbers(), np.int32(1)).wait()
    """
    [cause] = optimize(body, "--budget", "1")["not_improved"]
    assert "source is missing" in cause["reason"]


def test_runs_that_make_unlike_numbers_of_launches_are_noticed(optimize):
    answer = optimize(
        SLOW + LOOP.replace("40", "3 if os.path.getsize('runs') == 1 else 9") + SHOW, "--no-rewrite"
    )
    assert answer["uneven_launches"] == [3, 9] and "The program is" not in answer["answer"]


def test_a_program_that_does_not_end_is_pointed_to_learning(script, tmp_path):
    shorter = (
        "import tuner.optimizing.workflow as w; w._LEAST_FIRST_RUN_S = 1; from tuner.cli import main; main()"
    )
    command = [
        sys.executable,
        "-c",
        shorter,
        "optimize",
        "--table",
        "app.json",
        "--budget",
        "0",
        "--",
        "sleep",
        "60",
    ]
    said = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stderr
    assert "did not end within 1 s" in said and "run --learn" in said


@pytest.mark.parametrize("place", ["get_group_id(0)", "get_global_id(0)"])
def test_optimize_serves_a_hundred_shapes_with_few_entries(lwstune, script, driver, place):
    command = script(f"""
    k = build("kernel void k(global int *x, int n) {{ x[{place}] += n; }}")
    x, values = numbers({1 << 18}), np.empty({1 << 18}, np.int32)
    for n in range(100):
        k(queue, ({1 << 18} - 1201 * n,), (1,), x, np.int32(n + 1))
    cl.enqueue_copy(queue, values, x)
    print(values.sum())
    """)
    answer = json.loads(lwstune("optimize", "--table", "app.json", "--json", "--", *command).stdout)
    assert answer["same_output"] and answer["changed"] > 50 and len(Table.load("app.json")) <= 4


def test_shapes_that_a_range_serves_are_neither_missing_nor_tuned_again(lwstune, script, driver):
    command = script("""
    k = build("kernel void k(global int *x) { x[get_group_id(0)] += 3; }")
    for n in range(30):
        k(queue, ((1 << 18) - 1201 * n,), (1,), numbers(1 << 18))
        queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    lwstune("tune", "cap", "--table", "app.json", "--rewrite", "--mode", "rapid")
    made = len(Table.load("app.json"))
    lwstune("tune", "cap", "--table", "app.json", "--mode", "rapid")
    findings = json.loads(lwstune("check", "cap", "--table", "app.json", "--json").stdout)
    assert len(Table.load("app.json")) == made < len(findings)
