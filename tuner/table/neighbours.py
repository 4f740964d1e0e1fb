"""Finds tuned shapes of the same kernel, to start a search from or to borrow from."""

from collections.abc import Iterable
from heapq import nsmallest
from math import log2

from tuner.model.sizes import Size
from tuner.table.entry import Entry


def distance(one: Size, other: Size) -> float:
    """Doublings between two global sizes. The first axis counts twice: it decides how memory is read."""
    steps = [abs(log2(a / b)) for a, b in zip(one, other, strict=True)]
    return steps[0] + sum(steps)


def nearest(
    entries: Iterable[Entry], kernel: str, source_hash: str, global_size: Size, count: int = 1
) -> list[Entry]:
    """Up to `count` measured entries of this very kernel, nearest shape first."""
    alike = [
        (distance(entry.global_size, global_size), entry)
        for entry in entries
        if (entry.kernel, entry.source_hash, entry.origin) == (kernel, source_hash, "measured")
        and entry.global_size is not None
        and len(entry.global_size) == len(global_size)
    ]
    return [entry for _, entry in nsmallest(count, alike, key=lambda pair: (pair[0], pair[1].config_id))]
