"""How a launch walks memory: what the reader finds, and the heuristics use."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

_Amount = Annotated[float, Meta(ge=0, le=1e30)]
_Bytes = Annotated[float, Meta(gt=0, le=1e30)]


@dataclass(frozen=True)
class Stream:
    """The loads, or the stores, of one argument that move alike from one work item to the next."""

    memory: str
    memory_bytes: _Amount
    is_store: bool
    steps: tuple[_Amount | None, ...]
    """The bytes between neighbouring work items, along each axis. None where data decides."""
    count: _Amount
    """Loads or stores of one work item, over all rounds of its loops."""
    width: _Bytes
    """The bytes of one of them."""
    run: _Bytes
    """The bytes that one work item touches side by side."""
    runs: _Amount
    """How many such runs it touches."""
    shared: tuple[Annotated[float, Meta(ge=0, le=1)], ...]
    """The share of those bytes that its neighbour touches too, along each axis."""
    is_image: bool = False


@dataclass(frozen=True)
class Pattern:
    """What one work item does. It is an estimate, and no proof rests on it."""

    streams: tuple[Stream, ...]
    operations: _Amount
    """Of arithmetic."""
    rounds: _Amount = 0
    """Of its longest loop, unless all are short."""
    is_mostly_idle: bool = False
    """Of the work items that were tried, only the very first stores anything."""
