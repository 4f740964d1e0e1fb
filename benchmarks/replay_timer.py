"""Runs the product's search on a recording in place of a device."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.heuristics import Subject, propose
from tuner.measure.landscape import Landscape
from tuner.model.config import Config, Variant
from tuner.model.sizes import Size
from tuner.model.target import classify
from tuner.model.trial import Failure
from tuner.search import Effort, Space, search
from tuner.search.evaluator import one_by_one
from tuner.search.grid import Grid
from tuner.table.shapes import shape_distance

_DELAYED_SHARE = 0.2
_DELAY_IN_SPREADS = 5
"""With that share, about what the H200's noisiest recordings show: a fifth of the samples run long."""


@dataclass(frozen=True)
class Choice:
    """What a strategy chose for one recording, and what that cost."""

    name: str
    lws: Size | None
    launches: int = 0
    device_ns: float = 0.0
    checks: int = 0


class ReplayTimer:
    """An `Evaluator` whose every launch is one recorded sample, drawn at random.

    `noise` adds a bell of that relative spread to each, and a delay to some.
    """

    def __init__(self, landscape: Landscape, seed: int, noise: float = 0.0) -> None:
        self.launches = 0
        self.device_ns = 0.0
        self.checks = 0
        self._landscape, self._noise = landscape, noise
        self._random = random.Random(f"{seed} {landscape.name}")

    def prefetch(self, configs: Sequence[Config]) -> None:
        """There is nothing to build."""

    def build(self, config: Config) -> Grid:
        return grid_of(self._landscape)

    def sample(self, config: Config) -> float:
        time_ns = self._random.choice(self._landscape.points[config.lws])
        if self._noise:
            time_ns *= self._random.lognormvariate(0, self._noise)
            if self._random.random() < _DELAYED_SHARE:
                time_ns *= 1 + self._noise * self._random.expovariate(1 / _DELAY_IN_SPREADS)
        self.launches += 1
        self.device_ns += time_ns
        return time_ns

    def time(self, configs: Sequence[Config]) -> list[float | Failure]:
        return one_by_one(self.sample, configs)

    def check(self, config: Config) -> Failure | None:
        """A recording holds no outputs, so checks are only counted."""
        self.checks += 1
        return None

    def check_reads(self, config: Config) -> None:
        """Nor does it hold any reads."""

    def choose(self, lws: Size | None) -> Choice:
        return Choice(self._landscape.name, lws, self.launches, self.device_ns, self.checks)


def nearest_listed(landscape: Landscape, lws: Size | None) -> Size | None:
    """`lws` if it was recorded, or else the recorded size that is most like it."""
    if lws in landscape.points or not landscape.sizes:
        return lws if landscape.sizes else None
    wanted = (*(lws or ()), 1, 1, 1)[: len(landscape.global_size)]
    offsets = np.log2(landscape.sizes) - np.log2(wanted)
    return landscape.sizes[np.argmin((offsets**2).sum(axis=1) + offsets.sum(axis=1) ** 2)]


def proposals(landscape: Landscape) -> list[Size | None]:
    """The product's heuristics, held to the recorded sizes."""
    shape = Subject(landscape.kernel, landscape.global_size, pattern=landscape.pattern)
    proposed = [
        proposal.lws for proposal in propose(classify(landscape.device_name), shape, landscape.limits)
    ]
    usable = [lws for lws in proposed if lws is not None or None in landscape.points]
    return [nearest_listed(landscape, lws) for lws in usable or proposed]


def grid_of(landscape: Landscape) -> Grid:
    has_default = None in landscape.points
    return Grid(landscape.global_size, landscape.limits, landscape.sizes, default_allowed=has_default)


def space_of(landscape: Landscape, similar: Iterable[Config] = ()) -> Space:
    """Where the driver's default was not recorded, the heuristics' first choice is the baseline."""
    proposed, grid = tuple(map(Config, proposals(landscape))), grid_of(landscape)
    baseline = Config(None) if grid.default_allowed else proposed[0]
    return Space(
        landscape.name, baseline, grid, {Variant(): grid}, proposals=proposed, similar=tuple(similar)
    )


def replay(
    landscapes: Iterable[Landscape], effort: Effort, *, borrow: bool = True, noise: float = 0.0
) -> Iterator[Choice]:
    """Tune the recordings in order. As in a real run, each may `borrow` its kernel's earlier winners."""
    winners: dict[tuple[str, str, int], list[tuple[Size, Config]]] = {}
    for landscape in landscapes:
        earlier = winners.setdefault(
            (landscape.device_name, landscape.kernel, len(landscape.global_size)), []
        )
        earlier.sort(key=lambda each: shape_distance(each[0], landscape.global_size))
        timer = ReplayTimer(landscape, effort.seed, noise)
        similar = [winner for _, winner in earlier] if borrow else []
        winner = search(space_of(landscape, similar), timer, effort).winner
        earlier.append((landscape.global_size, winner))
        yield timer.choose(winner.lws)
