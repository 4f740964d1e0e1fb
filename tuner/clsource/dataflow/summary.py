"""What a kernel's trace tells: how it uses each argument, and what could round otherwise."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tuner.clsource import built_ins
from tuner.clsource.dataflow.graph import Cell, Origin
from tuner.clsource.dataflow.operands import Types
from tuner.clsource.dataflow.tracer import Trace, Tracer, Untraceable
from tuner.clsource.kernel import Field, Parameter, split_type
from tuner.clsource.predefined import LookUp
from tuner.clsource.program import function_finder, parse_every_way
from tuner.clsource.syntax import ParsedUnit, describe_parameter
from tuner.model.arguments import ArgumentUse
from tuner.model.hazards import Hazard, Operation
from tuner.model.launch import Unit

_RELAXING_OPTIONS = frozenset(
    {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations", "-cl-finite-math-only", "-cl-no-signed-zeros"}
)
_RELAXING_PRAGMA = re.compile(r"\bclang\s+fp\b.*\b(reassociate|reciprocal)\b|\bfloat_control\b")
_RELAXED = Hazard(Operation.RELAXED, "float")
_MOST_PADDED_BYTES = 2**12


@dataclass(frozen=True)
class DataFlow:
    uses: Mapping[int, ArgumentUse]
    """By the place of each argument. One that is missing may be used in any way."""
    hazards: frozenset[Hazard]
    made_floats: frozenset[int | None]
    """The integer arguments that alone make up or choose some float; None stands for sizes and loop counters.

    Were they constants, a compiler could work that float out in its own way.
    """
    is_confined: bool = False
    """It reaches only its arguments' memory: no `printf`, no stored pointer and no global variable."""
    has_floats_of_ids: bool = False
    """It computes with a float that no argument has a part in, only the work item's ids."""


UNTRACED = DataFlow({}, frozenset({_RELAXED, Hazard(Operation.APPROXIMATION, "float")}), frozenset({None}))


def trace_kernel(units: Sequence[Unit], look_up: LookUp | None, name: str | None) -> DataFlow:
    """It holds for every way through the `#if` lines that the driver has not settled."""
    if (ways := parse_every_way(units, look_up)) is None:
        return UNTRACED
    with suppress(Untraceable, RecursionError):
        if traces := [found for parses in ways for found in _traces(parses, name or "")]:
            return _summarised(traces, is_relaxed=any(map(_is_relaxed, units)))
    parsed = {unit for parses in ways for unit in parses}
    is_whole = all(unit.functions and not unit.error_count for unit in parsed)
    has_floats = any(map(_has_floats, parsed))
    return DataFlow({}, frozenset(), frozenset()) if is_whole and not has_floats else UNTRACED


def _has_floats(unit: ParsedUnit) -> bool:
    types = Types()
    nodes = (node for same in unit.functions.values() for function in same for node in function.tree.walk())
    return any(types.of(node).floats_held for node in nodes if node.is_expression)


def _is_relaxed(unit: Unit) -> bool:
    has_pragma = bool(_RELAXING_PRAGMA.search(f"{unit.options}\n{unit.code}"))
    return has_pragma or not _RELAXING_OPTIONS.isdisjoint(unit.options.split())


def _traces(parses: Sequence[ParsedUnit], name: str) -> Iterator[tuple[Trace, list[Parameter]]]:
    find = function_finder(parses)
    for kernel in find(name):
        if not kernel.is_valid:
            raise Untraceable
        yield Tracer(find).enter(kernel), list(map(describe_parameter, kernel.parameters))


def _summarised(traces: Sequence[tuple[Trace, list[Parameter]]], *, is_relaxed: bool) -> DataFlow:
    hazards = {hazard for trace, _ in traces for hazard in _hazards(trace)}
    if is_relaxed and any(trace.has_arithmetic for trace, _ in traces):
        hazards.add(_RELAXED)
    first, *others = (dict(_uses(*each)) for each in traces)
    return DataFlow(
        {place: use for place, use in first.items() if all(other.get(place) == use for other in others)},
        frozenset(hazards),
        frozenset(place for trace, _ in traces for place in _made_floats(trace)),
        all(_is_confined(trace) for trace, _ in traces),
        any(_made_of_ids(trace) for trace, _ in traces),
    )


def _is_confined(trace: Trace) -> bool:
    graph = trace.graph
    from_data = (each for each in trace.made_pointers if graph.inputs(each) or graph.foldables(each))
    has_effects = "printf" in trace.calls or trace.uses_program_state
    return not has_effects and all(map(graph.pointees, (*trace.stores, *from_data)))


