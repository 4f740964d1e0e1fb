"""A small model of a GPU: what a local size asks of each of its parts, and how long that takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, hypot, inf, prod
from operator import mul
from typing import NamedTuple

from tuner.model.pattern import Pattern, Stream
from tuner.model.sizes import Size

_TABLE_BYTES = 2**16
"""Memory this small stays in the cache, in whatever order it is read."""
_PAGE_BYTES = 1024
_IMAGE_ROWS = 4
"""GPUs keep an image in small blocks. One line of the cache is taken to hold a part of so many rows."""
_TURNED_SHARE = 0.15
"""Of the addresses that data decides, those taken to run across the first axis and not along it."""


class Demands(NamedTuple):
    """Amounts of work for the busiest compute unit, or the nanoseconds that one of each takes."""

    groups: float
    instructions: float
    lines: float
    """Of the cache, that each load and store of a warp passes over."""
    fetches: float
    """Lines that a group brings into the cache. What its work items share is fetched once."""
    pages: float
    """The same in longer stretches, since memory is quickest when read in order."""
    writes: float
    """Sectors that each store of a warp sends on to memory."""
    waits: float
    """Loads and stores that follow one another, when too few warps are there to hide them."""
    stalls: float
    """Further lines that those waits are for."""
    traffic: float
    """Bytes from and to memory. No size changes it."""


PRICES_NS = Demands(
    groups=80,
    instructions=0.37,
    lines=0.6,
    fetches=0.9,
    pages=1,
    writes=0.74,
    waits=33,
    stalls=1.9,
    traffic=0.024,
)
"""Fitted to an NVIDIA H200 by benchmarks/heuristic_fit.py. Only their ratios matter."""


@dataclass(frozen=True)
class Hardware:
    warp: int
    line_bytes: int
    sector_bytes: int | None
    """None where stores stay in the cache."""
    resident_groups: int
    """The most that a compute unit holds at once."""
    resident_items: int


class CostModel:
    """One launch on one device."""

    def __init__(self, pattern: Pattern, global_size: Size, hardware: Hardware, compute_units: int) -> None:
        self._global_size, self._hardware, self._units = global_size, hardware, compute_units
        self._streams = [settled for stream in pattern.streams for settled in _settled(stream)]
        self._single = list(map(_one_access, self._streams))
        self._accesses = sum(stream.count for stream in self._streams)
        self._instructions = pattern.operations + self._accesses
        self._traffic = sum(_footprint(stream, global_size, 1) for stream in self._streams) / compute_units

    def time_ns(self, lws: Size) -> float:
        """Good for comparing sizes, and no forecast. The parts overlap, so the slowest counts most."""
        return hypot(*map(mul, self.demands(lws), PRICES_NS))

    def demands(self, lws: Size) -> Demands:
        hardware, streams = self._hardware, self._streams
        groups = prod(-(-extent // side) for extent, side in zip(self._global_size, lws, strict=True))
        busiest, warps = ceil(groups / self._units), ceil(prod(lws) / hardware.warp)
        resident = max(1, min(hardware.resident_groups, hardware.resident_items // (warps * hardware.warp)))
        waves = max(1, busiest / resident)
        warp = _leading(lws, prod(lws) / warps)
        lines = sum(each.count * _footprint(each, warp, hardware.line_bytes) for each in self._single)
        sectors = sum(
            each.count * _footprint(each, warp, hardware.sector_bytes)
            for each in self._single
            if each.is_store and hardware.sector_bytes
        )
        return Demands(
            groups=busiest,
            instructions=busiest * warps * self._instructions,
            lines=busiest * warps * lines,
            fetches=busiest * sum(_footprint(each, lws, hardware.line_bytes) for each in streams),
            pages=busiest * sum(_footprint(each, lws, _PAGE_BYTES) for each in streams),
            writes=busiest * warps * sectors,
            waits=waves * self._accesses,
            stalls=waves * lines,
            traffic=self._traffic,
        )


def _settled(stream: Stream) -> Iterator[Stream]:
    """Streams whose steps are all known. Gathers mostly follow the grid, as in a warp or an optical flow."""
    open_axes = [axis for axis, step in enumerate(stream.steps) if step is None]
    if not open_axes or stream.memory_bytes <= _TABLE_BYTES:
        yield replace(stream, steps=tuple(step or 0 for step in stream.steps))
        return
    for along, share in ((open_axes[0], 1 - _TURNED_SHARE), ((*open_axes, None)[1], _TURNED_SHARE)):
        steps = tuple(
            stream.width if axis == along else inf if step is None else step
            for axis, step in enumerate(stream.steps)
        )
        yield replace(stream, steps=steps, count=share * stream.count, runs=share * stream.runs)


def _leading(lws: Size, items: float) -> list[float]:
    """The sides of the block that the first `items` of a group form."""
    sides = []
    for side in lws:
        sides.append(max(1, min(side, items)))
        items /= side
    return sides


def _footprint(stream: Stream, block: Sequence[float], cell_bytes: int) -> float:
    """The cells of memory that a block of work items touches, over all their loads or stores."""
    run, runs = stream.run, 1.0
    rows = _IMAGE_ROWS if stream.is_image and cell_bytes > 1 else 1
    cell_bytes //= rows
    steps = (step or 0 for step in stream.steps)
    for step, side, share in sorted(zip(steps, block, stream.shared, strict=True)):
        if step <= max(run, cell_bytes):
            run += step * (side - 1)
        else:
            runs *= 1 + (side - 1) * (1 - share)
    is_aligned = max(run, cell_bytes) % min(run, cell_bytes) == 0
    cells = ceil(run / cell_bytes) if is_aligned else max(1, run / cell_bytes + 0.5)
    return cells * max(min(1, stream.runs), stream.runs * runs / rows)


def _one_access(stream: Stream) -> Stream:
    return replace(stream, run=stream.width, runs=1, shared=(0,) * len(stream.steps))
