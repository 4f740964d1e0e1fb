"""A device made of formulas, for the logic of the search and for faults that no driver here shows."""

import random
from dataclasses import dataclass, field
from math import ceil, log2, prod

from tuner.model.sizes import Limits
from tuner.model.trial import Candidate
from tuner.search.problem import Grid, Problem, one_by_one

DEFAULT = Candidate(None)


def grid(global_size=(256, 256), *, max_items=256, sizes=None, default_allowed=True, **limits):
    limits = {"max_axes": (1024, 1024, 64), "preferred_multiple": 32, "compute_units": 8} | limits
    return Grid(global_size, Limits(max_items, **limits), sizes, default_allowed=default_allowed)


def problem(*grids, baseline=DEFAULT, **fields):
    return Problem("case", {v: g for v, g in enumerate(grids or (grid(),)) if g}, baseline, **fields)


def bowl(best, *, default_ns=20_000, slope=0.15):
    """10 us at `best`, and slower by `slope` for each doubling away from it."""

    def time_ns(candidate):
        if candidate.lws is None:
            return default_ns
        away = sum(abs(log2(side / ideal)) for side, ideal in zip(candidate.lws, best, strict=True))
        return 10_000 * (1 + slope * away)

    return time_ns


def flat(candidate):
    return 10_000


def gpu_like(candidate):
    """Pays for idle lanes and for every group, as a light kernel on a GPU does."""
    if candidate.lws is None:
        return 20_000
    items = prod(candidate.lws)
    return 10_000 * (ceil(items / 32) * 32 / items) * max(1, 64 / max(items, 32))


def nothing(candidate):
    return None


@dataclass
class FakeTimer:
    time_ns: object
    noise: float = 0.0
    outliers: float = 0.0
    """The share of launches that take twice as long."""
    seed: int = 0
    slowness: object = lambda launch: 1
    fault: object = nothing
    wrong: object = nothing
    compile_s: float = 0.0
    launch_s: float = 0.0
    check_s: float = 0.0
    now_s: float = 0.0
    log: list = field(default_factory=list)
    batches: list = field(default_factory=list)
    builds_each_size: bool = False
    expected: list = field(default_factory=list)
    checked: list = field(default_factory=list)

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.compiled = set()

    @property
    def launches(self):
        return len(self.log)

    @property
    def builds(self):
        return len({c if self.builds_each_size else c.variant for c in self.compiled.union(self.expected)})

    def expect(self, candidates):
        self.expected += candidates

    def sample(self, candidate):
        self.now_s += self.launch_s + self.compile_s * (candidate not in self.compiled)
        self.compiled.add(candidate)
        self.log.append(candidate)
        noise = self.random.lognormvariate(0, self.noise) * (1 + (self.random.random() < self.outliers))
        return self.fault(candidate) or self.time_ns(candidate) * noise * self.slowness(self.launches)

    def samples(self, candidates):
        self.batches.append(len(candidates))
        return one_by_one(self.sample, candidates)

    def check(self, candidate):
        self.now_s += self.check_s
        self.compiled.add(candidate)
        self.checked.append((candidate, self.launches))
        return self.wrong(candidate)
