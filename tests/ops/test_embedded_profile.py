"""The operators' kernels ask no more of a device than an old embedded one has."""

import re
import shutil
import subprocess

import pytest

from tests.ops import variant_cases
from tests.ops.reference import DTYPES
from tuner.model.options import with_macros


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_kernel_is_opencl_c_1_1_with_no_64_bit_integer(dtype, need):
    clang = need(shutil.which("clang") or shutil.which("clang-15"), "clang")
    # Drivers accept more than the version that they are asked for. Addresses have 32 bits on this target.
    command = [clang, "-xcl", "-cl-std=CL1.1", "-target", "spir", "-O0", "-S", "-emit-llvm", "-o-", "-"]
    steps = {step.kernel: step for step in variant_cases.steps(dtype)}
    assert dtype != "f32" or steps.keys() == variant_cases.kernel_names()
    for step in steps.values():
        options = with_macros(step.options, variant_cases.variants(step)[-1].macros)
        result = subprocess.run([*command, *options.split()], input=step.code, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert f"@{step.kernel}(" in result.stdout
        assert not re.findall(r".*\b(?:alloca|mul|add|to)\b.*\bi64\b.*", result.stdout), step.kernel
