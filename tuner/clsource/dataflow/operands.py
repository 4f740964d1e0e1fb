"""What can be told of one expression by itself: its type, and the form of its operands."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from clang import cindex

from tuner.clsource import built_ins, frontend
from tuner.clsource.kernel import DTYPES, TYPE_NAMES, Field, split_type
from tuner.clsource.syntax import Function, Node, Operator, Syntax, Unary, describe_data, words_of
from tuner.model.hazards import Hazard, Operation

_POINTER = cindex.TypeKind.POINTER.value
_ARITHMETIC = (Operator.ADD, Operator.SUBTRACT, Operator.MULTIPLY, Operator.DIVIDE)


@dataclass(frozen=True)
class TypeFacts:
    type: cindex.Type

    @cached_property
    def is_array(self) -> bool:
        return bool(self.type.get_array_element_type()._kind_id)

    @cached_property
    def is_pointer(self) -> bool:
        return self.is_array or self.type._kind_id == _POINTER

    @cached_property
    def is_image(self) -> bool:
        return not self.is_pointer and any(word.startswith("image") for word in self._own_words)

    @cached_property
    def is_global_and_mutable(self) -> bool:
        """Of the object itself, whatever it may point to."""
        words = words_of(self.type.spelling.rpartition("*")[2])
        return "__global" in words and "const" not in words

    @cached_property
    def pointee(self) -> Field | None:
        if not self.is_pointer:
            return None
        return describe_data(self.type.get_array_element_type() if self.is_array else self.type.get_pointee())

    @property
    def lanes(self) -> int:
        return self._number[1]

    @property
    def float_name(self) -> str:
        """`float` for a `float4` too. Empty for any other kind of type."""
        return TYPE_NAMES[self._number[0]] if "float" in self._number[0] else ""

    @property
    def integer_name(self) -> str:
        return TYPE_NAMES[self._number[0]] if "int" in self._number[0] else ""

    @cached_property
    def floats_held(self) -> set[str]:
        """Its `float_name`, or those of a structure's members."""
        numbers = () if self.is_pointer else (split_type(each.type_name) for each in self._data.leaves())
        return {TYPE_NAMES[number[0]] for number in numbers if number and "float" in number[0]}

    @cached_property
    def _data(self) -> Field:
        return describe_data(self.type)

    @cached_property
    def _number(self) -> tuple[str, int]:
        return (not self.is_pointer and split_type(self._data.type_name)) or ("", 0)

    @property
    def _own_words(self) -> list[str]:
        return [] if self._data.fields else words_of(self.type.spelling)


class Types:
    """Asking libclang is slow, and a kernel has few types."""

    def __init__(self) -> None:
        self._known: dict[int, TypeFacts] = {}

    def of(self, node: Node) -> TypeFacts:
        type_ = node.type
        return self._known.get(type_.data[0]) or self._known.setdefault(type_.data[0], TypeFacts(type_))


def is_product(node: Node) -> bool:
    """A multiplication whose result an addition takes as it is, so that the language may contract the two."""
    inner = node.bare()
    is_unconverted = inner.type.data[0] == node.type.data[0]
    return inner.kind == Syntax.BINARY and inner.operator == Operator.MULTIPLY and is_unconverted


def may_overflow(node: Node, integer_name: str) -> bool:
    """Whether that is a narrow type, and the float is not sure to lie within its range."""
    if not integer_name.endswith(("char", "short")):
        return False
    node = node.bare()
    is_clamped = node.kind == Syntax.CALL and node.name == "clamp"
    bounds = [frontend.number_value(each.cursor) for each in (node.children[2:] if is_clamped else [node])]
    limits = np.iinfo(DTYPES[integer_name])
    return any(bound is None or not limits.min <= bound <= limits.max for bound in bounds)


def hazard_of_call(name: str, float_name: str) -> Hazard | None:
    if name.startswith(built_ins.APPROXIMATE_FAMILIES):
        return Hazard(Operation.APPROXIMATION, "float")
    if name == "read_imagef":
        return Hazard(Operation.INTERPOLATION, "float")
    return Hazard(Operation.FUNCTION, float_name, name) if name in built_ins.ROUNDING_FUNCTIONS else None


def unrestricted_buffers(kernel: Function) -> set[int]:
    """The identities of the parameters that a compiler must take to alias each other."""
    words = {each.identity: words_of(each.type.spelling) for each in kernel.parameters}
    moved = {
        node.children[0].bare().target.identity
        for node in kernel.tree.walk()
        if node.kind == Syntax.BINARY and node.operator == Operator.ASSIGN
        if node.children[0].bare().kind == Syntax.NAME
    }
    return {
        each for each in words.keys() - moved if "__global" in words[each] and "restrict" not in words[each]
    }


def adds_what_may_alias(assignment: Node, buffers: Container[int]) -> bool:
    """Then the sum must be stored in every round, before the next is loaded, which fixes the order."""
    target, *rest = assignment.children
    if (own := _buffer_of(target, buffers)) is None:
        return False
    loads = (_buffer_of(each, buffers) for value in rest for each in _terms(value))
    return any(other and other[0] != own[0] and other[1] == own[1] for other in loads)


def counters_of(heading: Iterable[Node]) -> set[int]:
    """The identities of the variables that these parts of a `for` advance."""
    steps = (
        node.children[0].bare()
        for part in heading
        for node in part.walk()
        if (node.kind == Syntax.UNARY and node.is_step)
        or (node.kind == Syntax.UPDATE and node.operator == Operator.ADD_ASSIGN)
    )
    return {each.target.identity for each in steps if each.kind == Syntax.NAME}


def moves_with(target: Node, counters: Container[int]) -> bool:
    """Whether it is another element in each round, as `y[start + i]` is."""
    target = target.bare()
    terms = _terms(target.children[1], (Operator.ADD,)) if target.kind == Syntax.SUBSCRIPT else ()
    return any(each.kind == Syntax.NAME and each.target.identity in counters for each in terms)


def _terms(node: Node, operators: Container[int] = _ARITHMETIC) -> Iterator[Node]:
    node = node.bare()
    if node.kind == Syntax.BINARY and node.operator in operators:
        for child in node.children:
            yield from _terms(child, operators)
    else:
        yield node


def _buffer_of(node: Node, buffers: Container[int]) -> tuple[int, str] | None:
    """For an element of one of those buffers, the buffer and the element's type."""
    node = node.bare()
    is_star = node.kind == Syntax.UNARY and node.unary_operator == Unary.DEREFERENCE
    base = node.children[0].bare() if node.kind == Syntax.SUBSCRIPT or is_star else node
    if base is node or base.kind != Syntax.NAME or base.target.identity not in buffers:
        return None
    return base.target.identity, describe_data(node.type).type_name
