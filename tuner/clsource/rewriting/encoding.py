"""Spells a program in UTF-8, which a table is written in, with the same bytes in its literals."""

import re

from tuner.clsource import frontend
from tuner.clsource.directives import comments_in, tokens_in
from tuner.clsource.rewriting.editing import edited

_STRAY = re.compile("[\0-\x08\udc80-\udcff]")
"""A byte that is not UTF-8, or a control character such as those that mark loops."""


def as_utf8(code: bytes) -> bytes:
    """A stray byte outside any literal or comment stays."""
    if not _STRAY.search(frontend.decode(code)):
        return code

    def respelt(start: int, end: int, *, is_literal: bool) -> tuple[int, int, bytes]:
        spell = _escaped if is_literal else _as_latin_1
        return start, end, _STRAY.sub(spell, frontend.decode(code[start:end])).encode()

    literals = [token for token in tokens_in(code) if token.text.endswith(("'", '"'))]
    edits = [respelt(token.start, token.end, is_literal=True) for token in literals]
    return edited(code, edits + [respelt(*comment, is_literal=False) for comment in comments_in(code)])


def _escaped(stray: re.Match[str]) -> str:
    """In octal, since a hexadecimal escape would take in the digits that follow it."""
    return f"\\{frontend.encode(stray[0])[0]:03o}"


def _as_latin_1(stray: re.Match[str]) -> str:
    character = frontend.encode(stray[0]).decode("latin-1")
    return character if character.isprintable() else "?"
