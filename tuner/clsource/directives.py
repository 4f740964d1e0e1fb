"""A text's preprocessor directives and words in all its branches, found by clang's lexer."""

import ctypes
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from clang import cindex

from tuner.clsource import frontend

OPENING = ("if", "ifdef", "ifndef")
CONTINUING = ("elif", "elifdef", "elifndef", "else")

_SKIP_ALL = b"#if 0\n"
_IDENTIFIER, _COMMENT = 2, 4
_SPLICE = re.compile(r"\\[ \t\f\v]*\n")
_OTHER_SPELLINGS = {"%:": "#", "??=": "#", "%:%:": "##", "??=??=": "##"}


class Directive(NamedTuple):
    name: str
    tokens: tuple[str, ...]
    """Those after the name."""
    gaps: tuple[bool, ...]
    """Whether white space or a comment stands before each of them."""
    start: int
    end: int
    """Offsets in `Lexed.data`, from the `#` to the end of the last token."""

    @property
    def operand(self) -> str:
        """The tokens as text, on one line."""
        return "".join(" " * gap + token for gap, token in zip(self.gaps, self.tokens, strict=True)).strip()


class Token(NamedTuple):
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Lexed:
    data: bytes
    directives: tuple[Directive, ...]
    identifiers: frozenset[str]
    runs: tuple[tuple[int, tuple[str, ...]], ...]
    """The offset and the tokens of the code before each directive, and after the last."""

    @property
    def is_framed(self) -> bool:
        """No code stands before the first directive or after the last."""
        return bool(self.directives) and not self.runs[0][1] and not self.runs[-1][1]

    def guard_at(self, index: int) -> str | None:
        """X, if the directive at `index` is `#ifndef X` or the like and the next is a bare `#define X`."""
        name = self.defined_if_missing(index)
        return name if name and len(self.directives[index + 1].tokens) == 1 else None

    def defined_if_missing(self, index: int) -> str | None:
        """As `guard_at`, but the definition may have a value."""
        if index + 1 >= len(self.directives):
            return None
        test, define = self.directives[index : index + 2]
        words = (test.name, *(token for token in test.tokens if token not in ("(", ")")))
        name = define.tokens[0] if define.name == "define" and define.tokens else None
        return name if words in (("ifndef", name), ("if", "!", "defined", name)) else None

    def end_of_branch(self, index: int) -> int | None:
        """The index of the directive that ends the branch which the one at `index` opens."""
        depth = 0
        for later in range(index + 1, len(self.directives)):
            name = self.directives[later].name
            if depth == 0 and name in (*CONTINUING, "endif"):
                return later
            depth += (name in OPENING) - (name == "endif")
        return None


