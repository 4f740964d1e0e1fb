"""Rules that hold for more than one Mali family. None has been measured on Mali hardware."""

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
    whole_warps,
)
from tuner.model.sizes import Limits

_ADVISED_ITEMS = 64


def by_kernel_type(subject: Subject) -> Iterator[Proposal]:
    """Arm Compute Library's defaults since v21.08, which it applies to every GPU."""
    if subject.bundled_kernel == DEPTHWISE_NHWC:
        width = subject.global_size[0]
        yield Proposal((width, 4, 4) if width < 32 else (8, 4, 2), "acl-depthwise-default", "published")
    elif subject.bundled_kernel == "winograd_filter_transform":
        yield Proposal((4, 2, 1), "acl-winograd-default", "published")


def advised(subject: Subject, limits: Limits, warp: int) -> Iterator[Proposal]:
    """Arm advises up to 64 work items in a multiple of 4, square on images, and trying small groups."""
    items = spread(_ADVISED_ITEMS, subject, limits, least=warp)
    rows = Proposal(whole_warps(subject, limits, items, warp), "mali-rows", "reasoned")
    square = Proposal(whole_warps(subject, limits, items, warp, caps=(8, 8)), "mali-square", "reasoned")
    reads_neighbours = subject.bundled_kernel in (DEPTHWISE_NCHW, DEPTHWISE_NHWC, "col2im")
    is_image = subject.traits is None and subject.global_size[1:2] > (1,)
    yield from (square, rows) if reads_neighbours or is_image else (rows, square)
    yield Proposal(fill(subject, limits, warp), "mali-one-warp", "reasoned")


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
