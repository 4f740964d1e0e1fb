"""The headers that `#include MACRO` may mean, each with a condition that tells when it does.

The preprocessor cannot compare names. So each `#define` that matters is followed by a mark that holds its
number, and the conditions test the marks.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from math import prod

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.build_options import read_options
from tuner.clsource.directives import Directive, lex, tokens_behind
from tuner.model.options import split_options
from tuner.support.errors import TunerError

MARK_PREFIX = "LWS_MEANING_"
_MAX_COMBINATIONS = 1024
_PICKING = """\
#define LWS_JOIN_NOW(a, b) a##b
#define LWS_JOIN(a, b) LWS_JOIN_NOW(a, b)
#define LWS_DROP(rest)
"""

_Meaning = tuple[str, str]
"""One meaning of a macro: the text that defines it, and the condition under which it holds."""


class MacroNames:
    def __init__(self, options: str, variants: Sequence[str]) -> None:
        self._options, self._variants = options, variants
        self._quoted = {
            name: value
            for name, _, value in (option[2:].partition("=") for option in split_options(options))
            if value.startswith('"')
        }
        self._written: dict[str, list[Directive]] = defaultdict(list)
        self._marked: set[str] = set()

    @cached_property
    def _given(self) -> dict[str, list[Directive]]:
        """Each macro's definitions in the options of all variants."""
        given: dict[str, dict[str, Directive]] = defaultdict(dict)
        for variant in self._variants or [""]:
            for name, definition in _definitions(f"{self._options} {variant}").items():
                given[name].setdefault(definition.operand, definition)
        return {name: list(definitions.values()) for name, definitions in given.items()}

    def note(self, definition: Directive) -> None:
        same_name = self._written[definition.tokens[0]]
        if definition not in same_name:
            same_name.append(definition)

    def mark_for(self, definition: Directive) -> str:
        name = definition.tokens[0]
        if name not in self._marked:
            return ""
        number = self._written[name].index(definition) + 1
        return f"#undef {MARK_PREFIX}{name}\n#define {MARK_PREFIX}{name} {number}"

    def conditions_by_name(self, include: Directive) -> tuple[str, dict[str, str]]:
        """Definitions that the conditions need, and the condition for each name."""
        known = {
            name: [*self._given.get(name, ()), *self._written.get(name, ())]
            for name in {*self._given, *self._written}
        }
        macros = sorted(tokens_behind(include.tokens, known) & known.keys())
        if "##" in tokens_behind(include.tokens, known):
            macros = self._with_pasted(macros, include, known)
        self._marked.update(macros)
        pickers = {name: self._picker(name) for name in macros}
        meanings = [self._meanings(name, pickers[name][1]) for name in macros]
        if prod(map(len, meanings)) > _MAX_COMBINATIONS:
            raise TunerError(f"`#include {include.operand}` may mean too many files; name them with #if")
        conditions: dict[str, list[str]] = defaultdict(list)
        for combination in product(*meanings):
            if name := _name(include, "".join(text for text, _ in combination)):
                conditions[name].append(" && ".join(condition for _, condition in combination) or "1")
        preamble = "".join(text for text, _ in pickers.values())
        return preamble, {
            name: " || ".join(f"({each})" for each in any_of) for name, any_of in conditions.items()
        }

    def _with_pasted(
        self, macros: list[str], include: Directive, known: dict[str, list[Directive]]
    ) -> list[str]:
        """Pasting can spell the name of a further macro, which then begins and ends with tokens at hand."""
        tokens = tuple(tokens_behind(include.tokens, known))
        spelt = [name for name in known if name.startswith(tokens) and name.endswith(tokens)]
        return sorted(tokens_behind([*macros, *spelt], known) & known.keys())

    def _meanings(self, name: str, tests: Sequence[str]) -> list[_Meaning]:
        meanings = [("", f"!defined({name})")]
        for definition, test in zip(self._given.get(name, ()), tests, strict=True):
            text = f"#define {definition.operand}\n"
            if name in self._quoted and len(tests) == 1 and '"' not in definition.operand:
                # Some drivers keep the quotes of -DNAME="file.h", and `#include NAME` needs them.
                meanings.append((f"#define {name} {self._quoted[name]}\n", _from_options(name)))
            meanings.append((text, _from_options(name) + test))
        for number, definition in enumerate(self._written.get(name, ()), 1):
            meanings.append(
                (f"#define {definition.operand}\n", f"defined({name}) && {MARK_PREFIX}{name} == {number}")
            )
        return meanings

    def _picker(self, name: str) -> tuple[str, list[str]]:
        """Definitions and tests that tell the variants' values of a macro apart, by their first tokens."""
        given = self._given.get(name, [])
        if len(given) < 2:
            return "", [""] * len(given)
        firsts = ["".join(definition.tokens[1:2]) for definition in given]
        if len(set(firsts)) < len(firsts) or not all(f"_{first}".isidentifier() for first in firsts):
            raise TunerError(
                f"the macro {name} names a header, so its values must begin with different words"
            )
        # Each opens a call that swallows the rest of the value; the test supplies the closing bracket.
        lines = [
            f"#define LWS_PICK_{name}_{first} {number} LWS_DROP(\n" for number, first in enumerate(firsts)
        ]
        tests = [f" && LWS_JOIN(LWS_PICK_{name}_, {name})) == {number}" for number in range(len(given))]
        return _PICKING + "".join(lines), tests


def _from_options(name: str) -> str:
    return f"defined({name}) && !defined({MARK_PREFIX}{name})"


def _definitions(options: str) -> dict[str, Directive]:
    last = {each.tokens[0]: each for each in lex(read_options(options).macro_lines).directives if each.tokens}
    return {name: directive for name, directive in last.items() if directive.name == "define"}


def _name(include: Directive, definitions: str) -> str | None:
    code = frontend.encode(f"{definitions}#include {include.operand}\n")
    unit = frontend.run_clang(code, ["-undef"], flags=frontend.RECORD_DIRECTIVES | frontend.IGNORE_INCLUDES)
    cursors = frontend.children(unit.cursor)
    kind = cindex.CursorKind.INCLUSION_DIRECTIVE.value
    return next((frontend.spelling(cursor) for cursor in cursors if cursor._kind_id == kind), None)
