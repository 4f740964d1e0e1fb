"""One way to run a launch: the value that a search proposes and a device times."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.model.options import Macros
from tuner.model.sizes import Size


class MacroValues(Macros):
    """Macros as a hashable value. They are equal by their text, since to a compiler 1 and 1.0 differ."""

    def __init__(self, values: Macros | None = None) -> None:
        self._values = dict(values or {})
        self._text = _text_of(self._values)

    def __getitem__(self, name: str) -> int | float | str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, MacroValues):
            return self._text == other._text
        return isinstance(other, Mapping) and self._text == _text_of(other)

    def __repr__(self) -> str:
        return f"MacroValues({self._values})"


def _text_of(macros: Macros) -> frozenset[tuple[str, str]]:
    return frozenset((name, str(value)) for name, value in macros.items())


NO_MACROS = MacroValues()
Transforms = tuple[Hashable, ...]
"""Values of the classes in `tuner.clsource.rewriting.transforms`, in the order of applying."""


class Variant(NamedTuple):
    """The part of a `Config` that decides what is built."""

    macros: MacroValues = NO_MACROS
    transforms: Transforms = ()

    def at(self, lws: Size | None) -> "Config":
        return Config(lws, self.macros, self.transforms)


@dataclass(frozen=True)
class Config:
    lws: Size | None
    """None leaves the size to the driver."""
    macros: MacroValues = NO_MACROS
    transforms: Transforms = ()
    batch_modifier: int = 0
    """Mali's; 0 leaves batches to the driver."""

    @property
    def variant(self) -> Variant:
        return Variant(self.macros, self.transforms)

    @property
    def unmodified(self) -> "Config":
        return self.variant.at(self.lws) if self.batch_modifier else self

    def macros_with_size(self, local_macros: Sequence[str]) -> dict[str, int | float | str]:
        """Every macro to define, where `local_macros` hold the sides of the size."""
        return {**self.macros, **dict(zip(local_macros, self.lws or (), strict=False))}
