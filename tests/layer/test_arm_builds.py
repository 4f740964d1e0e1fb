"""The layer and the stand-in, built for Arm and run under qemu in front of a mock driver."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.layer.helpers import PROGRAMS, launches_in, write_table
from tuner.inputs.capture.folder import open_for_adding
from tuner.layer.deploy import write_deployment
from tuner.layer.exports import functions_in
from tuner.support.toolchain import Toolchain
from tuner.table import Table

EMULATORS = {"aarch64-linux-gnu": "qemu-aarch64", "arm-linux-gnueabihf": "qemu-arm"}


@dataclass(frozen=True)
class Board:
    toolchain: Toolchain
    emulator: tuple[str, ...]

    def compile(self, name, output, *flags):
        self.toolchain.compile(name, PROGRAMS / f"{name}.c", "-o", output, *flags, "-ldl", "-w")
        return Path(output).absolute()

    def run(self, *command, **settings):
        result = subprocess.run(
            ["board/run.sh", *self.emulator, *command],
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(params=EMULATORS)
def board(request, need, own_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target, emulator = request.param, EMULATORS[request.param]
    compiler = need(shutil.which(f"{target}-gcc"), f"gcc for {target}")
    emulator = need(shutil.which(emulator), "qemu-user")
    return Board(Toolchain((compiler,), ("-Wall", "-Werror")), (emulator, "-L", f"/usr/{target}"))


@pytest.fixture
def table(board, lwstune, compile_program):
    """Made from a capture on this machine."""
    mock = compile_program("mock_driver", "-shared", "-fPIC")
    lwstune("capture", "-o", "cap", "--stand-in", mock, "--", compile_program("dlopened", "-ldl"))
    write_table(lambda launch: (7,))
    return Table.load(Path("app.json"))


def test_the_stand_in_applies_this_machines_table_and_captures_the_same_launch(board, table):
    vendor = Path("libmali.so.1").absolute()
    write_deployment(Path("board"), table, vendor, board.toolchain)
    assert not any(file.is_symlink() for file in Path("board").rglob("*"))
    board.compile("mock_driver", vendor, "-shared", "-fPIC", f"-Wl,-soname,{vendor.name}")
    dlopened = board.compile("dlopened", "dlopened")
    linked = board.compile("dlopened", "linked", "-DLINKED", vendor, f"-Wl,-rpath,{vendor.parent}")
    assert [board.run(*command) for command in ([dlopened], [dlopened, vendor], [linked])] == ["7\n"] * 3

    symbols = board.compile("symbols", "symbols")
    assert board.run(symbols, "libOpenCL.so", "clCreateImage", "clNewRecordingMOCK") == "clNewRecordingMOCK\n"
    assert board.run(symbols, "next", "lwstune_stand_in") == "lwstune_stand_in\n"

    with open_for_adding(Path("there")):
        assert board.run(linked, LWSTUNE_LAYER_TABLE="", LWSTUNE_CAPTURE="there") == "1\n"
    [here], [there] = launches_in(), launches_in("there")
    assert (there.config_id, there.program_keys) == (here.config_id, here.program_keys)
    assert there.setup_hash == here.setup_hash


def test_the_stand_in_passes_on_a_function_of_the_vendors_own(board, table):
    vendor = board.compile("mock_driver", "libOpenCL.so", "-shared", "-fPIC", "-Wl,-soname,libOpenCL.so")
    write_deployment(Path("board"), table, vendor, board.toolchain, functions_in(vendor))
    assert board.run(board.compile("own_function", "program", vendor, "-Wl,-z,now")) == "2850000000000\n"


def test_the_layer_applies_this_machines_table(board, table):
    write_deployment(Path("board"), table, None, board.toolchain)
    loader = board.compile("mock_driver", "loader.so", "-shared", "-fPIC", "-DLOADER")
    assert board.run(board.compile("dlopened", "dlopened"), loader) == "7\n"
