"""Any GPU but a Mali."""

from collections.abc import Iterator

from tuner.heuristics.rules import DEPTHWISE_NCHW, DEPTHWISE_NHWC, Proposal, Shape, Tile, Traits, fill
from tuner.sizes import Limits
from tuner.target import Target


def typical_limits(target: Target) -> Limits:
    return Limits(256, (256, 256, 64), preferred_multiple=32, compute_units=32, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    """The first does fairly well at any shape. Wide runs win on aligned rows, and columns on short ones."""
    dtype, is_dense = traits["dtype"], traits.get("stride_x") == traits.get("stride_y") == 1
    if kernel == DEPTHWISE_NCHW and is_dense:
        return [(4, 2, 1), (8, 4, 1), (2, 7, 1)] if dtype == "qasymm8" else [(2, 4, 1), (4, 4, 1), (1, 8, 1)]
    if kernel == DEPTHWISE_NCHW:
        return [(2, 2, 1), (4, 1, 1), (1, 8, 1)] if dtype == "f32" else [(4, 1, 1), (4, 2, 1), (1, 8, 1)]
    if kernel == DEPTHWISE_NHWC:
        return [(4, 2, 4), (1, 4, 7)] if is_dense else [(4, 1, 2), (2, 2, 4)]
    if kernel == "col2im":
        return [(4, 1, 1), (4, 4, 1), (2, 2, 1)]
    return []


def sizes(target: Target, shape: Shape, limits: Limits) -> Iterator[Proposal]:
    yield Proposal(fill(shape, limits, 128), "gpu-occupancy", "reasoned")
