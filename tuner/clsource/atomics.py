"""Finds atomics whose effect shows the order in which work items ran, which another size changes."""

from collections.abc import Iterator, Sequence

from tuner.clsource import built_ins
from tuner.clsource.parameter_types import describe_data, is_void
from tuner.clsource.parameters import split_type
from tuner.clsource.syntax import Function, Node, Operator, Syntax

_OVERWRITING = ("xchg", "exchange", "store")
_ENDING_IN_A_BODY = (Syntax.FOR, Syntax.WHILE, Syntax.SWITCH, Syntax.CASE, Syntax.DEFAULT, Syntax.LABEL)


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
