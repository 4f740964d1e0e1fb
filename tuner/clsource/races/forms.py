"""What libclang's tree leaves out of a function, taken from the text that the compiler prints for it."""

import re
from collections.abc import Callable

from tuner.clsource.access_patterns.values import accessors_in, in_order_of_ends, picked_lanes
from tuner.clsource.kernel import VECTOR_WIDTHS
from tuner.clsource.syntax import Function, Node, Syntax

_FOR = re.compile(r"\bfor \(([^;]*);([^;]*);")

Heads = tuple[Node | None, Node | None, Node | None]


def loop_heads(function: Function) -> dict[Node, Heads]:
    """The start, the condition and the step of each `for`. The tree does not say which ones are empty."""
    loops = [node for node in function.tree.walk() if node.kind == Syntax.FOR]
    texts, heads = _FOR.findall(function.text), {}
    for loop, parts in zip(loops, texts, strict=True) if len(loops) == len(texts) else ():
        given = iter(loop.children[:-1])
        start, condition = (next(given, None) if text.strip() else None for text in parts)
        heads[loop] = start, condition, next(given, None)
    return heads


def selections(function: Function, number: Callable[[Node], tuple[str, int]]) -> dict[Node, int | None]:
    """The nodes that may pick lanes of a vector, which look like conversions, with the lane if it is sure.

    `number` gives the element's type and the lanes of an expression.
    """
    names = list(accessors_in(function))
    reordered = {
        width for width in VECTOR_WIDTHS for name in names if len(picked_lanes(name, width)) == width
    }
    found: dict[Node, int | None] = {}
    singles = []
    for node in in_order_of_ends(function.tree):
        if node.kind == Syntax.MEMBER and len(picked_lanes(node.name, 2)) == 1:
            singles.append(node)
        elif node.kind == Syntax.IMPLICIT and len(node.children) == 1:
            (dtype, lanes), (whole_dtype, width) = number(node), number(node.children[0])
            if width > 1 and (lanes != width or width in reordered):
                found[node] = None
                singles += [node] * (lanes == 1 and dtype == whole_dtype)
    # Each such node has a name, so with as many names as nodes they pair up.
    names = [name for name in names if len(picked_lanes(name, 2)) == 1]
    for node, name in zip(singles, names, strict=True) if len(singles) == len(names) else ():
        if node in found:
            found[node] = picked_lanes(name, 2)[0]
    return found
