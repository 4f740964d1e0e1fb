"""Rules that hold for more than one Mali family. None has been measured on Mali hardware."""

from collections.abc import Iterator
from functools import partial
from math import log2, prod

from tuner.heuristics import by_pattern
from tuner.heuristics.cost import Hardware
from tuner.heuristics.rules import (
    ANY_FILTER_NCHW,
    ANY_FILTER_NHWC,
    DEPTHWISE_NCHW,
    DEPTHWISE_NHWC,
    Proposal,
    Subject,
    Tile,
    Traits,
    busy_lanes,
    fill,
    fills_warps,
    lane_use,
    plausible_sizes,
    spread,
)
from tuner.model.sizes import Limits, Size

_ADVISED_ITEMS = 64
_READ_NEIGHBOURS = (DEPTHWISE_NCHW, DEPTHWISE_NHWC, ANY_FILTER_NCHW, ANY_FILTER_NHWC, "col2im")
_LINE_BYTES = 64
_LEAST_RESIDENT_ITEMS = 256
_IDLE_WEIGHT = 10
"""Leaving 7% of the lanes idle counts for as much as halving a side."""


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


def advised(subject: Subject, limits: Limits, warp: int) -> Iterator[Proposal]:
    """Arm advises up to 64 work items in a multiple of 4, square on images, and trying small groups."""
    if subject.pattern:
        lws, reason = by_pattern.pick(subject, limits, hardware(warp, limits), partial(_offer, subject, warp))
        yield Proposal(lws, "mali-by-pattern", "reasoned", reason)
    whole = [lws for lws in _offer(subject, warp, limits) if fills_warps(lws, warp)]

    def near(wanted: Size, rule: str) -> Proposal:
        def remoteness(lws: Size) -> float:
            offsets = [log2(side / other) for side, other in zip(lws, wanted, strict=True)]
            idle = -log2(lane_use(lws, subject.global_size, warp))
            return sum(map(abs, offsets)) + 2 * abs(sum(offsets)) + _IDLE_WEIGHT * idle

        is_whole = fills_warps(wanted, warp) or not whole
        return Proposal(wanted if is_whole else min(reversed(whole), key=remoteness), rule, "reasoned")

    items = spread(_ADVISED_ITEMS, subject, limits, least=warp)
    rows = near(busy_lanes(subject, limits, items, warp), "mali-rows")
    square = near(busy_lanes(subject, limits, items, warp, caps=(8, 8)), "mali-square")
    reads_neighbours = subject.bundled_kernel in _READ_NEIGHBOURS
    is_image = subject.traits is None and subject.global_size[1:2] > (1,)
    yield from (square, rows) if reads_neighbours or is_image else (rows, square)
    yield near(fill(subject, limits, warp), "mali-one-warp")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    """For 3x3 and col2im, the first of each list splits the work as Arm's general kernels did."""
    dtype, dense = traits["dtype"], traits.get("stride_x") == traits.get("stride_y") == 1
    if kernel == DEPTHWISE_NCHW:
        if str(dtype).startswith("qasymm8"):
            return [(8, 2 if traits["stride_y"] == 1 else 1, 1), (4, 2, 1)]
        return [(2, 1, 1), (2, 2, 1), (4, 2, 1)] if dtype == "f32" else [(4, 1, 1), (4, 2, 1)]
    if kernel == DEPTHWISE_NHWC:
        lanes = 2 if dtype == "f32" else 4
        single, square = (lanes, 1, 1), (lanes, 2, 2)
        return [square, single, (4, 1, 4)] if dense else [single, square, (4, 1, 4)]
    # A tile of one row takes the filter a row at a time, which keeps to few registers.
    if kernel == ANY_FILTER_NCHW:
        return [(4, 1, 1), (4, 2, 1)]
    if kernel == ANY_FILTER_NHWC:
        return [(2, 4, 1), (4, 2, 1)] if dtype == "f32" else [(4, 2, 1), (2, 4, 1)]
    if kernel == "col2im":
        return [(1, 1, 1), (4, 4, 1)]
    return []
