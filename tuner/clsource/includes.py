"""Puts headers into a source, so that it builds anywhere, for any device, with no other file."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from itertools import product
from math import prod
from pathlib import Path

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.directives import CONTINUING, OPENING, Directive, Lexed, lex, tokens_behind
from tuner.clsource.frontend import read_options
from tuner.model.options import include_folders, split_options, text_hash
from tuner.support.errors import TunerError

SOURCE_NAME = "source"
"""What `#line` calls the text itself."""
_MAX_SELF_INCLUSIONS = 8
_MAX_BYTES = 32 * 2**20
MARK_PREFIX = "LWS_MEANING_"
_MAX_COMBINATIONS = 1024
_PICKING = """\
#define LWS_JOIN_NOW(a, b) a##b
#define LWS_JOIN(a, b) LWS_JOIN_NOW(a, b)
#define LWS_DROP(rest)
"""

_Definition = tuple[str, str]
"""One meaning of a macro: the text that defines it, and the condition under which it holds."""


@dataclass(frozen=True)
class Expanded:
    code: str
    headers: Mapping[str, str]
    """The `text_hash` of each header, by its path from the include folder that holds it."""


def read_source(path: Path) -> str:
    """Bytes that are not UTF-8 may stand in comments and literals, and reach the compiler as they are."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise TunerError(f"{path} is not UTF-8 text; save it with the encoding UTF-8")
    return text


def expand(
    text: str,
    options: str = "",
    folders: Sequence[Path] = (),
    *,
    variants: Sequence[str] = (),
    in_memory: Mapping[str, str] | None = None,
) -> Expanded:
    """Put in the headers of every branch. One that is not found is left to the compiler.

    Headers are looked for beside the header that names them, then in `in_memory` (name to text), `folders`,
    the `-I` folders of `options`, and PyOpenCL's own. `variants` are further options, one string for each
    way in which the code will be built.
    """
    if not any(_is_include(directive) or _asks_for_header(directive) for directive in lex(text).directives):
        return Expanded(text, {})
    places = [*folders, *map(Path, include_folders(options)), *_pyopencl_folders()]
    expansion = _Expansion(_Finder(places, in_memory or {}), options, variants)
    expansion.add(_Header(SOURCE_NAME, None, text))
    return Expanded(expansion.code(), expansion.headers) if expansion.headers else Expanded(text, {})


def _pyopencl_folders() -> list[Path]:
    spec = find_spec("pyopencl")
    return [Path(spec.origin).parent / "cl"] if spec and spec.origin else []


def _is_include(directive: Directive) -> bool:
    return directive.name == "include" and bool(directive.tokens)


def _asks_for_header(directive: Directive) -> bool:
    return directive.name in ("if", "elif") and "__has_include" in directive.tokens


@dataclass(frozen=True)
class _Header:
    name: str
    path: Path | None
    """None for a text in memory."""
    text: str

    @property
    def identity(self) -> Path | str:
        return self.path.resolve() if self.path else self.name


class _Finder:
    def __init__(self, folders: Sequence[Path], in_memory: Mapping[str, str]) -> None:
        self._folders = folders
        self._in_memory = {os.path.normpath(name): text for name, text in in_memory.items()}

    def find(self, name: str, beside: _Header | None) -> _Header | None:
        if not frontend.is_utf8(frontend.encode(name)):
            # A table could not hold the name.
            return None
        name = name.replace("\\", "/")
        if beside is not None:
            nearby = os.path.normpath(Path(beside.name).parent / name)
            if beside.path is None and nearby in self._in_memory:
                return _Header(nearby, None, self._in_memory[nearby])
            if beside.path is not None and os.path.isfile(path := beside.path.parent / name):  # noqa: PTH113
                return self._on_disk(nearby, path)
        plain = os.path.normpath(name)
        if plain in self._in_memory:
            return _Header(plain, None, self._in_memory[plain])
        found = self._look_up(name)
        return self._on_disk(plain, found) if found else None

    def _look_up(self, name: str) -> Path | None:
        places = [Path(name)] if Path(name).is_absolute() else [folder / name for folder in self._folders]
        return next(filter(os.path.isfile, places), None)

    def _on_disk(self, name: str, path: Path) -> _Header:
        # Where a plain look-up of the name would find another file, only the whole path tells them apart.
        first = self._look_up(name)
        is_hidden = first is None or not first.samefile(path)
        return _Header(str(path.resolve()) if is_hidden else name, path, read_source(path))


