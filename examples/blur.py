"""Blurs an image with the size that `lwstune tune examples/blur.toml --table TABLE` found.

Usage: python examples/blur.py TABLE
"""

import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

import tuner

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
program = cl.Program(context, Path(__file__).with_suffix(".cl").read_text()).build("-DRADIUS=2")
blur = tuner.wrap(program.blur, table=sys.argv[1])

image = cl_array.to_device(queue, np.random.default_rng(0).random((1080, 1920), np.float32))
blurred = cl_array.empty_like(image)
blur(queue, (1920, 1080), None, image.data, blurred.data, np.int32(1920), np.int32(1080)).wait()

(decision,) = blur.decisions
print(
    f"{blur.hits} hits, {blur.misses} misses; size {decision.lws} from the {decision.origin}", decision.reason
)
