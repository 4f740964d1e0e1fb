"""Cuts a program down to what one kernel needs on this driver, which keeps tables small and builds quick."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from clang import cindex

from tuner.clsource.branches import is_reached
from tuner.clsource.directives import Directive, comments_in
from tuner.clsource.outline import Reach
from tuner.clsource.program import UnitReader
from tuner.clsource.syntax import Function

_GONE = b"\0"
_Range = tuple[int, int]


def pruned(reader: UnitReader, reached: Sequence[Function], *, expands: bool) -> bytes:
    """`reached` starts with the kernel. With `expands`, they are written as the compiler understood them."""
    parsed, lexed = reader.parsed, reader.branches.lexed
    text, kept = bytearray(lexed.data), {_range_of(function.cursor) for function in reached}
    unwanted = set(_unreached(reader, {function.name for function in reached})) | (kept if expands else set())
    # A prototype of the kernel would not match the parameters that a rewrite gives it.
    unwanted |= set(map(_range_of, parsed.declarations[reached[0].name])) - kept
    comments = (each for each in comments_in(lexed.data) if not _is_within(each[0], kept))
    for start, end in (*parsed.skipped, *unwanted, *comments):
        text[start:end] = _GONE * (end - start)
    words = Reach([reader.outline], reached[0].name, parsed.functions).words
    for directive in lexed.directives:
        start, end = directive.start, directive.end
        is_inside = _is_within(start, unwanted)
        if not is_reached(start, parsed.skipped) or not _is_needed(directive, words, is_inside):
            text[start:end] = _GONE * (end - start)
        elif is_inside:
            text[start - 1 : end + 1] = b"\n" + lexed.data[start:end] + b"\n"
    in_order = [each for same_name in parsed.functions.values() for each in same_name if each in reached]
    for start, end in sorted(kept, reverse=True) if expands else ():
        printed = (function.text for function in in_order if _range_of(function.cursor)[0] == start)
        text[end:end] = f"\n{''.join(printed)}".encode()
    return _tidied(bytes(text))


def _range_of(cursor: cindex.Cursor) -> _Range:
    return cursor.extent.start.offset, cursor.extent.end.offset


def _is_within(offset: int, ranges: Collection[_Range]) -> bool:
    return any(start <= offset < end for start, end in ranges)


def _unreached(reader: UnitReader, wanted: Collection[str]) -> Iterator[_Range]:
    """A macro may write several declarations, which then go or stay together."""
    is_wanted: dict[_Range, bool] = defaultdict(bool)
    for name, declarations in reader.parsed.declarations.items():
        for cursor in declarations:
            is_wanted[_range_of(cursor)] |= name in wanted
    others = {node.cursor.extent.start.offset for node in reader.parsed.non_functions}
    return (where for where, stays in is_wanted.items() if not stays and where[0] not in others)


def _is_needed(directive: Directive, words: Collection[str], is_in_unwanted_function: bool) -> bool:
    if directive.name in ("define", "undef"):
        return bool(directive.tokens) and directive.tokens[0] in words
    outlasts_function = directive.tokens[:2] == ("OPENCL", "EXTENSION")
    return directive.name == "pragma" and (outlasts_function or not is_in_unwanted_function)


def _tidied(text: bytes) -> bytes:
    lines = [b""]
    for line in text.split(b"\n"):
        rest = re.sub(b"\0+", b" ", line).rstrip()
        # An empty line may be what ends a macro.
        if rest or lines[-1].endswith(b"\\") or (lines[-1] and _GONE not in line):
            lines.append(rest)
    return b"\n".join(lines[1:]) + b"\n"
