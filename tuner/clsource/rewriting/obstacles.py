"""What a kernel does that forbids a rewrite, or `restrict` on some of its buffers."""

from collections.abc import Collection, Iterator, Sequence

from clang import cindex

from tuner.clsource import built_ins, frontend
from tuner.clsource.kernel import Parameter
from tuner.clsource.program import UnitReader
from tuner.clsource.rewriting.needs import nodes_of
from tuner.clsource.rewriting.parts import PREFIX
from tuner.clsource.rewriting.reached import Reached
from tuner.clsource.syntax import Function, Node, Syntax, words_of


def why_unrewritable(reader: UnitReader, original: Reached) -> str | None:
    reached = original.functions
    if reader.obstacle:
        return reader.obstacle
    if reader.open_choices:
        return "only the device's compiler can settle one of its #if lines"
    if any(word.startswith(PREFIX) for word in reader.branches.words):
        return f"it has names that start with {PREFIX}, as a rewritten kernel does"
    if own := sorted(filter(built_ins.is_reserved, reader.outline.macros)):
        return f"it has a macro named {own[0]}"
    if errors := [*reader.parsed.errors, *(error for function in reached for error in function.errors)]:
        return f"it does not parse ({errors[0].message})"
    if any("printf" in words_of(function.text) for function in reached):
        return "it prints"
    if not all(node.name for node in reached[0].parameters):
        return "one of its parameters has no name"
    declared = reader.parsed.declarations[reached[0].name]
    prototypes = (frontend.printed(each, with_body=False) for each in declared if not each.is_definition())
    if any("__attribute__" in text for text in prototypes):
        return "its prototype has an attribute"
    for node in _lasting(original):
        if "__global" in words_of(node.type.spelling) and not _is_table(node.type):
            what = f"the variable {node.name}" if node.kind == Syntax.VARIABLE else "a compound literal"
            return f"a second program would have its own copy of {what}"
    return None


def _lasting(original: Reached) -> Iterator[Node]:
    """The data that outlasts a launch, and that the kernel can come to by a name or through a pointer."""
    for declaration in original.needed:
        if declaration.kind == Syntax.VARIABLE:
            yield declaration
            yield from (node for node in nodes_of(declaration) if node.kind == Syntax.LITERAL)
    yield from (
        node for node in _nodes(original.functions) if node.kind == Syntax.VARIABLE and not node.is_automatic
    )


def restrictable(
    parameters: Sequence[Parameter], reached: Sequence[Function], called: Collection[str]
) -> frozenset[int]:
    """`restrict` lets a compiler carry a value past a barrier, so it stays off what work items may share."""
    places = {place for place, parameter in enumerate(parameters) if parameter.kind == "buffer"}
    nodes = list(_nodes(reached))
    types = {node.cursor.type.data[0]: node for node in nodes}
    is_volatile = any("volatile" in words_of(node.type.spelling) for node in types.values())
    if not is_volatile and not any(map(_synchronises, called)):
        return frozenset(places)
    if any(map(_drops_const, nodes)):
        return frozenset()
    return frozenset(place for place in places if parameters[place].is_const)


def _is_table(type_: cindex.Type) -> bool:
    """Constant numbers, of which any copy is as good. A record or a pointer could lead to a variable."""
    element = type_.get_canonical()
    is_const = bool(element.is_const_qualified())
    while element._kind_id == cindex.TypeKind.CONSTANTARRAY.value:
        element = element.element_type
    return is_const and element._kind_id not in (cindex.TypeKind.POINTER.value, cindex.TypeKind.RECORD.value)


def _nodes(reached: Sequence[Function]) -> Iterator[Node]:
    return (node for function in reached for node in function.tree.walk())


def _synchronises(name: str) -> bool:
    shares = built_ins.observes_group(name) and name not in built_ins.GROUP_QUERIES
    return shares or name.startswith(("atomic_", "atom_"))


def _drops_const(node: Node) -> bool:
    if node.kind not in (Syntax.CAST, Syntax.IMPLICIT) or not node.children:
        return False
    return _points_to_const(node.children[-1].type) and not _points_to_const(node.type)


def _points_to_const(type_: cindex.Type) -> bool:
    return type_._kind_id == cindex.TypeKind.POINTER.value and bool(type_.get_pointee().is_const_qualified())
