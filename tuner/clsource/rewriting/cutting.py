"""Cuts a kernel's program into `Parts`, and parses them again to see that nothing was lost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.clsource import frontend
from tuner.clsource.directives import Token, tokens_in
from tuner.clsource.parameter_types import ACCESS, describe_parameter
from tuner.clsource.predefined import DriverMacros, LookUp
from tuner.clsource.program import UnitReader
from tuner.clsource.reader_process import read_apart
from tuner.clsource.rewriting.obstacles import restrictable, why_unrewritable
from tuner.clsource.rewriting.parts import ITEM, LOOP_MARK, PREFIX, Parts, SplitSource, Unrewritable
from tuner.clsource.rewriting.pruning import pruned
from tuner.clsource.rewriting.recipe import Layout, Recipe
from tuner.clsource.rewriting.writer import POSITION_READERS, REPLACED, Givens, Writer
from tuner.clsource.syntax import Function, Node, ParsedUnit, Syntax
from tuner.clsource.verdict import Judge
from tuner.model.launch import Launch, Unit
from tuner.support.errors import TunerError

_LOOPS = (Syntax.FOR, Syntax.WHILE, Syntax.DO)
_DRIVERS_OWN_VALUES = ("CLK_", "FP_")
"""Printing would put our values for these constants in place of the driver's."""
_Edit = tuple[int, int, str]
"""The text that replaces what lies between two offsets."""


def cut_launch(launch: Launch, driver: DriverMacros) -> Parts | Unrewritable:
    """For a launch with no variants, whose kernel the reader understands."""
    if not isinstance(launch.code, str):
        return Unrewritable("its program is linked from parts" if launch.units else "it has no source")
    try:
        return _cut_apart(Unit(launch.code, launch.options), driver, launch.kernel)
    except TunerError as error:
        return Unrewritable(str(error))


@lru_cache(maxsize=16)
def _cut_apart(unit: Unit, driver: DriverMacros, name: str) -> Parts | Unrewritable:
    return read_apart(cut, [unit], driver.look_up, name)


def cut(units: Sequence[Unit], look_up: LookUp | None, name: str | None) -> Parts | Unrewritable:
    reader = UnitReader(units[0], look_up)
    original = _Reached(reader.parsed, name or "")
    if not original.functions:
        return Unrewritable("the source shows no kernel of that name")
    if reason := why_unrewritable(reader, original.functions):
        return Unrewritable(reason)
    is_independent = original.judge.kernels(name)[name or ""].verdict == "independent"
    parts = _checked_parts(reader, original, is_independent, expands=False)
    is_wanting = parts is None or (is_independent and parts.for_any_item is None)
    if is_wanting and not any(word.startswith(_DRIVERS_OWN_VALUES) for word in reader.branches.words):
        parts = _checked_parts(reader, original, is_independent, expands=True) or parts
    return parts or Unrewritable("its macros or its line numbers are too entangled with its code")


class _Reached:
    """A kernel, first among the functions that it can call. There are none if the parse lacks it."""

    def __init__(self, parsed: ParsedUnit, name: str) -> None:
        self.parsed, self.judge = parsed, Judge([parsed])
        kernel = next((each for each in parsed.functions.get(name, ()) if each.is_kernel), None)
        self.functions = self.judge.reachable(kernel) if kernel else []
        self.built_ins = self.judge.built_ins_of(self.functions)

    @property
    def is_sound(self) -> bool:
        return bool(self.functions) and not self.parsed.error_count

    @property
    def meaning(self) -> list[str]:
        return sorted(function.text for function in self.functions)


def _checked_parts(
    reader: UnitReader, original: _Reached, is_independent: bool, *, expands: bool
) -> Parts | None:
    name = original.functions[0].name

    def parsed_again(parts: Parts, recipe: Recipe) -> _Reached:
        source = "".join(Writer(parts, Givens((1,))).source(recipe, None))
        return _Reached(reader.parse(source.encode()), name)

    small = _Reached(reader.parse(pruned(reader, original.functions, expands=expands)), name)
    if not small.is_sound or (parts := _parts_of(small)) is None:
        return None
    if not (again := parsed_again(parts, Recipe())).is_sound or again.meaning != original.meaning:
        return None
    if is_independent and (again := parsed_again(parts, Recipe(Layout()))).is_sound:
        # A call such as `(get_global_id)(0)` gets past our macros.
        theirs = [each for each in again.functions if not each.name.startswith(f"{PREFIX}launched")]
        if REPLACED.isdisjoint(again.judge.built_ins_of(theirs)):
            return parts
    return replace(parts, for_any_item=None)


