"""Counts what the followed work item does, and sums that up as a `Pattern`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tuner.clsource.walking.values import NEIGHBOURS, MemoryShape, Number
from tuner.model.pattern import Pattern, Stream
from tuner.model.sizes import Size

_MOST_STREAMS = 24
_STEADY = 0.25
"""Steps that differ by less than this share are one stream's."""


class _Key(NamedTuple):
    memory: str
    is_store: bool
    steps: tuple[float | None, ...]


@dataclass
class _Touch:
    key: _Key
    offset: float
    width: int
    count: float


class Bookmark(NamedTuple):
    touches: int
    operations: float


class Ledger:
    def __init__(self, global_size: Size) -> None:
        self._global_size = global_size
        self._touches: list[_Touch] = []
        self._keys: dict[_Key, _Key] = {}
        """Each leads to the first one that is like it."""
        self.operations = 0.0
        self.rounds = 0.0

    def touch(self, address: Number, width: int, *, is_store: bool) -> None:
        if address.memory is None:
            return
        steps = tuple(_step(address, axis, extent) for axis, extent in enumerate(self._global_size))
        key = _Key(address.memory, is_store, steps)
        if key not in self._keys:
            self._keys[key] = next((known for known in self._keys.values() if _are_alike(known, key)), key)
        self._touches.append(_Touch(self._keys[key], address.first, width, 1.0))

    def mark(self) -> Bookmark:
        return Bookmark(len(self._touches), self.operations)

    def scale(self, since: Bookmark, factor: float) -> None:
        """What was done since then stands for `factor` times as much."""
        for touch in self._touches[since.touches :]:
            touch.count *= factor
        self.operations = since.operations + factor * (self.operations - since.operations)

    def pattern(self, memories: Mapping[str, MemoryShape]) -> Pattern:
        by_key = defaultdict(list)
        for touch in self._touches:
            if touch.count:
                by_key[touch.key].append(touch)
        streams = [_stream(key, touches, memories[key.memory]) for key, touches in by_key.items()]
        streams.sort(key=lambda stream: -stream.count)
        return Pattern(tuple(streams[:_MOST_STREAMS]), _tidy(self.operations), _tidy(self.rounds))


def _step(address: Number, axis: int, extent: int) -> float | None:
    if extent == 1:
        return 0.0
    start = 1 + axis * NEIGHBOURS
    lanes = address.lanes[start : start + min(NEIGHBOURS, extent - 1)].tolist()
    steps = [abs(after - before) for before, after in zip([address.first, *lanes], lanes, strict=False)]
    if not np.isfinite(sum(steps)):
        return None
    # The extremes are edges: a clamped neighbour, or the jump to the next row.
    steady = sorted(steps)[2:-2] or sorted(steps)[len(steps) // 2 :][:1]
    is_stepwise = not any(steady) and sum(map(bool, steps)) > 1
    return fmean(steps if is_stepwise else steady)


def _are_alike(one: _Key, other: _Key) -> bool:
    return one[:2] == other[:2] and all(
        a == b or (a is not None and b is not None and abs(a - b) < _STEADY * max(a, b))
        for a, b in zip(one.steps, other.steps, strict=True)
    )


def _stream(key: _Key, touches: Sequence[_Touch], memory: MemoryShape) -> Stream:
    count = sum(touch.count for touch in touches)
    starts: list[float] = []
    ends: list[float] = []
    # A loop's last followed round stands for the rest, and those are new only if that one was.
    new = sorted(
        {touch.offset: touch for touch in reversed(touches)}.values(), key=lambda touch: touch.offset
    )
    for touch in new:
        if not ends or touch.offset > ends[-1]:
            starts.append(touch.offset)
            ends.append(touch.offset)
        ends[-1] = max(ends[-1], touch.offset + touch.width)

    def shared(step: float | None) -> float:
        if step is None:
            return 0.0
        moved = [touch.offset + step for touch in new]
        return round(sum(offset < ends[bisect_right(starts, offset) - 1] for offset in moved) / len(new), 2)

    followed_bytes = sum(ends) - sum(starts) or new[0].width
    return Stream(
        key.memory,
        memory.size,
        key.is_store,
        steps=tuple(step and _tidy(step) for step in key.steps),
        count=_tidy(count),
        width=_tidy(sum(touch.width * touch.count for touch in touches) / count),
        run=_tidy(followed_bytes / len(starts)),
        runs=_tidy(len(starts) * sum(touch.count for touch in new) / len(new)),
        shared=tuple(map(shared, key.steps)),
        is_image=len(memory.extent) > 1,
    )


def _tidy(amount: float) -> float:
    return round(min(amount, 1e18), 2)
