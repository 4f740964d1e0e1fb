"""Walks a kernel with its calls inlined, and notes in a graph what each operation is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tuner.clsource import built_ins, frontend
from tuner.clsource.dataflow import operands
from tuner.clsource.dataflow.graph import (
    Address,
    Cell,
    Chosen,
    Edge,
    Fact,
    Foldable,
    Graph,
    Input,
    Masked,
    Origin,
    Product,
)
from tuner.clsource.dataflow.operands import TypeFacts
from tuner.clsource.kernel import Field
from tuner.clsource.syntax import Function, Node, Operator, Syntax, Unary, words_of
from tuner.model.hazards import Hazard, Operation

_MOST_NODES = 200_000
"""Inlining can multiply a kernel's size without bound."""
_ADDITIONS = (Operator.ADD, Operator.SUBTRACT, Operator.ADD_ASSIGN, Operator.SUBTRACT_ASSIGN)
_PRODUCTS = (Operator.MULTIPLY, Operator.MULTIPLY_ASSIGN)
_QUOTIENTS = (Operator.DIVIDE, Operator.DIVIDE_ASSIGN)
_DIVISIONS = (*_QUOTIENTS, Operator.REMAINDER, Operator.REMAINDER_ASSIGN)
_MASKING = (*_DIVISIONS, Operator.AND, Operator.AND_ASSIGN, Operator.SHIFT_RIGHT, Operator.SHIFT_RIGHT_ASSIGN)
_TEMPORARIES = (
    Syntax.CALL, Syntax.LITERAL, Syntax.CAST, Syntax.CONDITIONAL, Syntax.BINARY, Syntax.UPDATE,
    Syntax.STATEMENT_EXPRESSION, Syntax.STRING, Syntax.LIST,
)  # fmt: skip
"""Expressions that stand for no variable and no memory. `_Generic` and its kin may."""
_POSITIONS = ("get_global_id", "get_global_linear_id", "get_local_linear_id", "get_local_id", "get_group_id")


class Untraceable(Exception):
    pass


class _Variable(NamedTuple):
    cell: Cell
    conditions: int = 0
    loops: int = 0
    """How many of each enclosed its declaration."""


class Access(NamedTuple):
    pointer: Cell
    element: Field | None
    """What the pointer points to. None for an array inside something else, and for an image."""
    is_read: bool


class Addition(NamedTuple):
    """One that no multiplication in its own expression is fused with."""

    operands: Cell
    at: Product
    type_name: str


class LoopStore(NamedTuple):
    """Of floats, through a pointer."""

    pointer: Cell
    value: Cell
    hazard: Hazard


@dataclass
class Trace:
    graph: Graph = field(default_factory=Graph)
    memories: dict[Cell, int] = field(default_factory=dict)
    """The place of the argument behind each cell that stands for a buffer or an image."""
    accesses: list[Access] = field(default_factory=list)
    stores: list[Cell] = field(default_factory=list)
    """The pointers that are written through."""
    made_pointers: list[Cell] = field(default_factory=list)
    """Those that are loaded or cast."""
    uses_program_state: bool = False
    """A variable in global memory, which lasts from launch to launch."""
    branch_conditions: list[Cell] = field(default_factory=list)
    loop_conditions: list[Cell] = field(default_factory=list)
    additions: list[Addition] = field(default_factory=list)
    loop_stores: list[LoopStore] = field(default_factory=list)
    divisors: list[Cell] = field(default_factory=list)
    """Of integers."""
    conversions: list[tuple[Cell, str]] = field(default_factory=list)
    """Integers that become floats of that type, and are no constants as the source stands."""
    float_operands: list[Cell] = field(default_factory=list)
    hazards: set[Hazard] = field(default_factory=set)
    """Those that need no graph to tell."""
    calls: set[str] = field(default_factory=set)
    has_arithmetic: bool = False
    """On floats."""


