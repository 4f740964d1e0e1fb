"""Works out which id controls which launch. An id never reaches the driver, but the size in its row does."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.acl.hints import Hint, as_hint, could_give
from tuner.inputs.capture.folder import Captured
from tuner.layer.logs import Timings, in_order


@dataclass(frozen=True)
class Sighting:
    """One run of the program."""

    hints: Mapping[str, Hint]
    """What the file held."""
    timings: Timings


@dataclass(frozen=True, eq=False)
class Strand:
    """The launches of one kernel at one global size that were given the same size in every run."""

    launches: tuple[Captured, ...]
    """What each run captured them as. The first run had the user's own file."""
    timings: tuple[Timings, ...]
    """Of each run."""
    suspects: tuple[str, ...]
    """The ids whose values explain all of those sizes."""
    is_steady: bool
    """Its size never changed, so perhaps no id controls it."""

    @property
    def first(self) -> Captured:
        return self.launches[0]

    @property
    def hint(self) -> Hint:
        return as_hint(self.first.launch.local_size)

    @property
    def is_open(self) -> bool:
        return len(self.suspects) + self.is_steady > 1

    @property
    def owner(self) -> str | None:
        return self.suspects[0] if self.suspects and not self.is_open else None

    @property
    def is_erratic(self) -> bool:
        return not self.suspects and not self.is_steady


def shape_of(captured: Captured) -> tuple[object, ...]:
    """All that is the same whichever size the launch is given."""
    record = captured.launch
    return record.program, record.kernel, record.global_size, record.device.id


def find_strands(captured: Sequence[Captured], sightings: Sequence[Sighting]) -> list[Strand]:
    shapes: dict[tuple[object, ...], dict[str, Captured]] = defaultdict(dict)
    for each in captured:
        shapes[shape_of(each)][each.name] = each
    return [strand for by_name in shapes.values() for strand in _strands_of_shape(by_name, sightings)]


def _strands_of_shape(by_name: Mapping[str, Captured], sightings: Sequence[Sighting]) -> Iterator[Strand]:
    """Launches are matched across runs by their order, since two layers may differ in nothing but data."""
    runs = [(each.hints, in_order(each.timings, by_name)) for each in sightings]
    if not len(runs[0][1]):
        return
    runs = [run for run in runs if len(run[1])]
    # A program that runs for a set time makes more launches in some runs.
    count = min(len(timings) for _, timings in runs)
    ids = np.column_stack([timings["id"][:count] for _, timings in runs])
    histories, places = np.unique(ids, axis=0, return_inverse=True)
    for place, history in enumerate(histories.tolist()):
        launches = tuple(by_name[f"{launch_id:016x}"] for launch_id in history)
        sizes = [as_hint(each.launch.local_size) for each in launches]
        suspects, extent = list(runs[0][0]), launches[0].launch.global_size
        for (hints, _), size in zip(runs, sizes, strict=True):
            suspects = [acl_id for acl_id in suspects if could_give(hints[acl_id], extent, size)]
        own = tuple(timings[:count][places.ravel() == place] for _, timings in runs)
        yield Strand(launches, own, tuple(suspects), is_steady=len(set(sizes)) == 1)


def placed_ids(strands: Sequence[Strand]) -> dict[str, list[Strand]]:
    """Those of which every launch is known. Changing any other could change a launch that nobody checked."""
    doubted = {acl_id for strand in strands if strand.is_open for acl_id in strand.suspects}
    # Where some launches follow no id, their order cannot be trusted.
    erratic = {shape_of(strand.first) for strand in strands if strand.is_erratic}
    doubted.update(strand.owner for strand in strands if strand.owner and shape_of(strand.first) in erratic)
    placed = defaultdict(list)
    for strand in strands:
        if strand.owner and strand.owner not in doubted:
            placed[strand.owner].append(strand)
    return dict(placed)
