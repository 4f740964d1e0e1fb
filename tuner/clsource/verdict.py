"""Judges whether anything that a kernel can reach observes its work group, or the order of work items."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from tuner.clsource import built_ins, frontend
from tuner.clsource.built_ins import WIDER_THAN_A_GROUP
from tuner.clsource.idiom import Escape, IdiomTracer, TooDeep
from tuner.clsource.kernel import Kernel, Verdict, split_type
from tuner.clsource.syntax import (
    Diagnostic,
    Function,
    Location,
    Node,
    Operator,
    ParsedUnit,
    Syntax,
    Unary,
    describe_data,
    describe_parameter,
    is_local,
    is_void,
    words_of,
)

_TYPED = (Syntax.VARIABLE, Syntax.PARAMETER, Syntax.CAST, Syntax.MEMBER)
_UNREADABLE: dict[int, str] = {
    Syntax.ASSEMBLY: "assembly",
    Syntax.MICROSOFT_ASSEMBLY: "assembly",
    Syntax.ASSEMBLY_LABEL: "an assembly label",
    Syntax.BLOCK: "a block",
    Syntax.FUNCTION: "a function declared inside another",
}
_HALF_A_LINE = 70
_OVERWRITING = ("xchg", "exchange", "store")
_ENDING_IN_A_BODY = (Syntax.FOR, Syntax.WHILE, Syntax.SWITCH, Syntax.CASE, Syntax.DEFAULT, Syntax.LABEL)


@dataclass(frozen=True)
class Evidence:
    text: str
    place: Location | None

    @classmethod
    def of(cls, error: Diagnostic) -> "Evidence":
        return cls(f"it does not parse ({error.message})", error.place)


@dataclass
class _FunctionSummary:
    """What one function does by itself."""

    group_uses: list[Evidence] = field(default_factory=list)
    """Other than of the idiom's parts."""
    order_uses: list[Evidence] = field(default_factory=list)
    unknowns: list[Evidence] = field(default_factory=list)
    callees: list[Function] = field(default_factory=list)
    built_ins: set[str] = field(default_factory=set)
    axes: int = 1
    shares: bool = False
    """Some use of the group is more than a question about it."""


