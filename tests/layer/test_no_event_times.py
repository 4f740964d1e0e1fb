"""Every command on a real driver that refuses to profile, or whose event times are useless."""

import json
import os
import re

import pytest

from tests.acl.conftest import FILE, network
from tests.boards import wait_until
from tests.layer.helpers import launches_in, output_of, write_table
from tests.layer.test_confirming import applied
from tests.layer.test_learning import learn, stopped
from tests.own_kernels import SLOW_ALONE, write_launch
from tuner.devices.link import Transport
from tuner.devices.remote.compilers import build_runner
from tuner.measure.worker import Worker
from tuner.support.toolchain import Toolchain

__all__ = ["learn", "network"]

FAULTS = {
    "refused": ("SPY_NO_PROFILING", "1"),
    "zero": ("SPY_FIXED_TIMES", "0 0"),
    "constant": ("SPY_FIXED_TIMES", "1000 5000"),
}


@pytest.fixture
def refusing(spy, monkeypatch):
    monkeypatch.setenv(*FAULTS["refused"])


@pytest.fixture(params=FAULTS)
def faulty(request, spy, monkeypatch):
    monkeypatch.setenv(*FAULTS[request.param])


def mentions(*texts):
    return len(re.findall(r"event\s+times", "".join(texts)))


def test_a_launch_file_is_tuned_and_checked(refusing, lwstune, tmp_path):
    listed, *_ = devices = json.loads(lwstune("devices", "--json").stdout)
    assert (listed["unusable"], listed["default"], listed["event_times_fault"]) == (None, True, "missing")
    launch = write_launch(tmp_path, SLOW_ALONE, "local = [1]", "any_size = true", size=4096)
    for command in (["devices"], *([name, launch, "--table", "app.json"] for name in ("tune", "check"))):
        result = lwstune(*command)
        assert mentions(result.stdout, result.stderr) == (len(devices) if command == ["devices"] else 1), (
            command
        )
    [entry] = applied()
    assert entry.lws != (1,)


def test_the_runner_of_boards_falls_back_too(refusing, loader):
    with Worker(
        transport=Transport([str(build_runner(Toolchain.native())), "serve", "", str(loader)])
    ) as worker:
        assert "missing" in worker.clock_note


def test_a_capture_gives_each_launch_of_a_batch_its_own_time(faulty, lwstune, compile_program):
    command = [compile_program("unequal", "-lOpenCL"), "30"]
    result = lwstune("capture", "-o", "cap", "--", *command)
    assert (result.stdout, mentions(result.stderr)) == (output_of(*command), 1)
    profiles = {launch.kernel: launch.profile for launch in launches_in()}
    assert [sum(count for count, _ in each.sets) for each in profiles.values()] == [30, 30]
    assert profiles["heavy"].time_ns > 2 * profiles["light"].time_ns > 0


def test_a_sound_driver_keeps_its_event_times(spy, lwstune, compile_program):
    result = lwstune("capture", "-o", "cap", "--", compile_program("unequal", "-lOpenCL"), "3")
    assert mentions(result.stderr) == 0


def test_timing_never_waits_for_a_launch_that_waits_for_the_program(refusing, lwstune, compile_program):
    command = [compile_program("unequal", "-lOpenCL"), "0"]
    assert lwstune("capture", "-o", "cap", "--", *command).stdout == output_of(*command)
    assert launches_in()[0].profile.time_ns > 0


def test_run_applies_the_table_and_says_that_it_cannot_compare(faulty, lwstune, compile_program):
    command = [compile_program("unequal", "-lOpenCL"), "8"]
    expected = lwstune("capture", "-o", "cap", "--", *command).stdout
    write_table(time_ns=10**6, baseline_time_ns=2 * 10**6)
    result = lwstune("run", "--table", "app.json", "--", *command)
    assert (result.stdout, mentions(result.stderr)) == (expected, 1)
    assert "without being compared" in result.stderr and result.stderr.endswith("16 hits, 0 misses\n")


def test_optimize_confirms_a_gain(faulty, lwstune, compile_program):
    program = compile_program("wasteful", "-lOpenCL")
    result = lwstune("optimize", "--table", "app.json", "--json", "--", program)
    answer = json.loads(result.stdout)
    assert (answer["same_output"], answer["changed"] > 0, mentions(result.stderr)) == (True, True, 1)


def test_acl_writes_a_better_size(refusing, lwstune, network):
    result = lwstune("acl", FILE, "--runs", "1", *network("lws\nfast;1;1;1\n", *["fast:stir:256:96:0"] * 40))
    assert "fast;1;1;1" not in FILE.read_text(), result.stdout + result.stderr
    assert mentions(result.stdout, result.stderr) == 1


def test_a_service_learns(refusing, learn):
    run = learn("--no-rewrite")
    wait_until(applied, 180)
    assert mentions(stopped(run)) == 1


def test_a_wrapped_kernel_is_tuned_with_one_warning(refusing, script, monkeypatch):
    # The script lists its devices before it imports `tuner`, which would add one.
    monkeypatch.setenv("OCL_ICD_FILENAMES", os.devnull)
    command = script(f"""
        import tuner
        k = tuner.wrap(build({SLOW_ALONE!r}), tune=True, any_size=True)
        with warnings.catch_warnings(record=True, action="always") as said:
            for count in (4096, 2048):
                k(queue, (count,), (1,), numbers(4096), numbers(4096, flags.WRITE_ONLY))
        print([each.lws != (1,) for each in k.decisions], *(each.message for each in said))
    """)
    printed = output_of(*command)
    assert printed.startswith("[True, True]") and mentions(printed) == 1
