"""A parsed program: its functions as trees, and the errors met on the way. Nothing here judges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.includes import SOURCE_NAME

_PRELUDE_FILE = "/lwstune/prelude.h"
_DECLARATIONS, _EXPRESSIONS, _STATEMENTS = range(1, 40), range(100, 200), range(200, 350)
_REQUIRES_SIZE = "reqd_work_group_size"
_SEMANTIC_ISSUE = "Semantic Issue"
"""Clang's category for errors after which its parser is still in step with the text."""
_NOT_IN_WORDS = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) in "_$")}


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
class Place:
    file: str | None
    """A header, or None for the source itself."""
    line: int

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
    def place(self) -> Place:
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
    place: Place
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
    def error_count(self) -> int:
        return len(self.errors) + sum(len(each.errors) for same in self.functions.values() for each in same)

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
                place = Place(inclusion.include.name, 1)
                self.errors.append(Diagnostic("a header was not put into the source", place))


def words_of(printed: str) -> list[str]:
    """The words of a text that the compiler printed."""
    return printed.translate(_NOT_IN_WORDS).split()


def _is_in_source(location: cindex.SourceLocation) -> bool:
    return location.file is not None and location.file.name == frontend.MAIN_FILE


def _place(location: cindex.SourceLocation) -> Place:
    file, line = frontend.presumed(location)
    if file == _PRELUDE_FILE:
        return Place("the build options", 1)
    return Place(None if file in (frontend.MAIN_FILE, SOURCE_NAME) else file, line)
