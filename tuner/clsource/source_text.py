"""OpenCL C as text: comments, and includes made part of the source so that it can travel and be hashed."""

import re
from collections.abc import Sequence
from pathlib import Path

from tuner.support.errors import TunerError

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.S)
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)


def read_source(path: Path) -> str:
    """Bytes that are not UTF-8 can only stand in comments and strings, so they are no reason to refuse."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise TunerError(f"{path} is not UTF-8 text; save it with the encoding UTF-8")
    return text


def without_comments(source: str) -> str:
    """Comments become white space, and every line keeps its number."""
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), source)


def inline_includes(source: str, folders: Sequence[Path]) -> str:
    """Put each header found in `folders` in its directive's place. Any other is left to the compiler."""
    numbers: dict[Path, int] = {}

    def expand(text: str, name: str, open_headers: tuple[Path, ...]) -> str:
        nearby = [header.parent for header in open_headers[-1:]]
        lines = text.split("\n")
        for index, code in enumerate(without_comments(text).split("\n")):
            include = _INCLUDE.match(code)
            if include is None:
                continue
            places = (folder / include[1] for folder in (*nearby, *folders))
            header = next((place.resolve() for place in places if place.is_file()), None)
            if header is None:
                continue
            # Whatever follows the directive stays, since it may open a comment.
            rest = lines[index].partition(include[1])[2][1:]
            body = "" if header in open_headers else header_text(header, include[1], open_headers)
            lines[index] = f'{body}\n#line {index + 1} "{name}"\n{rest}'
        return "\n".join(lines)

    def header_text(header: Path, name: str, open_headers: tuple[Path, ...]) -> str:
        name = name.replace("\\", "/")
        text, once = _PRAGMA_ONCE.subn("", read_source(header))
        body = f'#line 1 "{name}"\n{expand(text, name, (*open_headers, header))}'
        guard = f"LWS_INCLUDED_{numbers.setdefault(header, len(numbers))}"
        return f"#ifndef {guard}\n#define {guard}\n{body}\n#endif" if once else body

    return expand(source.lstrip("\ufeff").replace("\r\n", "\n"), "source", ())
