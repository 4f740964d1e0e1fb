"""Which of a launch's ids should vary fastest among neighbouring work items, by how it walks memory."""

from typing import NamedTuple

from tuner.clsource import DriverMacros, read_pattern
from tuner.clsource.access_patterns.interpreter import Neighbours
from tuner.model.launch import Launch
from tuner.model.pattern import Pattern

_CACHE_LINE = 128


class Direction(NamedTuple):
    axis: int
    is_across_groups: bool = False
    """The group's id along that axis, of a kernel that is regrouped."""


def lines_by_direction(
    launch: Launch, driver: DriverMacros | None, *, regroups: bool
) -> dict[Direction, float]:
    """The cache lines that a work item touches and its neighbour does not. Empty if that cannot be told."""
    extents, lws = launch.global_size, launch.baseline
    rows: dict[Neighbours, list[int]] = {"in the grid": list(extents)}
    if regroups and lws:
        # A ragged last group has no place in an order that puts the groups first.
        groups = [0 if extent % side else extent // side for extent, side in zip(extents, lws, strict=True)]
        rows = {"in the group": list(lws), "across groups": groups}
    lines = {}
    for neighbours, counts in rows.items():
        if (pattern := read_pattern(launch, launch.macros, driver, neighbours)) is None:
            return {}
        for axis, count in enumerate(counts):
            is_across_groups = neighbours == "across groups" and lws is not None and lws[axis] > 1
            if count > 1:
                lines[Direction(axis, is_across_groups)] = _lines(pattern, axis)
    return lines


def _lines(pattern: Pattern, axis: int) -> float:
    return sum(
        stream.count * (1 if (step := stream.steps[axis]) is None else min(1, step / _CACHE_LINE))
        for stream in pattern.streams
    )
