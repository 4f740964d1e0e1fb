"""Recordings of the run time of every local size of a launch, one JSON object a line."""

import gzip
import json
import random
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from statistics import median
from typing import Annotated, TypeVar

import msgspec

from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.pattern import Pattern
from tuner.model.sizes import Limits, Size, divides
from tuner.model.trial import Failure
from tuner.search.evaluator import Evaluator
from tuner.search.grid import Grid, tidy_sizes
from tuner.support.errors import TunerError
from tuner.support.files import write_atomically

SAMPLES = 7
HOPELESS_SAMPLES = 2
"""For a size over twice the best."""


@dataclass(frozen=True)
class Landscape:
    """One recorded launch. A limit that the recording does not know is None."""

    name: str
    kernel: str
    device_name: str
    compute_units: int | None
    max_work_item_sizes: Size | None
    max_work_group_size: int | None
    preferred_multiple: int | None
    global_size: Size
    points: Mapping[Size | None, tuple[float, ...]]
    """Samples in nanoseconds for each legal size; the key None is the driver's default."""
    pattern: Pattern | None = None

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(lws for lws in self.points if lws is not None)

    @cached_property
    def limits(self) -> Limits:
        """The recorded limits, with the listed sizes standing in for unknown ones."""
        sizes = self.sizes or ((1,) * len(self.global_size),)
        return Limits(
            max_items=self.max_work_group_size or max(map(prod, sizes)),
            max_axes=self.max_work_item_sizes or tuple(map(max, zip(*sizes, strict=True))),
            preferred_multiple=self.preferred_multiple or 1,
            compute_units=self.compute_units or 1,
            edges="divide" if all(divides(lws, self.global_size) for lws in sizes) else "pad",
        )

    @cached_property
    def best_ns(self) -> float:
        return min(map(median, self.points.values()))

    def score(self, lws: Size | None) -> float:
        """The best size's median time over that of `lws`, which must be listed. The best scores 1."""
        return self.best_ns / median(self.points[lws])


def record_landscape(
    evaluator: Evaluator, launch: Launch, device: Device, grid: Grid, also: tuple[Size | None, ...] = (None,)
) -> Landscape:
    """Every size that the search could reach in the first variant, and those in `also`."""
    axes = len(grid.global_size)
    sizes = [*also, *(tuple(row[:axes]) for row in tidy_sizes(grid).tolist())]
    points: dict[Size | None, list[float]] = {lws: [] for lws in sizes}
    shuffler = random.Random(0)
    # One sample of each per pass, in a new order, so that a drifting clock favours none.
    for done in range(SAMPLES):
        best_ns = min((min(samples) for samples in points.values() if samples), default=0.0)
        wanted = [lws for lws in points if done < HOPELESS_SAMPLES or min(points[lws]) <= 2 * best_ns]
        for lws in shuffler.sample(wanted, len(wanted)):
            (sample,) = evaluator.time([launch.at(lws)])
            if isinstance(sample, Failure):
                del points[lws]
            else:
                points[lws].append(sample)
    if not points:
        raise TunerError("no size could be launched")
    return Landscape(
        name=launch.config_id,
        kernel=launch.kernel,
        device_name=device.id.name,
        compute_units=device.id.compute_units,
        max_work_item_sizes=device.max_work_item_sizes,
        max_work_group_size=grid.limits.max_items,
        preferred_multiple=grid.limits.preferred_multiple,
        global_size=grid.global_size,
        points={lws: tuple(samples) for lws, samples in points.items()},
    )


_Recording = TypeVar("_Recording", bound=msgspec.Struct)
_Count = Annotated[int, msgspec.Meta(ge=1, le=2**62)]
_Size = Annotated[tuple[_Count, ...], msgspec.Meta(min_length=1)]
_Samples = Annotated[tuple[Annotated[float, msgspec.Meta(gt=0)], ...], msgspec.Meta(min_length=1)]


class _RecordedDevice(msgspec.Struct):
    name: str | None = None
    compute_units: _Count | None = None
    max_work_item_sizes: _Size | None = None


class _Line(msgspec.Struct, kw_only=True):
    name: str
    kernel: str
    device: _RecordedDevice
    max_work_group_size: _Count | None = None
    preferred_multiple: _Count | None = None
    global_size: Annotated[tuple[_Count, ...], msgspec.Meta(min_length=1, max_length=3)]
    points: Annotated[list[tuple[_Size | None, _Samples]], msgspec.Meta(min_length=1)]
    pattern: Pattern | None = None

    def __post_init__(self) -> None:
        if any(lws and len(lws) != len(self.global_size) for lws, _ in self.points):
            raise ValueError("a local size and global_size differ in their number of axes")
        streams = self.pattern.streams if self.pattern else ()
        if any({len(each.steps), len(each.shared)} != {len(self.global_size)} for each in streams):
            raise ValueError("the pattern and global_size differ in their number of axes")


def read_landscapes(path: Path) -> list[Landscape]:
    return list(map(_from_line, read_recordings(path, _Line)))


def read_recordings(path: Path, kind: type[_Recording]) -> list[_Recording]:
    """One for each line of a file, which is compressed if its name ends in `.gz`."""
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise TunerError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    recordings = []
    for number, text in enumerate(data.splitlines(), 1):
        try:
            if text.strip():
                # Recordings that passed through a data frame say NaN for an unknown value.
                recordings.append(msgspec.convert(json.loads(text, parse_constant=lambda _: None), kind))
        except (msgspec.ValidationError, ValueError, RecursionError) as error:
            raise TunerError(f"{path}, line {number}, is not a recording: {error}") from error
    if not recordings:
        raise TunerError(f"{path} holds no recordings")
    return recordings


def write_landscapes(path: Path, landscapes: Iterable[Landscape]) -> None:
    """Replace the file, compressing it if its name ends in `.gz`."""
    data = msgspec.json.Encoder().encode_lines(map(_to_line, landscapes))
    write_atomically(path, gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def _from_line(line: _Line) -> Landscape:
    return Landscape(
        name=line.name,
        kernel=line.kernel,
        device_name=line.device.name or "unknown device",
        compute_units=line.device.compute_units,
        max_work_item_sizes=line.device.max_work_item_sizes,
        max_work_group_size=line.max_work_group_size,
        preferred_multiple=line.preferred_multiple,
        global_size=line.global_size,
        points=dict(line.points),
        pattern=line.pattern,
    )


def _to_line(landscape: Landscape) -> _Line:
    return _Line(
        name=landscape.name,
        kernel=landscape.kernel,
        device=_RecordedDevice(landscape.device_name, landscape.compute_units, landscape.max_work_item_sizes),
        max_work_group_size=landscape.max_work_group_size,
        preferred_multiple=landscape.preferred_multiple,
        global_size=landscape.global_size,
        points=list(landscape.points.items()),
        pattern=landscape.pattern,
    )
