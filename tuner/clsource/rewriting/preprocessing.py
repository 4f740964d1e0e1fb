"""Does the part of the preprocessor's work that rests on the program alone, and leaves the driver its own.

libclang cannot print what its preprocessor makes, but it can be made to quote it.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.branches import find_branches, is_reached
from tuner.clsource.directives import Directive, Token, code_tokens, lex
from tuner.clsource.frontend import BuildOptions
from tuner.clsource.outline import Outline, ReachableWords
from tuner.clsource.program import UnitReader
from tuner.clsource.rewriting.editing import Edit, Range, edited, is_within, without
from tuner.clsource.rewriting.parts import PREFIX

PRAGMA_OPERATOR = "_Pragma"
POSITIONAL = frozenset(
    """__LINE__ __FILE__ __FILE_NAME__ __BASE_FILE__ __INCLUDE_LEVEL__ __COUNTER__ __DATE__ __TIME__
    __TIMESTAMP__ __func__ __FUNCTION__ __PRETTY_FUNCTION__ __FUNCDNAME__ __FUNCSIG__ __builtin_LINE
    __builtin_COLUMN __builtin_FILE __builtin_FILE_NAME __builtin_FUNCTION __builtin_FUNCSIG
    __builtin_source_location""".split()  # noqa: SIM905
)
"""Their values tell where or when they were compiled. Even a line's number is the driver's to choose."""

_QUOTING = f"""\
typedef __constant char {PREFIX}text[];
#define {PREFIX}quote_now(...) #__VA_ARGS__
#define {PREFIX}quote(...) {PREFIX}quote_now(__VA_ARGS__)
"""
_NEVER_JOIN = frozenset("()[],;.")


def branches_taken(reader: UnitReader) -> bytes:
    """The code that the driver compiles. No `#if` is left in it, and no `#line` with a path."""
    lexed, skipped = reader.branches.lexed, reader.parsed.skipped
    idle = [
        (each.start, each.end)
        for each in lexed.directives
        if each.name not in ("define", "undef", "pragma") or not is_reached(each.start, skipped)
    ]
    return without(lexed.data, [*skipped, *idle])


def words_in(code: bytes, options: BuildOptions, roots: Iterable[str] | None = None) -> ReachableWords:
    """What macros can make of the pragmas, and of `roots` or else all the code. `code` has no `#if`."""
    branches = find_branches(frontend.decode(code), options.macro_lines)
    outline = Outline(branches, ())
    pragmas = [list(each.tokens) for each in branches.lexed.directives if each.name == "pragma"]
    return ReachableWords([outline], [*pragmas, outline.tokens if roots is None else list(roots)])


def with_macros_expanded(code: bytes, options: BuildOptions, within: Range | None = None) -> bytes | None:
    """Only those of `code` and of the options: `NAN` stays `NAN`. Each `_Pragma` becomes a directive.

    `code` has no `#if`. None if a macro cannot be expanded apart from the text around it.
    """
    lexed, (start, end) = lex(frontend.decode(code)), within or (0, len(code))
    given = lex(options.macro_lines).directives
    directives = [each for each in (*given, *lexed.directives) if each.tokens]
    names = {PRAGMA_OPERATOR, *(each.tokens[0] for each in directives if each.name == "define")}
    uses = list(_uses(names, [token for token in code_tokens(lexed) if start <= token.start < end]))
    ranges = [(use[0].start, use[-1].end) for use in uses]
    if any(is_within(each.start, ranges) for each in lexed.directives):
        return None
    if not uses:
        return code[start:end]
    lines = [(each.start, _as_line(each)) for each in lexed.directives if each.tokens]
    for use in uses:
        quoted = _spaced([token.text for token in use])
        lines.append((use[0].start, f"{PREFIX}text {PREFIX}{use[0].start} = {PREFIX}quote({quoted});\n"))
    reserved = {word for each in directives for word in each.tokens} | lexed.identifiers
    ours = {*_predefined(), *POSITIONAL, *filter(re.compile(r"__(has|is)_\w+").fullmatch, reserved)}
    before = [_QUOTING, *(f"#undef {name}\n" for name in ours), *(_as_line(each) for each in given)]
    texts = _strings_in("".join([*before, *(line for _, line in sorted(lines))]))
    if len(texts) != len(uses):
        return None
    edits = [_in_place_of(code, *where, text) for where, text in zip(ranges, texts, strict=True)]
    expanded = edited(code, edits, within)
    return edited(expanded, _as_directives(expanded)) if PRAGMA_OPERATOR.encode() in expanded else expanded


def _uses(names: Collection[str], tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Each of `names` with all the brackets that follow it, since a macro may stand for another."""
    use: list[Token] = []
    depth = 0
    for token in tokens:
        if use and (depth or token.text == "("):
            use.append(token)
            depth += (token.text == "(") - (token.text == ")")
            continue
        if use:
            yield use
        use = [token] if token.text in names else []
    if use:
        yield use


def _as_line(directive: Directive) -> str:
    if directive.name != "define":
        is_needed = directive.name == "undef" or directive.tokens[0] in ("push_macro", "pop_macro")
        return f"#{directive.name} {directive.operand}\n" * is_needed
    name, *rest = directive.tokens
    return f"#define {name}{' ' * any(directive.gaps[1:2])}{_spaced(rest)}\n"


def _spaced(tokens: Sequence[str]) -> str:
    """Quoting adds no space of its own, so `-X` could come out as `--1`."""
    return "".join(
        token if before in ("(", "[", ".") or token in _NEVER_JOIN else f" {token}"
        for before, token in zip(["(", *tokens], tokens, strict=False)
    )


@cache
def _predefined() -> list[str]:
    unit = frontend.run_clang(b"", flags=frontend.RECORD_DIRECTIVES)
    kind = cindex.CursorKind.MACRO_DEFINITION.value
    return [frontend.spelling(each) for each in frontend.children(unit.cursor) if each._kind_id == kind]


def _strings_in(code: str) -> list[bytes]:
    """The value of each variable. None at all after an error."""
    unit = frontend.run_clang(frontend.encode(code))
    if any(each.severity >= cindex.Diagnostic.Error for each in unit.diagnostics):
        return []
    cursors = (child for each in frontend.children(unit.cursor) for child in frontend.children(each))
    kind = cindex.CursorKind.STRING_LITERAL.value
    return [ast.literal_eval(f"b{frontend.spelling(each)}") for each in cursors if each._kind_id == kind]


def _in_place_of(code: bytes, start: int, end: int, text: bytes) -> Edit:
    before = b" " * (code[start - 1 : start] not in b" \t\n([")
    after = b" " * (code[end : end + 1] not in b" \t\n)],;")
    return start, end, before + _in_lines(text) + after


def _in_lines(text: bytes) -> bytes:
    """A statement to a line, for whoever reads an export."""
    depth = 0

    def broken(match: re.Match[bytes]) -> bytes:
        nonlocal depth
        depth += (match[0] == b"(") - (match[0] == b")")
        return match[1] + b"\n" if match[1] and not depth else match[0]

    return re.sub(rb"""\"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|[()]|([;{}]) """, broken, text)


def _as_directives(code: bytes) -> Iterator[Edit]:
    tokens = code_tokens(lex(frontend.decode(code)))
    for name, text, closing in zip(tokens, tokens[2:], tokens[3:], strict=False):
        if name.text == PRAGMA_OPERATOR:
            pragma = re.sub(r'\\(["\\])', r"\1", text.text.partition('"')[2][:-1])
            yield name.start, closing.end, frontend.encode(f"\n#pragma {pragma}\n")
