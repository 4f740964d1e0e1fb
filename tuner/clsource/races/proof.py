"""Whether a launch is free of data races, and on which of its scalar arguments that rests."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tuner.clsource.dataflow.summary import DataFlow
from tuner.clsource.predefined import LookUp
from tuner.clsource.program import function_finder, parse_every_way
from tuner.clsource.races.expressions import Grid
from tuner.clsource.races.footprint import Footprint, Unproved
from tuner.clsource.races.statements import Statements
from tuner.clsource.races.values import UNSHARED, Pointer, Value, decoded, uniform
from tuner.clsource.syntax import Function, describe_parameter
from tuner.model.arguments import Image, Inputs, MemoryArg, ScalarArg
from tuner.model.launch import Unit
from tuner.model.sizes import Size

_BUDGET = 3 * 10**9
"""In operations on one element, which take a few seconds in all."""
_UNREAD = "its source cannot be followed"


@dataclass(frozen=True)
class RaceVerdict:
    """It holds for the launch's global size and offset, with buffers that do not overlap."""

    obstacle: str | None = _UNREAD
    """A clause. None if no work-item writes what another reads or writes."""
    scalars: frozenset[int] = frozenset()
    """The places of the arguments with whose other values it may not hold."""


@dataclass(frozen=True)
class RaceAnalysis:
    """For a kernel that ignores its work-group. It holds no buffer's contents."""

    grid: Grid
    written: frozenset[int]
    scalars: Mapping[int, bytes]
    aliases: tuple[int, ...]
    """The places of a written argument and of another in the same memory, if there are such."""

    @classmethod
    def of(cls, global_size: Size, inputs: Inputs, flow: DataFlow) -> "RaceAnalysis":
        args, uses = list(enumerate(inputs.args)), flow.uses
        memories = {place: arg.index for place, arg in args if isinstance(arg, MemoryArg)}
        held = {place: inputs.memories[index] for place, index in memories.items()}
        images = {place: each.extent for place, each in held.items() if isinstance(each, Image)}
        # A null buffer counts too, since a later call may give one there.
        written = [place for place, _ in args if place not in uses or uses[place].is_written]
        scalars = {place: arg.data for place, arg in args if isinstance(arg, ScalarArg)}
        aliases = ((a, b) for a in written for b in memories if a != b and memories.get(a) == memories[b])
        grid = Grid(global_size, (*(inputs.global_offset or ()), 0, 0, 0)[:3], images)
        return cls(grid, frozenset(written), scalars, next(aliases, ()))

    def __call__(self, units: Sequence[Unit], look_up: LookUp | None, name: str | None) -> RaceVerdict:
        """It holds for every way through the `#if` lines that the driver has not settled."""
        finders = map(function_finder, parse_every_way(units, look_up) or ())
        kernels = [(find, kernel) for find in finders for kernel in find(name or "")]
        try:
            with np.errstate(all="ignore"):
                needed = [self._needed_scalars(*each) for each in kernels]
        except Unproved as error:
            return RaceVerdict(str(error))
        except (RecursionError, MemoryError):
            return RaceVerdict()
        return RaceVerdict(None, frozenset[int]().union(*needed)) if needed else RaceVerdict()

    def _needed_scalars(self, find: Callable[[str], Sequence[Function]], kernel: Function) -> set[int]:
        """A scalar is not needed if the proof also works with its value unknown."""
        parameters = enumerate(map(describe_parameter, kernel.parameters))
        needed = {place for place, each in parameters if each.is_integer and place in self.scalars}
        spent = self._prove(find, kernel, needed, _BUDGET)
        for place in sorted(needed)[: 2 * _BUDGET // spent]:
            with suppress(Unproved):
                self._prove(find, kernel, needed - {place}, min(_BUDGET, 2 * spent + _BUDGET // 1000))
                needed.remove(place)
        return needed

    def _prove(
        self, find: Callable[[str], Sequence[Function]], kernel: Function, known: Collection[int], budget: int
    ) -> int:
        """Gives what it has cost, or raises `Unproved`."""
        parameters = list(map(describe_parameter, kernel.parameters))
        names = [each.name for each in parameters]
        if self.aliases:
            raise Unproved(f"{' and '.join(names[place] for place in self.aliases)} share their memory")
        arguments: list[Value] = [
            decoded(each, self.scalars[place]) if place in known else None
            for place, each in enumerate(parameters)
        ]
        for place, parameter in enumerate(parameters):
            if parameter.kind in ("buffer", "image"):
                arguments[place] = Pointer(place, uniform(0)) if place in self.written else UNSHARED
        footprint = Footprint(self.grid.size, names, budget)
        Statements(find, self.grid, footprint).enter(kernel, arguments)
        footprint.require_no_race()
        return footprint.spent
