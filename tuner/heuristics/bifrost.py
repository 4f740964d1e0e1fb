"""Bifrost: Mali-G31, G51, G52, G71, G72 and G76."""

from collections.abc import Iterator

from tuner.heuristics import mali, mali_tiles
from tuner.heuristics.rules import DEPTHWISE_NCHW, Proposal, Subject, Tile, Traits
from tuner.model.sizes import Limits
from tuner.model.target import Target

_DEPTHWISE_TILES: dict[tuple[int | str, ...], list[Tile]] = {
    # By data type and strides. Those for floats are Arm's, and none of them spills.
    ("f32", 1, 1): [(2, 1, 1), (2, 4, 1), (4, 2, 1)],
    ("f16", 1, 1): [(4, 4, 1), (4, 1, 1), (4, 2, 1)],
    ("f16", 2, 2): [(4, 2, 1), (4, 1, 1)],
    ("qasymm8", 1, 1): [(4, 7, 1), (4, 2, 1), (4, 1, 1), (8, 2, 1)],
}


def _warp(target: Target) -> int:
    return 8 if target.model in ("g52", "g76") else 4


def typical_limits(target: Target) -> Limits:
    # Arm's driver allows 384 items and Mesa's 256, and over 32 registers halve that.
    return Limits(128, (128, 128, 128), preferred_multiple=_warp(target), compute_units=8, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    shared = mali_tiles.tiles(kernel, traits)
    if kernel != DEPTHWISE_NCHW:
        return shared
    dtype = str(traits["dtype"]).removesuffix("_signed")
    # 2x1 is the split that Arm timed its sizes for, and it leaves a core all its threads up to stride 2.
    usual: list[Tile] = [(2, 1, 1), *shared] if dtype == "f32" else shared
    return _DEPTHWISE_TILES.get((dtype, traits["stride_y"], traits["stride_x"]), usual)


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    yield from _searched_by_arm(subject)
    yield from mali.for_compiled_tile(subject, limits, _warp(target))
    yield from mali.by_kernel_type(subject)
    yield from mali.advised(subject, limits, _warp(target))
    yield Proposal(None, "acl-driver-default", "published")


def _searched_by_arm(subject: Subject) -> Iterator[Proposal]:
    """The sizes of November 2017. Each holds only for the variant that splits work as Arm's kernel did."""
    kernel, grid, trait = subject.bundled_kernel, subject.global_size[:2], subject.trait
    if kernel == DEPTHWISE_NCHW and grid == (-(-int(trait("out_width") or 0) // 2), trait("out_height")):
        width = int(trait("width") or 0)
        lws = (8, 5, 2) if width >= 56 else (1, 5, 2) if width >= 14 else (1, 1, 2)
        yield Proposal(lws, "bifrost-depthwise-by-width", "published")
    elif kernel == "depthwise_im2col":
        yield Proposal((1, 2, 1), "bifrost-depthwise-im2col", "published")
    elif kernel == "depthwise_gemv" and grid[1] == -(-int(trait("positions") or 0) // 4):
        yield Proposal((1, 1, 1), "bifrost-gemv", "published")
    elif kernel == "col2im" and grid == (trait("channels"), trait("positions")):
        yield Proposal((1, 7 if trait("width") in (7, 14) else 8, 1), "bifrost-col2im", "published")
