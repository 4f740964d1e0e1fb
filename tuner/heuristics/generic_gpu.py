"""Any GPU but a Mali."""

from collections.abc import Iterator

from tuner.heuristics.rules import DEPTHWISE_NCHW, DEPTHWISE_NHWC, Proposal, Shape, Tile, Traits, fill
from tuner.sizes import Limits
from tuner.target import Target


def typical_limits(target: Target) -> Limits:
    return Limits(256, (256, 256, 64), preferred_multiple=32, compute_units=32, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    if kernel == DEPTHWISE_NCHW:
        return [(4, 4, 1), (2, 2, 1)]
    if kernel == DEPTHWISE_NHWC:
        return [(4, 1, 8), (2, 2, 4)]
    if kernel == "col2im":
        return [(4, 4, 1), (1, 1, 1)]
    return []


def sizes(target: Target, shape: Shape, limits: Limits) -> Iterator[Proposal]:
    yield Proposal(fill(shape, limits, 128), "gpu-occupancy", "reasoned")
