"""Runs the product's search on a recorded space of macros. Every distinct point costs a build."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from tuner.measure.landscape import read_recordings
from tuner.model.config import Config, MacroValues
from tuner.model.sizes import Limits, Size, three_axes
from tuner.model.trial import Failure
from tuner.search import Effort, Space, search
from tuner.search.grid import Grid, Ints, Mask

Value = int | float | str

_ANY_EXTENT = 1 << 20
"""A recording does not say how its global size follows the macros, and all its sizes are legal."""


class _Kind(msgspec.Struct):
    parameters: list[str] | None = None


class Recording(msgspec.Struct):
    name: str
    parameters: list[str]
    local: Annotated[list[str], msgspec.Meta(max_length=3)]
    points: list[tuple[tuple[Value, ...], Annotated[float, msgspec.Meta(gt=0)] | None]]
    """The first that ran is the baseline."""

    def __post_init__(self) -> None:
        if not set(self.local) <= set(self.parameters):
            raise ValueError("local names something that is no parameter")
        if any(len(values) != len(self.parameters) for values, _ in self.points):
            raise ValueError("a point has not one value for each parameter")
        if not any(time_ns for _, time_ns in self.points):
            raise ValueError("no point has a time")


@dataclass(frozen=True)
class Pick:
    name: str
    values: tuple[Value, ...]
    builds: int


def read_spaces(path: Path) -> list[Recording]:
    """Empty if the file holds recordings of sizes."""
    return read_recordings(path, Recording) if read_recordings(path, _Kind)[0].parameters else []


class RecordedSpace:
    """The search's `MacroChoices`, with a list of points in place of restrictions."""

    global_follows_size = False
    restricts_size = True

    def __init__(self, recording: Recording) -> None:
        names = recording.parameters
        points = sorted(recording.points, key=lambda point: point[1] is None)
        local = [names.index(name) for name in recording.local]
        others = [place for place in range(len(names)) if place not in local]
        variants: dict[tuple[Value, ...], int] = {}
        self.points: dict[Config, tuple[tuple[Value, ...], float | None]] = {}
        self._numbers: dict[MacroValues, int] = {}
        for values, time_ns in points:
            variant = variants.setdefault(tuple(values[place] for place in others), len(variants))
            self._numbers[macros := MacroValues({names[place]: values[place] for place in others})] = variant
            lws = tuple(int(values[place]) for place in local) or (1,)
            self.points.setdefault(Config(lws, macros), (values, time_ns))
        self._variants = list(self._numbers)
        columns = dict(zip((names[place] for place in others), zip(*variants, strict=True), strict=True))
        self.macros = {name: tuple(dict.fromkeys(column)) for name, column in columns.items()}
        self._levels = {
            name: np.array([self.macros[name].index(value) for value in column])
            for name, column in columns.items()
            if len(self.macros[name]) > 1
        }
        self._by_levels = {
            key: variant for variant, key in enumerate(zip(*self._levels.values(), strict=True))
        }
        self.local_sizes: tuple[Size, ...] = tuple(dict.fromkeys(each.lws or () for each in self.points))
        self._places = {three_axes(lws): place for place, lws in enumerate(self.local_sizes)}
        self._listed = np.zeros((len(variants), len(self.local_sizes) + 1), np.bool_)
        for each in self.points:
            self._listed[self._numbers[each.macros], self._places[three_axes(each.lws or ())]] = True

    def __len__(self) -> int:
        return len(self._variants)

    def levels(self, variants: Ints) -> dict[str, Ints]:
        return {name: levels[variants] for name, levels in self._levels.items()}

    def variants_at(self, levels: Mapping[str, Ints]) -> Ints:
        if not levels:
            return np.array(0)
        look_up = np.vectorize(lambda *key: self._by_levels.get(key, -1))
        return np.asarray(look_up(*(levels[name] for name in self._levels)))

    def macros_of(self, variant: int) -> MacroValues:
        return self._variants[variant]

    def number_of(self, macros: MacroValues) -> int | None:
        return self._numbers.get(macros)

    def admit(self, variants: Ints, sides: Ints) -> tuple[Mask, Ints]:
        places = [self._places.get(tuple(row), -1) for row in sides.reshape(-1, 3).tolist()]
        listed = self._listed[variants, np.reshape(places, sides.shape[:-1])]
        return listed, np.broadcast_to(sides, (*listed.shape, 3))

    def allows(self, config: Config) -> bool:
        return config in self.points

    def global_size_for(self, config: Config) -> Size:
        return config.lws or ()

    def grid(self) -> Grid:
        most = max(map(prod, self.local_sizes))
        extents = (_ANY_EXTENT,) * len(self.local_sizes[0])
        return Grid(extents, Limits(most, (most,) * 3, edges="pad"), default_allowed=False)


class BuildCounter:
    """An `Evaluator` for which every config costs a build, even one that is only prefetched."""

    def __init__(self, grid: Grid, time_ns: Callable[[Config], float | None]) -> None:
        self.built: set[Config] = set()
        self._grid, self._time_ns = grid, time_ns

    def prefetch(self, configs: Sequence[Config]) -> None:
        self.built.update(configs)

    def build(self, config: Config) -> Grid:
        self.built.add(config)
        return self._grid

    def time(self, configs: Sequence[Config]) -> list[float | Failure]:
        self.built.update(configs)
        return [
            self._time_ns(config) or Failure("build", "it failed when it was recorded") for config in configs
        ]

    def check(self, config: Config) -> None:
        self.built.add(config)

    check_reads = check


def replay(recording: Recording, effort: Effort) -> Pick:
    recorded = RecordedSpace(recording)
    baseline, grid = next(iter(recorded.points)), recorded.grid()
    evaluator = BuildCounter(grid, lambda config: recorded.points[config][1])
    space = Space(recording.name, baseline, grid, choices=recorded, builds_each_size=True)
    winner = search(space, evaluator, effort).winner
    return Pick(recording.name, recorded.points[winner][0], len(evaluator.built))


def score(recording: Recording, pick: Pick) -> float:
    times_ns = {values: time_ns for values, time_ns in recording.points if time_ns}
    return min(times_ns.values()) / times_ns[pick.values]


def compare_efforts(recordings: Sequence[Recording], seeds: range) -> pd.DataFrame:
    """Each space's score under each effort, as a geometric mean over the seeds."""
    efforts = {
        "normal": [Effort(seed=seed) for seed in seeds],
        "rapid": [Effort("rapid", seed=seed) for seed in seeds],
        "random": [Effort(sampler="random", seed=seed) for seed in seeds],
    }
    columns = {}
    for label, each in efforts.items():
        picks = [[replay(recording, effort) for effort in each] for recording in recordings]
        scores = [
            geometric_mean(score(recording, pick) for pick in row)
            for recording, row in zip(recordings, picks, strict=True)
        ]
        columns[label] = [*scores, geometric_mean(scores), mean(pick.builds for row in picks for pick in row)]
    return pd.DataFrame(columns, [*(each.name for each in recordings), "Geometric mean", "Mean builds"])
