"""Capturing buffers and images whose bytes belong to something else."""

import numpy as np
import pytest

from tests.layer.helpers import launches_in, output_of, write_table
from tuner.model.arguments import MemoryArg


@pytest.fixture
def program(driver, loader, compile_program):
    return compile_program("borrowed_memory", "-lOpenCL", "-ldl")


@pytest.fixture
def importing_layer(program, compile_program, monkeypatch):
    layer = compile_program("importing_driver", "-shared", "-fPIC", "-Wl,-Bsymbolic")
    monkeypatch.setenv("OPENCL_LAYERS", str(layer))


def captured_input():
    [launch] = launches_in()
    assert launch.inputs.args == (MemoryArg(0), MemoryArg(1))
    memory = launch.inputs.memories[0]
    assert np.fromfile(memory.contents, np.int32).tolist() == list(range(1024))
    return memory


@pytest.mark.parametrize("kind", ["svm", "image-buffer"])
def test_buffers_over_svm_and_image_buffers_are_captured_and_tuned(kind, lwstune, program, hits):
    assert lwstune("capture", "-o", "cap", "--", program, kind).stdout == output_of(program, kind)
    assert getattr(captured_input(), "is_buffer", False) == (kind == "image-buffer")
    lwstune("tune", "cap", "--table", "app.json", "--mode", "rapid")
    assert hits(program, kind) == "1 hits, 0 misses"


def test_imported_memory_is_captured_though_only_kernels_may_read_it(lwstune, program, importing_layer, hits):
    assert lwstune("capture", "-o", "cap", "--", program, "imported").stdout == output_of(program, "imported")
    captured_input()
    write_table()
    assert hits(program, "imported") == "1 hits, 0 misses"


@pytest.mark.parametrize("kind", ["imported", "imported-by-dlsym"])
def test_imported_memory_is_captured_by_the_stand_in(kind, lwstune, program, compile_program, libmali):
    flags = ("-shared", "-fPIC", "-Wl,-Bsymbolic,--no-as-needed", f'-DREAL_LIBRARY="{libmali}"', libmali)
    vendor = compile_program("importing_driver", *flags, f"-Wl,-rpath,{libmali.parent}")
    lwstune("capture", "-o", "cap", "--stand-in", vendor, "--", program, kind)
    captured_input()


def test_protected_memory_is_listed_and_not_read(lwstune, program, importing_layer):
    result = lwstune("capture", "-o", "cap", "--", program, "protected")
    assert "'k at 1024': an argument is protected memory" in result.stderr
