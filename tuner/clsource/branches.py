"""Which branches of a source a driver's own macros can choose, and how to make our preprocessor follow."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.clsource.built_ins import is_group_independent, observes_group, prelude_names
from tuner.clsource.directives import CONTINUING, OPENING, Directive, Lexed, is_word, lex, tokens_behind
from tuner.clsource.includes import MARK_PREFIX
from tuner.clsource.predefined import Answers

_UNASKABLE = ("__has_", "__is_", "__building_", "__LINE__", "__FILE", "__COUNTER__", "__DATE__", "__TIME",
              "__INCLUDE_LEVEL__", "__BASE_FILE__", "_Pragma", "__VA_", "defined", "LWS_QUOTE")  # fmt: skip
"""Beginnings of the names that the preprocessor works out where they stand, and of the probe's own."""
_EXTENSIONS = ("cl_", "cles_", "__opencl_")
_DRIVERS_NAME = re.compile(r"_|cl_|cles_|(CL|CLK|CLC|FP|POCL|LLVM|CLANG|SPIRV?)(_|$)")
_DRIVERS_HEADER = re.compile(r"_*(OPENCL|OCL|POCL|CLC?_|CLANG|LLVM|SPIR)|_+(KERNEL|BUILTIN|STD|ENABLE_ALL)")
_OUR_MACROS = (MARK_PREFIX, "LWS_INCLUDED_")

Choice = str | Directive
"""A name that may or may not be defined, or a condition that may go either way."""


@dataclass(frozen=True)
class Condition:
    directive: Directive
    chain_start: int
    """The offset of its `#if`."""
    flags: frozenset[str]
    """Names that a driver may have defined, and of which it asks only whether they are."""
    values: frozenset[str]
    """Those whose value it reads."""
    is_opaque: bool
    """No answer about names settles it: it pastes a name together, or questions the compiler itself."""
    assumed: frozenset[str]
    """Those of its names that are the source's own: a driver is asked, but none is expected to have them."""

    @property
    def is_open(self) -> bool:
        return self.is_opaque or not self.assumed >= self.flags | self.values


@dataclass(frozen=True)
class Branches:
    lexed: Lexed
    conditions: tuple[Condition, ...]
    """Those that the source and its options do not settle."""
    given: tuple[Directive, ...]
    """The options' macros."""
    reads: Mapping[int, set[str]]
    """For each `#if`, by its offset, the names that bear on it or on one of its `#elif`."""
    words: frozenset[str]
    """Every name in the source or its options that a driver could be asked about."""
    pastes: bool

    @cached_property
    def tested(self) -> frozenset[str]:
        return frozenset(name for each in self.conditions for name in each.flags | each.values)

    @cached_property
    def deciding(self) -> frozenset[str]:
        """Every name that bears on a condition, settled or not."""
        return frozenset().union(*self.reads.values())

    @cached_property
    def contested(self) -> dict[str, str | None]:
        """The options' macros that matter, and that a driver's header could override. None for `-U`."""
        last = {each.tokens[0]: each for each in self.given if each.tokens}
        used = self.lexed.identifiers.union(*(each.tokens[1:] for each in self.given))
        return {
            name: "".join(each.tokens[1:]) if each.name == "define" else None
            for name, each in last.items()
            if name in self.deciding or (may_be_predefined(name) and (self.pastes or name in used))
        }

    def names_to_ask(self) -> frozenset[str]:
        """Elsewhere a driver's macro shows as an undeclared name, but pasting can turn it into any other."""
        return self.tested.union(self.words if self.pastes else (), filter(_is_askable, self.contested))

    def adopting(self, answers: Answers) -> str:
        """Directives that give our preprocessor the driver's macros."""
        tested = self.tested
        values = {name for each in self.conditions for name in each.values}
        lines = []
        for name, value in sorted(answers.items()):
            # A driver's macro for a built-in leads into its own library, and would hide what is called.
            is_function = observes_group(name) or is_group_independent(name)
            is_ours = is_function or name in prelude_names() or name.startswith(_EXTENSIONS)
            if value is None:
                lines.append(f"#undef {name}\n" if name in tested or not is_ours else "")
            elif value != name and (not is_ours or (name in values and not is_function)):
                lines.append(f"#undef {name}\n#define {name} {value}\n")
            elif name in tested or name.startswith(_EXTENSIONS):
                lines.append(_defined(name))
        return "".join(lines)

    def choices(self, skipped: Sequence[tuple[int, int]], *, answered: bool) -> list[Choice]:
        """What is still open in the conditions that a parse came to, in the order of the text."""
        found: list[Choice] = []
        for each in self.conditions:
            if (each.is_opaque or not answered) and is_reached(each.chain_start, skipped):
                is_forced = each.is_opaque or (each.values - each.assumed and not answered)
                found += (
                    [each.directive] if is_forced else [] if answered else sorted(each.flags - each.assumed)
                )
        return list(dict.fromkeys(found))

    def taking(self, taken: Collection[Choice], *, answered: bool) -> tuple[bytes, str]:
        """The code, and directives to precede it, that make these choices true and all others false."""
        code, lines = bytearray(self.lexed.data), []
        for choice in self.choices((), answered=answered):
            if isinstance(choice, str):
                lines.append(_defined(choice) if choice in taken else f"#undef {choice}\n")
            else:
                text = b"#%s %d" % (b"if" if choice.name in OPENING else b"elif", choice in taken)
                # Every offset and line number stays.
                breaks = b"\n" * code.count(b"\n", choice.start, choice.end)
                code[choice.start : choice.end] = (text + breaks).ljust(choice.end - choice.start)
        return bytes(code), "".join(lines)

    def is_refused(self, skipped: Sequence[tuple[int, int]]) -> bool:
        """A parse came to an `#error`, so no driver builds the program that way."""
        return any(each.name == "error" and is_reached(each.start, skipped) for each in self.lexed.directives)


