"""A parsed program: its functions as trees, their types, and the errors met. Nothing here judges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.directives import is_word
from tuner.clsource.includes import SOURCE_NAME
from tuner.clsource.kernel import Field, Kind, Parameter

_PRELUDE_FILE = "/lwstune/prelude.h"
_DECLARATIONS, _EXPRESSIONS, _STATEMENTS = range(1, 40), range(100, 200), range(200, 350)
_REQUIRES_SIZE = "reqd_work_group_size"
_SEMANTIC_ISSUE = "Semantic Issue"
"""Clang's category for errors after which its parser is still in step with the text."""
_NOT_IN_WORDS = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) in "_$")}
_VOID, _BOOL, _POINTER, _RECORD, _ENUM, _ARRAY, _ATOMIC = 2, 3, 101, 105, 106, 112, 177
_VECTORS = (113, 176)
_SCALARS = {
    _VOID: "void", _BOOL: "bool", 4: "uchar", 5: "uchar", 8: "ushort", 9: "uint", 10: "ulong", 13: "char",
    14: "char", 16: "short", 17: "int", 18: "long", 21: "float", 22: "double", 31: "half", 32: "half",
}  # fmt: skip
"""By libclang's numbers, some of which its Python bindings have no name for."""
_ADDRESS_SPACES = ("global", "constant", "local")
ACCESS = ("read_only", "write_only", "read_write")


class Syntax(IntEnum):
    """The kinds of node that we tell apart, with libclang's numbers."""

    OTHER_DECLARATION = 1
    FUNCTION = 8
    VARIABLE = 9
    PARAMETER = 10
    DESIGNATOR = 47
    IMPLICIT = 100
    """A conversion that the compiler added, or an expression that libclang has no name for."""
    NAME = 101
    MEMBER = 102
    CALL = 103
    BLOCK = 105
    INTEGER = 106
    FLOAT = 107
    STRING = 109
    CHARACTER = 110
    BRACKETS = 111
    UNARY = 112
    SUBSCRIPT = 113
    BINARY = 114
    UPDATE = 115
    CONDITIONAL = 116
    CAST = 117
    LITERAL = 118
    LIST = 119
    STATEMENT_EXPRESSION = 121
    BOOLEAN = 130
    SIZE_OF = 136
    HINTED = 200
    """A statement with an attribute, such as a loop under `#pragma unroll`."""
    LABEL = 201
    COMPOUND = 202
    CASE = 203
    DEFAULT = 204
    IF = 205
    SWITCH = 206
    WHILE = 207
    DO = 208
    FOR = 209
    CONTINUE = 212
    BREAK = 213
    RETURN = 214
    ASSEMBLY = 215
    MICROSOFT_ASSEMBLY = 229
    EMPTY = 230
    DECLARATIONS = 231
    ASSEMBLY_LABEL = 407


class Operator(IntEnum):
    MULTIPLY, DIVIDE, REMAINDER, ADD, SUBTRACT, SHIFT_LEFT, SHIFT_RIGHT = range(3, 10)
    LESS, GREATER, AT_MOST, AT_LEAST, EQUAL, UNEQUAL, AND, XOR, OR, BOTH, EITHER, ASSIGN = range(11, 23)
    MULTIPLY_ASSIGN, DIVIDE_ASSIGN, REMAINDER_ASSIGN, ADD_ASSIGN, SUBTRACT_ASSIGN = range(23, 28)
    SHIFT_LEFT_ASSIGN, SHIFT_RIGHT_ASSIGN, AND_ASSIGN, XOR_ASSIGN, OR_ASSIGN, COMMA = range(28, 34)


class Unary(IntEnum):
    INCREMENT_AFTER, DECREMENT_AFTER, INCREMENT, DECREMENT = range(1, 5)
    ADDRESS, DEREFERENCE, PLUS, NEGATE, INVERT, NOT = range(5, 11)


@dataclass(frozen=True)
class Location:
    file: str | None
    """A header, or None for the source itself."""
    line: int
    offset: int | None = field(default=None, compare=False)
    """In the text that was parsed."""

    def __str__(self) -> str:
        return f"line {self.line}" + (f" of {self.file}" if self.file else "")


