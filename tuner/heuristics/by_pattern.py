"""Picks the size that the cost model rates best for a kernel that was read, and says why."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from math import prod

from tuner.heuristics.cost import CostModel, Hardware
from tuner.heuristics.rules import Subject
from tuner.model.pattern import Pattern, Stream
from tuner.model.sizes import AXIS_NAMES, Limits, Size, format_size
from tuner.support.phrases import counted, first_few

Offer = Callable[[Limits], Mapping[Size, float]]
"""A family's sizes, each with a factor on its time for how far it is doubted."""

CLEAR_GAIN = 1.25
"""The model is too rough to be believed on less."""
_LONG_LOOP = 32
_WORTH_SHARING = 0.3


def pick(subject: Subject, limits: Limits, hardware: Hardware, offer: Offer) -> tuple[Size, str]:
    """A legal size, and the reason."""
    time_ns = cost_model(subject, limits, hardware).time_ns

    def best(limits: Limits) -> Size:
        doubts = offer(limits)
        # Among equals the wider group wins, as in most drivers' own choice.
        return min(sorted(doubts, reverse=True), key=lambda lws: time_ns(lws) * doubts[lws])

    lws, facts = best(limits), list(_facts(subject, limits, hardware))
    if limits.edges == "divide" and not subject.allowed:
        padded = best(replace(limits, edges="pad"))
        if time_ns(lws) > CLEAR_GAIN * time_ns(padded):
            facts.append(
                f"the size must divide the global size, and padding would allow {format_size(padded)}"
            )
    return lws, "; ".join(facts)


def cost_model(subject: Subject, limits: Limits, hardware: Hardware) -> CostModel:
    assert subject.pattern is not None
    return CostModel(subject.pattern, subject.global_size, hardware, limits.compute_units)


def _facts(subject: Subject, limits: Limits, hardware: Hardware) -> Iterator[str]:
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
    if pattern.is_mostly_idle:
        yield "only the first work items store anything; if that is not meant, check the scalars"


def _is_in_order(stream: Stream, axis: int) -> bool:
    """Fields of small records count too."""
    return 0 < (stream.steps[axis] or 0) <= 4 * stream.run


def _is_shared(stream: Stream, axis: int) -> bool:
    """What all work items read alike has no bearing on the size."""
    return not stream.is_store and stream.shared[axis] >= _WORTH_SHARING and set(stream.steps) != {0}


def _names(pattern: Pattern, chosen: list[bool]) -> str:
    names = (stream.memory for stream, is_chosen in zip(pattern.streams, chosen, strict=True) if is_chosen)
    return first_few(list(dict.fromkeys(names)), 3, str)