class GroupAnalysis:
    """For one program, whose units may call each other."""

    def __init__(self, units: Sequence[ParsedUnit]) -> None:
        self._units = units
        self._summary = cache(self._summarise)
        self.reachable = cache(self._reached_from)

    def kernels(self, only: str | None = None) -> dict[str, Kernel]:
        return {
            name: self._analyse(function)
            for unit in self._units
            for name, same_name in unit.functions.items()
            for function in same_name
            if only in (None, name) and function.is_kernel
        }

    def built_ins_of(self, functions: Sequence[Function]) -> set[str]:
        """Those that they call themselves."""
        return {name for function in functions for name in self._summary(function).built_ins}

    def _analyse(self, kernel: Function) -> Kernel:
        summaries = [self._summary(function) for function in self.reachable(kernel)]
        errors = [Evidence.of(error) for function in self.reachable(kernel) for error in function.errors]
        unknowns = [*errors, *(unknown for summary in summaries for unknown in summary.unknowns)]
        uses = [use for summary in summaries for use in summary.group_uses]
        tracer = IdiomTracer(self._definitions, self._has_parts)
        # An error may have cut the other half of the idiom out of the tree.
        if not uses and not errors and not self._program_unknowns:
            try:
                tracer.trace(kernel)
            except Escape as escape:
                uses.append(Evidence(f"it uses {escape.function}", escape.place))
            except TooDeep:
                unknowns.append(
                    Evidence("it is recursive, or nested too deeply to follow", kernel.tree.place)
                )
        if "reqd_work_group_size" in kernel.heading:
            uses.append(Evidence("it has a reqd_work_group_size", kernel.tree.place))
        order_uses = [use for summary in summaries for use in summary.order_uses]
        uses += order_uses
        verdict: Verdict
        if self._program_unknowns or (unknowns and not uses):
            verdict, finding = "unknown", [*self._program_unknowns, *unknowns][0]
        elif uses:
            verdict, finding = "dependent", uses[0]
        else:
            how = (
                "uses its group only in group_id * local_size + local_id"
                if tracer.is_used
                else "never looks at its group"
            )
            verdict, finding = "independent", Evidence(f"it {how}", None)
        reads_size = any(summary.built_ins & built_ins.GLOBAL_SIZE_READERS for summary in summaries)
        is_understood = verdict == "dependent" and not unknowns and not order_uses
        return Kernel(
            name=kernel.name,
            parameters=tuple(map(describe_parameter, kernel.parameters)) if kernel.is_valid else None,
            verdict=verdict,
            reason=f"{finding.text} at {finding.place}" if finding.place else finding.text,
            line=finding.place.line if finding.place else None,
            # A place does not say in which of several units it lies.
            excerpt=_line_at(finding.place, kernel.unit.code) if len(self._units) == 1 else "",
            reads_global_size=reads_size or bool(unknowns or self._program_unknowns),
            needs_whole_groups=tracer.is_used or (verdict != "independent" and self._has_parts(kernel)),
            axes=max(summary.axes for summary in summaries),
            required_size=kernel.required_size,
            depends_on_order=bool(order_uses),
            is_regroupable=is_understood and not any(summary.shares for summary in summaries),
        )

    @cached_property
    def _program_unknowns(self) -> list[Evidence]:
        return [unknown for unit in self._units for unknown in _unit_unknowns(unit)]

    def _definitions(self, caller: Function, name: str) -> list[Function]:
        """Every overload counts, since another compiler may choose another."""
        return [
            function
            for unit in self._units
            for function in unit.functions.get(name, ())
            if unit is caller.unit or not function.is_static
        ]

    def _reached_from(self, start: Function) -> list[Function]:
        found = [start]
        for function in found:
            found += [
                callee for callee in dict.fromkeys(self._summary(function).callees) if callee not in found
            ]
        return found

    def _has_parts(self, function: Function) -> bool:
        return bool(self.built_ins_of(self.reachable(function)) & built_ins.IDIOM_PARTS)

    def _summarise(self, function: Function) -> _FunctionSummary:
        summary = _FunctionSummary()
        names: set[str] = set()
        local_types: dict[int, bool] = {}
        words = Counter(words_of(function.text))
        has_volatile = "volatile" in words
        for node in function.tree.walk():
            if node.kind in _TYPED:
                type_ = node.type
                if type_.data[0] not in local_types:
                    local_types[type_.data[0]] = is_local(type_)
                    has_volatile |= "volatile" in words_of(type_.spelling)
                if local_types[type_.data[0]]:
                    summary.group_uses.append(
                        Evidence(f"it uses local memory {node.name}".strip(), node.place)
                    )
                    # By the printed text, which also has the uses that the tree hides.
                    is_unused = node.kind in (Syntax.VARIABLE, Syntax.PARAMETER) and words[node.name] <= 1
                    summary.shares |= not is_unused
            if node.kind == Syntax.CALL:
                self._note_call(node, summary)
            elif node.kind == Syntax.NAME:
                target = node.target
                if target.kind == Syntax.FUNCTION and (name := node.name) not in names:
                    names.add(name)
                    self._note_function(function, name, node.place, summary)
                elif target.kind == Syntax.VARIABLE and target.is_extern and not self._is_defined(node.name):
                    summary.unknowns.append(
                        Evidence(f"it uses {node.name}, which is defined elsewhere,", node.place)
                    )
            elif node.kind in _UNREADABLE and node is not function.tree:
                summary.unknowns.append(Evidence(f"it has {_UNREADABLE[node.kind]}", node.place))
        for error in function.errors:
            if built_ins.observes_group(error.word) and error.word not in built_ins.IDIOM_PARTS:
                summary.group_uses.append(Evidence(f"it calls {error.word}", error.place))
        if any(map(built_ins.is_atomic, summary.built_ins)):
            summary.order_uses += [Evidence(text, node.place) for text, node in ordered_atomics(function)]
        summary.shares |= has_volatile and _touches_volatile(function)
        summary.unknowns += self._hidden_from_the_tree(function, names)
        return summary

    def _note_call(self, call: Node, summary: _FunctionSummary) -> None:
        callee = call.children[0].bare() if call.children else call
        if callee.kind != Syntax.NAME or callee.target.kind != Syntax.FUNCTION:
            summary.unknowns.append(Evidence("it calls through a pointer or a block", call.place))
            return
        name, arguments = callee.name, call.children[1:]
        if name in ("get_global_id", built_ins.GROUP_ID) and arguments and arguments[0].constant in (1, 2):
            summary.axes = max(summary.axes, 1 + (arguments[0].constant or 0))
        if name.startswith("atomic_"):
            scopes = [each for each in arguments if "memory_scope" in words_of(each.type.spelling)]
            if any(scope.constant not in WIDER_THAN_A_GROUP for scope in scopes):
                summary.group_uses.append(Evidence(f"it calls {name} with the scope of a group", call.place))
                summary.shares = True

    def _note_function(self, caller: Function, name: str, place: Location, summary: _FunctionSummary) -> None:
        definitions = self._definitions(caller, name)
        summary.callees += definitions
        is_declared = name in caller.unit.declarations
        if definitions or is_declared:
            if built_ins.is_reserved(name):
                summary.unknowns.append(
                    Evidence(f"it calls its own {name}, which a driver may replace,", place)
                )
            elif not self._all_have_bodies(caller.unit, name, definitions):
                summary.unknowns.append(Evidence(f"it calls {name}, which has no body here,", place))
        if is_declared:
            return
        summary.built_ins.add(name)
        summary.shares |= name.endswith("_fence")
        if built_ins.observes_group(name):
            summary.shares |= name not in built_ins.GROUP_QUERIES
            if name not in built_ins.IDIOM_PARTS:
                summary.group_uses.append(Evidence(f"it calls {name}", place))
        elif not built_ins.is_group_independent(name):
            summary.unknowns.append(Evidence(f"it calls {name}, whose effect is not known,", place))

    def _all_have_bodies(self, unit: ParsedUnit, name: str, definitions: Sequence[Function]) -> bool:
        defined = {function.cursor.mangled_name for function in definitions}
        return all(declaration.mangled_name in defined for declaration in unit.declarations.get(name, ()))

    def _is_defined(self, variable: str) -> bool:
        others = (node for unit in self._units for node in unit.others)
        return any(node.name == variable and (node.has_initializer or not node.is_extern) for node in others)

    def _hidden_from_the_tree(self, function: Function, seen: set[str]) -> list[Evidence]:
        """libclang hides the children of some nodes, but prints them. Both must name the same calls."""
        printed = set(words_of(function.text)) - seen - set(function.heading)
        hidden = {
            word
            for word in printed
            if built_ins.is_reserved(word)
            or word in function.unit.declarations
            or word.startswith(built_ins.ATOMIC_KEYWORDS)
        }
        if hidden:
            # A variable, a member or a string may bear such a name too.
            hidden -= {word for node in function.tree.walk() for word in words_of(node.name)}
        return [
            Evidence(f"it uses {word} in a way that cannot be followed", function.tree.place)
            for word in sorted(hidden)
        ]


