"""The library launches the table's rewrite, where what that assumes holds."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.layer.helpers import as_a_rewrite, last_line, output_of, write_table
from tests.table import rewrite_cases as cases

PROGRAM = f"""
EVERY_CALL = len(sys.argv) > 1
launch = build({cases.ORIGINAL!r})
"""


@pytest.fixture
def program(script, lwstune, driver):
    """Its second run loads a binary from PyOpenCL's cache."""
    command = script(PROGRAM + cases.CALLS)
    lwstune("capture", "-o", "cap", "--", *command)
    write_table(rewrite=cases.MARKED, driver_version=driver.driver_version)
    return command


def test_only_calls_that_meet_its_assumptions_get_the_rewrite(program, lwstune):
    output_of(*program)
    result = lwstune("run", "--table", "app.json", "--", *program, "every")
    cases.assert_each_call_ran_the_right_kernel(result.stdout)
    assert f"{result.stdout.count('rewritten')} of the hits ran a rewritten kernel" in result.stderr
    assert last_line(result).endswith(" hits, 1 misses")


def test_a_rewrite_that_assumes_less_serves_the_other_calls(program, lwstune, driver):
    write_table(rewrite=cases.WITH_FALLBACK, driver_version=driver.driver_version)
    result = lwstune("run", "--table", "app.json", "--", *program, "every")
    cases.assert_the_fallback_ran_where_the_first_could_not(result.stdout)


@pytest.mark.parametrize(
    ("rewrite", "flags", "version", "said"),
    [
        (cases.UNBUILDABLE, [], None, "does not build"),
        (cases.UNLAUNCHABLE, [], None, "was refused"),
        (cases.MARKED, ["--no-rewrite"], None, "2 hits"),
        (cases.MARKED, [], "another", "the table is stale"),
    ],
)
def test_without_the_rewrite_the_original_runs_at_the_plain_size(
    program, lwstune, driver, spy, rewrite, flags, version, said
):
    write_table(lambda _: (4,), rewrite=rewrite, driver_version=version or driver.driver_version)
    spy.take()
    result = lwstune("run", "--table", "app.json", *flags, "--", *program)
    assert "rewritten" not in result.stdout
    assert (spy.take(), result.stderr.count(said)) == ({("k", (4,)): 2}, 1)


def test_a_deployed_folder_builds_a_rewrite_once_and_survives_a_damaged_binary(program, lwstune):
    lwstune("deploy", "--table", "app.json", "-o", "shipped")

    def run():
        environment = os.environ | {"LWSTUNE_REPORT": "1"}
        result = subprocess.run(["shipped/run.sh", *program], env=environment, capture_output=True, text=True)
        assert "original" not in result.stdout and "2 of the hits" in result.stderr, result.stderr
        (binary,) = Path("shipped/binaries").iterdir()
        return binary, binary.stat().st_ino

    binary, first = run()
    assert run() == (binary, first)
    binary.write_bytes(binary.read_bytes()[:100])
    assert run()[0].stat().st_size > 100


def test_a_rewrite_waits_for_its_events(script, lwstune, driver):
    command = script(f"""
        kernel = build({cases.ORIGINAL!r})
        a, b, gate = numbers(), numbers(), cl.UserEvent(context)
        args = a, b, np.int32(5), np.zeros(4, np.int32), np.float32(0), cl.LocalMemory(4)
        event = kernel(queue, (8,), None, *args, wait_for=[gate])
        waits = event.command_execution_status > cl.command_execution_status.RUNNING
        gate.set_status(cl.command_execution_status.COMPLETE)
        event.wait()
        print(waits, event.command_type == cl.command_type.NDRANGE_KERNEL, kernel.num_args)
        show(b)
    """)
    plain = output_of(*command)
    lwstune("capture", "-o", "cap", "--", *command)
    write_table(rewrite=cases.MARKED, driver_version=driver.driver_version)
    assert (
        lwstune("run", "--table", "app.json", "--", *command).stdout == plain.replace("1005", "2005") != plain
    )


def test_no_rewrite_runs_in_a_program_that_can_set_arguments_unseen(lwstune, driver, loader, compile_program):
    if "Intel" not in driver.platform:
        pytest.skip("needs a driver with unified shared memory")
    program = compile_program("extension_setter", "-lOpenCL")
    lwstune("capture", "-o", "cap", "--", program)
    write_table(rewrite=as_a_rewrite, driver_version=driver.driver_version)
    result = lwstune("run", "--table", "app.json", "--", program)
    assert (result.stdout, result.stderr.count("so no rewrite runs")) == ("7\n", 1)


@pytest.mark.parametrize("name", cases.RANGE_CASES)
def test_a_rewrite_with_a_formula_serves_its_range(script, lwstune, driver, name):
    fields, calls = cases.RANGE_CASES[name]
    command = script(f"CALLS = eval(sys.argv[1])\nlaunch = build({cases.SHAPELY!r})" + cases.RANGE_CALLS)
    lwstune("capture", "-o", "cap", "--", *command, repr(calls[:1]))
    others = {key: value for key, value in fields.items() if key != "lws"}
    write_table(lambda _: fields.get("lws", (8, 4)), driver_version=driver.driver_version, **others)
    ran = lwstune("run", "--table", "app.json", "--", *command, repr(calls))
    cases.assert_each_shape_ran_as_it_should(ran.stdout, calls)
    lwstune("deploy", "--table", "app.json", "-o", "deployed")
    cases.assert_each_shape_ran_as_it_should(output_of("deployed/run.sh", *command, repr(calls)), calls)
