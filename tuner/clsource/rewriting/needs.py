"""Which of a program's declarations a kernel needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.syntax import Node, ParsedUnit, Syntax, words_of

_KINDS = cindex.CursorKind
_REFERENCES = frozenset(
    kind.value
    for kind in (
        _KINDS.STRUCT_DECL, _KINDS.UNION_DECL, _KINDS.ENUM_DECL, _KINDS.TYPE_REF, _KINDS.MEMBER_REF,
        _KINDS.DECL_REF_EXPR, _KINDS.MEMBER_REF_EXPR,
    )
)  # fmt: skip


class Declarations:
    """Those of one parse, outside any function."""

    def __init__(self, parsed: ParsedUnit) -> None:
        functions = (Node(cursor) for same_name in parsed.declarations.values() for cursor in same_name)
        self.all = sorted(
            [*functions, *parsed.non_functions], key=lambda node: node.cursor.extent.start.offset
        )
        self._same: dict[int, list[Node]] = defaultdict(list)
        for node in self.all:
            self._same[_entity(node.cursor)].append(node)
        samplers = (node for node in self.all if node.kind == Syntax.VARIABLE and _is_sampler(node))
        self._samplers = {
            each.cursor.data[1]: node for node in samplers for each in nodes_of(node) if each.is_expression
        }
        """By the expressions that initialise them, which clang puts in place of their names."""

    def named(self, names: Collection[str]) -> list[Node]:
        """An enumeration counts by its constants too."""
        return [node for node in self.all if any(name in names for name in _names(node))]

    def needed_by(self, roots: Iterable[Node], together: Iterable[Sequence[Node]] = ()) -> list[Node]:
        """With the roots. Whoever needs one declaration of a sequence in `together` gets them all."""
        companions = {node: group for group in together for node in group}
        found, waiting = set[Node](), list(roots)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += [
                    *companions.get(node, ()),
                    *self._same[_entity(node.cursor)],
                    *self._used_by(node),
                ]
        return [node for node in self.all if node in found]

    def _used_by(self, node: Node) -> Iterator[Node]:
        nodes = list(nodes_of(node))
        yield from filter(None, (self._samplers.get(each.cursor.data[1]) for each in nodes))
        references = (each.target for each in nodes if each.kind in _REFERENCES)
        for target in {each.identity: each.cursor for each in references if each.identity}.values():
            cursor = target
            while cursor is not None and cursor._kind_id != _KINDS.TRANSLATION_UNIT.value:
                yield from self._same.get(_entity(cursor), ())
                cursor = cursor.lexical_parent


def nodes_of(declaration: Node) -> Iterator[Node]:
    """It, and all below it."""
    waiting = [declaration.cursor]
    while waiting:
        yield Node(cursor := waiting.pop())
        waiting += frontend.children(cursor)


def _entity(cursor: cindex.Cursor) -> int:
    """The same for all declarations of one thing."""
    return Node(cursor.canonical).identity


def _is_sampler(variable: Node) -> bool:
    return "sampler_t" in words_of(variable.type.spelling)


def _names(node: Node) -> list[str]:
    is_enumeration = node.kind == _KINDS.ENUM_DECL.value
    return [each.name for each in nodes_of(node)] if is_enumeration else [node.name]


def holds_data_or_code(node: Node) -> bool:
    return node.kind in (Syntax.FUNCTION, Syntax.VARIABLE)
