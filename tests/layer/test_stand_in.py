"""The library as libOpenCL.so, and the folder that needs no Python."""

import os
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest

from tests.layer.helpers import OCLGRIND, last_line, launches_in, output_of, write_files, write_table
from tuner.inputs.capture.records import is_binary_key
from tuner.layer.build import build_layer


@pytest.fixture
def vendor(need, own_cache, tmp_path, monkeypatch):
    """A driver that is itself libOpenCL.so, as on a Mali board."""
    monkeypatch.chdir(tmp_path)
    return need(OCLGRIND.exists() and OCLGRIND, "Oclgrind")


@pytest.fixture(scope="module")
def dlopened(compile_program):
    return compile_program("dlopened", "-ldl")


def on_board(*command, **settings):
    """Runs with no Python to be found, and none of our settings."""
    tools = Path("tools")
    tools.mkdir(exist_ok=True)
    shutil.copy(shutil.which("readlink"), tools)
    kept = {name: os.environ[name] for name in ("OCL_ICD_VENDORS", "XDG_CACHE_HOME") if name in os.environ}
    environment = kept | {"PATH": f"{tools.absolute()}"} | settings
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_program_that_uses_dlopen_is_captured_and_tuned(lwstune, vendor, dlopened):
    assert lwstune("capture", "-o", "cap", "--stand-in", vendor, "--", dlopened).stdout != "7\n"
    write_table(lambda launch: (7,))
    result = lwstune("run", "--table", "app.json", "--stand-in", vendor, "--", dlopened)
    assert (result.stdout, result.stderr) == ("7\n", "1 launch changed\n1 hits, 0 misses\n")


def test_the_stand_in_is_chosen_where_the_system_has_no_loader(lwstune, vendor, dlopened):
    Path("lib").mkdir()
    for name in ("libOpenCL.so", "libOpenCL.so.1"):
        Path("lib", name).symlink_to(vendor)
    board = {"LD_LIBRARY_PATH": str(Path("lib").absolute())}
    lwstune("capture", "-o", "cap", "--", dlopened, env=board)
    write_table(lambda launch: (7,))
    assert lwstune("run", "--table", "app.json", "--", dlopened, env=board).stdout == "7\n"


def test_a_linked_program_runs_through_the_stand_in(lwstune, driver, loader, compile_program):
    program = compile_program("every_argument", "-lOpenCL")
    lwstune("capture", "-o", "cap", "--stand-in", loader, "--", program)
    write_table()
    result = lwstune("run", "--table", "app.json", "--stand-in", loader, "--", program)
    assert result.stdout == output_of(program)
    assert last_line(result) == "8 hits, 0 misses" and "version information" not in result.stderr


def test_a_deployed_folder_works_anywhere_without_python(lwstune, vendor, dlopened):
    default = lwstune("capture", "-o", "cap", "--stand-in", vendor, "--", dlopened).stdout
    write_table(lambda launch: (7,))
    lwstune("deploy", "--table", "app.json", "-o", "board", "--stand-in", vendor)
    board = Path("board").rename("moved 'board'").absolute()
    result = on_board(board / "run.sh", dlopened, LWSTUNE_REPORT="1")
    assert (result.stdout, result.stderr) == ("7\n", "1 hits, 0 misses\n")

    table = (board / "table.txt").read_bytes()
    for damaged in (table.replace(b"\t7", b"\t6"), table[:-2], b"", Path("app.json").read_bytes(), None):
        if damaged is None:
            (board / "table.txt").unlink()
        else:
            (board / "table.txt").write_bytes(damaged)
        result = on_board(board / "run.sh", dlopened)
        assert result.stdout == default
        assert result.stderr.count("\n") == 1 and "cannot use table" in result.stderr

    for wrong in ("/no/such/library.so", str(board / "stand-in" / "libOpenCL.so")):
        result = on_board(board / "run.sh", dlopened, LWSTUNE_VENDOR=wrong)
        assert result.returncode == 9 and "LWSTUNE_VENDOR" in result.stderr


def test_a_deployed_layer_works_through_a_loader(lwstune, driver, loader, dlopened):
    lwstune("capture", "-o", "cap", "--", dlopened)
    write_table(lambda launch: (7,))
    lwstune("deploy", "--table", "app.json", "-o", "board")
    assert output_of("board/run.sh", dlopened) == "7\n"
    Path("linked").symlink_to("board/run.sh")
    assert output_of("./linked", "--", dlopened) == "7\n"
    lwstune("deploy", "--table", "app.json", "-o", "board")
    Path("run.sh").write_text("mine")
    assert "no part of a deployment" in lwstune("deploy", "--table", "app.json", "-o", ".", code=1).stderr
    assert Path("run.sh").read_text() == "mine"


def test_an_earlier_deployed_table_is_not_applied_and_can_be_replaced(
    lwstune, loader, spy, driver, compile_program
):
    program, device = compile_program("own_cache", "-lOpenCL"), driver.id
    lwstune("capture", "-o", "cap", "--", program)
    [launch] = launches_in()
    [source_key] = (key for key in launch.program_keys if not is_binary_key(key))
    rows = (
        f"device\t{device.name}\t{device.vendor}\t{device.compute_units}\t{device.hardware}\n"
        f"launch\t{source_key}\ttwice\t61\tdefault\t61\n"
    )
    table = f"lws-tuner layer table 1 {zlib.crc32(rows.encode()):08x}\n{rows}"
    write_files({"board/table.txt": table, "board/run.sh": "", "board/stand-in/libOpenCL.so.1": ""})
    Path("board/stand-in/libOpenCL.so").symlink_to("libOpenCL.so.1")
    Path("board/aliases").mkdir()
    for binary_key in filter(is_binary_key, launch.program_keys):
        Path("board/aliases", binary_key).symlink_to(source_key)
    library = Path(shutil.copy(build_layer(), "board")).absolute()
    layers = f"{os.environ['OPENCL_LAYERS']}:{library}"
    spy.take()
    settings = (
        "LWSTUNE_LAYER_TABLE=board/table.txt",
        "LWSTUNE_ALIASES=board/aliases",
        f"OPENCL_LAYERS={layers}",
    )
    said = subprocess.run(["env", *settings, program], env=os.environ, capture_output=True, text=True).stderr
    assert "cannot use table" in said
    assert spy.take() == {("twice", None): 1}

    write_table(lambda launch: (1,))
    lwstune("deploy", "--table", "app.json", "-o", "board")
    output_of("board/run.sh", program)
    assert spy.take() == {("twice", (1,)): 1}
    assert not any(file.is_symlink() for file in Path("board/aliases").iterdir())


def test_deploying_a_table_that_cannot_apply_writes_nothing(lwstune, tmp_path):
    assert "cannot read table" in lwstune("deploy", "--table", "absent.json", "-o", "board", code=1).stderr
    assert not (tmp_path / "board").exists()
