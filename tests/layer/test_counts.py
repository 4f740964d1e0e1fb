"""LWSTUNE_REPORT=1 prints the counts however the program ends, and the program cannot tell."""

import os
import signal
import subprocess

import pytest

from tests.layer.helpers import output_of, write_table

REPORTING = ("env", "LWSTUNE_REPORT=1", "board/run.sh")


@pytest.fixture
def program(lwstune, driver, compile_program):
    built = compile_program("ends", "-lOpenCL")
    lwstune("capture", "-o", "cap", "--", built, "exit")
    write_table()
    lwstune("deploy", "--table", "app.json", "-o", "board")
    return built


def test_the_counts_are_printed_once_at_any_ending(program):
    for handling, number, status in [
        ("exit", None, 0),
        ("default", signal.SIGTERM, -signal.SIGTERM),
        ("default", signal.SIGKILL, -signal.SIGKILL),
        ("leave", signal.SIGTERM, 77),
        ("raise", signal.SIGTERM, -signal.SIGTERM),
    ]:
        with subprocess.Popen(
            [*REPORTING, program, handling],
            env=os.environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            if number:
                assert process.stdout.readline() == b"ready\n"
                # A service manager sends SIGTERM to every process of the service.
                (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
            assert (process.stderr.read(), process.wait()) == (b"1 hits, 0 misses\n", status), handling


def test_no_signal_is_caught_or_blocked_for_it(program, script):
    command = script("""
        masks = "SigBlk", "SigIgn", "SigCgt"
        print(*(line for line in open("/proc/self/status") if line.startswith(masks)))
    """)
    assert output_of(*REPORTING, *command) == output_of(*command)


def test_counting_outlasts_the_thread_that_started_opencl(program, script):
    python, _ = script("launch = lambda: build()(queue, (64,), None, numbers(), np.int32(1)).wait()")
    code = """if True:
        import os, threading, time
        first = threading.Thread(target=__import__, args=["script"])
        first.start(), first.join(), time.sleep(0.2)
        __import__("script").launch()
        os._exit(0)
    """
    result = subprocess.run([*REPORTING, python, "-c", code], env=os.environ, capture_output=True, text=True)
    assert result.stderr == "0 hits, 1 misses\n"