class Node:
    __slots__ = ("children", "cursor", "kind")

    def __init__(self, cursor: cindex.Cursor) -> None:
        self.cursor = cursor
        self.kind: int = cursor._kind_id
        self.children: Sequence[Node] = ()

    @property
    def name(self) -> str:
        return frontend.spelling(self.cursor)

    @property
    def place(self) -> Location:
        return _place(self.cursor.location)

    @property
    def type(self) -> cindex.Type:
        return self.cursor.type.get_canonical()

    @property
    def operator(self) -> int:
        """Of a binary expression or an update."""
        return int(frontend.library().clang_getCursorBinaryOperatorKind(self.cursor))

    @property
    def unary_operator(self) -> int:
        return int(frontend.library().clang_getCursorUnaryOperatorKind(self.cursor))

    @property
    def is_expression(self) -> bool:
        return self.kind in _EXPRESSIONS

    @property
    def is_statement(self) -> bool:
        return self.kind in _STATEMENTS

    @property
    def is_step(self) -> bool:
        """It is a `++` or a `--`."""
        return Unary.INCREMENT_AFTER <= self.unary_operator <= Unary.DECREMENT

    @property
    def constant(self) -> int | None:
        value = frontend.number_value(self.cursor)
        return value if isinstance(value, int) else None

    @property
    def target(self) -> "Node":
        """The declaration that a name refers to, without its children."""
        return Node(frontend.referenced(self.cursor))

    @property
    def identity(self) -> int:
        """Of a declaration."""
        return int(self.cursor.data[0] or 0)

    @property
    def has_initializer(self) -> bool:
        return bool(frontend.library().clang_Cursor_getVarDeclInitializer(self.cursor).data[1])

    @property
    def is_extern(self) -> bool:
        return bool(self.cursor.storage_class == cindex.StorageClass.EXTERN)

    @property
    def is_automatic(self) -> bool:
        """Of a declaration in a function: each work item has its own."""
        return not self.is_extern and self.cursor.storage_class != cindex.StorageClass.STATIC

    def bare(self) -> "Node":
        """The expression inside any brackets and implicit conversions."""
        node = self
        while node.kind in (Syntax.IMPLICIT, Syntax.BRACKETS) and len(node.children) == 1:
            node = node.children[0]
        return node

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the order of the text."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += reversed(node.children)


@dataclass(frozen=True)
class Diagnostic:
    message: str
    place: Location
    word: str = ""
    """The name that the compiler stopped at."""


@dataclass(eq=False)
class Function:
    """A definition."""

    name: str
    cursor: cindex.Cursor
    unit: "ParsedUnit"
    errors: list[Diagnostic] = field(default_factory=list)
    """Errors in the body that concern no other function. The tree lacks the code around each."""

    @cached_property
    def tree(self) -> Node:
        root = Node(self.cursor)
        waiting = [root]
        while waiting:
            node = waiting.pop()
            node.children = [Node(cursor) for cursor in frontend.children(node.cursor)]
            waiting += node.children
        return root

    @property
    def parameters(self) -> list[Node]:
        return [Node(cursor) for cursor in self.cursor.get_arguments()]

    @cached_property
    def heading(self) -> list[str]:
        """The words of all its declarations, attributes included."""
        same = [each for each in self.unit.declarations[self.name] if each.canonical == self.cursor.canonical]
        return [word for each in same for word in words_of(frontend.printed(each, with_body=False))]

    @property
    def required_size(self) -> tuple[int, ...] | None:
        if _REQUIRES_SIZE not in self.heading:
            return None
        sides = self.heading[self.heading.index(_REQUIRES_SIZE) + 1 :][:3]
        return tuple(map(int, sides)) if len(sides) == 3 and all(map(str.isdecimal, sides)) else None

    @cached_property
    def text(self) -> str:
        """As the compiler understood it."""
        return frontend.printed(self.cursor, with_body=True)

    @property
    def is_kernel(self) -> bool:
        return "kernel" in self.heading or "__kernel" in self.heading

    @property
    def is_static(self) -> bool:
        return bool(self.cursor.linkage == cindex.LinkageKind.INTERNAL)

    @property
    def is_valid(self) -> bool:
        """The compiler made sense of its heading."""
        cursors = (self.cursor, *self.cursor.get_arguments())
        return not any(map(frontend.library().clang_isInvalidDeclaration, cursors))


