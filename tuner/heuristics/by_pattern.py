"""Picks the size that the cost model rates best for a kernel that was read, and says why."""

from collections.abc import Iterator
from math import prod

from tuner.heuristics.cost import Estimate, Hardware
from tuner.heuristics.rules import Subject, fills_warps, plausible_sizes
from tuner.model.pattern import Pattern, Stream
from tuner.model.sizes import AXIS_NAMES, Limits, Size
from tuner.support.phrases import counted, first_few

_LONG_LOOP = 32
_WORTH_SHARING = 0.3


def pick(
    subject: Subject, limits: Limits, hardware: Hardware, usual_items: int, *, needs_whole_warps: bool = False
) -> tuple[Size, str]:
    """A legal size, and the reason. A group has over `usual_items` only where none near that many divides."""
    time_ns = estimate(subject, limits, hardware).time_ns
    sizes = plausible_sizes(subject.global_size, limits, usual_items)
    if needs_whole_warps:
        sizes = [lws for lws in sizes if fills_warps(lws, hardware.warp)] or sizes
    usual = [lws for lws in sizes if prod(lws) <= usual_items]
    if any(2 * prod(lws) >= usual_items for lws in usual):
        sizes = usual
    # Among equals the wider group wins, as in most drivers' own choice.
    best = min(sorted(sizes, reverse=True), key=time_ns)
    return best, "; ".join(_facts(subject, limits, hardware, best))


def estimate(subject: Subject, limits: Limits, hardware: Hardware) -> Estimate:
    assert subject.pattern is not None
    return Estimate(subject.pattern, subject.global_size, hardware, limits.compute_units)


def _facts(subject: Subject, limits: Limits, hardware: Hardware, lws: Size) -> Iterator[str]:
    assert subject.pattern is not None
    pattern, items = subject.pattern, prod(subject.global_size)
    axes = [axis for axis, extent in enumerate(subject.global_size) if extent > 1]
    for axis in axes:
        if names := _names(pattern, [_is_in_order(each, axis) for each in pattern.streams]):
            yield f"{AXIS_NAMES[axis]} walks {names} in order"
    apart = [
        any(each.steps) and not any(each.steps[axis] is None or _is_in_order(each, axis) for axis in axes)
        for each in pattern.streams
    ]
    if names := _names(pattern, apart):
        yield f"neighbours lie far apart in {names}"
    if names := _names(pattern, [None in each.steps for each in pattern.streams]):
        yield f"data decides the place in {names}"
    for axis in axes:
        if names := _names(pattern, [_is_shared(each, axis) for each in pattern.streams]):
            yield f"neighbours along {AXIS_NAMES[axis]} share {names}"
    if pattern.rounds >= _LONG_LOOP:
        yield f"a loop has {round(pattern.rounds):,} rounds"
    if items < limits.compute_units * hardware.resident_items / 4:
        units = counted(limits.compute_units, "compute unit")
        yield f"{counted(items, 'work item')} {'is' if items == 1 else 'are'} few for {units}"
    elif limits.edges == "divide" and not fills_warps(lws, hardware.warp):
        yield "the size must divide the global size"


def _is_in_order(stream: Stream, axis: int) -> bool:
    """Fields of small records count too."""
    return 0 < (stream.steps[axis] or 0) <= 4 * stream.run


def _is_shared(stream: Stream, axis: int) -> bool:
    """What all work items read alike has no bearing on the size."""
    return not stream.is_store and stream.shared[axis] >= _WORTH_SHARING and set(stream.steps) != {0}


def _names(pattern: Pattern, chosen: list[bool]) -> str:
    names = (stream.memory for stream, is_chosen in zip(pattern.streams, chosen, strict=True) if is_chosen)
    return first_few(list(dict.fromkeys(names)), 3, str)
