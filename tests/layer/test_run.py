"""What `lwstune run` changes, and what it lets through."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.layer.helpers import last_line, write_table
from tuner.table import Entry, Table

LAUNCHES = """
    add, x = build(), numbers()
    for local in (None, None, (16,)):
        add(queue, (64,), local, x, np.int32(1))
    show(x)
"""
UNCHANGED = {("add", None): 2, ("add", (16,)): 1}


@pytest.fixture
def run(lwstune, script, spy):
    """Runs a script that has been captured, and requires the same output."""
    command = script(LAUNCHES)
    expected = lwstune("capture", "-o", "cap", "--", *command).stdout
    spy.take()

    def run_it(*flags):
        result = lwstune("run", "--table", "app.json", *flags, "--", *command)
        assert result.stdout == expected
        return result

    return run_it


def test_a_size_that_the_program_chose_changes_only_if_it_was_tuned(run, spy):
    write_table(lambda launch: launch.baseline or (4,))
    assert run().stderr == "2 launches changed\n3 hits, 0 misses\n"
    assert spy.take() == {("add", (4,)): 2, ("add", (16,)): 1}
    write_table(lambda launch: (8,) if launch.baseline else None)
    assert run().stderr == "1 launch changed\n3 hits, 0 misses\n"
    assert spy.take() == {("add", None): 2, ("add", (8,)): 1}


def test_an_illegal_size_gives_way_to_the_original_launch(run, spy):
    write_table(lambda launch: (7,) if launch.baseline else (2**20,))
    result = run()
    assert spy.take() == UNCHANGED
    assert result.stderr.count("was refused") == 1
    assert last_line(result) == "3 hits, 0 misses"


def test_a_size_that_the_driver_refuses_gives_way_to_the_original_launch(lwstune, script, spy):
    command = script("x = numbers(2**16); build()(queue, (2**16,), None, x, np.int32(1)); show(x)")
    expected = lwstune("capture", "-o", "cap", "--", *command).stdout
    write_table(lambda launch: launch.global_size)
    result = lwstune("run", "--table", "app.json", "--", *command)
    assert result.stdout == expected and "was refused" in result.stderr
    assert spy.take() == {("add", None): 2}


def test_a_ragged_size_is_passed_on_only_where_the_build_allows_it(lwstune, script, spy, driver):
    command = script(
        'x = numbers(); build(ADD, "-cl-std=CL3.0")(queue, (64,), None, x, np.int32(1)); show(x)'
    )
    expected = lwstune("capture", "-o", "cap", "--", *command).stdout
    write_table(lambda launch: (7,))
    spy.take()
    assert lwstune("run", "--table", "app.json", "--", *command).stdout == expected
    assert spy.take() == {("add", (7,) if driver.non_uniform_options else None): 1}


def test_an_unusable_table_changes_nothing_and_says_so_once(run, spy, driver):
    def assert_only_a_message(words):
        result = run()
        message, changed, summary = result.stderr.splitlines()
        assert words in message and (changed, summary) == ("0 launches changed", "0 hits, 3 misses")
        assert spy.take() == UNCHANGED

    assert_only_a_message("No such file")
    write_table()
    Path("app.json").write_bytes(Path("app.json").read_bytes()[:-30])
    assert_only_a_message("damaged")
    for difference in ({"name": "Mali-G610"}, {"compute_units": 999}, {"hardware": "Adreno 640"}):
        write_table(device=replace(driver.id, **difference))
        assert_only_a_message("another device")
    write_table(outdated=True)
    assert_only_a_message("2 stale entries")
    table = Table()
    table.put(driver.id, Entry("add", (4,), kernel="add", global_size=(64,), safety="proved"))
    Path("app.json").write_bytes(table.to_json())
    assert_only_a_message("tuned from a capture")


def test_a_table_from_another_driver_is_used_but_called_stale(run, spy, driver):
    write_table(driver_version=driver.driver_version)
    assert "stale" not in run().stderr
    write_table(driver_version=driver.driver_version + "1")
    assert run().stderr.count("stale") == 1
    assert spy.take()["add", (2,)] == 4


def start(*command, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "tuner", "run", "--table", "absent.json", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    )


def test_streams_descriptors_options_and_the_exit_code_pass_through(own_cache):
    reader, writer = os.pipe()
    body = f'cat; echo oops >&2; echo "$1" > /dev/fd/{writer}; exit 42'
    process = start("sh", "-c", body, "sh", "--help", pass_fds=[writer])
    output, errors = process.communicate(b"\xff\0bytes\r\n")
    assert (process.returncode, output) == (42, b"\xff\0bytes\r\n")
    assert b"oops\n" in errors and errors.endswith(b"\n0 hits, 0 misses\n")
    assert os.read(reader, 100) == b"--help\n"
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_reaches_the_program(own_cache, number):
    body = (
        f"import signal as s, sys; s.signal({number:d}, lambda *_: sys.exit(77)); print(flush=True); input()"
    )
    with start(sys.executable, "-c", body) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == 77


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_that_ends_the_program_ends_both(own_cache, number):
    with start("sh", "-c", "echo $$; exec sleep 600") as process:
        program = psutil.Process(int(process.stdout.readline()))
        process.send_signal(number)
        assert process.wait(60) == -number
        assert process.stdout.read() == b""
        assert number == signal.SIGKILL or not program.is_running()


def test_a_program_that_does_not_exist_is_named(lwstune, own_cache):
    assert "cannot run no-such-thing" in lwstune("run", "--table", "t", "--", "no-such-thing", code=1).stderr
