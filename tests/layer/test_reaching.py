"""However a program finds the vendor's library, it meets the stand-in, or the user is told."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.layer.helpers import output_of, write_table
from tuner.layer.exports import functions_in

NAMES = (
    "clGetPlatformIDs",
    "clCreateBuffer",
    "clCreateImage",
    "clSVMAlloc",
    "clNewRecordingMOCK",
    "clNothing",
)
PRESENT = ["clGetPlatformIDs", "clCreateBuffer", "clNewRecordingMOCK"]


@pytest.fixture(autouse=True)
def in_own_folder(own_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mock(compile_program):
    return compile_program("mock_driver", "-shared", "-fPIC", "-Wl,-soname,libMali.so")


@pytest.fixture
def dlopened(compile_program):
    return compile_program("dlopened", "-ldl")


@pytest.fixture
def linked(compile_program, libmali):
    folder = libmali.parent
    program = compile_program(
        "dlopened", "-DLINKED", f"-L{folder}", "-lOpenCL", f"-Wl,-rpath,{folder}", "-ldl"
    )
    assert "[libmali.so.1]" in output_of("readelf", "-d", program)
    return program


@pytest.fixture
def board(lwstune, mock, dlopened):
    """A folder that gives the mock's kernel the size 7."""
    lwstune("capture", "-o", "cap", "--stand-in", mock, "--", dlopened)
    write_table(lambda launch: (7,))
    lwstune("deploy", "--table", "app.json", "-o", "board", "--stand-in", mock)
    return Path("board").absolute()


def outcome(*command, **settings):
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=True)
    return result.stdout, result.stderr


@pytest.mark.parametrize("way", ["linked", "libmali.so.1", "libOpenCL.so"])
def test_a_program_that_links_libmali_or_opens_a_full_path_is_tuned(way, lwstune, libmali, linked, dlopened):
    command = [linked] if way == "linked" else [dlopened, libmali.with_name(way)]
    assert lwstune("capture", "-o", "cap", "--stand-in", libmali, "--", *command).stdout != "7\n"
    write_table(lambda launch: (7,))
    result = lwstune("run", "--table", "app.json", "--stand-in", libmali, "--", *command)
    assert (result.stdout, result.stderr) == ("7\n", "1 launch changed\n1 hits, 0 misses\n")
    lwstune("deploy", "--table", "app.json", "-o", "my board", "--stand-in", libmali)
    assert outcome("my board/run.sh", *command) == ("7\n", "")


def test_dlsym_finds_the_vendors_symbols_and_no_others(board, mock, compile_program):
    def found(library, *names):
        return output_of(board / "run.sh", compile_program("symbols", "-ldl"), library, *names).split()

    for library in ("libOpenCL.so", "libOpenCL.so.1", mock):
        assert found(library, *NAMES, "eglGetDisplay", "eglNothing") == [*PRESENT, "eglGetDisplay"]
    for scope in ("default", "global"):
        assert found(scope, *NAMES, "eglGetDisplay", "puts") == [*PRESENT, "puts"]
    assert found("libm.so.6", *NAMES, "cos") == ["cos"]
    # A search that began after the stand-in, and not after the program, would miss this.
    assert found("next", "lwstune_stand_in") == ["lwstune_stand_in"]


@pytest.mark.parametrize("soname", ["libOpenCL.so", "libOpenCL.so.1"])
def test_a_program_that_is_linked_to_a_function_of_the_vendors_own_still_runs(
    soname, lwstune, board, compile_program, monkeypatch
):
    vendor = Path(
        shutil.copy(compile_program("mock_driver", "-shared", "-fPIC", f"-Wl,-soname,{soname}"), soname)
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path.cwd()))
    # Android's linker binds every name at the start.
    program = compile_program("own_function", vendor.absolute(), "-Wl,-z,now")
    expected, flags = output_of(program), ("--table", "app.json", "--stand-in", vendor)
    assert lwstune("run", *flags, "--", program).stdout == expected == "2850000000000\n"
    lwstune("deploy", *flags, "-o", "other")
    assert output_of("other/run.sh", program) == expected


