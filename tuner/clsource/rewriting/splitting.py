"""Splits a pruned program at the places where a rewrite goes in."""

from collections.abc import Iterator, Sequence

from tuner.clsource import frontend
from tuner.clsource.directives import Lexed, Token, code_tokens, lex, tokens_in
from tuner.clsource.frontend import BuildOptions
from tuner.clsource.rewriting.editing import Edit, Range, edited
from tuner.clsource.rewriting.loops import mark_loops
from tuner.clsource.rewriting.obstacles import restrictable
from tuner.clsource.rewriting.parts import ITEM, Parts, SplitSource
from tuner.clsource.rewriting.pragmas import is_loop_hint
from tuner.clsource.rewriting.preprocessing import with_macros_expanded
from tuner.clsource.rewriting.reached import Reached
from tuner.clsource.rewriting.writer import OWN_WORDS, REPLACED
from tuner.clsource.syntax import Syntax, describe_parameter, words_of


def split(reached: Reached, options: BuildOptions) -> Parts | None:
    """None unless the kernel's brackets and braces stand in the text, outside any macro."""
    kernel, code = reached.functions[0], reached.parsed.code
    lexed, tokens = lex(frontend.decode(code)), tokens_in(code)
    body = next(child.cursor.extent for child in kernel.tree.children if child.kind == Syntax.COMPOUND)
    start, opening, end = kernel.cursor.extent.start.offset, body.start.offset, body.end.offset
    heading = [token for token in tokens if start <= token.start < opening]
    brackets = (
        _brackets_around(kernel.parameters[0].cursor.location.offset, heading) if kernel.parameters else None
    )
    if brackets is None or code[opening : opening + 1] != b"{" or code[end - 1 : end] != b"}":
        return None
    declarations = _declarations(lexed, options, brackets)
    given = lex(options.macro_lines).directives
    macros = {each.tokens[0] for each in (*given, *lexed.directives) if each.name == "define" and each.tokens}
    # The parameters are declared again in other places, where a macro could give them another meaning.
    if len(declarations) != len(kernel.parameters) or macros & {
        *OWN_WORDS,
        *words_of(" ".join(declarations)),
    }:
        return None

    def text_with(edits: list[Edit]) -> SplitSource:
        cuts = ((0, start), (opening, end), (end, len(code)))
        return SplitSource(*(edited(code, edits, each).decode().strip("\n") for each in cuts))

    marks = mark_loops(reached.functions, lexed)
    parameters = tuple(map(describe_parameter, kernel.parameters))
    # An alias or an array has no star to put a qualifier after.
    starred = {place for place, each in enumerate(declarations) if "*" in each and set(each).isdisjoint("[(")}
    return Parts(
        name=kernel.name,
        parameters=parameters,
        declarations=declarations,
        heading=(code[start : brackets[0]].decode(), code[brackets[1] : opening].decode().rstrip()),
        as_written=text_with(marks.edits),
        for_any_item=text_with([*marks.edits, *_passing_the_item(reached, tokens)]),
        built_ins=frozenset(reached.built_ins),
        restrictable=restrictable(parameters, reached.functions, reached.built_ins) & starred,
        requires_size="reqd_work_group_size" in kernel.heading,
        can_keep_order=marks.is_complete,
        longest_loop=marks.longest_loop,
        prologue=_prologue(lexed, opening),
    )


def _prologue(lexed: Lexed, opening: int) -> str:
    """A pragma such as the one on contraction must be the first thing in its block."""
    first = next(token.start for token in code_tokens(lexed) if token.start > opening)
    pragmas = (each for each in lexed.directives if each.name == "pragma" and opening < each.start < first)
    end = max((each.end for each in pragmas if not is_loop_hint(each)), default=opening + 1)
    return lexed.data[opening:end].decode()


def _declarations(lexed: Lexed, options: BuildOptions, brackets: Range) -> tuple[str, ...]:
    """In the program's own words. Empty if they cannot be told apart."""
    inside = brackets[0] + 1, brackets[1] - 1
    text = with_macros_expanded(lexed.data, options, inside)
    if text is None or lex(text.decode()).directives:
        return ()
    declarations, depth, done = [""], 0, 0
    for token in tokens_in(text):
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if token.text == "," and not depth:
            declarations.append("")
        else:
            declarations[-1] += " " * (token.start > done) + token.text
        done = token.end
    return tuple(map(str.strip, declarations))


def _brackets_around(offset: int, tokens: Sequence[Token]) -> Range | None:
    """The outermost pair."""
    opened = []
    for token in tokens:
        if token.text == "(":
            opened.append(token.start)
        elif token.text == ")" and opened and (start := opened.pop()) < offset < token.end and not opened:
            return start, token.end
    return None


def _passing_the_item(reached: Reached, tokens: Sequence[Token]) -> Iterator[Edit]:
    """OpenCL C has no private variables at file scope, so each function on the way takes a parameter."""
    judge = reached.judge
    names = {
        function.name
        for function in reached.functions[1:]
        if REPLACED & judge.built_ins_of(judge.reachable(function))
    }
    declared = {each.location.offset for name in names for each in reached.parsed.declarations[name]}
    for name, bracket, first, second in zip(
        tokens, tokens[1:], tokens[2:], [*tokens[3:], tokens[-1]], strict=False
    ):
        if name.text in names and bracket.text == "(":
            item = f"uint8 {ITEM}" if name.start in declared else ITEM
            if (first.text, second.text) == ("void", ")"):
                yield first.start, first.end, item.encode()
            else:
                yield bracket.end, bracket.end, (item if first.text == ")" else f"{item}, ").encode()
