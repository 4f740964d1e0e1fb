"""Runs every variant of every kernel at a chosen local size. As a script, Oclgrind watches it."""

import re
import sys
from math import prod
from pathlib import Path

import numpy as np
import pyopencl as cl

from tests.ops.reference import sample, upload
from tuner.heuristics import known_tiles
from tuner.inputs.workloads.layers import Col2im, Concatenate, Depthwise, FillBorder, Winograd
from tuner.model.target import Target
from tuner.ops.dispatch import dispatcher_for
from tuner.ops.kernel_cache import BoundKernel
from tuner.ops.plan import QUANTIZED_VALUES

# Sides that are multiples of every run, then odd ones.
IMAGES = (8, 5, 16), (3, 9, 7)
# Their last parts overhang the filter.
LONG_FILTERS = {
    "nchw": Depthwise(input=(1, 9, 32), filter=(2, 10), stride=(1, 2), padding="same"),
    "nhwc": Depthwise(input=(4, 9, 19), filter=(5, 10), padding=(0, 1, 1, 0)),
}


def kernel_names():
    sources = (Path(__file__).parents[2] / "kernels").glob("*.cl")
    return {name for path in sources for name in re.findall(r"kernel void (\w+)", path.read_text())}


def layers(image):
    narrow = (*image[:2], 3)
    return [
        Depthwise(input=image, padding=1),
        Depthwise(input=image, stride=2, padding=(0, 1, 0, 1), bias=False),
        Depthwise(input=image, stride=2, padding=1, multiplier=2),
        Depthwise(input=image, filter=(2, 5), padding=(1, 0, 2, 2), multiplier=2, method="im2col"),
        Depthwise(input=image, filter=(3, 5), padding="same", dilation=(2, 1), per_channel=True),
        Concatenate(inputs=(image, image)),
        Concatenate(inputs=(narrow, image, narrow, narrow, image) * 2, axis="width", requantize=True),
        Concatenate(inputs=(image, narrow, image), axis="width"),
        Col2im(output=image),
        FillBorder(input=image, border=(1, 2, 0, 1)),
        FillBorder(input=image, border=(0, 1, 2, 1), mode="replicate"),
        Winograd(in_channels=image[0], out_channels=5),
        Winograd(in_channels=image[0], out_channels=5, filter=(7, 1)),
    ]


def steps(dtype):
    plans = [
        layer.plan(2, dtype, layout)
        for image in IMAGES
        for layer in layers(image)
        for layout in ("nchw", "nhwc")
        if not (isinstance(layer, Winograd) and dtype in QUANTIZED_VALUES)
    ]
    if dtype == "f32":
        plans += [layer.plan(1, dtype, layout) for layout, layer in LONG_FILTERS.items()]
    return list({step.config_id: step for plan in plans for step in plan.steps}.values())


def variants(step):
    return [step.variant(tile) for tile in known_tiles(step.kernel, step.all_traits)]


def distinct_variants(step):
    """All of F32's. A narrower type changes only how a run moves, so it repeats one tile per run length."""
    tiles = known_tiles(step.kernel, step.all_traits)
    if step.dtype != "f32":
        in_f32 = known_tiles(step.kernel, step.all_traits | {"dtype": "f32"})
        by_length = {tile[0]: tile for tile in sorted(tiles, key=prod, reverse=True)}
        tiles = [tile for tile in tiles if tile not in in_f32 or tile in by_length.values()]
    return [step.variant(tile) for tile in tiles]


def run(queue, step, variant, lws, shorten_output_by=0):
    """What the call writes, from seeded inputs in buffers of exactly their size."""
    hosts = [
        np.frombuffer(tensor.contents, tensor.dtype)
        if tensor.contents
        else sample(tensor.size - shorten_output_by * (tensor is step.writes), np.dtype(tensor.dtype), seed)
        for seed, tensor in enumerate(step.tensors)
    ]
    arrays = upload(queue, *hosts)
    compiled = dispatcher_for(queue).kernels.get(step, variant)
    # At least one whole group more than needed, on every axis.
    global_size = variant.global_size if lws is None else tuple(np.add(variant.global_size, lws).tolist())
    BoundKernel(compiled, step, global_size, lws).enqueue(queue, [array.data for array in arrays], []).wait()
    return arrays[step.tensors.index(step.writes)].get()


def assert_same(actual, expected, step):
    tolerance = step.to_launch(Target("generic")).tolerance
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(
            actual, expected, tolerance.relative, tolerance.absolute, err_msg=step.config_id
        )
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=step.config_id)


def main(dtype, shorten_output_by="0"):
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    print(queue.device.name)
    for step in steps(dtype)[: 1 if int(shorten_output_by) else None]:
        chosen = distinct_variants(step)
        first, *others = (run(queue, step, variant, (2, 2, 1), int(shorten_output_by)) for variant in chosen)
        for other in others:
            assert_same(other, first, step)
        print(step.kernel)


if __name__ == "__main__":
    main(*sys.argv[1:])
