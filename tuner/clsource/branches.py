"""Which branches of a source a driver's own macros can choose, and how to make our preprocessor follow."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tuner.clsource.built_ins import is_blind, observes_group
from tuner.clsource.directives import OPENING, Directive, Lexed, is_word, lex, tokens_behind
from tuner.clsource.predefined import Answers
from tuner.clsource.prelude import prelude_names

_UNASKABLE = ("__has_", "__is_", "__building_", "__LINE__", "__FILE", "__COUNTER__", "__DATE__", "__TIME",
              "__INCLUDE_LEVEL__", "__BASE_FILE__", "_Pragma", "__VA_", "defined", "LWS_")  # fmt: skip
"""Beginnings of the names that the preprocessor works out where they stand, and of those that we add."""
_EXTENSIONS = ("cl_", "cles_", "__opencl_")


@dataclass(frozen=True)
class Condition:
    directive: Directive
    flags: frozenset[str]
    """Names that a driver may have defined, and of which it asks only whether they are."""
    values: frozenset[str]
    """Those whose value it reads."""
    is_opaque: bool
    """No answer about names settles it: it pastes a name together, or questions the compiler itself."""


@dataclass(frozen=True)
class Branches:
    lexed: Lexed
    conditions: tuple[Condition, ...]
    """Those that the source and its options do not settle."""
    guards: frozenset[str]
    words: frozenset[str]
    """Every name in the source or its options that a driver could be asked about."""
    pastes: bool

    @property
    def tested(self) -> frozenset[str]:
        return frozenset(name for each in self.conditions for name in each.flags | each.values)

    def names_to_ask(self) -> frozenset[str]:
        """Elsewhere a driver's macro shows as an undeclared name, but pasting can turn it into any other."""
        return self.tested | self.words if self.pastes else self.tested

    def adopting(self, answers: Answers) -> str:
        """Directives that give our preprocessor the driver's macros."""
        tested = self.tested
        values = {name for each in self.conditions for name in each.values}
        lines = []
        for name, value in sorted(answers.items()):
            # A driver's macro for a built-in leads into its own library, and would hide what is called.
            is_function = observes_group(name) or is_blind(name)
            is_ours = is_function or name in prelude_names() or name.startswith(_EXTENSIONS)
            if value is None:
                lines.append(f"#undef {name}\n" if name in tested or not is_ours else "")
            elif value != name and (not is_ours or (name in values and not is_function)):
                lines.append(f"#undef {name}\n#define {name} {value}\n")
            elif name in tested or name.startswith(_EXTENSIONS):
                lines.append(_defined(name))
        return "".join(lines)

    def open_choices(self, *, answered: bool) -> tuple[list[str], list[Directive]]:
        """The names that may or may not be defined, and the conditions that may go either way."""
        forced = [each for each in self.conditions if each.is_opaque or (each.values and not answered)]
        flags = {name for each in self.conditions if each not in forced for name in each.flags}
        return [] if answered else sorted(flags - self.guards), [each.directive for each in forced]

    def every_way(self, *, answered: bool) -> Iterator[tuple[bytes, str]]:
        """For each way through the open choices: the code, and directives to put before it."""
        flags, forced = self.open_choices(answered=answered)
        for outcomes in product((False, True), repeat=len(forced)):
            code = self.lexed.data
            for directive, outcome in reversed(list(zip(forced, outcomes, strict=True))):
                keyword = "if" if directive.name in OPENING else "elif"
                lines = "\\\n" * code.count(b"\n", directive.start, directive.end)
                code = (
                    code[: directive.start]
                    + f"#{keyword} {lines}{outcome:d}".encode()
                    + code[directive.end :]
                )
            for lines_of_flags in product(*((f"#undef {name}\n", _defined(name)) for name in flags)):
                yield code, "".join(lines_of_flags)


def find_branches(code: str, macro_lines: str) -> Branches:
    lexed, given = lex(code), lex(macro_lines)
    definitions: dict[str, list[Directive]] = defaultdict(list)
    settled: list[set[str]] = [
        {each.tokens[0] for each in given.directives if each.name == "define" and each.tokens}
    ]
    for directive in (*given.directives, *lexed.directives):
        if directive.name == "define" and directive.tokens:
            definitions[directive.tokens[0]].append(directive)
    conditions, guards = [], set()
    for index, directive in enumerate(lexed.directives):
        if directive.name in ("define", "undef"):
            settled[-1].update(directive.tokens[:1])
        elif directive.name.startswith(("el", "endif")) and len(settled) > 1:
            settled.pop()
        if directive.name.startswith(("if", "elif")):
            condition = _condition(directive, definitions, settled)
            if condition.flags or condition.values or condition.is_opaque:
                conditions.append(condition)
            guard = lexed.guard_at(index)
            end = lexed.end_of_branch(index) if guard else None
            if guard and end and lexed.directives[end].name == "endif" and _is_guard_name(guard):
                guards.add(guard)
        if directive.name.startswith(("if", "el")):
            settled.append(set())
    pastes = any("##" in each.tokens for same_name in definitions.values() for each in same_name)
    words = frozenset(filter(_is_askable, lexed.identifiers | given.identifiers))
    return Branches(lexed, tuple(conditions), frozenset(guards), words, pastes)


def _condition(
    directive: Directive, definitions: dict[str, list[Directive]], settled: list[set[str]]
) -> Condition:
    flags, read = [], []
    wants_flag = directive.name.endswith("def")
    for token in directive.tokens:
        if token == "defined":
            wants_flag = True
        elif is_word(token):
            (flags if wants_flag else read).append(token)
            wants_flag = False
    behind = tokens_behind(read, definitions) - {"defined"}

    def unsettled(names: list[str] | set[str]) -> set[str]:
        return {name for name in names if is_word(name) and not any(name in level for level in settled)}

    open_flags, open_values = (
        {name for name in unsettled(names) if not name.startswith("LWS_")} for names in (flags, behind)
    )
    is_opaque = "##" in behind or not all(map(_is_askable, open_flags | open_values))
    return Condition(
        directive,
        frozenset(filter(_is_askable, open_flags)),
        frozenset(filter(_is_askable, open_values)),
        is_opaque,
    )


def _is_askable(name: str) -> bool:
    return name.isascii() and not name.startswith(_UNASKABLE)


def _is_guard_name(name: str) -> bool:
    """Named after a file, as in `TILE_H` or `_TILE_CL_`, which no driver's macro is."""
    return name.strip("_").upper().endswith(("_H", "_CL", "_CLH", "_HPP", "_INCLUDED"))


def _defined(name: str) -> str:
    return f"#ifndef {name}\n#define {name} {name}\n#endif\n"
