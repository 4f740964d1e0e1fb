"""What the tuner costs a program that only uses it: a wrapped call, the import, and `--help`."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyopencl as cl
import typer
from msgspec.structs import replace

import tuner
from benchmarks.results import save_result
from tuner.devices.local import LocalDevice, select_device
from tuner.model.options import source_hash
from tuner.table.rewrite import Rewrite

SOURCE = "kernel void k(global float *x, global float *y, int n) { y[get_global_id(0)] = x[0] + n; }"
ENTRIES = 10_000
IMPORT = """
import sys, time, pyopencl
began = time.perf_counter()
import tuner
tuner.wrap, tuner.Table.load(sys.argv[1])
print(time.perf_counter() - began)
"""


def full_table(found: LocalDevice) -> tuner.Table:
    table = tuner.Table()
    for n in range(1, ENTRIES + 1):
        entry = tuner.Entry(
            f"k_{64 * n}_0123abcd", (64,), "k", (64 * n,), time_ns=5100.0, baseline_time_ns=6200.0,
            interval=(1.15, 1.28), samples=9, launches=70, check_launches=81,
            driver_version=found.device.driver_version, source_hash=source_hash(SOURCE, ""), safety="proved",
        )  # fmt: skip
        table.put(found.device.id, entry)
    return table


def rewriting_table(found: LocalDevice) -> tuner.Table:
    """Its rewrite is the kernel itself, with a constant and two distinct buffers to test."""
    device, table = found.device, tuner.Table()
    rewrite = Rewrite(
        ("none",), (64,), (64,), 5100.0, ("memory", "memory", "int32"), (SOURCE,),
        scalars={2: "01000000"}, distinct=(0, 1)
    )  # fmt: skip
    table.put(device.id, replace(full_table(found).usable_on(device.id)["k_64_0123abcd"], rewrite=rewrite))
    return table


def call_overhead(
    found: LocalDevice, table: tuner.Table, typed: bool, rounds: int = 400, calls: int = 200
) -> dict[str, float]:
    context = cl.Context([found.handle])
    queue, bare = cl.CommandQueue(context), cl.Program(context, SOURCE).build().k
    if typed:
        # This makes PyOpenCL's own call several times quicker.
        bare.set_scalar_arg_dtypes([None, None, np.int32])
    wrapped = tuner.wrap(bare, table)
    (x, y), n = (cl.Buffer(context, cl.mem_flags.READ_WRITE, 256) for _ in range(2)), np.int32(1)

    def call_ns(kernel: Any, lws: tuple[int] | None) -> float:
        queue.finish()
        began_ns = time.perf_counter_ns()
        for _ in range(calls):
            kernel(queue, (64,), lws, x, y, n)
        return (time.perf_counter_ns() - began_ns) / calls

    pairs = [(call_ns(bare, (64,)), call_ns(wrapped, None)) for _ in range(rounds)]
    assert wrapped.hits == rounds * calls
    assert wrapped.rewritten == wrapped.hits * any(entry.rewrite for _, entry in table)
    return {
        "bare_call_ns": median(bare_ns for bare_ns, _ in pairs),
        "added_ns": median(wrapped_ns - bare_ns for bare_ns, wrapped_ns in pairs),
    }


def help_s() -> float:
    began_s = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "tuner", "--help"])
    return time.perf_counter() - began_s


def main(folder: Path) -> None:
    # An install has bytecode. A checkout may have none, and each process would then time Python's compiler.
    compileall.compile_dir(Path(tuner.__file__).parent, quiet=1)
    found = select_device(os.environ.get("LWSTUNE_DEVICE"))
    table = full_table(found)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(table.to_json())
        imports_s = [
            float(subprocess.check_output([sys.executable, "-c", IMPORT, file.name])) for _ in range(9)
        ]
    result = {
        "plain_call": call_overhead(found, table, typed=False),
        "call_with_scalar_dtypes": call_overhead(found, table, typed=True),
        "rewritten_call": call_overhead(found, rewriting_table(found), typed=False),
        "rewritten_call_with_scalar_dtypes": call_overhead(found, rewriting_table(found), typed=True),
        "entries": ENTRIES,
        "import_and_load_s": median(imports_s),
        "help_s": median(help_s() for _ in range(9)),
    }
    save_result(folder, "overheads", found.device, result)


if __name__ == "__main__":
    typer.run(main)
