"""Where values may flow, whatever the order of the statements: Andersen's analysis, with taint."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

Cell = int
"""A variable, a buffer's contents, or an intermediate value."""


class Address(NamedTuple):
    cell: Cell


@dataclass(frozen=True)
class Input:
    """Data from the argument at this place. None stands for the work item's position."""

    place: int | None


@dataclass(frozen=True)
class Foldable:
    """An integer that a rewrite could make constant: the argument at this place, a size or a counter."""

    place: int | None


class Product(NamedTuple):
    """A float that was last multiplied, so that a compiler may fuse that with an addition."""

    step: int
    loops: frozenset[int]
    block: int | None
    """Its run of statements with no branch. None once it has been stored through a pointer."""


@dataclass(frozen=True)
class Chosen:
    """The condition in this cell has a part in which value this is."""

    condition: Cell


@dataclass(frozen=True)
class Masked:
    """Only some bits of an integer went into it, as in `i % 4`. A group's size may decide those of an id."""


class Origin(Enum):
    """What a value may be as it stands, with no arithmetic since."""

    LITERAL = auto()
    FLOAT_AS_INTEGER = auto()


Fact = Address | Input | Foldable | Product | Chosen | Masked | Origin


class Edge(Enum):
    """How a value reaches a cell, which decides the facts that still hold there."""

    COPY = auto()
    STORE = auto()
    ARITHMETIC = auto()
    CONDITION = auto()

    def carry(self, fact: Fact) -> Fact | None:
        if isinstance(fact, Product):
            return {Edge.COPY: fact, Edge.STORE: fact._replace(block=None)}.get(self)
        if isinstance(fact, Chosen | Origin):
            return fact if self in (Edge.COPY, Edge.STORE) else None
        return None if self is Edge.CONDITION and isinstance(fact, Address) else fact


class Graph:
    def __init__(self) -> None:
        self._numbers = count()
        self._facts: dict[Cell, set[Fact]] = defaultdict(set)
        self._edges: dict[Cell, set[tuple[Cell, Edge]]] = defaultdict(set)
        self._loads: dict[Cell, list[Cell]] = defaultdict(list)
        self._stores: dict[Cell, list[Cell]] = defaultdict(list)

    def cell(self, *facts: Fact) -> Cell:
        cell = next(self._numbers)
        self._facts[cell].update(facts)
        return cell

    def joined(self, sources: list[Cell], edge: Edge, *facts: Fact) -> Cell:
        cell = self.cell(*facts)
        for source in sources:
            self.connect(source, cell, edge)
        return cell

    def connect(self, source: Cell, target: Cell, edge: Edge = Edge.COPY) -> None:
        self._edges[source].add((target, edge))

    def load(self, pointer: Cell) -> Cell:
        value = self.joined([pointer], Edge.CONDITION)
        self._loads[pointer].append(value)
        return value

    def store(self, pointer: Cell, value: Cell) -> None:
        self._stores[pointer].append(value)

    def solve(self) -> None:
        waiting = {cell for cell, facts in self._facts.items() if facts}
        while waiting:
            cell = waiting.pop()
            for pointee in self.pointees(cell):
                edges = [(pointee, value, Edge.COPY) for value in self._loads.get(cell, ())]
                edges += [(value, pointee, Edge.STORE) for value in self._stores.get(cell, ())]
                for source, target, edge in edges:
                    if (target, edge) not in self._edges[source]:
                        self.connect(source, target, edge)
                        waiting.add(source)
            for target, edge in self._edges[cell]:
                carried = {kept for fact in self._facts[cell] if (kept := edge.carry(fact)) is not None}
                if not carried <= self._facts[target]:
                    self._facts[target] |= carried
                    waiting.add(target)

    def pointees(self, cell: Cell) -> set[Cell]:
        return {fact.cell for fact in self._facts[cell] if isinstance(fact, Address)}

    def inputs(self, *cells: Cell) -> set[int | None]:
        return {fact.place for cell in cells for fact in self._facts[cell] if isinstance(fact, Input)}

    def foldables(self, cell: Cell) -> set[int | None]:
        return {fact.place for fact in self._facts[cell] if isinstance(fact, Foldable)}

    def products(self, cell: Cell) -> list[Product]:
        return [fact for fact in self._facts[cell] if isinstance(fact, Product)]

    def is_masked(self, cell: Cell) -> bool:
        return Masked() in self._facts[cell]

    def has_origin(self, cell: Cell, origin: Origin) -> bool:
        return origin in self._facts[cell]

    def conditions(self, cell: Cell) -> list[Cell]:
        return [fact.condition for fact in self._facts[cell] if isinstance(fact, Chosen)]
