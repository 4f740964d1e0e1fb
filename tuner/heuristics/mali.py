"""Rules that hold for more than one Mali family. None has been measured on Mali hardware."""

from collections.abc import Iterator
from functools import partial
from math import log2, prod

from tuner.heuristics import by_pattern
from tuner.heuristics.cost import Hardware
from tuner.heuristics.rules import (
    ANY_FILTER_NHWC,
    DEPTHWISE_NHWC,
    DIRECT_DEPTHWISE,
    Proposal,
    Subject,
    busy_lanes,
    fill,
    fills_warps,
    lane_use,
    plausible_sizes,
    spread,
)
from tuner.model.sizes import Limits, Size

_ADVISED_ITEMS = 64
_READ_NEIGHBOURS = (*DIRECT_DEPTHWISE, "col2im")
_LINE_BYTES = 64
_LEAST_RESIDENT_ITEMS = 256
_IDLE_WEIGHT = 10
"""Leaving 7% of the lanes idle counts for as much as halving a side."""


def for_compiled_tile(
    subject: Subject, limits: Limits, warp: int, items: int = _ADVISED_ITEMS
) -> Iterator[Proposal]:
    """A block of pixels, or in NHWC a cache line of channels, as a work item there mostly takes one."""
    if subject.bundled_kernel in DIRECT_DEPTHWISE:
        caps = (16, 2) if subject.kernel in (DEPTHWISE_NHWC, ANY_FILTER_NHWC) else (8, 8)
        wanted = busy_lanes(subject, limits, spread(items, subject, limits, least=warp), warp, caps)
        lws = _in_whole_warps(wanted, subject, limits, warp)
        yield Proposal(lws, "mali-depthwise", "compiled", "the tile suits Mesa's compiler; nothing was timed")


def by_kernel_type(subject: Subject) -> Iterator[Proposal]:
    """Arm Compute Library's defaults since v21.08, which it applies to every GPU."""
    if subject.bundled_kernel == DEPTHWISE_NHWC:
        width = subject.global_size[0]
        yield Proposal((width, 4, 4) if width < 32 else (8, 4, 2), "acl-depthwise-default", "published")
    elif subject.bundled_kernel == "winograd_filter_transform":
        yield Proposal((4, 2, 1), "acl-winograd-default", "published")


def hardware(warp: int, limits: Limits) -> Hardware:
    """A core holds at least one of the largest groups, or as many work items in smaller ones."""
    items = max(limits.max_items, _LEAST_RESIDENT_ITEMS)
    return Hardware(warp, _LINE_BYTES, sector_bytes=None, resident_groups=items // warp, resident_items=items)


def _offer(subject: Subject, warp: int, limits: Limits) -> dict[Size, float]:
    """Whole warps come first, then Arm's advice, unless that leaves not even one warp's worth."""
    sizes = plausible_sizes(subject, limits, _ADVISED_ITEMS)
    sizes = [lws for lws in sizes if fills_warps(lws, warp)] or sizes
    small = [lws for lws in sizes if prod(lws) <= _ADVISED_ITEMS]
    return dict.fromkeys(small if any(prod(lws) >= warp for lws in small) else sizes, 1)


def _in_whole_warps(wanted: Size, subject: Subject, limits: Limits, warp: int) -> Size:
    if fills_warps(wanted, warp):
        return wanted

    def remoteness(lws: Size) -> float:
        offsets = [log2(side / other) for side, other in zip(lws, wanted, strict=True)]
        idle = -log2(lane_use(lws, subject.global_size, warp))
        return sum(map(abs, offsets)) + 2 * abs(sum(offsets)) + _IDLE_WEIGHT * idle

    whole = [lws for lws in _offer(subject, warp, limits) if fills_warps(lws, warp)]
    return min(reversed(whole), key=remoteness, default=wanted)


def advised(subject: Subject, limits: Limits, warp: int) -> Iterator[Proposal]:
    """Arm advises up to 64 work items in a multiple of 4, square on images, and trying small groups."""
    if subject.pattern:
        lws, reason = by_pattern.pick(subject, limits, hardware(warp, limits), partial(_offer, subject, warp))
        yield Proposal(lws, "mali-by-pattern", "reasoned", reason)

    def near(wanted: Size, rule: str) -> Proposal:
        return Proposal(_in_whole_warps(wanted, subject, limits, warp), rule, "reasoned")

    items = spread(_ADVISED_ITEMS, subject, limits, least=warp)
    rows = near(busy_lanes(subject, limits, items, warp), "mali-rows")
    square = near(busy_lanes(subject, limits, items, warp, caps=(8, 8)), "mali-square")
    reads_neighbours = subject.bundled_kernel in _READ_NEIGHBOURS
    is_image = subject.traits is None and subject.global_size[1:2] > (1,)
    yield from (square, rows) if reads_neighbours or is_image else (rows, square)
    yield near(fill(subject, limits, warp), "mali-one-warp")
