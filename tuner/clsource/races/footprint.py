"""The memory that each work-item of a launch may use, and whether two of them meet in it."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tuner.clsource.races.values import Array, Pointer, Value
from tuner.model.sizes import Size, three_axes

_MOST_CELLS = 2**27
_ACCESS_COST = 20
"""For each work-item, in operations on one element."""


class Unproved(Exception):
    """Its text is a clause that says what stands in the way."""


class UnknownAddress(Unproved):
    pass


class _Access(NamedTuple):
    starts: Array
    items: Array
    size: int
    is_store: bool


class Footprint:
    def __init__(self, extents: Size, names: Sequence[str], budget: int) -> None:
        """`names` are the arguments', and `budget` counts operations on one element."""
        self._names, self._budget, self.spent = names, budget, 0
        self._accesses: dict[int, list[_Access]] = defaultdict(list)
        self.spend(_ACCESS_COST * prod(extents))
        self._items = np.arange(1, prod(extents) + 1, dtype=np.int32).reshape(three_axes(extents)[::-1])

    def spend(self, operations: int) -> None:
        self.spent += operations
        if self.spent > self._budget:
            raise Unproved("it has too many addresses to work out")

    def add(self, pointer: Value, size: int, active: Array, *, is_store: bool) -> None:
        if not isinstance(pointer, Pointer):
            raise UnknownAddress("it uses a pointer that cannot be traced to one argument")
        if pointer.place is None or not active.any():
            return
        if pointer.offset is None:
            name = self._names[pointer.place]
            raise UnknownAddress(
                f"it writes {name}, and the source does not show where each work-item uses that"
            )
        self.spend(_ACCESS_COST * self._items.size)
        starts, items, active = np.broadcast_arrays(pointer.offset, self._items, active)
        self._accesses[pointer.place].append(_Access(starts[active], items[active], size, is_store))

    def require_no_race(self) -> None:
        for place, accesses in self._accesses.items():
            if self._has_race(accesses):
                name = self._names[place]
                raise Unproved(f"one work-item may write a part of {name} that another reads or writes")

    def _has_race(self, accesses: Sequence[_Access]) -> bool:
        """Each cell keeps one of its writers, so any other user of that cell finds a stranger there."""
        bits = int(np.bitwise_or.reduce([np.bitwise_or.reduce(each.starts) | each.size for each in accesses]))
        unit = bits & -bits
        first = min(int(each.starts.min()) for each in accesses)
        cells = (max(int(each.starts.max()) + each.size for each in accesses) - first) // unit
        self.spend(self._budget if cells > _MOST_CELLS else 0)
        writers = np.zeros(cells, np.int32)
        for is_marking in (True, False):
            for starts, items, size, is_store in accesses:
                at = (starts - first) // unit
                for ahead in range(size // unit):
                    self.spend(at.size)
                    if is_marking and is_store:
                        writers[ahead:][at] = items
                    elif not is_marking and ((found := writers[ahead:][at]) != items)[found != 0].any():
                        return True
        return False
