"""Pure rules that pick local sizes and kernel variants without timing anything. A file per family."""

from collections.abc import Iterator
from typing import Protocol

from tuner.heuristics import bifrost, generic_cpu, generic_gpu, mali_tiles, midgard, valhall
from tuner.heuristics.rules import LANES_IN_16_BYTES, Proposal, Subject, Tile, Traits, longest_stride
from tuner.model.sizes import Limits, Size, make_legal
from tuner.model.target import Target

__all__ = [
    "Proposal",
    "Subject",
    "Tile",
    "choose_tiles",
    "known_tiles",
    "propose",
    "typical_limits",
    "uses_patterns",
]


class _RuleSet(Protocol):
    """What each family's file provides."""

    def typical_limits(self, target: Target) -> Limits: ...

    def tiles(self, kernel: str, traits: Traits) -> list[Tile]:
        """Best first; empty to take the split that all families share."""

    def sizes(self, target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
        """Best first. They need not be legal."""


_MALI: dict[str, _RuleSet] = {"midgard": midgard, "bifrost": bifrost, "valhall": valhall, "fifthgen": valhall}
_MAX_TILED_STRIDE = 3


def _family(target: Target) -> _RuleSet:
    if target.family in _MALI:
        return _MALI[target.family]
    return generic_cpu if target.is_cpu else generic_gpu


def propose(target: Target, subject: Subject, limits: Limits) -> list[Proposal]:
    """Different legal proposals, best first; never empty."""
    if limits.required is not None:
        return [Proposal(limits.required, "required-by-kernel", "reasoned", "it has a reqd_work_group_size")]
    proposals: dict[Size | None, Proposal] = {}
    for proposal in _family(target).sizes(target, subject, limits):
        lws = proposal.lws and make_legal(proposal.lws, subject.global_size, limits)
        proposals.setdefault(lws, proposal.fitted_to(lws))
    return list(proposals.values())


def uses_patterns(target: Target) -> bool:
    """Whether its rules are worth reading a kernel for."""
    return _family(target) is not generic_cpu


def typical_limits(target: Target) -> Limits:
    """What a kernel may be assumed to allow, on any of the target's drivers, with no device to ask."""
    return _family(target).typical_limits(target)


def choose_tiles(target: Target, kernel: str, traits: Traits) -> list[Tile]:
    """The variants of a bundled kernel that are worth timing on the target; the first is its pick."""
    return _tiles(_family(target), kernel, traits)


def known_tiles(kernel: str, traits: Traits) -> list[Tile]:
    """Every variant that some target offers, or that a table may hold."""
    families: list[_RuleSet] = [generic_gpu, generic_cpu, *_MALI.values()]
    offered = [tile for family in families for tile in _tiles(family, kernel, traits)]
    return list(dict.fromkeys([*offered, *mali_tiles.retired(kernel, traits)]))


def _tiles(family: _RuleSet, kernel: str, traits: Traits) -> list[Tile]:
    if longest_stride(traits) > _MAX_TILED_STRIDE:
        # Outputs this far apart share no inputs, and a tile would read all that lies between them.
        return [(1, 1, 1)]
    if tiles := family.tiles(kernel, traits):
        return list(dict.fromkeys(tiles))
    if kernel.startswith("concatenate"):
        return [(LANES_IN_16_BYTES[str(traits["dtype"])], 1, 1)]
    if kernel == "depthwise_gemv":
        return [(1, 4, 1)]
    return [(4, 1, 1)] if kernel == "depthwise_vector_to_tensor" else [(1, 1, 1)]
