"""Tunes a tiled matrix product against NumPy's, then runs the winner.

Usage: python examples/product.py [SIDE [SECONDS]]
"""

import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

import tuner

n = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
seconds = float(sys.argv[2]) if len(sys.argv) > 2 else 60
source = Path(__file__).with_suffix(".cl")
a, b = np.random.default_rng(0).random((2, n, n), np.float32)
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)

table = tuner.Table()
result = tuner.tune(
    source,
    "product",
    (f"ceil({n} / (TX * COLUMNS)) * TX", f"ceil({n} / TX) * TY"),
    [a, b, np.zeros_like(a), n],
    local=(8, 8),
    local_macros=["TX", "TY"],
    macros={"ROWS": [1, 2, 4, 8], "COLUMNS": [1, 2, 4, 8]},
    restrictions=["TX == TY * ROWS", "TX in (4, 8, 16, 32, 64)"],
    answer={2: a @ b},
    rtol=1e-3,
    budget=seconds,
    device=queue.device,
    table=table,
)
print(result)

program = cl.Program(context, source.read_text()).build(result.entry.build_options)
product = tuner.wrap(program.product, table)
left, right, out = (cl_array.to_device(queue, each) for each in (a, b, np.zeros_like(a)))
product(queue, result.entry.global_size, None, left.data, right.data, out.data, np.int32(n))
np.testing.assert_allclose(out.get(), a @ b, rtol=1e-3)
print(product)
