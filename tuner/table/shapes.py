"""Which tuned shapes are near an untuned one: for a search to start from, or to borrow a size from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import log2

from tuner.model.sizes import Size, is_legal, size_at_shape
from tuner.table.actions import change_rank, size_action
from tuner.table.decide import Call, Refusal, failed_guard
from tuner.table.entry import Entry


@dataclass(frozen=True)
class NearestEntry:
    entry: Entry
    lws: Size
    """Legal for the call, but neither timed nor checked there. It pads only if the call's limits do."""
    is_near: bool


def shape_distance(one: Size, other: Size) -> tuple[bool, float]:
    """Whether two global sizes are far apart, and by how many doublings.

    The first axis counts twice, since it decides how memory is read. Near is within one doubling on the
    first two; the third, planes or images, matters little.
    """
    steps = [abs(log2(a / b)) for a, b in zip(one, other, strict=True)]
    return steps[0] + sum(steps[:2]) > 1, steps[0] + sum(steps)


def nearest_entries(pairs: Iterable[tuple[Entry, Call]]) -> Iterator[NearestEntry]:
    """Best first. Each entry comes with the call as it is for that entry's macros, and has its key."""
    usable, unsafe_shapes = [], set()
    for entry, call in pairs:
        if entry.origin != "measured" or len(entry.global_size or ()) != len(call.global_size):
            continue
        # All the guards before the shape's must hold.
        if (failed_guard(size_action(entry).guards, call) or Refusal.SHAPE) < Refusal.SHAPE:
            continue
        if call.any_size or (not entry.saw_wrong and entry.safety != "neither"):
            usable.append((shape_distance(entry.global_size or (), call.global_size), entry, call))
        else:
            unsafe_shapes.add(entry.global_size)
    usable.sort(key=lambda each: (each[0], change_rank(each[1]), each[1].config_id))
    for (is_far, _), entry, call in usable:
        if entry.global_size not in unsafe_shapes and (lws := _borrowed_size(entry, call)):
            yield NearestEntry(entry, lws, not is_far)


def _borrowed_size(entry: Entry, call: Call) -> Size | None:
    # That the driver's default won at one shape says nothing about another.
    if entry.lws is None:
        return None
    # A ragged group was checked only where it stood.
    limits = call.limits if call.limits.edges == "pad" else replace(call.limits, edges="divide")
    if entry.tied:
        return entry.lws if is_legal(entry.lws, call.global_size, limits) else None
    return size_at_shape(entry.lws, call.global_size, limits)


def shapes_like(confirmed: list[Size]) -> tuple[Size, Size]:
    """The range that an entry serves: from half the least to twice the greatest, on each axis."""
    by_axis = list(zip(*confirmed, strict=True))
    return tuple(-(-min(axis) // 2) for axis in by_axis), tuple(2 * max(axis) for axis in by_axis)
