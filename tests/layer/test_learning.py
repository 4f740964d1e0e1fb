"""`lwstune run --learn`: a program that runs until it has been tuned."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.boards import URLS, wait_until
from tests.layer.test_confirming import applied
from tuner.layer.build import LAYER_NAME

# Each frame has other data, other buffers and another scalar, and is compared with the host's own result.
SERVICE = """
    import itertools, time
    k = build("kernel void k(global const int *from, global int *x, int n) "
              "{ x[get_global_id(0)] = 3 * x[get_global_id(0)] + from[get_global_id(0)] + n; }")
    x, values, right = numbers(1 << 18), np.empty(1 << 18, np.int32), np.arange(1 << 18, dtype=np.int32)
    print(os.getpid(), file=open("pid", "w"), flush=True)
    for frame in itertools.count():
        if os.path.exists("stop"):
            break
        count = 1 << (15 if os.path.exists("smaller") else 18)
        given = np.full(1 << 18, frame, np.int32)
        k(queue, (count,), (1,), cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=given), x, np.int32(frame))
        cl.enqueue_copy(queue, values, x)
        right[:count] = 3 * right[:count] + 2 * np.int32(frame)
        assert (values == right).all()
        open("frames", "a").write("x")
    print("all right")
"""


@pytest.fixture
def learn(script):
    """Starts the service, and ends whatever is left of it after the test."""
    started = []

    def start(*flags, body=SERVICE, program=None):
        program = program or script(body, Path("script.py").absolute())
        command = [
            "run",
            "--learn",
            "--table",
            "app.json",
            "--share",
            "80",
            *flags,
            "--",
            *program,
        ]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-m", "tuner", *command], text=True, **pipes))
        return started[-1]

    yield start
    Path("stop").touch()
    for each in started:
        each.kill()
        print(*each.communicate())


def after_more_frames(count=30):
    wait_until(Path("frames").exists, 120)
    made = Path("frames").stat().st_size
    wait_until(lambda: Path("frames").stat().st_size > made + count, 120)


def stopped(run):
    Path("stop").touch()
    out, said = run.communicate(timeout=120)
    assert (out, run.returncode) == ("all right\n", 0), said
    return said


def test_an_entry_is_saved_and_goes_live_and_a_new_shape_is_picked_up(learn):
    run = learn("--no-rewrite")
    wait_until(applied, 180)
    Path("smaller").touch()
    wait_until(lambda: len(applied()) == 2, 180)
    after_more_frames(300)
    said = stopped(run)
    assert {entry.global_size for entry in applied()} == {(1 << 18,), (1 << 15,)}
    assert "Learned to make 2 launches" in said and not said.splitlines()[-1].startswith("0 hits")


def test_sigterm_ends_with_what_was_gained_and_the_next_start_has_it(learn):
    run = learn()
    wait_until(lambda: any(entry.rewrites_tried for entry in applied()), 240)
    after_more_frames()
    run.terminate()
    assert "Learned to make 1 launch" in run.communicate(timeout=60)[1] and run.returncode == -signal.SIGTERM
    [entry], again = applied(), learn()
    after_more_frames(300)
    assert "0 launches changed" not in stopped(again).splitlines() and applied() == [entry]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_program_goes_on_when_the_tuner_dies_or_hangs_in_mid_search(learn, number):
    run = learn()

    def has_worker():
        return any("local_runner" in " ".join(each.cmdline()) for each in psutil.Process(run.pid).children())

    wait_until(has_worker, 120)
    after_more_frames(300)
    run.send_signal(number)
    after_more_frames(100)
    run.kill()
    Path("stop").touch()
    assert run.communicate(timeout=120)[0] == "all right\n"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("+ n; }", '+ n; if (n < 0) printf(\\"never\\"); }', "it may print"),
        ("numbers(1 << 18)", "numbers(1 << 27)", "copies of the 512 MiB that it may write"),
    ],
)
def test_a_kernel_that_cannot_be_tuned_in_the_program_is_named_with_the_reason(learn, old, new, reason):
    run = learn(body=SERVICE.replace(old, new))
    wait_until(lambda: any(Path(os.environ["XDG_CACHE_HOME"]).glob("lws-tuner/verdicts/*")), 120)
    while psutil.Process(run.pid).cpu_percent(3) > 3:
        after_more_frames()
    assert f"Not improved k: {reason}" in stopped(run) and not applied()


def test_a_child_that_is_forked_during_a_pause_does_not_stop_the_learning(learn, compile_program):
    run = learn("--no-rewrite", program=[compile_program("busy", "-lOpenCL", "-pthread"), "100000000", "400"])
    wait_until(applied, 120)
    assert "Learned to make" in stopped(run)


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_learning_in_a_threaded_program_is_clean_under_the_sanitizers(
    learn, compile_program, monkeypatch, sanitizer
):
    monkeypatch.setenv("CFLAGS", f"-fsanitize={sanitizer} -g -O0")
    # Drivers are not instrumented, so their own ways of locking look like races.
    monkeypatch.setenv("TSAN_OPTIONS", "ignore_noninstrumented_modules=1:exitcode=0:symbolize=0")
    monkeypatch.setenv("ASAN_OPTIONS", "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_leaks=0")
    program = compile_program("busy", "-lOpenCL", "-pthread", f"-fsanitize={sanitizer}")
    # The thread sanitizer cannot start under the widest randomisation of addresses.
    personality = ctypes.CDLL(None).personality
    usual = personality(0x40000)
    try:
        run = learn(program=[program, "100000000"])
    finally:
        personality(usual)
    wait_until(lambda: run.poll() is not None or any(each.rewrites_tried for each in applied()), 180)
    said = stopped(run)
    assert "Learned to make" in said
    assert not re.search(rf"ERROR: AddressSanitizer|runtime error|#0 .*{LAYER_NAME}", said), said


def test_a_program_on_a_board_learns(learn, board):
    run = learn(
        "--no-rewrite", "--remote", URLS["ssh"], body=f"\n    os.chdir({str(Path.cwd())!r})" + SERVICE
    )
    wait_until(lambda: applied() or run.poll() is not None, 120)
    after_more_frames(300)
    assert "Learned to make 1 launch" in stopped(run)


def test_the_limits_of_learning_are_refused_without_it(lwstune):
    assert "--learn" in lwstune("run", "--table", "t.json", "--pause", "1", "--", "true", code=1).stderr
