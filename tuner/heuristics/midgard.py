"""Midgard: Mali-T600 to T880. It has no warps, and its drivers prefer multiples of 4."""

from collections.abc import Iterator
from math import inf, prod

from tuner.heuristics import by_pattern, mali, mali_tiles
from tuner.heuristics.rules import (
    ANY_FILTER_NCHW,
    ANY_FILTER_NHWC,
    DEPTHWISE_NCHW,
    DEPTHWISE_NHWC,
    LANES_IN_16_BYTES,
    Proposal,
    Subject,
    Tile,
    Traits,
    longest_stride,
    plausible_sizes,
)
from tuner.model.sizes import Limits, Size, is_legal
from tuner.model.target import Target

_WARP = 4
_DEPTHWISE_ITEMS = 32
"""TVM's winners on a T860 have a median of 24, and few have over 64: see benchmarks/mali_winners.py."""


def typical_limits(target: Target) -> Limits:
    # A core has 1024 registers. Mesa's compiler gives a work item up to 8 of them, and the hardware up to 16.
    return Limits(64, (64, 64, 64), preferred_multiple=_WARP, compute_units=4, edges="pad")


def tiles(kernel: str, traits: Traits) -> list[Tile]:
    """Mesa's compiler spills nearly any tile of two outputs, and in NHWC often fails on two channels."""
    if kernel == DEPTHWISE_NCHW:
        return [(1, 1, 1), (4, 1, 1), (1, 4, 1)]
    if kernel == DEPTHWISE_NHWC:
        # Even one output spills, so these go by loads and stores.
        from_large: list[Tile] = [(1, 2, 2), (1, 2, 1), (1, 1, 1)]
        return from_large[longest_stride(traits) - 1 :]
    if kernel == ANY_FILTER_NCHW:
        return _any_filter_plane_tiles(traits)
    if kernel == ANY_FILTER_NHWC:
        return [(1, 1, 1), (1, 4, 1)]
    if kernel.startswith("concatenate"):
        lanes = LANES_IN_16_BYTES[str(traits["dtype"])]
        return [(lanes // 2, 1, 1), (lanes, 1, 1)] if kernel == "concatenate_x8" or lanes > 8 else []
    return mali_tiles.COL2IM if kernel == "col2im" else []


def _any_filter_plane_tiles(traits: Traits) -> list[Tile]:
    longest_side = max(int(traits["filter_height"]), int(traits["filter_width"]))
    dilation = traits["dilation_y"], traits["dilation_x"]
    if longest_side <= 3 and dilation == (1, 1):
        return [(1, 1, 1), (4, 1, 1)]
    if (traits["dtype"], longest_side, dilation, longest_stride(traits)) == ("f32", 3, (2, 2), 1):
        return [(2, 1, 1), (4, 1, 1)]
    # Even one output spills.
    return [(4, 1, 1), (1, 1, 1)]


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    yield from mali.for_compiled_tile(subject, limits, _WARP, _DEPTHWISE_ITEMS)
    yield from mali.by_kernel_type(subject)
    default = (128, 1, 1)[: len(subject.global_size)]
    proposals = list(mali.advised(subject, limits, _WARP))
    # Arm's library drops this size where it does not fit, and never shrinks it.
    fits = subject.global_size[0] >= 128 and is_legal(default, subject.global_size, limits)
    if fits and default in (subject.allowed or (default,)):
        is_unfit = _runs_across_memory(default, subject, limits)
        proposals.insert(1 if is_unfit else 0, Proposal(default, "acl-midgard-default", "published"))
    yield from proposals
    yield Proposal(None, "acl-driver-default", "published")


def _runs_across_memory(row: Size, subject: Subject, limits: Limits) -> bool:
    """A long row does not suit a kernel whose first axis jumps through memory."""
    if subject.pattern is None:
        return False
    time_ns = by_pattern.cost_model(subject, limits, mali.hardware(_WARP, limits)).time_ns
    rivals = [lws for lws in plausible_sizes(subject, limits, row[0]) if prod(lws) <= row[0]]
    return time_ns(row) > by_pattern.CLEAR_GAIN * min(map(time_ns, rivals), default=inf)
