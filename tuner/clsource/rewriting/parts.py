"""A program cut down to one kernel, and cut up where rewrites go in. Plain data."""

from dataclasses import dataclass

from tuner.clsource.kernel import Parameter

PREFIX = "lwstune_"
"""Of every name that a rewrite adds, since the program's macros reach our text too."""
ITEM = f"{PREFIX}item"
"""A `uint8` parameter: which of the original work items is running, and from lane 4 on the global size."""
EXTENTS = f"{PREFIX}extents"
"""The last parameter of a rewrite that serves many shapes: the original's global size."""
ORDER_MARK = "\1"
"""Stands before each loop."""
UNROLL_MARK = "\0"
"""Stands before each innermost loop that has no hint of its own."""


@dataclass(frozen=True)
class Unrewritable:
    reason: str


@dataclass(frozen=True)
class SplitSource:
    before: str
    body: str
    """The kernel's, with its braces."""
    after: str


@dataclass(frozen=True)
class Parts:
    name: str
    parameters: tuple[Parameter, ...]
    declarations: tuple[str, ...]
    """Of the parameters, with the program's own macros expanded."""
    heading: tuple[str, str]
    """What stands before the parameters' brackets, and after them."""
    as_written: SplitSource
    for_any_item: SplitSource | None
    """Every function that asks for its position takes `ITEM`. None if the kernel may not be laid out anew."""
    built_ins: frozenset[str]
    """All that the kernel can call."""
    restrictable: frozenset[int]
    """The places of the buffers that `restrict` is safe on, if no other argument overlaps them."""
    requires_size: bool
    can_keep_order: bool
    """`KeepOrder` reaches every loop that the kernel can run, if it has any."""
    longest_loop: int
    """In nodes of the syntax tree, among the loops that `Unroll` would reach. 0 if there is none."""
    prologue: str
    """The start of the body, which nothing of ours may come before."""
    needs_its_group: bool = False
    """It may be laid out anew only with the original's local size, from which its ids are worked out."""
    licence: str = ""
    """The program's notices, as comments."""
    options: str = ""
    """To store with a rewrite: the program's own, less the paths that it no longer needs."""
