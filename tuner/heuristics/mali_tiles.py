"""Tiles for Bifrost and Valhall, which give a work item 64 registers. See benchmarks/mali_tiles.py.

A pick is a tile with few loads and stores that Mesa's compiler fits into those registers. Arm's compiler may
fit more, so tiles that spill are timed too, but none on which Mesa's was seen to run without end.
"""

from tuner.heuristics.rules import (
    ANY_FILTER_NCHW,
    ANY_FILTER_NHWC,
    DEPTHWISE_NCHW,
    DEPTHWISE_NHWC,
    Tile,
    Traits,
    longest_stride,
)

COL2IM: list[Tile] = [(1, 1, 1), (4, 4, 1)]


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    if kernel == DEPTHWISE_NCHW:
        return _plane_tiles(traits)
    if kernel == DEPTHWISE_NHWC:
        return _pixel_tiles(traits)
    # A tile of one row takes the filter a row at a time, which keeps to few registers.
    if kernel == ANY_FILTER_NCHW:
        return [(4, 1, 1), (8, 1, 1) if longest_stride(traits) == 1 else (1, 4, 1)]
    if kernel == ANY_FILTER_NHWC:
        return [_row_of_pixels(traits), (2, 4, 1), (4, 2, 1)]
    return COL2IM if kernel == "col2im" else []


def retired(kernel: str, traits: Traits) -> list[Tile]:
    """No longer offered, but a stored table may hold one."""
    return [(_lanes(traits), 2, 2), (4, 1, 4)] if kernel == DEPTHWISE_NHWC else []


def _lanes(traits: Traits) -> int:
    """The channels that a work item takes in Arm's own kernels."""
    return 2 if traits["dtype"] == "f32" else 4


def _plane_tiles(traits: Traits) -> list[Tile]:
    """Each list has a small tile too, since a core runs twice the threads at 32 registers or fewer."""
    is_dense = longest_stride(traits) == 1
    if traits["dtype"] == "f32":
        return [(4, 2, 1) if is_dense else (4, 1, 1), (2, 1, 1), (2, 2, 1), (4, 2, 1)]
    if traits["dtype"] == "f16":
        return [(4, 2, 1), (4, 1, 1)]
    arms: Tile = (8, 2 if traits["stride_y"] == 1 else 1, 1)
    return [(4, 2, 1) if is_dense else (8, 1, 1), (4, 1, 1), arms, (4, 2, 1)]


def _pixel_tiles(traits: Traits) -> list[Tile]:
    """Every channel brings its own inputs and weights, so more pixels pay better than more channels."""
    lanes, stride = _lanes(traits), longest_stride(traits)
    if stride == 1:
        return [(1, 2, 2), (2, 2, 2), (lanes, 2, 2), (lanes, 1, 1)]
    pick: Tile = (1, 2, 1) if traits["dtype"] == "f32" and stride > 2 else (1, 2, 2)
    return [pick, (2, 1, 2), (lanes, 1, 1)]


def _row_of_pixels(traits: Traits) -> Tile:
    """The more inputs a row of the filter covers, the fewer channels and columns fit."""
    height, width, dilation = (int(traits[name]) for name in ("filter_height", "filter_width", "dilation_x"))
    stride, is_f32 = int(traits["stride_x"]), traits["dtype"] == "f32"
    is_one_part = height <= 3 and width <= 3 and dilation == traits["dilation_y"] == 1
    if not is_f32 and (width == 1 or dilation > stride or (is_one_part and height * width <= 4)):
        return (4, 2, 1)
    if is_one_part and min(height, width) > 1:
        longest = 1 if is_f32 and height * width > 4 else 2
        return (1, 4, 1) if stride <= longest else (1, 2, 1)
    widest = {1: 7 if traits["dtype"] in ("f32", "f16") else 5, 2: 5}.get(stride, 0)
    return (2, 4, 1) if width <= widest and (is_f32 or height != 3) else (1, 4, 1)