def with_plain_line_ends(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@lru_cache(maxsize=64)
def lex(text: str) -> Lexed:
    data = frontend.encode(with_plain_line_ends(text))
    kinds, starts, ends = _tokens(data)
    breaks = _line_breaks(data, starts, ends)
    kinds, starts, ends = (column[kinds != _COMMENT] for column in (kinds, starts, ends))
    words = _spellings(data, starts, ends)
    gaps = (False, *(starts[1:] > ends[:-1]).tolist())
    firsts = np.flatnonzero(np.diff(np.searchsorted(breaks, starts), prepend=-1)).tolist()
    directives, runs, done = [], [], 0
    for first, after in zip(firsts, [*firsts[1:], len(words)], strict=False):
        if words[first] == "#" and after > first + 1:
            rest, span = slice(first + 2, after), (starts.item(first), ends.item(after - 1))
            directives.append(Directive(words[first + 1], words[rest], gaps[rest], *span))
            runs.append((starts.item(done), words[done:first]))
            done = after
    runs.append((starts.item(done) if words[done:] else len(data), words[done:]))
    identifiers = frozenset(compress(words, (kinds == _IDENTIFIER).tolist()))
    return Lexed(data, tuple(directives), identifiers, tuple(runs))


def tokens_in(data: bytes) -> list[Token]:
    """Those of directives too, but no comments."""
    kinds, starts, ends = _tokens(data)
    starts, ends = starts[kinds != _COMMENT], ends[kinds != _COMMENT]
    return list(map(Token, _spellings(data, starts, ends), starts.tolist(), ends.tolist()))


@lru_cache(maxsize=8)
def code_tokens(lexed: Lexed) -> tuple[Token, ...]:
    """Those outside its directives."""
    edges = [offset for each in lexed.directives for offset in (each.start, each.end)]
    return tuple(token for token in tokens_in(lexed.data) if not bisect_right(edges, token.start) % 2)


def comments_in(data: bytes) -> list[tuple[int, int]]:
    kinds, starts, ends = _tokens(data)
    return list(zip(starts[kinds == _COMMENT].tolist(), ends[kinds == _COMMENT].tolist(), strict=True))


def is_word(token: str) -> bool:
    return token.replace("$", "_").isidentifier()


def tokens_behind(tokens: Iterable[str], definitions: Mapping[str, Sequence[Directive]]) -> set[str]:
    """The tokens, and all that any definition of a macro among them could bring in."""
    found, waiting = set(), list(tokens)
    while waiting:
        token = waiting.pop()
        if token not in found:
            found.add(token)
            for definition in definitions.get(token, ()):
                waiting += replacement(definition)
    return found


def replacement(definition: Directive) -> list[str]:
    """The tokens of a macro's body, with an empty one for each use of a parameter."""
    rest = list(definition.tokens[1:])
    if rest[:1] != ["("] or definition.gaps[1] or ")" not in rest:
        return rest
    end = rest.index(")")
    parameters = {*rest[1:end], "__VA_ARGS__"} - {","}
    return ["" if token in parameters else token for token in rest[end + 1 :]]


def _tokens(data: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kind, start and end of each token. One call for each would take ten times as long."""
    unit = frontend.run_clang(_SKIP_ALL + data, flags=frontend.IGNORE_INCLUDES)
    extent = unit.get_extent(frontend.MAIN_FILE, (0, len(_SKIP_ALL) + len(data)))
    tokens, count = ctypes.c_void_p(), ctypes.c_uint()
    frontend.library().clang_tokenize(unit.obj, extent, ctypes.byref(tokens), ctypes.byref(count))
    block = ctypes.string_at(tokens, count.value * ctypes.sizeof(cindex.Token))
    frontend.library().clang_disposeTokens(unit.obj, tokens, count)
    # A CXToken begins with its kind, its location and its length.
    kinds, places, lengths = np.frombuffer(block, np.uint32).reshape(count.value, -1).T[:3].astype(np.int64)
    starts = places - places[0] - len(_SKIP_ALL)
    ours = starts >= 0
    return kinds[ours], starts[ours], (starts + lengths)[ours]


def _line_breaks(data: bytes, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The newlines that end a directive: those outside comments, and not after a backslash."""
    characters = np.frombuffer(data, np.uint8)
    found = np.flatnonzero(characters == ord("\n"))
    is_outside = np.searchsorted(starts, found, "right") == np.searchsorted(ends, found, "right")
    goes_on = [line.rstrip().endswith((b"\\", b"??/")) for line in data.split(b"\n")[:-1]]
    breaks: np.ndarray = found[is_outside & ~np.array(goes_on, bool)]
    return breaks


def _spellings(data: bytes, starts: np.ndarray, ends: np.ndarray) -> tuple[str, ...]:
    """Each token as the compiler reads it. They are cut out in one go, with a `\\r` after each."""
    lengths = ends - starts + 1
    stops = np.cumsum(lengths)
    places = np.repeat(ends + 1 - stops, lengths) + np.arange(lengths.sum())
    characters = np.frombuffer(data + b"\r", np.uint8)[places]
    characters[stops - 1] = ord("\r")
    text = "\r" + _SPLICE.sub("", frontend.decode(characters.tobytes()).replace("??/", "\\"))
    for other, usual in _OTHER_SPELLINGS.items():
        text = text.replace(f"\r{other}\r", f"\r{usual}\r")
    return tuple(text.split("\r")[1:-1])