class Tracer:
    def __init__(self, find: Callable[[str], Sequence[Function]]) -> None:
        self.trace = Trace()
        self._find, self._graph, self._types = find, self.trace.graph, operands.Types()
        self._variables: dict[int, _Variable] = {}
        self._conditions: list[Cell] = []
        self._loops: list[int] = []
        self._counters: set[int] = set()
        """Those of the outermost loop."""
        self._exits: list[tuple[int, int]] = []
        """For each enclosing loop or switch, its kind and how many conditions enclose it."""
        self._results: list[_Variable] = []
        self._unrestricted: set[int] = set()
        self._stored: tuple[Node, ...] = ()
        """The expression that goes straight into a buffer."""
        self._steps = self._block = self._jumps = 0
        self._nothing = self._graph.cell()

    def enter(self, kernel: Function) -> Trace:
        for place, parameter in enumerate(kernel.parameters):
            type_ = self._types.of(parameter)
            if type_.is_pointer or type_.is_image:
                self.trace.memories[contents := self._graph.cell(Input(place))] = place
                cell = self._graph.cell(Address(contents))
            else:
                cell = self._graph.cell(Input(place) if type_.float_name else Foldable(place))
            self._variables[parameter.identity] = _Variable(cell)
        self._unrestricted = operands.unrestricted_buffers(kernel)
        self._run(kernel)
        self._graph.solve()
        return self.trace

    def _run(self, function: Function) -> Cell:
        if function.errors:
            raise Untraceable
        self._results.append(result := self._declared())
        self._value(next(each for each in function.tree.children if each.kind == Syntax.COMPOUND))
        del self._conditions[result.conditions :]
        return self._results.pop().cell

    def _value(self, node: Node) -> Cell:
        self._steps += 1
        if self._steps > _MOST_NODES:
            raise Untraceable
        match node.kind:
            case Syntax.LABEL | Syntax.BLOCK | Syntax.ASSEMBLY:
                raise Untraceable
            case Syntax.SIZE_OF:
                return self._nothing
            case Syntax.VARIABLE:
                return self._declare(node)
            case Syntax.NAME | Syntax.SUBSCRIPT | Syntax.MEMBER:
                return self._read(node)
            case Syntax.UNARY:
                return self._unary(node)
            case Syntax.BINARY | Syntax.UPDATE:
                return self._binary(node)
            case Syntax.CALL:
                return self._call(node)
            case Syntax.IF | Syntax.CONDITIONAL | Syntax.SWITCH:
                return self._branch(node)
            case Syntax.FOR | Syntax.WHILE | Syntax.DO:
                return self._loop(node)
            case Syntax.BREAK | Syntax.CONTINUE | Syntax.RETURN:
                return self._jump(node)
            case Syntax.CASE | Syntax.DEFAULT:
                self._block += 1
            case Syntax.IMPLICIT if self._is_lanes_through_pointer(node):
                return self._read(node)
        given = [self._types.of(each) for each in node.children if each.is_expression]
        if node.kind == Syntax.IMPLICIT and len(given) > 1 and any(each.is_pointer for each in given):
            # Such as `__atomic_store_n`, which is no call.
            raise Untraceable
        values = [self._value(child) for child in node.children]
        if node.kind == Syntax.CAST and self._types.of(node).is_pointer:
            self.trace.made_pointers += values[-1:]
        if node.kind in (Syntax.IMPLICIT, Syntax.CAST) and values and node.children[-1].is_expression:
            values[-1] = self._converted(node.children[-1], node, values[-1])
        if not values and node.is_expression:
            return self._graph.cell(Origin.LITERAL)
        return values[0] if len(values) == 1 else self._graph.joined(values, Edge.COPY)

    def _declared(self) -> _Variable:
        return _Variable(self._graph.cell(), len(self._conditions), len(self._loops))

    def _declare(self, node: Node) -> Cell:
        self._variables[node.identity] = variable = self._declared()
        for child in node.children:
            self._graph.connect(self._value(child), variable.cell)
        return self._nothing

    def _place(self, node: Node, *, is_read: bool | None) -> _Variable | Cell:
        """The variable that the expression names, or else its address. None: only that is wanted."""
        while node.kind in (Syntax.IMPLICIT, Syntax.BRACKETS) and len(node.children) == 1:
            if self._is_lanes_through_pointer(node):
                break
            node = node.children[0]
        if node.kind == Syntax.NAME:
            is_variable = node.target.kind == Syntax.VARIABLE
            self.trace.uses_program_state |= is_variable and self._types.of(node).is_global_and_mutable
            return self._variables.setdefault(node.target.identity, _Variable(self._graph.cell()))
        if node.kind == Syntax.MEMBER and not self._types.of(node.children[0]).is_pointer:
            return self._place(node.children[0], is_read=is_read)
        is_star = node.kind == Syntax.UNARY and node.unary_operator == Unary.DEREFERENCE
        if not (
            node.kind in (Syntax.MEMBER, Syntax.SUBSCRIPT) or is_star or self._is_lanes_through_pointer(node)
        ):
            is_computed = node.kind == Syntax.UNARY and node.unary_operator <= Unary.NOT
            if node.kind not in _TEMPORARIES and not is_computed:
                raise Untraceable
            return self._declared()._replace(cell=self._value(node))
        base = next((each for each in node.children if self._types.of(each).is_pointer), None)
        if base is None:
            # A vector's lane, by its number.
            self.trace.accesses.append(Access(self._value(node.children[1]), None, False))
            return self._place(node.children[0], is_read=is_read)
        pointer = self._graph.joined([self._value(each) for each in node.children], Edge.ARITHMETIC)
        if is_read is not None or node.kind == Syntax.MEMBER:
            element = None if self._is_array(base.bare()) else self._types.of(base).pointee
            self.trace.accesses.append(Access(pointer, element, bool(is_read)))
        return pointer

    def _is_lanes_through_pointer(self, node: Node) -> bool:
        """libclang shows `p->x` of a vector as if it were a mere conversion of `p`."""
        if node.kind != Syntax.IMPLICIT or len(node.children) != 1:
            return False
        own, inner = self._types.of(node), self._types.of(node.children[0])
        return bool(own.lanes) and inner.is_pointer

    def _is_array(self, node: Node) -> bool:
        """A parameter keeps the type that it was written with, and is a pointer all the same."""
        is_parameter = node.kind == Syntax.NAME and node.target.kind == Syntax.PARAMETER
        return self._types.of(node).is_array and not is_parameter

    def _address(self, node: Node) -> Cell:
        place = self._place(node, is_read=None)
        return self._graph.cell(Address(place.cell)) if isinstance(place, _Variable) else place

    def _read(self, node: Node) -> Cell:
        if self._is_array(node):
            return self._address(node)
        value = self._held(self._place(node, is_read=True))
        if node.kind != Syntax.NAME and self._types.of(node).is_pointer:
            self.trace.made_pointers.append(value)
        return value

    def _held(self, place: _Variable | Cell) -> Cell:
        return place.cell if isinstance(place, _Variable) else self._graph.load(place)

    def _assign(self, place: _Variable | Cell, value: Cell, assignment: Node) -> Cell:
        """What decided whether this happens has a part in the value."""
        graph, type_ = self._graph, self._types.of(assignment)
        outer = place.conditions if isinstance(place, _Variable) else 0
        value = graph.joined([value, *self._conditions[outer:]], Edge.COPY)
        sums = [Hazard(Operation.SUM, name) for name in type_.floats_held]
        if len(self._loops) > (place.loops if isinstance(place, _Variable) else 0):
            value = graph.joined([value], Edge.COPY, Foldable(None))
        else:
            sums = []
        if isinstance(place, _Variable):
            graph.connect(value, place.cell)
            self.trace.hazards.update(sums)
            return value
        graph.store(place, value)
        self.trace.stores.append(place)
        is_map = len(self._loops) == 1 and operands.moves_with(assignment.children[0], self._counters)
        if sums and not is_map:
            if operands.adds_what_may_alias(assignment, self._unrestricted):
                sums = [each._replace(operation=Operation.SUM_IN_MEMORY) for each in sums]
            self.trace.loop_stores += [LoopStore(place, value, each) for each in sums]
        return value

    def _unary(self, node: Node) -> Cell:
        operand = node.children[0]
        if node.unary_operator == Unary.ADDRESS:
            return self._address(operand)
        if node.unary_operator == Unary.DEREFERENCE:
            return self._read(node)
        if node.is_step:
            place = self._place(operand, is_read=True)
            return self._assign(place, self._operated(Operator.ADD, node, [self._held(place)]), node)
        value = self._value(operand)
        return self._graph.joined([value], Edge.CONDITION) if node.unary_operator == Unary.NOT else value

    def _binary(self, node: Node) -> Cell:
        operator, (left, right) = node.operator, node.children
        if operator == Operator.ASSIGN:
            self._stored = (right, right.bare()) if "__global" in words_of(left.type.spelling) else ()
            value = self._value(right)
            return self._assign(self._place(left, is_read=False), value, node)
        if node.kind == Syntax.UPDATE:
            value, place = self._value(right), self._place(left, is_read=True)
            held = self._held(place)
            if self._types.of(right).float_name and not self._types.of(left).float_name:
                self._converted(right, left, value)
            return self._assign(place, self._operated(operator, node, [held, value]), node)
        if operator in (Operator.BOTH, Operator.EITHER):
            return self._branch(node)
        values = [self._value(left), self._value(right)]
        if Operator.LESS <= operator <= Operator.UNEQUAL:
            return self._graph.joined(values, Edge.CONDITION)
        return values[1] if operator == Operator.COMMA else self._operated(operator, node, values)

    def _operated(self, operator: int, node: Node, values: list[Cell]) -> Cell:
        trace, name = self.trace, self._types.of(node.children[-1]).float_name
        if not name:
            trace.divisors += values[-1:] * (operator in _DIVISIONS)
            is_masked = operator in _MASKING and any(each.constant is not None for each in node.children)
            return self._graph.joined(values, Edge.ARITHMETIC, *[Masked()] * is_masked)
        trace.has_arithmetic = True
        trace.float_operands += values
        if operator in _QUOTIENTS:
            trace.hazards.add(Hazard(Operation.DIVISION, name))
        elif operator in _ADDITIONS and any(map(operands.is_product, node.children)):
            trace.hazards.add(Hazard(Operation.MULTIPLY_ADD, name))
        elif operator in _ADDITIONS:
            trace.additions.append(Addition(self._graph.joined(values, Edge.COPY), self._here(), name))
        is_product = operator in (*_PRODUCTS, *_QUOTIENTS)
        is_literal = frontend.number_value(node.cursor) is not None
        facts: list[Fact] = [*[self._here()] * is_product, *[Origin.LITERAL] * is_literal]
        return self._graph.joined(values, Edge.ARITHMETIC, *facts)

    def _here(self) -> Product:
        self._steps += 1
        return Product(self._steps, frozenset(self._loops), self._block)

    def _converted(self, source: Node, target: Node, value: Cell) -> Cell:
        before, after = self._types.of(source), self._types.of(target)
        if before.lanes != after.lanes:
            return value
        if before.integer_name and after.float_name and source.constant is None:
            self.trace.conversions.append((value, after.float_name))
        if before.integer_name.endswith(("int", "long")) and after.integer_name.endswith(("char", "short")):
            return self._graph.joined([value], Edge.COPY, Masked())
        if not (before.float_name and after.integer_name):
            return value
        if operands.may_overflow(source, after.integer_name):
            operation = Operation.NARROWING_STORE if target in self._stored else Operation.NARROWING
            self.trace.hazards.add(Hazard(operation, before.float_name, after.integer_name))
        return self._graph.joined([value], Edge.COPY, Origin.FLOAT_AS_INTEGER)

    def _call(self, node: Node) -> Cell:
        callee, *arguments = node.children
        name, values = callee.bare().name, [self._value(each) for each in arguments]
        if not (functions := self._find(name)):
            return self._built_in(name, node, values)
        results = []
        for function in functions:
            for parameter, value in zip(function.parameters, values, strict=False):
                self._variables[parameter.identity] = variable = self._declared()
                self._graph.connect(value, variable.cell)
            # A callee's jumps end with it.
            exits, self._exits, jumps = self._exits, [], self._jumps
            results.append(self._run(function))
            self._exits, self._jumps = exits, jumps
        return self._graph.joined(results, Edge.COPY)

    def _built_in(self, name: str, node: Node, values: list[Cell]) -> Cell:
        graph, arguments = self._graph, node.children[1:]
        types = [self._types.of(each) for each in arguments]
        self.trace.calls.add(name)
        if name in _POSITIONS:
            return graph.cell(Input(None))
        if name in (*built_ins.GLOBAL_SIZE_READERS, *built_ins.LOCAL_SIZES):
            return graph.cell(Foldable(None))
        if name.startswith("get_image_"):
            return self._nothing
        if name.startswith("convert_") and ("_sat" not in name or types[0].integer_name):
            values = [self._converted(arguments[0], node, values[0])]
        rounded = next(filter(None, (each.float_name for each in (*types, self._types.of(node)))), "")
        hazard = operands.hazard_of_call(name, rounded) if rounded else None
        if hazard:
            self.trace.hazards.add(hazard)
        if rounded and name in built_ins.SELECTING_FUNCTIONS:
            self.trace.hazards.add(Hazard(Operation.SPECIAL_VALUES, rounded, name))
        is_computed = bool(hazard) or name == "fma"
        self.trace.has_arithmetic |= is_computed
        self.trace.float_operands += [
            value for value, type_ in zip(values, types, strict=True) if is_computed and type_.float_name
        ]
        if any(each.is_pointer or each.is_image for each in types):
            return self._through_pointers(name, types, values)
        # A library function may end in a multiplication, once it is inlined.
        edge = Edge.ARITHMETIC if is_computed else Edge.COPY
        return graph.joined(values, edge, *[self._here()] * bool(hazard and name != "mad"))

    def _through_pointers(self, name: str, types: list[TypeFacts], values: list[Cell]) -> Cell:
        graph = self._graph
        places = {at for at, type_ in enumerate(types) if type_.is_pointer or type_.is_image}
        offsets = built_ins.offsets_among(name, len(values)) - places
        given = [value for at, value in enumerate(values) if at not in places | offsets]
        pointers = {
            at: graph.joined([values[each] for each in (at, *offsets)], Edge.ARITHMETIC) for at in places
        }
        is_read, is_written = not name.startswith(built_ins.STORES), not name.startswith(built_ins.LOADS)
        loaded = [graph.load(pointer) for pointer in pointers.values() if is_read]
        value = graph.joined([*given, *loaded], Edge.COPY)
        for at, pointer in pointers.items():
            self.trace.accesses.append(Access(pointer, types[at].pointee, is_read))
            if is_written:
                self.trace.stores.append(pointer)
                graph.store(pointer, graph.joined([value, *self._conditions], Edge.COPY))
                floats = [name for each in types for name in each.floats_held] if self._loops else []
                self.trace.loop_stores += [
                    LoopStore(pointer, value, Hazard(Operation.SUM, f)) for f in floats
                ]
        return value

    def _branch(self, node: Node) -> Cell:
        first, *rest = node.children
        tested = self._value(first)
        condition = self._graph.joined([tested], Edge.CONDITION, Chosen(tested))
        self.trace.branch_conditions.append(condition)
        outer, jumps, values = len(self._conditions), self._jumps, [condition]
        self._conditions.append(condition)
        with self._leavable(node):
            for each in rest:
                self._block += 1
                values.append(self._value(each))
        self._block += 1
        # After a jump, what follows depends on the condition too.
        if self._jumps == jumps:
            del self._conditions[outer:]
        return self._graph.joined(values, Edge.COPY)

    def _loop(self, node: Node) -> Cell:
        """libclang leaves out the empty parts of a `for`, so all but its declarations count as its test."""
        parts = list(node.children)
        body = parts.pop(0 if node.kind == Syntax.DO else -1)
        if parts and parts[0].kind == Syntax.DECLARATIONS:
            self._value(parts.pop(0))
        outer = len(self._conditions)
        self._counters = self._counters if self._loops else operands.counters_of(parts)
        self._loops.append(self._steps)
        self._block += 1
        with self._leavable(node):
            tests = [self._value(each) for each in parts]
            self.trace.loop_conditions += tests
            self._block += 1
            self._value(body)
        self._block += 1
        self._loops.pop()
        del self._conditions[outer:]
        return self._nothing

    @contextmanager
    def _leavable(self, node: Node) -> Iterator[None]:
        is_leavable = node.kind in (Syntax.FOR, Syntax.WHILE, Syntax.DO, Syntax.SWITCH)
        self._exits += [(node.kind, len(self._conditions))] * is_leavable
        yield
        if is_leavable:
            self._exits.pop()

    def _jump(self, node: Node) -> Cell:
        loops = [each for each in self._exits if each[0] != Syntax.SWITCH]
        if node.kind == Syntax.RETURN:
            result, left = self._results[-1], loops[:1]
            for value in (*map(self._value, node.children), *self._conditions[result.conditions :]):
                self._graph.connect(value, result.cell)
            self._jumps += len(self._results) > 1
        elif node.kind == Syntax.BREAK:
            left = [each for each in self._exits[-1:] if each in loops]
            self._jumps += not left
        else:
            # Only a `for` is sure to take its step all the same.
            left = [each for each in loops[-1:] if each[0] != Syntax.FOR]
            self._jumps += 1
        self.trace.loop_conditions += [each for _, outer in left for each in self._conditions[outer:]]
        return self._nothing
