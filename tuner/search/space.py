"""The configs of a launch: which are legal and safe, which are near each other, and which share a build."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from tuner.model.batch_modifier import BatchUnit, format_modifier
from tuner.model.config import Config, MacroValues, Variant
from tuner.model.options import with_macros
from tuner.model.sizes import Size, divides, format_size
from tuner.model.trial import Failure
from tuner.search.evaluator import Build, Steps
from tuner.search.grid import Grid, Ints, Mask, nearest_size, sizes_within
from tuner.search.outcome import Reason


class MacroChoices(Protocol):
    """The owner's macros and restrictions. `tuner.model.choices.Choices` explains each member."""

    @property
    def macros(self) -> Mapping[str, Sequence[int | float | str]]: ...
    @property
    def local_sizes(self) -> tuple[Size, ...] | None: ...
    @property
    def global_follows_size(self) -> bool: ...
    @property
    def restricts_size(self) -> bool: ...
    def __len__(self) -> int: ...
    def levels(self, variants: Ints) -> dict[str, Ints]: ...
    def variants_at(self, levels: Mapping[str, Ints]) -> Ints: ...
    def macros_of(self, variant: int) -> MacroValues: ...
    def number_of(self, macros: MacroValues) -> int | None: ...
    def admit(self, variants: Ints, sides: Ints) -> tuple[Mask, Ints]: ...
    def allows(self, config: Config) -> bool: ...
    def global_size_for(self, config: Config) -> Size: ...


class SafetyFilter:
    """Which sizes cannot change a kernel's result. Here all are safe, as in a recording."""

    def safe_part(self, grid: Grid, macros: MacroValues) -> Grid:
        return grid

    def is_safe(self, config: Config, grid: Grid) -> bool:
        return self.safe_part(grid, config.macros).offers(config.lws)

    def why_pinned(self) -> Reason | None:
        """What holds the baseline's variant to its size."""
        return None

    def may_read_out_of_bounds(self, config: Config) -> bool:
        """Whether its work items might read where the baseline's do not."""
        return False


class Neighbourhood(Protocol):
    """Variants that each cost a build, and so are offered a few at a time. Each comes at its first size."""

    @property
    def rounds(self) -> int: ...
    def around(self, leader: Config) -> Mapping[Config, Grid]: ...
    def safer(self) -> Mapping[Config, Grid]:
        """For when those around the baseline failed."""