def _parts_of(reached: _Reached) -> Parts | None:
    """None unless the kernel's brackets and braces stand in the text, outside any macro."""
    kernel, code = reached.functions[0], reached.parsed.code
    tokens = tokens_in(code)
    body = next(child.cursor.extent for child in kernel.tree.children if child.kind == Syntax.COMPOUND)
    start, opening, end = kernel.cursor.extent.start.offset, body.start.offset, body.end.offset
    heading = [token for token in tokens if start <= token.start < opening]
    brackets = (
        _brackets_around(kernel.parameters[0].cursor.location.offset, heading) if kernel.parameters else None
    )
    if brackets is None or code[opening : opening + 1] != b"{" or code[end - 1 : end] != b"}":
        return None

    def text_with(edits: list[_Edit]) -> SplitSource:
        cuts = ((0, start), (opening, end), (end, len(code)))
        return SplitSource(*(_edited(code, first, last, edits).strip("\n") for first, last in cuts))

    marks = list(_loop_marks(reached.functions, tokens))
    parameters = tuple(map(describe_parameter, kernel.parameters))
    declarations = tuple(map(_declaration, kernel.parameters))
    # An alias or an array has no star to put a qualifier after.
    starred = {place for place, each in enumerate(declarations) if "*" in each and set(each).isdisjoint("[(")}
    return Parts(
        name=kernel.name,
        parameters=parameters,
        declarations=declarations,
        heading=(code[start : brackets[0]].decode(), code[brackets[1] : opening].decode().rstrip()),
        as_written=text_with(marks),
        for_any_item=text_with([*marks, *_passing_the_item(reached, tokens)]),
        built_ins=frozenset(reached.built_ins),
        restrictable=restrictable(parameters, reached.functions, reached.built_ins) & starred,
        requires_size="reqd_work_group_size" in kernel.heading,
        prologue=_prologue(kernel, code, opening),
    )


def _prologue(kernel: Function, code: bytes, opening: int) -> str:
    """The pragma on contraction must be the first thing in its block."""
    body = next(child for child in kernel.tree.children if child.kind == Syntax.COMPOUND)
    first = body.children[0].cursor.extent.start.offset if body.children else opening
    before, pragma, rest = code[opening:first].rpartition(b"FP_CONTRACT")
    return (before + pragma + rest.partition(b"\n")[0]).decode() if pragma else "{"


def _declaration(parameter: Node) -> str:
    """Clang prints an image's access twice: in its type, and as it was written after its name."""
    words = frontend.printed(parameter.cursor, with_body=False).replace("__private ", "").split(" ")
    written = [word for word in words[-1:] if word.removeprefix("__") in ACCESS]
    return " ".join([*written, *(word for word in words if word.removeprefix("__") not in ACCESS)])


def _brackets_around(offset: int, tokens: Sequence[Token]) -> tuple[int, int] | None:
    """The outermost pair."""
    opened = []
    for token in tokens:
        if token.text == "(":
            opened.append(token.start)
        elif token.text == ")" and opened and (start := opened.pop()) < offset < token.end and not opened:
            return start, token.end
    return None


def _loop_marks(functions: Sequence[Function], tokens: Sequence[Token]) -> Iterator[_Edit]:
    keywords = {token.start for token in tokens if token.text in ("for", "while")}
    for parent in (node for function in functions for node in function.tree.walk()):
        for loop in parent.children if parent.kind != Syntax.HINTED else ():
            if loop.kind in _LOOPS and sum(node.kind in _LOOPS for node in loop.walk()) == 1:
                start = loop.cursor.extent.start.offset
                if start in keywords:
                    yield start, start, LOOP_MARK


def _passing_the_item(reached: _Reached, tokens: Sequence[Token]) -> Iterator[_Edit]:
    """OpenCL C has no private variables at file scope, so each function on the way takes a parameter."""
    judge = reached.judge
    names = {
        function.name
        for function in reached.functions[1:]
        if POSITION_READERS & judge.built_ins_of(judge.reachable(function))
    }
    declared = {each.location.offset for name in names for each in reached.parsed.declarations[name]}
    for name, bracket, first, second in zip(
        tokens, tokens[1:], tokens[2:], [*tokens[3:], tokens[-1]], strict=False
    ):
        if name.text in names and bracket.text == "(":
            item = f"uint4 {ITEM}" if name.start in declared else ITEM
            if (first.text, second.text) == ("void", ")"):
                yield first.start, first.end, item
            else:
                yield bracket.end, bracket.end, item if first.text == ")" else f"{item}, "


def _edited(code: bytes, start: int, end: int, edits: Sequence[_Edit]) -> str:
    text = bytearray(code[start:end])
    for first, last, replacement in sorted(set(edits), reverse=True):
        if start <= first < end:
            text[first - start : last - start] = replacement.encode()
    return text.decode()
