"""Build options, and the hash that ties a table entry to its program."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

Macros = Mapping[str, int | float | str]

_WORD = r"""(?:"[^"]*"|'[^']*'|\S)+"""
_PATH = r"""(?:"[^"]*"|'[^']*'|\\ (?!-)|\S)+"""
"""A backslash escapes a space, unless it ends a Windows folder before the next option."""
_OPTION = re.compile(rf"-I\s*{_PATH}|-[DU]\s+{_WORD}|{_WORD}")
_LITERAL_OR_GAP = re.compile(
    r"""(?P<literal> "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'? | include\s*<[^>\n]*> )
    | (?: [ \t] | //[^\n]* | /\*(?s:.*?)(?:\*/|\Z) )+""",
    re.VERBOSE,
)
_COMMENTS_MAY_MATTER = re.compile(r'__LINE__|__builtin_(LINE|COLUMN)|\?\?[/\']|\\[ \t]+\n|\bR"')
"""Code that knows its own position, and spellings on which compilers differ as to where a comment ends."""


def split_options(options: str) -> list[str]:
    """One string per option, with `-D X` and `-I dir` joined to `-DX` and `-Idir`."""
    return [re.sub(r"^(-[DIU])\s+", r"\1", option) for option in _OPTION.findall(options)]


def include_folders(options: str) -> list[str]:
    folders = [option[2:] for option in split_options(options) if option.startswith("-I")]
    return [folder.strip("\"'").replace("\\ ", " ") for folder in folders]


def without_includes(options: str) -> str:
    return " ".join(option for option in split_options(options) if not option.startswith("-I"))


def with_macros(options: str, macros: Macros) -> str:
    return " ".join([options, *(f"-D{name}={value}" for name, value in macros.items())]).strip()


def without_macros(options: str, macros: Macros) -> str | None:
    """`options` less the definitions of `macros`, or None unless it holds them all with those values."""
    given, wanted = split_options(options), set(split_options(with_macros("", macros)))
    if not wanted.issubset(given):
        return None
    return " ".join(option for option in given if option not in wanted)


def text_hash(text: str) -> str:
    """A hash of a header, blind to line ends."""
    return source_hashes(text, "")


def source_hashes(code: str | bytes, options: str) -> str:
    """The `source_hash` of the text and, unless its comments may matter, that of the text without them."""
    bare = _without_comments(code) if isinstance(code, str) else None
    texts = [code] if bare is None or _COMMENTS_MAY_MATTER.search(options) else [code, bare]
    return "-".join(source_hash(text, options) for text in texts)


def exact_hash(hashes: str) -> str:
    return hashes.partition("-")[0]


def is_same_program(one: Sequence[str], other: Sequence[str]) -> bool:
    """Each holds the `source_hashes` of a source and of its headers.

    A macro of one file may ask for the line number in another, so comments count in all or in none.
    """
    if list(map(exact_hash, one)) == list(map(exact_hash, other)):
        return True
    bare, others_bare = ([each.partition("-")[2] for each in hashes] for hashes in (one, other))
    return all(bare) and bare == others_bare


@lru_cache(maxsize=64)
def _without_comments(text: str) -> str | None:
    """Nor indentation and empty lines. A launch through a table cannot wait for a compiler to do this."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if _COMMENTS_MAY_MATTER.search(text):
        return None
    text = _LITERAL_OR_GAP.sub(lambda found: found["literal"] or " ", text.replace("\\\n", ""))
    return "\n".join(filter(None, (line.strip(" \ufeff") for line in text.split("\n"))))


def source_hash(code: str | bytes, options: str) -> str:
    """A hash of source (or a binary) and options, blind to line ends, option order and include paths."""
    if isinstance(code, str):
        code = code.lstrip("\ufeff").replace("\r\n", "\n").strip().encode(errors="surrogateescape")
    # The sort is stable and by macro name, so redefinitions of one macro keep their order.
    ordered = sorted(
        split_options(without_includes(options)), key=lambda option: re.sub(r"^-[DU]|=.*", "", option)
    )
    return hashlib.sha256(code + b"\0" + " ".join(ordered).encode(errors="surrogateescape")).hexdigest()[:16]
