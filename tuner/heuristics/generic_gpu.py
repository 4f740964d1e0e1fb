"""Any GPU but a Mali. The numbers were fitted on NVIDIA's H100 and H200."""

from collections.abc import Iterator
from functools import partial
from math import prod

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
    plausible_sizes,
    spread,
)
from tuner.model.sizes import Limits, Size
from tuner.model.target import Target

# Work items in a group and bounds on its leading sides, by kernel and, where it matters, layout or tile.
# Kernels that transpose want narrow groups, so that both their reads and their writes fall in few lines.
_FITTED: dict[str, tuple[int, Size]] = {
    DEPTHWISE_NCHW: (256, ()),
    DEPTHWISE_NHWC: (64, (16,)),
    "depthwise_im2col nchw": (256, (1, 256, 1)),
    "depthwise_im2col nhwc": (128, (1, 16)),
    "depthwise_weights_reshape": (128, ()),
    "depthwise_gemv": (256, ()),
    "depthwise_vector_to_tensor nchw": (256, ()),
    "depthwise_vector_to_tensor nhwc": (192, (4,)),
    "col2im": (192, (1,)),
    "col2im 4x4": (192, (2,)),
    "concatenate_x2": (192, ()),
    "concatenate_x4": (192, ()),
    "fill_border": (256, (32,)),
    "winograd_filter_transform": (128, (16,)),
}
# Kernels whose sizes were not fitted, and the fitted one that reads and writes most like each.
_ALIKE = {
    ANY_FILTER_NCHW: DEPTHWISE_NCHW,
    ANY_FILTER_NHWC: DEPTHWISE_NHWC,
    "concatenate_x8": "concatenate_x4",
}
_SMALL_SIDES = range(3, 16)
"""Of planes that are worth a program of their own. Longer rows do well enough in tiles."""
USUAL_ITEMS = 256
"""No larger group was recorded."""
_UNRECORDED = 1.5
"""How much quicker the model must rate a larger group."""
_GROUPS_PER_UNIT = 2


def hardware(limits: Limits) -> Hardware:
    # Some drivers give 1 as the multiple, though their hardware runs many work items in step.
    warp = max(limits.preferred_multiple, 16)
    return Hardware(warp, line_bytes=128, sector_bytes=32, resident_groups=32, resident_items=2048)


