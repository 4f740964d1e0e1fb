"""CPU drivers, which run a group as a vectorised loop on one core."""

from collections.abc import Iterator

from tuner.heuristics.rules import DEPTHWISE_NCHW, DEPTHWISE_NHWC, Proposal, Shape, Tile, Traits, fill, spread
from tuner.sizes import Limits
from tuner.target import Target


def typical_limits(target: Target) -> Limits:
    return Limits(4096, (4096, 4096, 4096), preferred_multiple=8, compute_units=4, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    """Small tiles, since PoCL compiles the kernel again for every size."""
    if kernel == DEPTHWISE_NCHW:
        return [(4, 1, 1), (1, 4, 1)]
    if kernel == DEPTHWISE_NHWC:
        return [(4, 1, 2), (4, 2, 2)]
    if kernel == "col2im":
        return [(4, 4, 1), (1, 1, 1)]
    return []


def sizes(target: Target, shape: Shape, limits: Limits) -> Iterator[Proposal]:
    yield Proposal(fill(shape, limits, spread(1024, shape, limits, least=16)), "cpu-rows", "reasoned")
    yield Proposal(fill(shape, limits, 256, caps=(16,)), "cpu-block", "reasoned")
    yield Proposal(fill(shape, limits, 32), "cpu-small", "reasoned")