def _line_at(place: Location | None, code: bytes) -> str:
    """Generated source may be all one line, of which only the part around the place is wanted."""
    if place is None or place.offset is None:
        return ""
    before = code[max(0, place.offset - _HALF_A_LINE) : place.offset].rpartition(b"\n")[2]
    after = code[place.offset : place.offset + _HALF_A_LINE].partition(b"\n")[0]
    return " ".join((before + after).decode(errors="replace").split())


def _touches_volatile(function: Function) -> bool:
    """Work items that run in step can pass values so. An atomic takes only the address of such memory."""
    nodes = [node for node in function.tree.walk() if node.is_expression]
    addresses = (node for node in nodes if node.kind == Syntax.UNARY and node.unary_operator == Unary.ADDRESS)
    only_named = {id(node.children[0]) for node in addresses}
    return any(node.type.is_volatile_qualified() and id(node) not in only_named for node in nodes)


def _unit_unknowns(unit: ParsedUnit) -> Iterator[Evidence]:
    yield from map(Evidence.of, unit.errors)
    for name, declarations in unit.declarations.items():
        for node in map(Node, declarations):
            if name.startswith(built_ins.LINKER_NAMES):
                yield Evidence(f"the program declares {name}, a name of the driver's,", node.place)
            if any(child._kind_id == Syntax.ASSEMBLY_LABEL for child in frontend.children(node.cursor)):
                yield Evidence("the program has an assembly label", node.place)
    for node in unit.others:
        is_labelled = any(child._kind_id == Syntax.ASSEMBLY_LABEL for child in frontend.children(node.cursor))
        is_assembly = node.kind == Syntax.OTHER_DECLARATION and "__asm" in frontend.printed(
            node.cursor, with_body=True
        )
        if is_labelled or is_assembly:
            yield Evidence("the program has assembly", node.place)


def ordered_atomics(function: Function) -> Iterator[tuple[str, Node]]:
    """A clause for each, and its call. Integer sums, minima and the like come out the same in any order."""
    discarded: set[int] = set()
    for node in function.tree.walk():
        discarded.update(map(id, _discarded_by(node, is_discarded=id(node) in discarded)))
        if node.kind != Syntax.CALL or not built_ins.is_atomic(name := node.name):
            continue
        if id(node) not in discarded and not is_void(node.type):
            yield f"it uses the value that {name} returns", node
        elif any(word in name for word in _OVERWRITING) and any(
            each.constant is None for each in node.children[2:]
        ):
            yield f"the order of its work items decides what {name} leaves", node
        elif "float" in (split_type(describe_data(node.type).type_name) or ("",))[0]:
            yield f"the order of its work items decides how {name} rounds", node


def _discarded_by(node: Node, *, is_discarded: bool) -> Sequence[Node]:
    """Its children whose values nothing takes."""
    if node.kind == Syntax.COMPOUND:
        # The last statement of `({ ... })` is its value.
        return node.children if is_discarded else node.children[:-1]
    if node.kind == Syntax.IF:
        return node.children[1:]
    if node.kind == Syntax.BINARY and node.operator == Operator.COMMA:
        return node.children if is_discarded else node.children[:1]
    if node.kind == Syntax.DO:
        return node.children[:1]
    if node.kind == Syntax.FUNCTION:
        return node.children
    if node.kind in (*_ENDING_IN_A_BODY, Syntax.HINTED):
        return node.children[-1:]
    is_wrapper = node.kind in (Syntax.BRACKETS, Syntax.CAST, Syntax.STATEMENT_EXPRESSION)
    return node.children if is_wrapper and is_discarded else ()
