"""Counts what the followed work item does, and sums that up as a `Pattern`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tuner.clsource.access_patterns.values import NEIGHBOURS, MemoryShape, Number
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
class _Access:
    key: _Key
    offset: float
    width: int
    count: float


class Checkpoint(NamedTuple):
    accesses: int
    operations: float


class AccessLog:
    def __init__(self, global_size: Size) -> None:
        self._global_size = global_size
        self._accesses: list[_Access] = []
        self._keys: dict[_Key, _Key] = {}
        """Each leads to the first one that is like it."""
        self.operations = 0.0
        self.rounds = 0.0

    def add(self, address: Number, width: int, *, is_store: bool) -> None:
        if address.memory is None:
            return
        steps = tuple(_step(address, axis, extent) for axis, extent in enumerate(self._global_size))
        key = _Key(address.memory, is_store, steps)
        if key not in self._keys:
            self._keys[key] = next((known for known in self._keys.values() if _are_alike(known, key)), key)
        self._accesses.append(_Access(self._keys[key], address.first, width, 1.0))

    def mark(self) -> Checkpoint:
        return Checkpoint(len(self._accesses), self.operations)

    def scale(self, since: Checkpoint, factor: float) -> None:
        """What was done since then stands for `factor` times as much."""
        for access in self._accesses[since.accesses :]:
            access.count *= factor
        self.operations = since.operations + factor * (self.operations - since.operations)

    def pattern(self, memories: Mapping[str, MemoryShape]) -> Pattern:
        by_key = defaultdict(list)
        for access in self._accesses:
            if access.count:
                by_key[access.key].append(access)
        streams = [_stream(key, accesses, memories[key.memory]) for key, accesses in by_key.items()]
        streams.sort(key=lambda stream: -stream.count)
        return Pattern(tuple(streams[:_MOST_STREAMS]), _rounded(self.operations), _rounded(self.rounds))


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


def _stream(key: _Key, accesses: Sequence[_Access], memory: MemoryShape) -> Stream:
    count = sum(access.count for access in accesses)
    starts: list[float] = []
    ends: list[float] = []
    # A loop's last followed iteration stands for the rest, and those are new only if that one was.
    new = sorted(
        {access.offset: access for access in reversed(accesses)}.values(), key=lambda access: access.offset
    )
    for access in new:
        if not ends or access.offset > ends[-1]:
            starts.append(access.offset)
            ends.append(access.offset)
        ends[-1] = max(ends[-1], access.offset + access.width)

    def shared(step: float | None) -> float:
        if step is None:
            return 0.0
        moved = [access.offset + step for access in new]
        return round(sum(offset < ends[bisect_right(starts, offset) - 1] for offset in moved) / len(new), 2)

    followed_bytes = sum(ends) - sum(starts) or new[0].width
    return Stream(
        key.memory,
        memory.size,
        key.is_store,
        steps=tuple(step and _rounded(step) for step in key.steps),
        count=_rounded(count),
        width=_rounded(sum(access.width * access.count for access in accesses) / count),
        run=_rounded(followed_bytes / len(starts)),
        runs=_rounded(len(starts) * sum(access.count for access in new) / len(new)),
        shared=tuple(map(shared, key.steps)),
        is_image=len(memory.extent) > 1,
    )


def _rounded(amount: float) -> float:
    return round(min(amount, 1e18), 2)
