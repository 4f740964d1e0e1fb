"""Lets the caller see each launch that the operators make."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import pyopencl as cl

from tuner.model.options import Macros
from tuner.model.sizes import Size
from tuner.ops.choices import Origin


@dataclass(frozen=True)
class Enqueued:
    """One launch, and where its size came from."""

    config_id: str
    kernel: str
    global_size: Size
    """Before it was rounded up to whole groups."""
    lws: Size | None
    macros: Macros
    source: Origin
    detail: str
    """The rule, the entry that was borrowed from, or the driver, device or target that an entry is from."""
    reason: str
    """Why the table's entry was not used; empty if it was."""
    event: cl.Event = field(repr=False, compare=False)
    batch_modifier: int = 0
    """Mali's, as it was set."""


open_traces: ContextVar[tuple[list[Enqueued], ...]] = ContextVar("open_traces", default=())


@contextmanager
def trace() -> Iterator[list[Enqueued]]:
    """Collect the launches that this thread's operators make inside the block."""
    launches: list[Enqueued] = []
    token = open_traces.set((*open_traces.get(), launches))
    try:
        yield launches
    finally:
        open_traces.reset(token)
