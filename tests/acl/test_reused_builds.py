"""A run that loads an earlier run's binaries must not be able to tell."""

import subprocess
import sys
from pathlib import Path

import pytest

from tuner.layer.local import LocalMachine
from tuner.layer.session import REUSE_BUILDS

SCRIPT = """
import sys
import numpy as np
import pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, [device] = cl.CommandQueue(context), context.devices
source = '#include "factor.h"\\nkernel void fill(global int *out) { *out = FACTOR * TERM; }'
program = cl._cl._Program(context, source)
program._build(f"-I. -DTERM={sys.argv[1]}".encode())
[kernel] = program.all_kernels()
assert kernel.get_info(cl.kernel_info.PROGRAM).int_ptr == program.int_ptr
assert program.get_info(cl.program_info.SOURCE) == source
assert program.get_info(cl.program_info.KERNEL_NAMES) == "fill"
assert program.get_build_info(device, cl.program_build_info.STATUS) == 0
cl.Program(context, [device], program.get_info(cl.program_info.BINARIES)).build().fill
del program
out, result = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4), np.zeros(1, np.int32)
kernel.set_arg(0, out)
cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
cl.enqueue_copy(queue, result, out)
print(*result)
"""


@pytest.fixture
def product(driver):
    (folder := Path("binaries").absolute()).mkdir(0o700)
    environment = {**LocalMachine().environment, REUSE_BUILDS: "1", "LWSTUNE_BINARIES": str(folder)}

    def run(factor, term):
        Path("factor.h").write_text(f"#define FACTOR {factor}\n")
        return int(subprocess.check_output([sys.executable, "-c", SCRIPT, str(term)], env=environment))

    return run


def saved():
    return {path: path.stat().st_ino for path in Path("binaries").iterdir()}


def test_a_build_is_reused_only_for_the_same_options_and_headers(product):
    assert product(2, 3) == 6
    first = saved()
    assert (product(2, 3), saved(), len(first)) == (6, first, 1)
    assert (product(2, 5), product(7, 3), len(saved())) == (10, 21, 3)


def test_a_damaged_binary_is_built_again(product):
    product(2, 3)
    [binary] = saved()
    binary.write_bytes(damaged := binary.read_bytes()[:100])
    assert product(2, 3) == 6 and binary.read_bytes() != damaged
