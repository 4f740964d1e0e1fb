"""Pure rules that propose local sizes without timing anything."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tuner.sizes import Limits, Size, make_legal
from tuner.target import Target


@dataclass(frozen=True)
class Shape:
    kernel: str
    global_size: Size
    traits: Mapping[str, int | str] | None = None


@dataclass(frozen=True)
class Proposal:
    lws: Size | None
    rule: str
    origin: Literal["published", "measured", "reasoned"]


def propose(target: Target, shape: Shape, limits: Limits) -> list[Proposal]:
    """Legal proposals, best first; never empty."""
    width = min(shape.global_size[0], max(limits.preferred_multiple, 32))
    height = min((*shape.global_size, 1)[1], 128 // width or 1)
    wanted = (128,) if len(shape.global_size) == 1 else (width, height, 128 // (width * height) or 1)
    return [Proposal(make_legal(wanted, shape.global_size, limits), "occupancy", "reasoned")]
