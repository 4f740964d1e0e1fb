"""Finds the loops that a kernel can run, and the places where hints for them may go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.directives import Lexed, code_tokens
from tuner.clsource.rewriting.editing import Edit, is_within
from tuner.clsource.rewriting.parts import ORDER_MARK, UNROLL_MARK
from tuner.clsource.rewriting.pragmas import forces_vectors
from tuner.clsource.syntax import Function, Node, Syntax

_GOTO, _INDIRECT_GOTO = cindex.CursorKind.GOTO_STMT.value, cindex.CursorKind.INDIRECT_GOTO_STMT.value


@dataclass(frozen=True)
class LoopMarks:
    edits: list[Edit]
    is_complete: bool
    """Every loop has an `ORDER_MARK`, and nothing that would overrule it."""
    longest_loop: int
    """In nodes of the syntax tree, among those with an `UNROLL_MARK`."""


def mark_loops(functions: Sequence[Function], lexed: Lexed) -> LoopMarks:
    keywords = {token.start for token in code_tokens(lexed) if token.text in ("for", "while", "do")}
    directives = [(each.start, each.end) for each in lexed.directives]
    nodes = [node for function in functions for node in function.tree.walk()]
    edits, longest_loop = [], 0
    is_complete = not any(map(_may_jump_back, nodes)) and not any(map(forces_vectors, lexed.directives))
    for parent, loop in _loops(nodes):
        start, marks = _start(loop), ORDER_MARK
        if start not in keywords:
            is_complete = False
            continue
        if parent.kind != Syntax.HINTED:
            if sum(map(_is_loop, inside := list(loop.walk()))) == 1:
                marks, longest_loop = marks + UNROLL_MARK, max(longest_loop, len(inside))
        else:
            # Intel's compiler reorders a sum that is unrolled in part, whatever else it is told.
            is_complete = False
            if not is_within(_start(parent), directives):
                # A pragma may not stand between an attribute and its loop.
                start = _start(parent)
        edits.append((start, start, marks.encode()))
    return LoopMarks(edits, is_complete, longest_loop)


def _loops(nodes: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    return ((parent, child) for parent in nodes for child in parent.children if _is_loop(child))


def _is_loop(node: Node) -> bool:
    """`do { ... } while (0)` is none."""
    if node.kind == Syntax.DO:
        condition = node.children[-1].bare()
        return condition.kind != Syntax.INTEGER or condition.constant != 0
    return node.kind in (Syntax.FOR, Syntax.WHILE)


def _may_jump_back(node: Node) -> bool:
    if node.kind == _GOTO:
        return bool(frontend.referenced(node.children[0].cursor).location.offset <= _start(node))
    return bool(node.kind == _INDIRECT_GOTO)


def _start(node: Node) -> int:
    return int(node.cursor.extent.start.offset)
