"""What measuring is asked for, and what it learns before the first sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tuner.clsource.rewriting import KernelSource
from tuner.clsource.rewriting.transforms import transformed
from tuner.model.arguments import ArgumentUse
from tuner.model.batch_modifier import BatchUnit
from tuner.model.config import Config
from tuner.model.grid_formula import extents_argument
from tuner.model.launch import Compilation, Launch
from tuner.model.sizes import Size, round_up
from tuner.search.grid import Grid

OutputCheck = Callable[[Mapping[int, bytes]], bool]
"""An owner's function that judges the outputs, given by argument place from 0."""


@dataclass(frozen=True)
class StoredRewrite:
    """Stands in a `Config` for the transforms of an entry, which keeps only their result."""

    code: str
    global_size: Size
    takes_extents: bool = False


class Program(NamedTuple):
    """What a config builds, and the grid that it runs on."""

    compilation: Compilation
    global_size: Size
    pads: bool
    """The global size may be rounded up to whole groups."""
    further_argument: bytes = b""
    """It follows the original's."""

    def enqueued_size(self, lws: Size | None) -> Size:
        return round_up(self.global_size, lws) if self.pads else self.global_size


@dataclass(frozen=True)
class MeasureTask:
    launch: Launch
    seed: int = 0
    timeout_s: float | None = None
    """The deadline for one launch; None derives it from the baseline's time."""
    read_only: frozenset[int] = frozenset()
    """The places, from 0, of arguments that the kernel is known not to write. Their data is never changed."""
    is_proved: bool = False
    """The work items of the first variant are proved to do the same at any size."""
    uses: Mapping[int, ArgumentUse] = field(default_factory=dict)
    """By place. Data is generated only for these arguments."""
    check: OutputCheck | None = None
    kernel: KernelSource | None = None
    """What transforms are applied to."""
    parameter_names: Mapping[int, str] = field(default_factory=dict)
    """By place, where the kernel could be read."""

    def __post_init__(self) -> None:
        assert self.launch.has_check == bool(self.check)

    def argument_name(self, place: int) -> str:
        return self.parameter_names.get(place) or f"argument {place + 1}"

    def accepts(self, outputs: Mapping[int, bytes]) -> bool:
        return self.check is None or bool(self.check(dict(outputs)))

    def program_for(self, config: Config) -> Program:
        if config not in self._programs:
            self._programs[config] = self._make_program(config)
        return self._programs[config]

    @cached_property
    def _programs(self) -> dict[Config, Program]:
        return {}

    def _make_program(self, config: Config) -> Program:
        launch = self.launch
        code, global_size, pads = launch.code, launch.global_size_for(config), launch.pad
        extents, takes_extents = global_size, False
        match config.transforms:
            case [StoredRewrite() as stored]:
                code, global_size, takes_extents = stored.code, stored.global_size, stored.takes_extents
            case [_, *_]:
                assert self.kernel is not None
                kernel = transformed(self.kernel, config)
                code, takes_extents = kernel.code, kernel.formula is not None
                if kernel.layout:
                    global_size, pads = kernel.grid, True
        further = extents_argument(extents) if takes_extents else b""
        return Program(Compilation(code, launch.options_for(config)), global_size, pads, further)


@dataclass(frozen=True)
class Unverifiable:
    """Why no check could show another size to be right, so that the baseline must stay."""

    code: Literal["overrun", "unchanged"]
    reason: str


@dataclass(frozen=True)
class Setup:
    grid: Grid
    """The baseline's. No other variant is built yet; `DeviceEvaluator.build` builds one and tells its own."""
    baseline: Config
    unverifiable: Unverifiable | None
    launch_s: float = 0.0
    """The wall time of one launch of the baseline."""
    batch_unit: BatchUnit | None = None
    """The device's, if its driver does take a batch modifier."""


@dataclass(frozen=True)
class Spent:
    launches: int = 0
    check_launches: int = 0
    build_s: float = 0.0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            self.launches + other.launches,
            self.check_launches + other.check_launches,
            self.build_s + other.build_s,
        )
