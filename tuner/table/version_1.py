"""What is needed to understand version 1 tables. None of it may ever change."""

import re
from collections.abc import Sequence
from pathlib import Path

from tuner.model import options as build_options

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.S)
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)


def source_hash(text: str, options: str, folders: Sequence[Path]) -> str:
    """Version 1 hashed the source with the headers that it names outright pasted in, in just this way."""
    return build_options.source_hash(_with_headers(text, folders), options)


def _with_headers(source: str, folders: Sequence[Path]) -> str:
    numbers: dict[Path, int] = {}

    def expand(text: str, name: str, open_headers: tuple[Path, ...]) -> str:
        nearby = [header.parent for header in open_headers[-1:]]
        lines = text.split("\n")
        bare = _STRING_OR_COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
        for index, include in enumerate(map(_INCLUDE.match, bare.split("\n"))):
            if include is None:
                continue
            places = (folder / include[1] for folder in (*nearby, *folders))
            if header := next((place.resolve() for place in places if place.is_file()), None):
                rest = lines[index].partition(include[1])[2][1:]
                body = "" if header in open_headers else header_text(header, include[1], open_headers)
                lines[index] = f'{body}\n#line {index + 1} "{name}"\n{rest}'
        return "\n".join(lines)

    def header_text(header: Path, name: str, open_headers: tuple[Path, ...]) -> str:
        name = name.replace("\\", "/")
        text, once = _PRAGMA_ONCE.subn("", header.read_text("utf-8-sig", errors="replace"))
        body = f'#line 1 "{name}"\n{expand(text, name, (*open_headers, header))}'
        guard = f"LWS_INCLUDED_{numbers.setdefault(header, len(numbers))}"
        return f"#ifndef {guard}\n#define {guard}\n{body}\n#endif" if once else body

    return expand(source.lstrip("\ufeff").replace("\r\n", "\n"), "source", ())