@dataclass
class _Expansion:
    finder: _Finder
    options: str
    variants: Sequence[str]
    headers: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._pieces: list[bytes | tuple[Directive, bytes]] = []
        """Text, or the place after a `#define` with the `#line` that would have to follow a mark there."""
        self._bytes = 0
        self._names = _ComputedIncludes(self.options, self.variants)
        given = " ".join([self.options, *self.variants])
        self._touched = {each.operand for each in lex(read_options(given).macro_lines).directives}
        """Macros that have been defined or undefined so far, in any branch."""
        self._open: list[Path | str] = []
        self._branches: list[object] = []
        self._copies: dict[Path | str, list[list[object]]] = defaultdict(list)
        """For each guarded header, the branches around each copy of it."""
        self._undefined: set[str] = set()
        self._once: dict[Path | str, int] = {}

    def code(self) -> str:
        parts = [piece if isinstance(piece, bytes) else self._mark(*piece) for piece in self._pieces]
        return frontend.decode(b"".join(parts))

    def _mark(self, definition: Directive, line: bytes) -> bytes:
        mark = self._names.mark_for(definition)
        return b"\n" + mark.encode() + line if mark else b""

    def _write(self, text: bytes | str) -> None:
        self._pieces.append(text if isinstance(text, bytes) else frontend.encode(text))
        self._bytes += len(text)
        if self._bytes > _MAX_BYTES:
            raise TunerError(f"with its headers the source is over {_MAX_BYTES // 2**20} MiB")

    def add(self, file: _Header) -> None:
        lexed = lex(file.text)
        guard = _guard(lexed)
        name = file.name.replace("\\", "/").replace('"', '\\"')
        done, line, depth = 0, 1, len(self._branches)
        for index, directive in enumerate(lexed.directives):
            self._write(lexed.data[done : directive.start])
            line += lexed.data.count(b"\n", done, directive.end)
            done = directive.end
            # The rest of the directive's own line follows this, so it takes that line's number.
            resume = f'\n#line {line} "{name}"\n'
            if _is_include(directive):
                self._include(directive, file)
                self._write(resume)
            elif _asks_for_header(directive):
                self._write(f"#{directive.name} {self._with_answers(directive, file)}{resume}")
            elif not (self._open and _is_pragma_once(directive)):
                self._write(lexed.data[directive.start : done])
            if directive.name in (*CONTINUING, "endif"):
                # A skipped branch adds its lines to the count, but its `#line` directives are not heard.
                self._write(resume)
            self._follow(directive, resume, depth, is_sure=index == 0 and guard not in (None, *self._touched))
        self._write(lexed.data[done:])
        del self._branches[depth:]

    def _follow(self, directive: Directive, resume: str, depth: int, *, is_sure: bool) -> None:
        """`is_sure`: the directive is an include guard that nothing can have defined."""
        if directive.name in (*CONTINUING, "endif") and len(self._branches) > depth:
            self._branches.pop()
        if directive.name in (*OPENING, *CONTINUING):
            self._branches.append(None if is_sure else object())
        elif directive.name in ("define", "undef") and directive.tokens:
            self._touched.add(directive.tokens[0])
            if directive.name == "undef":
                self._undefined.add(directive.tokens[0])
            else:
                self._names.note(directive)
                self._pieces.append((directive, frontend.encode(resume)))

    def _include(self, directive: Directive, file: _Header) -> None:
        operand = directive.operand
        if operand[0] in '"<':
            header = self._literal(operand, file)
            if header is None:
                self._write(f"#include {operand}")
            else:
                self._insert(header)
            return
        preamble, conditions = self._names.conditions_by_name(directive)
        self._write(f"{preamble}#if 0\n")
        for name, condition in conditions.items():
            if header := self.finder.find(name, file):
                self._write(f"#elif {condition}\n")
                self._branches.append(object())
                self._insert(header)
                self._branches.pop()
                self._write("\n")
        self._write(f"#else\n#include {operand}\n#endif")

    def _literal(self, operand: str, file: _Header) -> _Header | None:
        if operand[0] == '"':
            return self.finder.find(operand[1:].partition('"')[0], file)
        name = operand[1:].partition(">")[0]
        return self.finder.find(name, None) or self.finder.find(name, file)

    def _with_answers(self, directive: Directive, file: _Header) -> str:
        """The condition, with 1 for each `__has_include` of a header that is here but will not travel."""
        text, *questions = directive.operand.split("__has_include")
        for question in questions:
            operand, _, rest = question.partition(")")
            operand = operand.lstrip(" (")
            if operand[:1] in ('"', "<") and (header := self._literal(operand, file)):
                self.headers[header.name] = text_hash(header.text)
                text += f"1{rest}"
            else:
                text += f"__has_include{question}"
        return text

    def _insert(self, header: _Header) -> None:
        self.headers[header.name] = text_hash(header.text)
        lexed, identity = lex(header.text), header.identity
        is_once = any(map(_is_pragma_once, lexed.directives))
        if is_once or _guard(lexed) not in (None, *self._undefined):
            here = [branch for branch in self._branches if branch]
            if any(here[: len(there)] == there for there in self._copies[identity]):
                return
            self._copies[identity].append(here)
        if self._open.count(identity) == _MAX_SELF_INCLUSIONS:
            self._write(f"#error a header includes itself more than {_MAX_SELF_INCLUSIONS} times")
            return
        if is_once:
            guard = f"LWS_INCLUDED_{self._once.setdefault(identity, len(self._once))}"
            self._write(f"#ifndef {guard}\n#define {guard}\n")
        name = header.name.replace("\\", "/").replace('"', '\\"')
        self._write(f'#line 1 "{name}"\n')
        self._open.append(identity)
        self.add(header)
        self._open.pop()
        self._write("\n\n#endif" if is_once else "\n")


