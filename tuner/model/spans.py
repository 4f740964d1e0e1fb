"""Where a kernel's memory arguments lie, to tell whether two of them are one memory."""

from collections.abc import Collection, Hashable, Mapping
from math import inf
from typing import NamedTuple

ALIGNMENT = 16
"""In bytes, of a buffer that a rewrite declares `restrict`. Only memory of the host's can have less."""


class Span(NamedTuple):
    storage: Hashable
    """What holds the bytes. All of the host's memory is one storage."""
    start: int = 0
    end: float = inf


def are_distinct(places: Collection[int], spans: Mapping[int, Span]) -> bool:
    """Whether each of those arguments is aligned, and overlaps no other. A null buffer has no span."""
    for place in places:
        if (own := spans.get(place)) is None:
            continue
        if own.start % ALIGNMENT:
            return False
        for other, (storage, start, end) in spans.items():
            if storage == own.storage and other != place and start < own.end and own.start < end:
                return False
    return True
