"""Bytes that are not UTF-8 reach every compiler as they are."""

import numpy as np
import pyopencl as cl
import pytest

import tuner
from tuner.clsource import expand, read_source
from tuner.support.errors import TunerError

ASK = "kernel void ask(global uchar *out) { out[0] = TEXT[0]; out[1] = TEXT[1]; }"


def test_in_a_file_and_its_header(worker, tmp_path):
    (tmp_path / "text.h").write_bytes(b'#define HEAD "\xe9"')
    (tmp_path / "k.cl").write_bytes(b'#include "text.h"\n#define TEXT HEAD "\xfc"\n' + ASK.encode())
    code = expand(read_source(tmp_path / "k.cl"), folders=[tmp_path]).code
    assert worker.query(code, "", 2) == b"\xe9\xfc"


def test_in_an_option(worker):
    quoting = "#define QUOTE_NOW(x) #x\n#define QUOTE(x) QUOTE_NOW(x)\n#define TEXT QUOTE(WORD)\n"
    assert worker.query(quoting + ASK, "-DWORD=\udce9z", 2) == b"\xe9z"


def test_a_failed_build_is_still_explained(worker):
    with pytest.raises(TunerError, match=r"the build failed.*caf"):
        worker.query("#error caf\udce9\n", "-DWORD=\udce9", 1)


def test_wrap_finds_what_was_tuned_from_the_file(queue, tmp_path):
    code = (
        b'#include "text.h"\nkernel void k(global uchar *out) { out[get_global_id(0)] = A[0] ^ "\xfc"[0]; }'
    )
    (tmp_path / "text.h").write_bytes(b'#define A "\xe9"')
    (tmp_path / "k.cl").write_bytes(code)
    table, out = tmp_path / "t.json", np.zeros(64, np.uint8)
    tuner.tune(tmp_path / "k.cl", "k", 64, [out], mode="rapid", device=queue.device, table=table)
    program = cl.Program(queue.context, code).build(["-I", str(tmp_path)], cache_dir=False)
    wrapped = tuner.wrap(program.k, table=table)
    wrapped(queue, (64,), None, cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 64)).wait()
    assert wrapped.misses == 0