def test_a_library_that_is_cut_short_or_is_none_exports_nothing(mock):
    assert {"clWeighMOCK", "clFlush"} <= functions_in(mock) and "clNewRecordingMOCK" not in functions_in(mock)
    whole = mock.read_bytes()
    for data in (b"", b"INPUT(libmali.so)", whole[:40], whole[:2000], whole[:6] + b"\xff" * 999):
        Path("library.so").write_bytes(data)
        assert not functions_in(Path("library.so"))


@pytest.mark.parametrize("way", ["the wrapper", "libOpenCL.so"])
def test_a_program_on_an_older_pixel_is_tuned(way, lwstune, mock, dlopened, compile_program):
    wrapper = compile_program("pixel_wrapper", "-shared", "-fPIC", f'-DDRIVER="{mock}"', "-ldl")
    command = (
        [compile_program("dlopened", "-DPIXEL", "-ldl"), wrapper] if way == "the wrapper" else [dlopened]
    )
    assert lwstune("capture", "-o", "cap", "--stand-in", wrapper, "--", *command).stdout == "1\n"
    write_table(lambda launch: (7,))
    result = lwstune("run", "--table", "app.json", "--stand-in", wrapper, "--", *command)
    assert (result.stdout, result.stderr) == ("7\n", "1 launch changed\n1 hits, 0 misses\n")


def test_a_program_that_takes_another_library_is_reported(lwstune, board, mock, dlopened):
    copy = Path(shutil.copy(mock, "libGLES_mali.so")).absolute()
    said = f"bypassed the stand-in: it took OpenCL from {copy}, not from {mock}"
    flags = ("--stand-in", mock, "--", dlopened, copy)
    assert said in lwstune("capture", "-o", "other", *flags, code=1).stderr
    assert said in lwstune("run", "--table", "app.json", *flags).stderr
    output, message = outcome(board / "run.sh", dlopened, copy)
    assert output == "1\n" and said in message


def test_a_program_that_meets_the_vendor_first_is_reported(board, mock, compile_program):
    program = compile_program("dlopened", "-DLINKED", "-lOpenCL", "-ldl")
    output, message = outcome(board / "run.sh", program, LD_PRELOAD=str(mock))
    assert output == "1\n"
    assert f"loaded {mock}, but none of its OpenCL calls was seen" in message


def test_a_program_without_opencl_notices_nothing(board):
    script = (
        "import ctypes; hasattr(ctypes.pythonapi, 'absent'); print('mock_' in open('/proc/self/maps').read())"
    )
    assert outcome(board / "run.sh", sys.executable, "-c", script) == ("False\n", "")


def test_a_program_with_address_sanitizer_still_starts(board, mock, compile_program):
    program = compile_program("dlopened", "-fsanitize=address", "-ldl")
    assert outcome(board / "run.sh", program, mock, LSAN_OPTIONS="detect_leaks=0") == ("7\n", "")


def test_one_launcher_inside_another_counts_a_launch_once(board, mock, dlopened):
    inner = shutil.copytree(board, Path("inner").absolute())
    command = (board / "run.sh", inner / "run.sh", dlopened, mock)
    assert outcome(*command, LWSTUNE_REPORT="1") == ("7\n", "1 hits, 0 misses\n")


def test_the_library_path_alone_still_serves_programs_that_open_a_name(board, mock, dlopened):
    """Service files written for earlier releases have no LD_PRELOAD."""
    settings = {"LWSTUNE_LAYER_TABLE": str(board / "table.txt"), "LWSTUNE_VENDOR": str(mock)}
    assert outcome(dlopened, LD_LIBRARY_PATH=str(board / "stand-in"), **settings) == ("7\n", "")


def test_the_launcher_keeps_a_table_that_is_set_even_to_nothing(board, dlopened):
    assert outcome(board / "run.sh", dlopened, LWSTUNE_LAYER_TABLE="") == ("1\n", "")


def test_the_launcher_runs_with_androids_shell_and_tools(board, dlopened, need):
    shell, toybox = (need(shutil.which(name), name) for name in ("mksh", "toybox"))
    Path("tools").mkdir()
    for name in ("readlink", "printf"):
        Path("tools", name).symlink_to(toybox)
    tools = str(Path("tools").absolute())
    board = board.rename("my board")
    assert outcome(shell, board / "run.sh", "--", dlopened, PATH=tools) == ("7\n", "")
    board = board.rename("a;b")
    assert "because of the ';'" in outcome(shell, board / "run.sh", "/bin/true", PATH=tools)[1]
