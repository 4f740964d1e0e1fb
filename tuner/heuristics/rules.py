"""What a rule is asked, what it answers, and the arithmetic that the families share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Literal

from tuner.model.pattern import Pattern
from tuner.model.sizes import Limits, Size, divisors, round_up

Traits = Mapping[str, int | str]
Tile = tuple[int, int, int]
"""Outputs per work item, along each axis of the launch. With zeros, the whole tensor is one axis."""

DEPTHWISE_NCHW = "depthwise_conv2d_3x3_nchw"
DEPTHWISE_NHWC = "depthwise_conv2d_3x3_nhwc"
ANY_FILTER_NCHW = "depthwise_conv2d_nchw"
ANY_FILTER_NHWC = "depthwise_conv2d_nhwc"
DIRECT_DEPTHWISE = (DEPTHWISE_NCHW, DEPTHWISE_NHWC, ANY_FILTER_NCHW, ANY_FILTER_NHWC)
LANES_IN_16_BYTES = {"f32": 4, "f16": 8, "qasymm8": 16, "qasymm8_signed": 16}
_FEW_GROUPS = 4
_CUT = ", cut to fit"


@dataclass(frozen=True)
class Subject:
    kernel: str
    global_size: Size
    traits: Traits | None = None
    """None for any kernel but a bundled one, whatever its name."""
    pattern: Pattern | None = None
    """None for a kernel that was not read."""
    allowed: frozenset[Size] | None = None
    """The only sizes that its owner allows, all of them legal."""

    @property
    def bundled_kernel(self) -> str | None:
        return None if self.traits is None else self.kernel

    def trait(self, name: str) -> int | str | None:
        return (self.traits or {}).get(name)


@dataclass(frozen=True)
class Proposal:
    lws: Size | None
    rule: str
    origin: Literal["published", "measured", "compiled", "reasoned"]
    reason: str = ""

    def fitted_to(self, lws: Size | None) -> "Proposal":
        if lws == self.lws:
            return self
        return replace(self, lws=lws, rule=self.rule.removesuffix(_CUT) + _CUT)


def longest_stride(traits: Traits) -> int:
    return max(int(traits.get("stride_x", 1)), int(traits.get("stride_y", 1)))


def fill(subject: Subject, limits: Limits, items: int, caps: Size = ()) -> Size:
    """A group of up to `items`, filled from the first axis on. `caps` bounds the leading sides.

    An axis that does not fit whole is cut into equal parts, so that padding adds few idle work items.
    """
    room = min(items, limits.max_items)
    sides = []
    for axis, extent in enumerate(subject.global_size):
        most = max(1, min(room, limits.max_axes[axis], *caps[axis : axis + 1]))
        sides.append(_side(extent, most, limits))
        room //= sides[-1]
    return tuple(sides)


def _side(extent: int, most: int, limits: Limits) -> int:
    if limits.edges == "divide":
        return divisors(extent, most)[-1]
    parts = -(-extent // most)
    # Among many groups the last one's idle items hardly count, and a round side keeps warps whole.
    return most if parts > _FEW_GROUPS else -(-extent // parts)


def plausible_sizes(subject: Subject, limits: Limits, usual_items: int) -> list[Size]:
    """Legal sizes whose sides have a reason. Only where they must divide do they exceed `usual_items`."""
    room = limits.max_items if limits.edges == "divide" else min(limits.max_items, usual_items)
    sizes: list[Size] = [()]
    for extent, axis_limit in zip(subject.global_size, limits.max_axes, strict=False):
        most = min(room, axis_limit, extent)
        if limits.edges == "divide":
            sides = divisors(extent, most)
        else:
            tight = (-(-extent // parts) for parts in range(1, _FEW_GROUPS + 1))
            sides = sorted({*(2**power for power in range(most.bit_length())), *tight})
        sizes = [(*lws, side) for lws in sizes for side in sides if side <= min(most, room // prod(lws))]
    if subject.allowed:
        return sorted(subject.allowed.intersection(sizes) or subject.allowed)
    return sizes


def fills_warps(lws: Size, warp: int) -> bool:
    return prod(lws) % warp == 0


def lane_use(lws: Size, global_size: Size, warp: int) -> float:
    """The share of the launched lanes that have work, after padding the launch and each group's last warp."""
    items = prod(lws)
    return prod(global_size) / prod(round_up(global_size, lws)) * items / (-(-items // warp) * warp)


def busy_lanes(subject: Subject, limits: Limits, items: int, warp: int, caps: Size = ()) -> Size:
    """Like `fill`, but gives up some width or height where that leaves clearly fewer lanes idle."""
    widest = fill(subject, limits, items, caps)

    def bounds(axis: int, least: int) -> list[int]:
        most = caps[axis] if axis < len(caps) else items
        least = most // 2 if axis < len(caps) else least
        return [most, *(side for side in (128, 64, 32, 16, 8, 4, 2, 1) if least <= side < most)]

    options = (
        fill(subject, limits, items, sides + caps[2:]) for sides in product(bounds(0, 4), bounds(1, 1))
    )
    use = {lws: lane_use(lws, subject.global_size, warp) for lws in options if 2 * prod(lws) > prod(widest)}
    return next(lws for lws in use if use[lws] >= 0.9 * max(use.values()))


def spread(items: int, subject: Subject, limits: Limits, least: int) -> int:
    """`items`, halved down to `least` until every compute unit has a group."""
    while items > least and prod(subject.global_size) < items * limits.compute_units:
        items = max(items // 2, least)
    return items
