"""CPU drivers, which run a group as a vectorised loop on one core."""

from collections.abc import Iterator

from tuner.heuristics.rules import (
    ANY_FILTER_NCHW,
    ANY_FILTER_NHWC,
    DEPTHWISE_NCHW,
    DEPTHWISE_NHWC,
    Proposal,
    Subject,
    Tile,
    Traits,
    fill,
    spread,
)
from tuner.model.sizes import Limits
from tuner.model.target import Target


def typical_limits(target: Target) -> Limits:
    return Limits(4096, (4096, 4096, 4096), preferred_multiple=8, compute_units=4, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    """Small tiles, since PoCL compiles the kernel again for every size."""
    if kernel == DEPTHWISE_NCHW:
        return [(4, 1, 1), (1, 4, 1)]
    if kernel == DEPTHWISE_NHWC:
        return [(4, 1, 2), (4, 2, 2)]
    if kernel == ANY_FILTER_NCHW:
        return [(4, 1, 1), (4, 2, 1)]
    if kernel == ANY_FILTER_NHWC:
        return [(2, 4, 1), (4, 2, 1)]
    if kernel == "col2im":
        return [(4, 4, 1), (1, 1, 1)]
    return []


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    yield Proposal(fill(subject, limits, spread(1024, subject, limits, least=16)), "cpu-rows", "reasoned")
    yield Proposal(fill(subject, limits, 256, caps=(16,)), "cpu-block", "reasoned")
    yield Proposal(fill(subject, limits, 32), "cpu-small", "reasoned")
