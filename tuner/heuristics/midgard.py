"""Midgard: Mali-T600 to T880. It has no warps, and its drivers prefer multiples of 4."""

from collections.abc import Iterator

from tuner.heuristics import mali
from tuner.heuristics.rules import Proposal, Shape
from tuner.sizes import Limits, is_legal
from tuner.target import Target

tiles = mali.tiles


def typical_limits(target: Target) -> Limits:
    return Limits(256, (256, 256, 256), preferred_multiple=4, compute_units=4, edges="pad")


def sizes(target: Target, shape: Shape, limits: Limits) -> Iterator[Proposal]:
    yield from mali.by_kernel_type(shape)
    default = (128, 1, 1)[: len(shape.global_size)]
    # Arm's library drops this size where it does not fit, and never shrinks it.
    if shape.global_size[0] >= 128 and is_legal(default, shape.global_size, limits):
        yield Proposal(default, "acl-midgard-default", "published")
    yield from mali.advised(shape, limits, warp=4)
    yield Proposal(None, "acl-driver-default", "published")
