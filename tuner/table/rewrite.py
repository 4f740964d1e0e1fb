"""A kernel that runs in place of the original, and what it assumes of a call."""

from math import prod
from typing import Annotated

from msgspec import Meta, Struct, field

from tuner.model.batch_modifier import CL_INTS
from tuner.model.grid_formula import MOST_WORK_ITEMS, GridFormula
from tuner.model.sizes import Size, round_up

Side = Annotated[int, Meta(ge=1, le=2**63 - 1)]
StoredSize = Annotated[tuple[Side, ...], Meta(min_length=1, max_length=3)]
Count = Annotated[int, Meta(ge=0)]
Duration = Annotated[float, Meta(gt=0)]
Hex = Annotated[str, Meta(pattern=r"^([0-9a-f]{2})+\Z")]

NOT_NUMBERS = MEMORY, SAMPLER, LOCAL_MEMORY, OTHER_VALUE = "memory", "sampler", "local", "value"
_Kind = Annotated[str, Meta(pattern=rf"^({'|'.join(NOT_NUMBERS)}|u?int(8|16|32|64)|float(16|32|64))\Z")]


class Rewrite(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """It has the original's name and parameters, and is launched with the call's own offset."""

    steps: tuple[str, ...]
    """What was done, in words."""
    global_size: StoredSize
    """As it is enqueued, for the entry's own shape."""
    lws: StoredSize | None
    plain_time_ns: Duration
    """Of the original kernel at the entry's own size."""
    parameters: tuple[_Kind, ...]
    """The kind of each: one of `NOT_NUMBERS`, or NumPy's name for a single number."""
    source: Annotated[tuple[str, ...], Meta(min_length=1)]
    """Joined, these pieces are the program that was checked. A file holds each piece once."""
    options: str = ""
    scalars: dict[Count, Hex] = field(default_factory=dict)
    """The bytes that these arguments must hold, by their place from 0."""
    distinct: tuple[Count, ...] = ()
    """The places of buffers that must be aligned, and overlap no other argument."""
    zero_offset: bool = False
    """The call must have no global offset."""
    tolerance: tuple[float, float] | None = None
    """The `rtol` and `atol` that its owner allowed. None if it gave the original's very bytes."""
    wbsm: Annotated[int, Meta(ge=CL_INTS[0], le=CL_INTS[-1])] = 0
    """Its own batch modifier, in the entry's unit."""
    fallback: "Rewrite | None" = None
    """A rewrite that assumes less, for the calls that this one cannot serve."""
    build_ns: Count = 0
    """About what a build took in tuning. 0 if that is unknown."""
    load_ns: Count = 0
    """The same for loading its binary."""
    formula: GridFormula | None = None
    """Its grid for any shape. It then takes the call's global size as a further, last argument."""
    shapes: tuple[StoredSize, StoredSize] | None = None
    """The least and the greatest of the other global sizes that it serves."""
    occurrences: Count = 0
    """The work that the program did at those, in launches of the entry's own shape."""
    group: StoredSize | None = None
    """The local size that the original's work items are told of. The call must give a size."""
    time_ns: Duration | None = None
    """At the entry's own shape, where the entry's time is not this rewrite's."""

    def __post_init__(self) -> None:
        if self.lws and len(self.lws) != len(self.global_size):
            raise ValueError("a rewrite's lws and global_size differ in their number of axes")
        if self.fallback and len(self.fallback.global_size) != len(self.global_size):
            raise ValueError("a rewrite and its fallback differ in their number of axes")
        if max((*self.scalars, *self.distinct), default=-1) >= len(self.parameters):
            raise ValueError("a rewrite assumes something of an argument that it does not have")
        others = (*(self.shapes or ()), self.group, self.formula and self.formula.axes)
        if any(each and len(each) != len(self.global_size) for each in others):
            raise ValueError(
                "a rewrite's formula, shapes or group has another number of axes than its global_size"
            )
        if self.shapes and not (self.formula and prod(self.shapes[1]) < MOST_WORK_ITEMS):
            raise ValueError(f"a rewrite's shapes need a formula, and under {MOST_WORK_ITEMS:,} work items")

    def enqueued_size(self, global_size: Size) -> Size:
        """For a call that it serves."""
        return round_up(self.formula.grid(global_size), self.lws) if self.formula else self.global_size

    @property
    def chain(self) -> tuple["Rewrite", ...]:
        return (self, *self.fallback.chain) if self.fallback else (self,)

    @property
    def code(self) -> str:
        return "".join(self.source)

    @property
    def memory_places(self) -> list[int]:
        return [place for place, kind in enumerate(self.parameters) if kind == MEMORY]