class ParsedUnit:
    """One source, parsed after `prelude`. Offsets of its cursors count the bytes of `code`."""

    def __init__(self, code: bytes, prelude: str, arguments: Sequence[str], *, notes_skips: bool) -> None:
        """`notes_skips` makes `skipped` work, at some cost in time."""
        self.code = code
        self._unit = frontend.run_clang(
            code,
            ["-Xclang", "-fdeclare-opencl-builtins", "-include", _PRELUDE_FILE, *arguments],
            {_PRELUDE_FILE: frontend.encode(prelude)},
            frontend.RECORD_DIRECTIVES if notes_skips else 0,
        )
        self.functions: dict[str, list[Function]] = {}
        """By name. Overloads share one."""
        self.declarations: dict[str, list[cindex.Cursor]] = {}
        """Every function that the text declares outside a body, with or without one."""
        self.others: list[Node] = []
        """The variables of the program's scope, and declarations that libclang has no name for."""
        self.errors: list[Diagnostic] = []
        """Errors that may concern any function."""
        for cursor in frontend.children(self._unit.cursor):
            if cursor._kind_id == Syntax.FUNCTION and _is_in_source(cursor.location):
                name = frontend.spelling(cursor)
                self.declarations.setdefault(name, []).append(cursor)
                if cursor.is_definition():
                    self.functions.setdefault(name, []).append(Function(name, cursor, self))
            elif cursor._kind_id in (Syntax.VARIABLE, Syntax.OTHER_DECLARATION):
                self.others.append(Node(cursor))
        self._sort_errors()

    @cached_property
    def skipped(self) -> list[tuple[int, int]]:
        """The offsets between which the preprocessor left the code out."""
        return frontend.skipped_ranges(self._unit)

    @property
    def non_functions(self) -> list[Node]:
        """All else that the text declares outside a body."""
        cursors = (each for each in frontend.children(self._unit.cursor) if each._kind_id in _DECLARATIONS)
        return [
            Node(each)
            for each in cursors
            if each._kind_id != Syntax.FUNCTION and _is_in_source(each.location)
        ]

    @property
    def all_errors(self) -> list[Diagnostic]:
        in_bodies = (error for same in self.functions.values() for each in same for error in each.errors)
        return [*self.errors, *in_bodies]

    @property
    def error_count(self) -> int:
        return len(self.all_errors)

    def _sort_errors(self) -> None:
        found = [each for each in self._unit.diagnostics if each.severity >= cindex.Diagnostic.Error]
        bodies = [
            (body.extent.start.offset, body.extent.end.offset, function)
            for same_name in (self.functions.values() if found else ())
            for function in same_name
            for body in frontend.children(function.cursor)
            if body._kind_id == Syntax.COMPOUND
        ]
        for error in found:
            offset = error.location.offset
            is_contained = error.category_name == _SEMANTIC_ISSUE and _is_in_source(error.location)
            # Functions that one macro wrote all have the macro's offset, so the error is held against each.
            owners = [function for start, end, function in bodies if is_contained and start <= offset <= end]
            word = words_of(self.code[offset : offset + 80].decode(errors="replace"))[:1] if owners else []
            diagnostic = Diagnostic(error.spelling, _place(error.location), "".join(word))
            for errors in [function.errors for function in owners] or [self.errors]:
                errors.append(diagnostic)
        for inclusion in self._unit.get_includes():
            if inclusion.include.name != _PRELUDE_FILE:
                # Not `inclusion.location`: the bindings leave that pointing at freed memory.
                place = Location(inclusion.include.name, 1)
                self.errors.append(Diagnostic("a header was not put into the source", place))


def words_of(printed: str) -> list[str]:
    """The words of a text that the compiler printed."""
    return printed.translate(_NOT_IN_WORDS).split()


def _is_in_source(location: cindex.SourceLocation) -> bool:
    return location.file is not None and location.file.name == frontend.MAIN_FILE


def _place(location: cindex.SourceLocation) -> Location:
    file, line = frontend.presumed(location)
    if file == _PRELUDE_FILE:
        return Location("the build options", 1)
    return Location(None if file in (frontend.MAIN_FILE, SOURCE_NAME) else file, line, location.offset)


def wide_integer_bytes(type_: cindex.Type) -> int | None:
    """The size of an `int`, a `long` or their unsigned kin. None for any other type."""
    return {"int": 4, "uint": 4, "long": 8, "ulong": 8}.get(_SCALARS.get(type_._kind_id, ""))


