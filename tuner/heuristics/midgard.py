"""Midgard: Mali-T600 to T880. It has no warps, and its drivers prefer multiples of 4."""

from collections.abc import Iterator

from tuner.heuristics import mali
from tuner.heuristics.rules import Proposal, Subject
from tuner.model.sizes import Limits, is_legal
from tuner.model.target import Target

tiles = mali.tiles


def typical_limits(target: Target) -> Limits:
    return Limits(256, (256, 256, 256), preferred_multiple=4, compute_units=4, edges="pad")


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    yield from mali.by_kernel_type(subject)
    default = (128, 1, 1)[: len(subject.global_size)]
    # Arm's library drops this size where it does not fit, and never shrinks it.
    if subject.global_size[0] >= 128 and is_legal(default, subject.global_size, limits):
        yield Proposal(default, "acl-midgard-default", "published")
    yield from mali.advised(subject, limits, warp=4)
    yield Proposal(None, "acl-driver-default", "published")