def find_branches(code: str, macro_lines: str) -> Branches:
    lexed, given = lex(code), lex(macro_lines)
    definitions: dict[str, list[Directive]] = defaultdict(list)
    settled: list[set[str]] = [
        {each.tokens[0] for each in given.directives if each.name == "define" and each.tokens}
    ]
    for directive in (*given.directives, *lexed.directives):
        if directive.name == "define" and directive.tokens:
            definitions[directive.tokens[0]].append(directive)
    # `#pragma pop_macro` can bring a driver's macro back after the source has replaced it.
    restores = b"pop_macro" in lexed.data
    conditions, chain_starts = [], []
    assumed: set[str] = set()
    reads: dict[int, set[str]] = defaultdict(set)
    for index, directive in enumerate(lexed.directives):
        if directive.name in ("define", "undef") and not restores:
            settled[-1].update(directive.tokens[:1])
        elif directive.name in OPENING:
            chain_starts.append(directive.start)
        elif directive.name in (*CONTINUING, "endif") and chain_starts:
            settled.pop()
        if not chain_starts:
            continue
        if directive.name == "endif":
            chain_starts.pop()
        elif directive.name in (*OPENING, *CONTINUING):
            if own := _include_guard(lexed, index) or _default(lexed, index):
                assumed.add(own)
            condition, names = _condition(directive, chain_starts[-1], definitions, settled, assumed)
            reads[chain_starts[-1]] |= names
            if directive.name != "else" and (condition.flags or condition.values or condition.is_opaque):
                conditions.append(condition)
            settled.append(set())
    pastes = any("##" in each.tokens for same_name in definitions.values() for each in same_name)
    words = frozenset(filter(_is_askable, lexed.identifiers | given.identifiers))
    return Branches(lexed, tuple(conditions), given.directives, reads, words, pastes)


def _condition(
    directive: Directive,
    chain_start: int,
    definitions: dict[str, list[Directive]],
    settled: list[set[str]],
    assumed: set[str],
) -> tuple[Condition, set[str]]:
    """With all names that bear on it, settled or not."""
    flags: list[str] = []
    read: list[str] = []
    wants_flag = directive.name.endswith("def")
    for token in directive.tokens:
        if token == "defined":
            wants_flag = True
        elif is_word(token):
            (flags if wants_flag else read).append(token)
            wants_flag = False
    # In a condition that picks a header, all values are those of marks and of variants' macros.
    is_ours = any(token.startswith(MARK_PREFIX) for token in directive.tokens)
    behind = set() if is_ours else tokens_behind(read, definitions) - {"defined"}
    open_flags, open_values = (
        {name for name in names if is_word(name) and not name.startswith(_OUR_MACROS)}.difference(*settled)
        for names in (flags, behind)
    )
    is_opaque = "##" in behind or not all(map(_is_askable, open_flags | open_values))
    tested, valued = (frozenset(filter(_is_askable, names)) for names in (open_flags, open_values))
    condition = Condition(directive, chain_start, tested, valued, is_opaque, (tested | valued) & assumed)
    return condition, {*flags, *read, *behind}


def _is_askable(name: str) -> bool:
    return name.isascii() and not name.startswith(_UNASKABLE)


def _include_guard(lexed: Lexed, index: int) -> str | None:
    """It must be named after a file, as in `TILE_H` or `_TILE_CL_`, but not after one of a driver's."""
    name = lexed.guard_at(index)
    if not name or not name.strip("_").upper().endswith(("_H", "_CL", "_CLH", "_HPP", "_INCLUDED")):
        return None
    end = lexed.end_of_branch(index)
    is_guard = end and lexed.directives[end].name == "endif"
    return name if is_guard and not _DRIVERS_HEADER.match(name) else None


def _default(lexed: Lexed, index: int) -> str | None:
    """N, for `#ifndef N`, `#define N 4`, `#endif`, unless it looks like a driver's name."""
    name = lexed.defined_if_missing(index)
    ends = [each.name for each in lexed.directives[index + 2 : index + 3]] == ["endif"]
    return name if name and ends and not may_be_predefined(name) else None


def may_be_predefined(name: str) -> bool:
    """By its looks. Only a driver can tell for certain."""
    return (
        bool(_DRIVERS_NAME.match(name))
        or observes_group(name)
        or is_group_independent(name)
        or name in prelude_names()
    )


def is_reached(offset: int, skipped: Sequence[tuple[int, int]]) -> bool:
    """`skipped` is in the order of the text."""
    before = bisect_left(skipped, (offset,))
    return not before or skipped[before - 1][1] <= offset


def _defined(name: str) -> str:
    return f"#ifndef {name}\n#define {name} {name}\n#endif\n"
