"""The shape of the package, where the import contracts cannot see it."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "tuner"


def test_few_modules_lie_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 4


def test_each_folder_of_tests_mirrors_one_of_the_package():
    folders = {
        file.parent.relative_to(Path(__file__).parent)
        for file in Path(__file__).parent.glob("*/**/test_*.py")
    }
    assert [str(folder) for folder in folders if not (PACKAGE / folder).is_dir()] == ["released"]


def test_no_class_name_means_two_things():
    trees = (ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py"))
    names = Counter(
        node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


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
