"""Seeded random layers. The rules were fitted to the bundled workloads, which hold none of these."""

import random
from collections.abc import Iterator

from tuner.inputs.workloads.layers import Col2im, Concatenate, Depthwise, FillBorder, Operation, Winograd
from tuner.ops.plan import Step

_WIDTHS = (10, 12, 19, 20, 24, 33, 38, 40, 48, 65, 80, 96, 150)
_CHANNELS = (16, 24, 40, 56, 88, 104, 136, 200, 272, 336, 672)


def unseen_calls(rounds: int, seed: int, elements: tuple[int, ...] = (2**21, 2**23, 2**24)) -> Iterator[Step]:
    """A round has four 3x3 depthwise layers, one through im2col, and one of each other operator."""
    draw = random.Random(seed)
    for number in range(rounds):
        images = [(draw.choice(_CHANNELS), draw.choice(_WIDTHS), draw.choice(_WIDTHS)) for _ in range(8)]
        either = ("nchw", "nhwc")[number % 2]
        layers: list[tuple[Operation, str, int]] = [
            (Depthwise(input=images[0], padding=1), "nchw", 1),
            (Depthwise(input=images[1], padding=1), "nhwc", 1),
            (Depthwise(input=images[2], stride=2, padding=1), "nchw", 1),
            (Depthwise(input=images[3], stride=2, padding=1), "nhwc", 1),
            (Depthwise(input=images[4], filter=draw.choice((5, 7)), padding=2, method="im2col"), either, 16),
            (Concatenate(inputs=(images[5],) * (2, 4, 6)[number % 3]), either, 3),
            (Col2im(output=images[6]), either, 1),
            (FillBorder(input=images[7], border=draw.choice((1, 2))), either, 1),
            (Winograd(in_channels=draw.choice(_CHANNELS), out_channels=draw.choice(_CHANNELS)), either, 1),
        ]
        for (layer, layout, growth), (channels, height, width) in zip(
            layers, [*images, images[0]], strict=True
        ):
            batch = max(1, draw.choice(elements) // (channels * height * width * growth))
            dtype = "f32" if isinstance(layer, Winograd) else draw.choice(("f32", "f32", "f16", "qasymm8"))
            # Several launches of one concatenation are alike, so the first stands for them.
            calls = layer.plan(batch, dtype, layout).steps
            yield from calls[:1] if isinstance(layer, Concatenate) else calls
