"""Valhall, and the 5th generation, which also has warps of 16. Arm published no table of sizes for them."""

from collections.abc import Iterator

from tuner.heuristics import mali
from tuner.heuristics.rules import Proposal, Subject
from tuner.model.sizes import Limits
from tuner.model.target import Target

_WARP = 16

tiles = mali.tiles


def typical_limits(target: Target) -> Limits:
    # A G610 reports 1024. The first models are said to stop at 512, which suits them all.
    return Limits(512, (512, 512, 512), preferred_multiple=_WARP, compute_units=4, edges="pad")


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    yield from mali.by_kernel_type(subject)
    yield from mali.advised(subject, limits, _WARP)
    yield Proposal(None, "acl-driver-default", "published")
