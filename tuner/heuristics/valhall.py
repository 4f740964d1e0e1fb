"""Valhall, and the 5th generation, which also has warps of 16. Arm published no table of sizes for them."""

from collections.abc import Iterator

from tuner.heuristics import mali, mali_tiles
from tuner.heuristics.rules import ANY_FILTER_NHWC, Proposal, Subject, Tile, Traits
from tuner.model.sizes import Limits
from tuner.model.target import Target

_WARP = 16
_FIRST_MODELS = ("g57", "g68", "g77", "g78", "g78ae")


def typical_limits(target: Target) -> Limits:
    # Arm's driver allows 1024 items on a G610. Mesa's allows 256, and half that for a large kernel on a G57.
    may_be_early = target.family == "valhall" and target.model in (None, *_FIRST_MODELS)
    items = 128 if may_be_early else 256
    return Limits(items, (items,) * 3, preferred_multiple=_WARP, compute_units=4, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    shared = mali_tiles.tiles(kernel, traits)
    if kernel == ANY_FILTER_NHWC and traits["dtype"] == "f32" and traits["filter_height"] == 3:
        # Mesa unrolls a loop over three rows here, and then holds the inputs of all three.
        is_narrow = traits["stride_x"] == 1 and int(traits["filter_width"]) <= 3
        return [(1, 4, 1) if is_narrow else (1, 2, 1), *shared]
    return shared


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    yield from mali.for_compiled_tile(subject, limits, _WARP)
    yield from mali.by_kernel_type(subject)
    yield from mali.advised(subject, limits, _WARP)
    yield Proposal(None, "acl-driver-default", "published")
