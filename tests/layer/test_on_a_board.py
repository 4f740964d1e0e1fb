"""Programs that run on a board, behind a real sshd and a real adbd."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from tests.boards import URLS, wait_until
from tests.layer.helpers import last_line, launches_in, output_of, write_table
from tuner.devices.discovery import ask_for_devices
from tuner.devices.link import Link
from tuner.devices.remote.board import Board

SSH = URLS["ssh"]


@pytest.fixture
def program(driver, compile_program):
    return compile_program("wasteful", "-lOpenCL")


def test_capture_run_and_deploy(lwstune, url, program):
    expected = output_of(program)
    assert lwstune("capture", "-o", "cap", "--remote", url, "--", program).stdout == expected
    write_table(lambda _: (64,))
    ran = lwstune("run", "--table", "app.json", "--remote", url, "--", program)
    assert (ran.stdout, last_line(ran)) == (expected, "6 hits, 0 misses")
    lwstune("deploy", "--table", "app.json", "-o", "out", "--remote", url)
    deployed = subprocess.run(
        ["out/run.sh", program], env=os.environ | {"LWSTUNE_REPORT": "1"}, capture_output=True, text=True
    )
    assert deployed.stdout == expected and "6 hits" in deployed.stderr


def test_a_second_capture_adds_to_the_first(lwstune, board, program):
    for _ in range(2):
        lwstune("capture", "-o", "cap", "--remote", SSH, "--", program)
    [launch] = launches_in()
    assert sum(count for count, _ in launch.profile.sets) == 12


def test_a_board_with_no_loader_gets_the_stand_in(lwstune, board, driver, libmali, compile_program):
    linked = compile_program("one_launch", libmali, f"-Wl,-rpath,{libmali.parent}")
    lwstune("capture", "-o", "cap", "--remote", f"{SSH}?library={libmali}", "--", linked)
    assert [launch.kernel for launch in launches_in()] == ["k"]


def test_the_stand_in_has_the_functions_of_the_boards_own_library(lwstune, board, driver, compile_program):
    vendor = compile_program("mock_driver", "-shared", "-fPIC", "-Wl,-soname,libOpenCL.so")
    command = ["--stand-in", vendor, "--", compile_program("own_function", vendor, "-Wl,-z,now")]
    assert lwstune("run", "--table", "no.json", "--remote", SSH, *command).stdout == "2850000000000\n"


def test_an_older_pixels_library_is_found_and_its_program_captured(
    lwstune, board, driver, libmali, compile_program
):
    built = compile_program("pixel_wrapper", "-shared", "-fPIC", f'-DDRIVER="{libmali}"', "-ldl")
    wrapper = Path(shutil.copy(built, "libOpenCL-pixel.so")).absolute()
    # The board's loader has no driver, as if there were no libOpenCL.so.
    url = f"{SSH}?env=OCL_ICD_VENDORS=/nowhere&env=LD_LIBRARY_PATH={wrapper.parent}"
    assert "Oclgrind" in lwstune("devices", "--remote", url).stdout
    program = compile_program("dlopened", "-DPIXEL", "-ldl")
    lwstune("capture", "-o", "cap", "--remote", url, "--", program, wrapper.name)
    assert [launch.kernel for launch in launches_in()] == ["report"]


def test_variables_reach_the_runner_and_the_program_as_text(lwstune, url, driver):
    values = ["a b", "$(echo no)$HOME", "'\"", "", "`id`;\\!", "line\nbreak", "é+=&#%41"]
    url += "?" + "&".join(f"env=V{place}={quote(value)}" for place, value in enumerate(values))
    names = [f"V{place}" for place in range(len(values))]
    ran = lwstune("run", "--table", "no.json", "--remote", url, "--", "printenv", "-0", *names)
    assert ran.stdout.split("\0") == [*values, ""]
    with Board(url) as board, Link(board.connection.transport) as link:
        ask_for_devices(link)
        [runner] = (each for each in psutil.process_iter(["cmdline"]) if is_serving(each, board))
        assert [runner.environ()[name] for name in names] == values


def is_serving(process, board):
    return (process.info["cmdline"] or [])[:2] == [board.connection.runner, "serve"]


def test_optimize_compares_a_file_and_the_reads_on_the_board(lwstune, board, program, tmp_path):
    written = tmp_path / "my $out.txt"
    flags = ["--table", "app.json", "--runs", "2", "--json", "--output", written, "--remote", SSH]
    answer = json.loads(lwstune("optimize", *flags, "--", program, written).stdout)
    assert (answer["same_output"], answer["changed"] > 0) == (True, True)
    assert answer["outputs"][str(written)] == answer["outputs"]["data read back"] == "same"


def test_words_stay_text_and_the_status_is_the_programs(lwstune, url, driver):
    words = ["a b", "$(echo no)", "'\"", "*", "", "`id`;\\", "line\nbreak", "é"]
    script = 'printf "%s|" "$@"; exit 7'
    ran = lwstune(
        "run", "--table", "no.json", "--remote", url, "--", "sh", "-c", script, "sh", *words, code=7
    )
    assert ran.stdout == "".join(f"{word}|" for word in words)


def test_neither_a_login_script_nor_a_child_in_the_background_adds_to_a_run(lwstune, board, driver):
    (board.home / ".bashrc").write_text("printf Welcome")
    try:
        ran = lwstune(
            "run", "--table", "no.json", "--remote", SSH, "--", "sh", "-c", "(sleep 20; echo late) & echo hi"
        )
    finally:
        (board.home / ".bashrc").unlink()
    assert ran.stdout == "hi\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_program_and_its_children(board, url, driver, number):
    command = ["run", "--table", "no.json", "--remote", url, "--", "sh", "-c", "sleep 601 | sleep 602"]
    host = subprocess.Popen([sys.executable, "-m", "tuner", *command], stderr=subprocess.DEVNULL)
    wait_until(lambda: "sleep 602" in board.processes())
    host.send_signal(number)
    assert host.wait(60) == -number
    wait_until(board.is_clean, 30)


def test_a_missing_program_or_library_is_named(lwstune, board, driver):
    assert "no-such" in lwstune("capture", "-o", "cap", "--remote", SSH, "--", "no-such", code=127).stderr
    refused = lwstune("capture", "-o", "cap", "--remote", SSH, "--stand-in", "/no.so", "--", "true", code=1)
    assert "has no /no.so" in refused.stderr and not list(Path("cap").glob("launches/*"))
