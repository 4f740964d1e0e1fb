import subprocess
from pathlib import Path

import pytest

from tests.layer.conftest import cache_home, compile_program, compiler, driver, own_cache, spy, spy_library

__all__ = ["cache_home", "compile_program", "compiler", "driver", "own_cache", "spy", "spy_library"]

FILE = Path("tuner.csv")
LARGE = "1024:1024"
"""The shape of a layer that must win: what it saves in one run has to outweigh a stall of a shared CPU."""


@pytest.fixture
def network(driver, compiler, tmp_path_factory):
    program = tmp_path_factory.getbasetemp() / "network"
    if not program.exists():
        source = Path(__file__).with_name("network.c")
        subprocess.run([compiler, "-w", source, "-o", program, "-lOpenCL"], check=True)

    def command(rows, *layers):
        FILE.write_bytes(rows.encode())
        return ["--", str(program), str(FILE), *layers]

    return command
