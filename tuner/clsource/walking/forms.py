"""What a walk needs to know of a node's type, and the lanes that a swizzle picks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.parameter_types import describe_data
from tuner.clsource.parameters import split_type
from tuner.clsource.syntax import Function, Node, Syntax

_ACCESSOR = re.compile(r'"(?:\\.|[^"\\])*"|\b\d[\w.]*|(?:\.|->)([A-Za-z_]\w*)')
"""In what the compiler printed. Strings and numbers are matched only to be passed over."""
_LETTERS = re.compile(r"[xyzw]+|[rgba]+")
_DIGITS = re.compile(r"[sS][0-9a-fA-F]+")


@dataclass(frozen=True)
class Form:
    size: int
    """In bytes."""
    lanes: int = 1
    is_integer: bool = False
    is_array: bool = False
    pointee_size: int = 0
    """0 for anything but a pointer or an array."""
    members: tuple[str, ...] = ()


def form_of(type_: cindex.Type) -> Form:
    size = max(type_.get_size(), 1)
    if (element := type_.get_array_element_type())._kind_id:
        return Form(size, is_array=True, pointee_size=max(element.get_size(), 1))
    if (pointee := type_.get_pointee())._kind_id:
        return Form(size, pointee_size=max(pointee.get_size(), 1))
    data = describe_data(type_)
    dtype, lanes = split_type(data.type_name) or ("", 1)
    return Form(size, lanes, "int" in dtype, members=tuple(member.name for member in data.fields))


def find_swizzles(function: Function) -> dict[Node, list[int]]:
    """libclang does not say which lanes, but prints the accessors in the order in which their nodes end."""
    names = (found[1] for found in _ACCESSOR.finditer(function.text) if found[1])
    swizzles = {}
    for node in _in_order_of_ends(function.tree):
        if node.kind == Syntax.MEMBER and (member := frontend.spelling(node.cursor)):
            next((name for name in names if name == member), None)
        elif node.kind == Syntax.IMPLICIT and len(node.children) == 1:
            whole = node.children[0].type
            if whole._kind_id == cindex.TypeKind.EXTVECTOR.value:
                before, after = whole.element_count, form_of(node.type).lanes
                picks = (_picked(name, before) for name in names)
                # One that keeps the width looks like a conversion, and is taken for one.
                if after != before and (lanes := next((each for each in picks if len(each) == after), None)):
                    swizzles[node] = lanes
    return swizzles


def _in_order_of_ends(root: Node) -> Iterator[Node]:
    found, waiting = [], [root]
    while waiting:
        found.append(waiting.pop())
        waiting += found[-1].children
    return reversed(found)


def _picked(name: str, width: int) -> list[int]:
    if _LETTERS.fullmatch(name):
        return ["xyzwrgba".index(letter) % 4 for letter in name]
    if _DIGITS.fullmatch(name):
        return [int(digit, 16) for digit in name[1:]]
    lanes = list(range(width + width % 2))
    half = len(lanes) // 2
    return {"lo": lanes[:half], "hi": lanes[half:], "even": lanes[::2], "odd": lanes[1::2]}.get(name, [])
