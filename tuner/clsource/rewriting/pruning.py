"""Cuts a program down to what one kernel needs. The rest stays out of the table."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.built_ins import is_group_independent, prelude_names
from tuner.clsource.directives import Directive, Token, code_tokens, comments_in, lex
from tuner.clsource.frontend import BuildOptions
from tuner.clsource.rewriting.editing import Range, is_within, without
from tuner.clsource.rewriting.needs import Declarations
from tuner.clsource.rewriting.pragmas import ends_with_its_block
from tuner.clsource.rewriting.preprocessing import words_in
from tuner.clsource.rewriting.writer import OWN_WORDS
from tuner.clsource.syntax import Node, ParsedUnit

_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")


def pruned(parsed: ParsedUnit, options: BuildOptions, functions: Collection[str], kernel: str) -> bytes:
    """`parsed` has no `#if` and no `_Pragma`. `functions` are those that the kernel can reach, and itself."""
    code, declarations = parsed.code, Declarations(parsed)
    lexed = lex(frontend.decode(code))
    tokens = code_tokens(lexed)
    groups = _groups(declarations.all, tokens)
    # The tree does not show the names in a pragma or an attribute.
    unseen = words_in(code, options, _in_attributes(tokens)).words
    constants = declarations.named(unseen - parsed.declarations.keys())
    needed = set(declarations.needed_by([*declarations.named(functions), *constants], groups))
    # A prototype of the kernel would not match the parameters that a rewrite gives it.
    needed -= {node for node in declarations.named([kernel]) if not node.cursor.is_definition()}

    starts = [range_of(group[0].cursor)[0] for group in groups]
    unwanted = [
        (start, len(code[:end].rstrip()))
        for group, start, end in zip(groups, starts, [*starts[1:], len(code)], strict=True)
        if needed.isdisjoint(group)
    ]
    bodies = function_ranges(parsed)
    kept = [body for body in bodies if not is_within(body[0], unwanted)]
    gone = [comment for comment in comments_in(code) if not is_within(comment[0], kept)]
    for where in unwanted:
        inside = (each for each in lexed.directives if is_within(each.start, [where]))
        lasting = [
            each for each in inside if not (ends_with_its_block(each) and is_within(each.start, bodies))
        ]
        gone += _around(code, where, lasting)
    return _without_idle_macros(without(code, gone), options)


def range_of(cursor: cindex.Cursor) -> Range:
    return cursor.extent.start.offset, cursor.extent.end.offset


def function_ranges(parsed: ParsedUnit) -> list[Range]:
    return [range_of(each.cursor) for same_name in parsed.functions.values() for each in same_name]


def _groups(declarations: Sequence[Node], tokens: Sequence[Token]) -> list[list[Node]]:
    """Those that go or stay together: one holds another, one macro writes them, or commas join them."""
    in_list, depth, is_list = set(), 0, False
    for token in tokens:
        depth += (token.text in _OPENERS) - (token.text in _CLOSERS)
        if not depth and token.text in (",", ";"):
            is_list = token.text == ","
        if is_list:
            in_list.add(token.start)
    groups: list[list[Node]] = []
    done = 0
    for node in declarations:
        start, end = range_of(node.cursor)
        if not groups or (start >= done and start not in in_list):
            groups.append([])
        groups[-1].append(node)
        done = max(done, end, start + 1)
    return groups


def _in_attributes(tokens: Sequence[Token]) -> Iterator[str]:
    depth = 0
    for before, token in pairwise(tokens):
        if depth or before.text in ("__attribute__", "__attribute", "_Alignas"):
            depth += (token.text == "(") - (token.text == ")")
            yield token.text


def _around(code: bytes, where: Range, directives: Sequence[Directive]) -> Iterator[Range]:
    """What is left of the range without these directives and the line breaks on either side of each."""
    start, end = where
    for directive in directives:
        line = code.rfind(b"\n", 0, directive.start)
        if start < line:
            yield start, line
        start = code.find(b"\n", directive.end) + 1
    if start < end:
        yield start, end


def _without_idle_macros(code: bytes, options: BuildOptions) -> bytes:
    directives, words = lex(frontend.decode(code)).directives, words_in(code, options).words

    def is_idle(directive: Directive) -> bool:
        name = directive.tokens[0] if directive.tokens else ""
        # A macro of the driver's may expand to one that the program has replaced.
        is_used = (
            name in words or (name in prelude_names() and name not in OWN_WORDS) or is_group_independent(name)
        )
        return directive.name != "pragma" and not is_used

    return without(code, [(each.start, each.end) for each in directives if is_idle(each)])