class IndexType(NamedTuple):
    """A type that can hold a position in the grid."""

    form: Literal["integer", "vector", "pointer"]
    size: int
    """In bytes, of the integer, of one lane, or of what the pointer steps over."""
    lanes: int = 1


def index_type(type_: cindex.Type) -> IndexType | None:
    if size := wide_integer_bytes(type_):
        return IndexType("integer", size)
    if type_._kind_id == cindex.TypeKind.POINTER.value:
        return IndexType("pointer", type_.get_pointee().get_size())
    is_vector = type_._kind_id == cindex.TypeKind.EXTVECTOR.value
    size = wide_integer_bytes(type_.element_type.get_canonical()) if is_vector else None
    return IndexType("vector", size, type_.element_count) if size else None


def is_unsigned(type_: cindex.Type) -> bool:
    return _SCALARS.get(type_._kind_id, "").startswith("u")


def is_void(type_: cindex.Type) -> bool:
    return bool(type_._kind_id == _VOID)


def is_local(type_: cindex.Type) -> bool:
    """It lies in local memory, or points there."""
    return "__local" in words_of(type_.spelling)


def describe_parameter(node: Node) -> Parameter:
    type_ = node.type
    # An array parameter keeps the type that it was written with.
    is_array = type_.get_array_element_type()._kind_id != 0
    if type_._kind_id == _POINTER or is_array:
        pointee = type_.get_array_element_type() if is_array else type_.get_pointee()
        words = words_of(type_.spelling)
        space = next((each for each in _ADDRESS_SPACES if f"__{each}" in words), "global")
        is_const = space == "constant" or (type_ if is_array else pointee).is_const_qualified()
        data = _field(node.name, 0, pointee)
        kind: Kind = "local memory" if space == "local" else "buffer"
        return Parameter(node.name, kind, data.type_name, data.size, space, is_const, data.fields)
    if type_._kind_id in (*_SCALARS, *_VECTORS, _RECORD, _ENUM):
        data = _field(node.name, 0, type_)
        return Parameter(
            node.name, "scalar", data.type_name, data.size, "private", type_.is_const_qualified(), data.fields
        )
    words = [word.removeprefix("__") for word in words_of(type_.spelling)]
    name = next((word for word in words if word == "pipe" or word.endswith("_t")), type_.spelling)
    if name.startswith("image"):
        access = next(each for each in ACCESS if each in words)
        return Parameter(node.name, "image", name, address_space="global", is_const=access == "read_only")
    return Parameter(node.name, "sampler" if name == "sampler_t" else "other", name)


def describe_data(type_: cindex.Type) -> Field:
    return _field("", 0, type_)


def _field(name: str, offset: int, type_: cindex.Type) -> Field:
    count = 1
    while type_._kind_id == _ARRAY:
        count, type_ = count * type_.element_count, type_.element_type
    if type_._kind_id == _ATOMIC:
        type_ = _related(frontend.library().clang_Type_getValueType(type_), type_)
    if type_._kind_id == _ENUM:
        type_ = type_.get_declaration().enum_type.get_canonical()
    fields: tuple[Field, ...] = ()
    if type_._kind_id in _VECTORS:
        type_name = f"{_SCALARS.get(type_.element_type._kind_id, '')}{type_.element_count}"
    elif type_._kind_id == _RECORD:
        declaration = type_.get_declaration()
        type_name = "struct" if declaration.is_anonymous() else declaration.type.spelling
        fields = tuple(
            _field(_member_name(member), member.get_field_offsetof() // 8, member.type.get_canonical())
            for member in type_.get_fields()
        )
    else:
        type_name = "pointer" if type_._kind_id == _POINTER else _SCALARS.get(type_._kind_id, type_.spelling)
    return Field(name, offset, type_name, 0 if is_void(type_) else max(type_.get_size(), 0), count, fields)


def _member_name(member: cindex.Cursor) -> str:
    """An unnamed structure or union is spelt as its place in the source."""
    name = frontend.spelling(member)
    return name if is_word(name) else ""


def _related(type_: cindex.Type, origin: cindex.Type) -> cindex.Type:
    type_._tu = origin._tu
    return type_.get_canonical()
