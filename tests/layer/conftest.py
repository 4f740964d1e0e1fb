"""Real programs under the interception library, on the CPU driver under test."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest

from tests.layer.helpers import OCLGRIND, PROGRAMS, SCRIPT_PRELUDE, Spy, forget_programs, last_line
from tuner.devices.pyopencl_setup import CPU_RUNTIME
from tuner.layer.local import system_library


@pytest.fixture(scope="session")
def cache_home(tmp_path_factory):
    """Its libraries are shared between the processes of pytest-xdist, so that each is built once."""
    base = tmp_path_factory.getbasetemp()
    libraries = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "libraries"
    libraries.mkdir(exist_ok=True)
    home = tmp_path_factory.mktemp("cache")
    (home / "lws-tuner").mkdir()
    (home / "lws-tuner" / "libraries").symlink_to(libraries)
    return home


@pytest.fixture(scope="session")
def compiler(need):
    need(Path("/usr/include/CL/cl_icd.h").exists(), "the OpenCL headers")
    return need(shutil.which("cc"), "a C compiler")


@pytest.fixture(scope="session")
def loader(need):
    return need(system_library(), "the system's OpenCL loader")


@pytest.fixture(scope="session")
def libmali(need, tmp_path_factory):
    """Oclgrind as boards ship their driver: libOpenCL.so is a link to a library with another soname."""
    data = need(OCLGRIND.exists() and OCLGRIND, "Oclgrind").read_bytes()
    [soname] = re.findall(rb"soname: \[(.*)\]", subprocess.check_output(["readelf", "-d", OCLGRIND]))
    library = tmp_path_factory.mktemp("board") / "libmali.so.1"
    library.write_bytes(data.replace(soname + b"\0", b"libmali.so.1".ljust(len(soname) + 1, b"\0")))
    for name in ("libOpenCL.so", "libOpenCL.so.1"):
        library.with_name(name).symlink_to(library.name)
    return library


@pytest.fixture
def own_cache(compiler, cache_home, monkeypatch):
    """No test sees what the library remembered in another."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    forget_programs()


@pytest.fixture
def driver(own_cache, cpu, need, tmp_path, monkeypatch):
    """Makes the device under test the only one that a program sees, whichever loader it uses."""
    vendors = tmp_path / "vendors"
    vendors.mkdir()
    if "Intel" in cpu.device.platform:
        (vendors / "intel.icd").write_text(f"{CPU_RUNTIME}\n")
    else:
        pocl = Path("/etc/OpenCL/vendors/pocl.icd")
        shutil.copy(need(pocl.exists() and pocl, "PoCL"), vendors)
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.delenv("PYOPENCL_NO_CACHE", raising=False)
    monkeypatch.delenv("LWSTUNE_DEVICE", raising=False)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
    monkeypatch.setenv("OPENCV_OPENCL_DEVICE", ":CPU:")
    monkeypatch.setenv("OPENCV_OPENCL_CACHE_DIR", str(tmp_path / "opencv-cache"))
    monkeypatch.chdir(tmp_path)
    return cpu.device


@pytest.fixture(scope="session")
def compile_program(compiler, tmp_path_factory):
    @cache
    def compile_it(name, *flags):
        output = tmp_path_factory.mktemp("programs") / name
        subprocess.run([compiler, "-w", "-g", PROGRAMS / f"{name}.c", "-o", output, *flags], check=True)
        return output

    return compile_it


@pytest.fixture(scope="session")
def spy_library(compile_program):
    return compile_program("spy", "-shared", "-fPIC", "-Wl,-Bsymbolic")


@pytest.fixture
def spy(driver, spy_library, tmp_path, monkeypatch):
    """A layer that is already in OPENCL_LAYERS, and sees what reaches the driver."""
    monkeypatch.setenv("OPENCL_LAYERS", str(spy_library))
    monkeypatch.setenv("SPY_LOG", str(tmp_path / "spy.log"))
    return Spy(tmp_path / "spy.log")


@pytest.fixture
def hits(lwstune):
    """Runs a command with app.json, and returns the count."""
    return lambda *command: last_line(lwstune("run", "--table", "app.json", "--", *command))


@pytest.fixture
def script(driver, tmp_path):
    """Writes a PyOpenCL script, and returns the command that runs it."""

    def write(body, name="script.py"):
        (tmp_path / name).write_text(SCRIPT_PRELUDE + textwrap.dedent(body))
        return [sys.executable, str(name)]

    return write
