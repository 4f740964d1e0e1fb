"""Changes to a program's bytes, at the offsets that clang gives."""

import re
from collections.abc import Iterable

Range = tuple[int, int]
Edit = tuple[int, int, bytes]
"""The text that replaces what lies between two offsets."""

_GONE = b"\0"


def edited(code: bytes, edits: Iterable[Edit], within: Range | None = None) -> bytes:
    start, end = within or (0, len(code))
    text = bytearray(code[start:end])
    for first, last, replacement in sorted(set(edits), reverse=True):
        if start <= first < end:
            text[first - start : last - start] = replacement
    return bytes(text)


def is_within(offset: int, ranges: Iterable[Range]) -> bool:
    return any(start <= offset < end for start, end in ranges)


def without(code: bytes, ranges: Iterable[Range]) -> bytes:
    """The ranges may overlap. A line that is left empty goes too."""
    text = bytearray(code)
    for start, end in ranges:
        text[start:end] = _GONE * (end - start)
    lines = [b""]
    for line in bytes(text).split(b"\n"):
        rest = re.sub(b"\0+", b" ", line).rstrip()
        # An empty line may be what ends a macro.
        if rest or lines[-1].endswith(b"\\") or (lines[-1] and _GONE not in line):
            lines.append(rest)
    return b"\n".join(lines[1:]) + b"\n"
