"""A Launch: all that is needed to build, run and check one kernel call on any machine."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from tuner.model.arguments import Inputs, LocalArg
from tuner.model.config import NO_MACROS, Config, MacroValues
from tuner.model.options import Macros, source_hash, source_hashes, with_macros
from tuner.model.sizes import Size, format_size
from tuner.model.tolerance import Tolerance

if TYPE_CHECKING:
    from tuner.model.choices import Choices


@dataclass(frozen=True)
class Unit:
    """One compiled part of a linked program."""

    code: str
    """Source that needs no other file."""
    options: str


@dataclass(frozen=True)
class LaunchProfile:
    """What a capture measured of a launch, inside its program."""

    time_ns: int = 0
    """Of all occurrences. 0 if it is not known."""
    sets: tuple[tuple[int, int], ...] = ()
    """The count and the time of each set of inputs."""
    is_start_up: bool = False
    nearby_ns: int = 0
    """The part of `time_ns` that went to shapes near it, which the capture did not store."""


class Compilation(NamedTuple):
    """All that one build is given."""

    code: str | bytes
    options: str


@dataclass(frozen=True)
class Launch:
    config_id: str
    code: str | bytes
    """Source with its includes already inlined, or a device binary."""
    options: str
    """Build options, less the macros of the variants."""
    kernel: str
    global_size: Size
    """Of the launch as its caller makes it today."""
    inputs: Inputs
    baseline: Size | None = None
    """The size that the caller uses today; None is the driver's default."""
    variants: Mapping[MacroValues, Size] = field(default_factory=dict)
    """The global size for each choice of macros, today's first. There may be millions: do not walk them."""
    pad: bool = False
    """The kernel guards its edges, so the global size may be rounded up."""
    local_macros: tuple[str, ...] = ()
    """Macros that receive the local size, one per axis."""
    tolerance: Tolerance = field(default_factory=Tolerance)
    """As its owner gave it. Read `tolerance_in_force`."""
    more_inputs: tuple[Inputs, ...] = ()
    """Further inputs on which a winner must also be right."""
    traits: Mapping[str, int | str] | None = None
    """For a bundled kernel, what its heuristics ask about (an input width, say); None for any other."""
    occurrences: int = 1
    """How often the workload or program makes this launch."""
    program_keys: tuple[str, ...] = ()
    """The names by which the layer knows this program, as source and as binary."""
    setup_hash: str = ""
    """Of whatever else a user may edit that calls for a new tuning."""
    check_signature: bool = False
    """The arguments were typed by hand, so hold their types against the kernel's."""
    place: str = ""
    """Where the user described it, for messages: `blur.toml, launch 2`."""
    any_size: bool = False
    """Its owner vouches that the result does not depend on the local size."""
    unexpanded: str | None = None
    """The source as its program gives it to the driver, where `code` has had headers put into it."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The `text_hash` of each of those, by its path from the include folder that holds it."""
    units: tuple[Unit, ...] = ()
    """The source behind `code`, where that is the binary of a linked program."""
    choices: "Choices | None" = None
    """The owner's space. `variants`, `baseline` and `local_macros` must then be its own."""
    answer: Mapping[int, bytes] = field(default_factory=dict)
    """The right outputs, by argument place from 0. They replace the baseline's."""
    scratch: frozenset[int] = frozenset()
    """The places of memories in which a launch that gives the answer may leave anything."""
    has_check: bool = False
    """A function of its owner's judges the outputs, in place of a comparison."""
    profile: LaunchProfile = LaunchProfile()
    varying: frozenset[int] = frozenset()
    """The places of scalars that were seen to change, also beyond the sets of inputs."""
    rewrite: bool = False
    """Its owner asks for rewrites of the kernel to be tried."""
    running_id: int | None = None
    """What the library calls it, if it is to be measured inside its running program."""

    def __post_init__(self) -> None:
        if (choices := self.choices) is not None:
            assert self.variants is choices.variants
            assert (self.baseline, self.local_macros) == (choices.baseline, choices.local_macros)

    @cached_property
    def macros(self) -> MacroValues:
        """Those that the caller builds with today."""
        return next(iter(self.variants), NO_MACROS)

    @property
    def has_variants(self) -> bool:
        return len(self.variants) > 1

    @property
    def has_oracle(self) -> bool:
        """Whether its owner says which outputs are right."""
        return bool(self.answer) or self.has_check

    @property
    def is_bundled(self) -> bool:
        return self.traits is not None

    @property
    def is_vouched(self) -> bool:
        """To restrict the size, or say how the launch follows it, is to vouch. To list sizes is not."""
        return self.any_size or bool(self.choices and self.choices.has_rule_about_size)

    @property
    def tolerance_in_force(self) -> Tolerance:
        """The default holds only for an owner who asked for other arithmetic."""
        has_asked = self.has_oracle or self.has_variants or self.is_vouched
        return self.tolerance if has_asked else self.tolerance.without_defaults()

    @cached_property
    def source_hash(self) -> str:
        # The layer knows a program by its very text, so there an edited comment does call for a new entry.
        hashed = source_hash if self.program_keys else source_hashes
        return hashed(self.unexpanded or self.code, self.options)

    @property
    def local_args(self) -> list[LocalArg]:
        return [arg for arg in self.inputs.args if isinstance(arg, LocalArg)]

    def at(self, lws: Size | None) -> Config:
        """Today's macros at that size."""
        return Config(lws, self.macros)

    def macros_for(self, config: Config) -> dict[str, int | float | str]:
        """Every macro to define, those that hold the size included."""
        return config.macros_with_size(self.local_macros)

    def options_for(self, config: Config) -> str:
        return with_macros(self.options, self.macros_for(config))

    def is_constant(self, place: int) -> bool:
        """Whether that argument is the same on every occasion known."""
        arg = self.inputs.args[place]
        return place not in self.varying and all(inputs.args[place] == arg for inputs in self.more_inputs)

    def variant_with(self, macros: Macros) -> MacroValues | None:
        """The choice that an entry's macros stand for, if it still exists."""
        chosen = MacroValues({name: value for name, value in macros.items() if name not in self.local_macros})
        return chosen if chosen == self.macros or chosen in self.variants else None

    def global_size_for(self, config: Config) -> Size:
        """Before padding, and before any transform."""
        if self.choices and self.choices.global_follows_size:
            return self.choices.global_size_for(config)
        return self.global_size if config.macros == self.macros else self.variants[config.macros]

    def allows(self, config: Config) -> bool:
        """Whether it meets the owner's restrictions. The device and the kernel have limits of their own."""
        return not self.choices or self.choices.allows(config)

    def local_bytes_for(self, lws: Size | None) -> tuple[int, ...]:
        """The size of each local-memory argument at `lws`."""
        return tuple(arg.bytes_for(prod(lws or ())) for arg in self.local_args)


def derive_config_id(kernel: str, global_size: Size, *distinctions: object) -> str:
    """A readable id, with a short hash of whatever else tells this launch from its neighbours."""
    digest = hashlib.sha256(repr(distinctions).encode()).hexdigest()[:8]
    return f"{kernel}_{format_size(global_size)}_{digest}"