def _float_sources(trace: Trace) -> Iterator[Cell]:
    """The values from which floats are made, or by which they are chosen."""
    graph = trace.graph
    yield from (value for value, _ in trace.conversions)
    yield from trace.float_operands
    # A constant condition would leave only the literal of `n ? 0.3f : x[i]`.
    literals = (each for each in trace.float_operands if graph.has_origin(each, Origin.LITERAL))
    yield from (condition for each in literals for condition in graph.conditions(each))


def _made_of_ids(trace: Trace) -> list[Cell]:
    sources = _float_sources(trace) if trace.has_arithmetic else ()
    return [value for value in sources if trace.graph.inputs(value) == {None}]


def _made_floats(trace: Trace) -> Iterator[int | None]:
    for value in _float_sources(trace):
        if not trace.graph.inputs(value):
            yield from trace.graph.foldables(value)


def _hazards(trace: Trace) -> Iterator[Hazard]:
    graph = trace.graph
    yield from trace.hazards
    if any(map(graph.is_masked, _made_of_ids(trace))):
        yield Hazard(Operation.FLOAT_OF_ID, "float")
    for value, type_name in trace.conversions:
        if graph.has_origin(value, Origin.FLOAT_AS_INTEGER):
            yield Hazard(Operation.ROUND_TRIP, type_name)
    for pointer, value, hazard in trace.loop_stores:
        # A private array may become registers, and a buffer carries a sum only if its own data comes back.
        places = {trace.memories.get(cell) for cell in graph.pointees(pointer)}
        if None in places or places & graph.inputs(value):
            yield hazard
    for operands, here, type_name in trace.additions:
        for made in graph.products(operands):
            is_earlier = made.step < here.step
            if is_earlier and made.block == here.block:
                yield Hazard(Operation.MULTIPLY_ADD, type_name)
            elif is_earlier or made.loops & here.loops:
                yield Hazard(Operation.CONTRACTION, type_name)


def _uses(trace: Trace, parameters: Sequence[Parameter]) -> Iterator[tuple[int, ArgumentUse]]:
    graph = trace.graph
    addressing = graph.inputs(*(access.pointer for access in trace.accesses)) - {None}
    deciding = graph.inputs(*trace.branch_conditions)
    # Where data holds addresses, a branch may be what keeps a bad one from being used.
    # Another divisor could be 0, which is undefined for integers.
    steering = (
        addressing
        | graph.inputs(*trace.loop_conditions, *trace.divisors)
        | (deciding if addressing else set())
    )
    steering |= {place for access in trace.accesses for place in graph.foldables(access.pointer)}
    is_signed = not any(name.endswith(built_ins.NEED_POSITIVE) for name in trace.calls)
    cells = {place: cell for cell, place in trace.memories.items()}
    for place, parameter in enumerate(parameters):
        accesses = [each for each in trace.accesses if cells.get(place) in graph.pointees(each.pointer)]
        elements = {each.element for each in accesses if each.element}
        if parameter.kind == "scalar":
            elements = {Field("", 0, parameter.type_name, parameter.size)}
        numbers = (split_type(leaf.type_name) for element in elements for leaf in element.leaves())
        use = ArgumentUse(
            dtypes=frozenset(number[0] for number in numbers if number),
            is_read=any(each.is_read for each in accesses),
            steers=place in steering,
            decides=place in deciding,
            may_be_negative=is_signed,
            padding=_padding(parameter, elements) if parameter.kind == "buffer" else b"",
            is_written=any(cells.get(place) in graph.pointees(pointer) for pointer in trace.stores),
        )
        yield place, use


def _padding(parameter: Parameter, elements: Collection[Field]) -> bytes:
    """None counts if the kernel also sees the memory as another type."""
    if [(each.type_name, each.size) for each in elements] != [(parameter.type_name, parameter.size)]:
        return b""
    (element,) = elements
    if element.size > _MOST_PADDED_BYTES or not all(split_type(each.type_name) for each in element.leaves()):
        return b""
    used = set(_used_bytes(element))
    return bytes(at not in used for at in range(element.size)) if len(used) < element.size else b""


def _used_bytes(data: Field) -> Iterator[int]:
    own = [at for member in data.fields for at in _used_bytes(member)]
    if number := split_type(data.type_name):
        own = list(range(data.size * 3 // 4 if number[1] == 3 else data.size))
    return (data.offset + index * data.size + at for index in range(data.count) for at in own)