def typical_limits(target: Target) -> Limits:
    return Limits(256, (256, 256, 64), preferred_multiple=32, compute_units=32, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    """The first does fairly well at any shape. Wide runs win on aligned rows, and columns on short ones."""
    dtype, is_dense = traits["dtype"], _is_dense(traits)
    is_8_bit, width = str(dtype).startswith("qasymm8"), int(traits.get("width", 0))
    if kernel == DEPTHWISE_NCHW and is_dense:
        return _8_bit_plane_tiles(width) if is_8_bit else _float_plane_tiles(width, traits)
    if kernel == DEPTHWISE_NCHW:
        return [(2, 2, 1), (4, 1, 1), (1, 8, 1)] if dtype == "f32" else [(4, 1, 1), (4, 2, 1), (1, 8, 1)]
    if kernel == DEPTHWISE_NHWC and is_dense and dtype != "f32":
        return [(4, 2, 7), (4, 2, 4), (4, 2, 8), (4, 4, 4)]
    if kernel == DEPTHWISE_NHWC:
        return [(4, 2, 4), (1, 4, 7)] if is_dense else [(4, 2, 2), (4, 1, 2), (2, 2, 4)]
    if kernel == ANY_FILTER_NCHW:
        # Only runs that divide the row are read in one access.
        by_width: list[Tile] = (
            [(4, 7, 1), (4, 4, 1), (2, 7, 1), (1, 7, 1)] if is_dense else [(4, 2, 1), (2, 4, 1), (1, 7, 1)]
        )
        return sorted(by_width, key=lambda tile: width % tile[0] > 0)
    if kernel == ANY_FILTER_NHWC and is_dense and not is_8_bit:
        return [(1, 7, 4), (1, 4, 4), (2, 4, 4), (2, 2, 4)]
    if kernel == ANY_FILTER_NHWC:
        return [(2, 4, 4), (2, 2, 4), (4, 2, 1)] if is_dense else [(2, 2, 2), (2, 4, 1), (4, 2, 1)]
    if kernel == "col2im":
        return [(4, 4, 1), (8, 1, 1)] if is_8_bit else [(8, 1, 1), (4, 4, 1)]
    return []


def _is_dense(traits: Traits) -> bool:
    return traits.get("stride_x") == traits.get("stride_y") == 1


def _8_bit_plane_tiles(width: int) -> list[Tile]:
    """Arithmetic is the limit, so large tiles win where there is enough work."""
    if width % 8 == 0:
        return [(8, 4, 1), (4, 4, 1), (8, 7, 1), (8, 14, 1)]
    return [(4, 4, 1), (4, 8, 1), (4, 14, 1)] if width % 4 == 0 else [(1, 7, 1), (2, 7, 1), (4, 4, 1)]


def _float_plane_tiles(width: int, traits: Traits) -> list[Tile]:
    if width % 4 == 0 and traits["dtype"] == "f16":
        return [(4, 4, 1), (2, 4, 1), (4, 7, 1), (8, 2, 1)]
    if width % 4 == 0:
        return [(2, 4, 1), (4, 4, 1), (4, 7, 1)]
    by_rows: list[Tile] = [(1, 8, 1), (2, 4, 1)] if width <= 7 else [(2, 4, 1), (1, 8, 1)]
    if traits.get("keeps_shape") and width in _SMALL_SIDES and traits["out_height"] in _SMALL_SIDES:
        return [(4, 0, 0), (8, 0, 0), *by_rows]
    return [*by_rows, (2, 7, 1)]


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    warp = hardware(limits).warp
    is_flat = all(extent == 1 for extent in subject.global_size[1:])

    def group(items: int, caps: Size = ()) -> Size:
        items = spread(max(items, warp), subject, limits, least=warp)
        return busy_lanes(subject, limits, items, warp, () if is_flat else caps)

    kernel = subject.bundled_kernel or ""
    if kernel == "col2im" and subject.global_size[1] != subject.trait("positions"):
        kernel = "col2im 4x4"
    if fitted := _FITTED.get(kernel) or _FITTED.get(f"{kernel} {subject.trait('layout')}"):
        yield Proposal(group(*fitted), "gpu-by-kernel", "measured")
    elif kernel in _ALIKE:
        yield Proposal(group(*_FITTED[_ALIKE[kernel]]), "gpu-by-kernel", "reasoned")
    if subject.pattern:
        lws, reason = by_pattern.pick(subject, limits, hardware(limits), partial(_offer, subject))
        yield Proposal(lws, "gpu-by-pattern", "measured", reason)
    if subject.traits is None:
        # So few work items are slow only if each loops for long, and then a unit's cache serves few best.
        few = spread(warp * _GROUPS_PER_UNIT, subject, limits, least=_GROUPS_PER_UNIT) // _GROUPS_PER_UNIT
        if few < warp:
            yield Proposal(fill(subject, limits, few), "gpu-few-items", "measured")
        # Images and matrices nearly always lie row after row. Tensors are often permuted.
        if len(subject.global_size) == 2:
            yield Proposal(group(USUAL_ITEMS, (warp,)), "gpu-image", "measured")
    # Eight floats fill a 32-byte sector, so this shape is never very bad, whichever way the kernel reads.
    yield Proposal(group(USUAL_ITEMS, (8,)), "gpu-occupancy", "measured")
    yield Proposal(group(128), "gpu-rows", "measured")
    yield Proposal(fill(subject, limits, warp), "gpu-one-warp", "measured")


def _offer(subject: Subject, limits: Limits) -> dict[Size, float]:
    sizes = plausible_sizes(subject, limits, USUAL_ITEMS)
    return {lws: _UNRECORDED if prod(lws) > USUAL_ITEMS else 1 for lws in sizes}
