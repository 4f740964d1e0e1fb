"""A device made of formulas, for the logic of the search and for faults that no driver here shows."""

import random
from dataclasses import dataclass, field
from math import ceil, log2, prod

from tuner.model.config import Config, MacroValues
from tuner.model.sizes import Limits
from tuner.search.comparison import Confirmation, is_precise
from tuner.search.evaluator import one_by_one, run
from tuner.search.grid import Grid
from tuner.search.outcome import Reason
from tuner.search.space import SafetyFilter, Space

DEFAULT = Config(None)
UNREAD = Reason("unproved", "it was not read")


def grid(global_size=(256, 256), *, max_items=256, sizes=None, default_allowed=True, **limits):
    limits = {"max_axes": (1024, 1024, 64), "preferred_multiple": 32, "compute_units": 8} | limits
    return Grid(global_size, Limits(max_items, **limits), sizes, default_allowed=default_allowed)


def at(lws, variant=0, batch_modifier=0):
    """Variant n defines V as n, and variant 0 defines nothing."""
    return Config(lws, MacroValues({"V": variant} if variant else {}), batch_modifier=batch_modifier)


def number(config):
    return config.macros.get("V", 0)


@dataclass
class FakeSafety(SafetyFilter):
    reason: Reason | None = UNREAD
    reads_out_of_bounds: bool = False

    def why_pinned(self):
        return self.reason

    def may_read_out_of_bounds(self, config):
        return self.reads_out_of_bounds


def space(*grids, baseline=DEFAULT, **fields):
    grids = {at(None, place).variant: each for place, each in enumerate(grids or (grid(),)) if each}
    return Space("case", baseline, grids[DEFAULT.variant], grids, **fields)


def bowl(best, *, default_ns=20_000, slope=0.15):
    """10 us at `best`, and slower by `slope` for each doubling away from it."""

    def time_ns(config):
        if config.lws is None:
            return default_ns
        away = sum(abs(log2(side / ideal)) for side, ideal in zip(config.lws, best, strict=True))
        return 10_000 * (1 + slope * away)

    return time_ns


def flat(config):
    return 10_000


def gpu_like(config):
    """Pays for idle lanes and for every group, as a light kernel on a GPU does."""
    if config.lws is None:
        return 20_000
    items = prod(config.lws)
    return 10_000 * (ceil(items / 32) * 32 / items) * max(1, 64 / max(items, 32))


def nothing(config):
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
    stray_reads: object = nothing
    built_grid: Grid | None = None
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

    def prefetch(self, configs):
        self.expected += configs

    def build(self, config):
        self.compiled.add(config)
        return self.built_grid

    def sample(self, config):
        self.now_s += self.launch_s + self.compile_s * (config not in self.compiled)
        self.compiled.add(config)
        self.log.append(config)
        noise = self.random.lognormvariate(0, self.noise) * (1 + (self.random.random() < self.outliers))
        return self.fault(config) or self.time_ns(config) * noise * self.slowness(self.launches)

    def time(self, configs):
        self.batches.append(len(configs))
        return one_by_one(self.sample, configs)

    def check(self, config):
        self.now_s += self.check_s
        self.compiled.add(config)
        self.checked.append((config, self.launches))
        return self.wrong(config)

    def check_reads(self, config):
        return self.stray_reads(config)


def compare(timer, config, rival):
    """As `lwstune check` does."""
    return run(Confirmation(config, rival, pairs=(20, 100), until=is_precise), timer)
