"""The shape of the package, where the import contracts cannot see it."""

import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tuner.support.toolchain import Toolchain

PACKAGE = Path(__file__).parents[1] / "tuner"
LAYER = (PACKAGE / "layer" / "c").resolve()


def test_each_folder_of_tests_mirrors_one_of_the_package():
    folders = {
        file.parent.relative_to(Path(__file__).parent)
        for file in Path(__file__).parent.glob("*/**/test_*.py")
    }
    assert [str(folder) for folder in folders if not (PACKAGE / folder).is_dir()] == ["released"]


def includes_of(file):
    names = re.findall(r'^\s*#\s*include\s*"(.+\.[ch])"', file.read_text(), re.MULTILINE)
    return [(file.parent / name).resolve() for name in names]


def level_of(file):
    return int(file.parent.name.split("_")[0])


def assert_ordered(uses):
    """Each pair is a file of the C layer and one that it uses. A header and its source count as one."""
    assert [
        f"{user.relative_to(LAYER)} uses {used.relative_to(LAYER)}"
        for user, used in uses
        if user.parent != used.parent and level_of(used) >= level_of(user)
    ] == []
    graph = TopologicalSorter()
    for user, used in uses:
        if user.with_suffix("") != used.with_suffix(""):
            graph.add(user.with_suffix(""), used.with_suffix(""))
    # This raises an error that names the cycle.
    graph.prepare()


def test_the_c_layer_includes_only_earlier_folders_and_has_no_cycle():
    includes = [(file, included) for file in LAYER.rglob("*.[ch]") for included in includes_of(file)]
    uses = [(file, included) for file, included in includes if included.is_relative_to(LAYER)]
    assert uses
    assert_ordered(uses)


def test_the_c_layer_calls_only_earlier_folders_and_has_no_cycle(need, tmp_path):
    """Hooks are declared in the first folder, so a call can point the wrong way without an include."""
    need(Path("/usr/include/CL/cl_icd.h").exists(), "the OpenCL headers")
    (tmp_path / "forwarders.inc").touch()
    compiled = tmp_path / "part.o"
    defined_in, wanted = {}, []
    for source in LAYER.rglob("*.c"):
        Toolchain.native().compile("it", "-c", f"-I{tmp_path}", '-DLAYER_FILE=""', source, "-o", compiled)
        for line in subprocess.check_output(["nm", "-gP", compiled], text=True).splitlines():
            name, kind, *_ = line.split()
            if kind == "U":
                wanted.append((source, name))
            else:
                defined_in[name] = source
    # The stand-in takes the place of the C library's dlsym.
    uses = [(source, defined_in[name]) for source, name in wanted if name in defined_in and name != "dlsym"]
    assert uses
    assert_ordered(uses)


@pytest.mark.parametrize("imports", ["tuner, pyopencl", "pyopencl, tuner"])
def test_a_kernel_keeps_its_program_whichever_is_imported_first(found, imports):
    script = f"""
import os
before = dict(os.environ)
import {imports}
assert os.environ.get("OCL_ICD_FILENAMES") == before.get("OCL_ICD_FILENAMES")
(platform, *_) = (each for each in pyopencl.get_platforms() if each.name == {found.device.platform!r})
context = pyopencl.Context(platform.get_devices()[:1])
kernel = pyopencl.Program(context, "kernel void k(global int *x) {{ *x = N; }}").build("-DN=7").k
print(kernel.program.get_build_info(context.devices[0], pyopencl.program_build_info.OPTIONS))
"""
    assert "-DN=7" in subprocess.check_output([sys.executable, "-c", script], text=True)