@dataclass
class Space:
    name: str
    baseline: Config
    grid: Grid
    """The baseline's, as it was built. Its limits are assumed of a variant until that is built too."""
    grids: dict[Variant, Grid] = field(default_factory=dict)
    """The sizes on offer for each variant. Empty where `choices` has too many variants to build."""
    choices: MacroChoices | None = None
    neighbourhood: Neighbourhood | None = None
    safety: SafetyFilter = field(default_factory=SafetyFilter)
    batch_unit: BatchUnit | None = None
    """With one, Mali's batch modifier is a further dimension."""
    proposals: tuple[Config, ...] = ()
    """From the heuristics, best first."""
    similar: tuple[Config, ...] = ()
    """The winners at other shapes of the kernel, nearest first. They may be illegal at this one."""
    excluded: frozenset[Config] = frozenset()
    """Known to hang or crash."""
    builds_each_size: bool = False
    has_oracle: bool = False
    """The owner says which outputs are right, so one wrong size casts no doubt on the others."""
    every_size: bool = False
    """Otherwise restrictions are held against the tidy sizes only, if enough of those pass."""

    @property
    def has_variants(self) -> bool:
        return len(self.choices or self.grids) > 1

    def build_key(self, config: Config) -> Hashable:
        """Equal for configs that run the same program."""
        return config.unmodified if self.builds_each_size else config.variant

    def number_of(self, variant: Variant) -> int | None:
        """Arrays and Optuna's trials hold a variant as a number."""
        if self.choices:
            return self.choices.number_of(variant.macros)
        return list(self.grids).index(variant) if variant in self.grids else None

    def variant_at(self, number: int) -> Variant:
        return Variant(self.choices.macros_of(number)) if self.choices else list(self.grids)[number]

    def grid_of(self, variant: Variant) -> Grid:
        """For one that is not built yet, the safe part of the baseline's."""
        return self.grids.get(variant) or self.safety.safe_part(self.grid, self.baseline.macros)

    def overhangs(self, config: Config) -> bool:
        """Whether it needs padding or ragged groups."""
        return config.lws is not None and not divides(config.lws, self._assumed(config).global_size)

    def allows(self, config: Config) -> bool:
        """Whether it may be launched, as far as can be told without a build."""
        if grid := self.grids.get(config.variant):
            # A list of only the baseline's size is a pin, which the driver's default would escape.
            return grid.offers(config.lws) and (config.lws is not None or grid.sizes != (self.baseline.lws,))
        assumed = self._assumed(config)
        return self._fits(config, replace(assumed, limits=replace(assumed.limits, required=None)))

    def fit(self, config: Config) -> Steps[Config | None]:
        """Itself, or else its variant at the nearest size that the built kernel may have, if any."""
        if config.variant in self.grids:
            return config if self.allows(config) else None
        is_allowed = not self.choices or self.choices.allows(config)
        own = (yield from self._built(config)) if is_allowed else self._assumed(config)
        if own is None:
            # Its build failed, which is reported when it is timed.
            return config if self.allows(config) else None
        if self._fits(config, own):
            return config
        sizes = sizes_within(self.narrowed(own, config.macros))
        wanted = config.lws or (1,) * len(own.global_size)
        nearest = config.variant.at(nearest_size(wanted, sizes) if len(sizes) else None)
        own = replace(own, global_size=self._assumed(nearest).global_size)
        return nearest if self._fits(nearest, own) else None

    def add_built(self, variant: Variant) -> Steps[Grid | None]:
        """Learns a variant's own limits. None if it does not build."""
        if own := (yield from self._built(variant.at(self.baseline.lws))):
            self.grids[variant] = self.narrowed(own, variant.macros)
        return self.grids.get(variant)

    def add_neighbours(self, neighbours: Mapping[Config, Grid]) -> list[Config]:
        """Returns those whose variants are new."""
        new = [config for config in neighbours if config.variant not in self.grids]
        self.grids |= {config.variant: neighbours[config] for config in new}
        return new

    def narrowed(self, own: Grid, macros: MacroValues) -> Grid:
        """The part of a kernel's legal sizes that is safe, and that the owner allows."""
        grid, choices = self.safety.safe_part(own, macros), self.choices
        if not choices or not choices.restricts_size:
            return grid
        if grid.sizes is None:
            grid = replace(grid, sizes=choices.local_sizes)
        number = np.array([choices.number_of(macros)])
        sizes = sizes_within(grid, lambda sides: choices.admit(number, sides)[0], every_size=self.every_size)
        listed = tuple(map(tuple, sizes[:, : len(grid.global_size)].tolist()))
        if macros == self.baseline.macros and self.baseline.lws and self.baseline.lws not in listed:
            listed = (*listed, self.baseline.lws)
        return replace(grid, sizes=listed, default_allowed=False)

    def variant_name(self, variant: Variant) -> str:
        return ", ".join(filter(None, [with_macros("", variant.macros), *map(str, variant.transforms)]))

    def name_of(self, config: Config) -> str:
        variant = self.variant_name(config.variant) if self.has_variants else ""
        size = format_size(config.lws) + format_modifier(config.batch_modifier)
        return f"{size} with {variant}" if variant else size

    def _assumed(self, config: Config) -> Grid:
        if config.variant in self.grids or not self.choices:
            return self.grids.get(config.variant, self.grid)
        return replace(self.grid, global_size=self.choices.global_size_for(config))

    def _built(self, config: Config) -> Steps[Grid | None]:
        if self.builds_each_size:
            # Its limits hold for one size only, and the evaluator will test them.
            return self._assumed(config)
        grid: Grid | Failure = yield Build(config)
        return None if isinstance(grid, Failure) else grid

    def _fits(self, config: Config, own: Grid) -> bool:
        return (not self.choices or self.choices.allows(config)) and self.safety.is_safe(config, own)
