"""Finds the licence notices that must travel with a copy of someone's code."""

import re
from collections.abc import Collection

from tuner.clsource.directives import comments_in
from tuner.clsource.rewriting.editing import Range, is_within

_NOTICE = re.compile(
    r"copyright|©|licen[cs]e|spdx-|rights reserved|public domain|redistribution|permission|warrant",
    re.IGNORECASE,
)


def licence_in(code: bytes, functions: Collection[Range]) -> str:
    """The comments outside `functions` that read as such. Those on adjacent lines count as one."""
    blocks: list[Range] = []
    for start, end in comments_in(code):
        if blocks and re.fullmatch(rb"[ \t]*\n?[ \t]*", code[blocks[-1][1] : start]):
            blocks[-1] = blocks[-1][0], end
        else:
            blocks.append((start, end))
    texts = dict.fromkeys(
        code[start:end].decode() for start, end in blocks if not is_within(start, functions)
    )
    return "\n".join(f"{text}\n" for text in texts if _NOTICE.search(text))