def _is_pragma_once(directive: Directive) -> bool:
    return (directive.name, directive.tokens) == ("pragma", ("once",))


def _guard(lexed: Lexed) -> str | None:
    """The macro that keeps the whole of a header from being read twice."""
    guard = lexed.guard_at(0) if lexed.is_framed else None
    return guard if guard and lexed.end_of_branch(0) == len(lexed.directives) - 1 else None


class _ComputedIncludes:
    """The headers that `#include MACRO` may mean, each with a condition that tells when it does.

    The preprocessor cannot compare names. So each `#define` that matters is followed by a mark that holds its
    number, and the conditions test the marks.
    """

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
        alternatives = [self._alternatives(name, pickers[name][1]) for name in macros]
        if prod(map(len, alternatives)) > _MAX_COMBINATIONS:
            raise TunerError(f"`#include {include.operand}` may mean too many files; name them with #if")
        conditions: dict[str, list[str]] = defaultdict(list)
        for combination in product(*alternatives):
            if name := _included_name(include, "".join(text for text, _ in combination)):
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

    def _alternatives(self, name: str, tests: Sequence[str]) -> list[_Definition]:
        alternatives = [("", f"!defined({name})")]
        for definition, test in zip(self._given.get(name, ()), tests, strict=True):
            text = f"#define {definition.operand}\n"
            if name in self._quoted and len(tests) == 1 and '"' not in definition.operand:
                # Some drivers keep the quotes of -DNAME="file.h", and `#include NAME` needs them.
                alternatives.append((f"#define {name} {self._quoted[name]}\n", _from_options(name)))
            alternatives.append((text, _from_options(name) + test))
        for number, definition in enumerate(self._written.get(name, ()), 1):
            alternatives.append(
                (f"#define {definition.operand}\n", f"defined({name}) && {MARK_PREFIX}{name} == {number}")
            )
        return alternatives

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


def _included_name(include: Directive, definitions: str) -> str | None:
    code = frontend.encode(f"{definitions}#include {include.operand}\n")
    unit = frontend.run_clang(code, ["-undef"], flags=frontend.RECORD_DIRECTIVES | frontend.IGNORE_INCLUDES)
    cursors = frontend.children(unit.cursor)
    kind = cindex.CursorKind.INCLUSION_DIRECTIVE.value
    return next((frontend.spelling(cursor) for cursor in cursors if cursor._kind_id == kind), None)
