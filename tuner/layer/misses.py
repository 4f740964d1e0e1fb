"""Why a run's launches missed, from the lines that the library wrote (c/5_apply/lookup.c)."""

from collections import defaultdict

import msgspec

from tuner.model.sizes import format_size
from tuner.support.phrases import first_few, printable
from tuner.table.decide import Refusal

_WORDS = {
    "no-entry": "the table has no entry for this kernel on this device, or only a stale one",
    "other-program": "its source, a header or a build option is not what was captured",
    "left-alone": "it is only recorded, or an argument is shared virtual memory or set through an extension",
    "limits": "the driver may refuse the local size that the program gave, so it was left to judge it",
    "rewrite": "it got its size but not its rewrite, which assumes other scalars, memory, offset or driver",
    "build-cost": "it got its size but not its rewrite, until enough launches would repay the build",
    "slower": "its entry was set aside, since the original was faster with these arguments or this data",
    "addresses": "the integers that feed its addresses have changed, and its entry cannot be timed here",
    str(Refusal.PROGRAM.value): "its proof holds only for the driver that it was tuned with",
    str(Refusal.LOCAL_MEMORY.value): "its local-memory arguments have other sizes",
    str(Refusal.GIVEN_SIZE.value): "the program gave another local size than when it was captured",
    str(Refusal.SHAPE.value): "no entry serves this global size",
    str(Refusal.OFFSET.value): "its padding was checked at another global offset",
    str(Refusal.SCALARS.value): "its entry is for other scalar arguments",
    str(Refusal.ILLEGAL.value): "its stored size is illegal here",
}


def explain_misses(lines: bytes) -> list[str]:
    """A line for each kernel and reason."""
    shapes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for line in lines.decode(errors="replace").splitlines():
        kernel, code, size = msgspec.json.decode(line, type=tuple[str, str, tuple[int, ...]])
        shapes[kernel, code][format_size(size)] = None
    return [
        f"{printable(kernel)} at {first_few(list(sizes), 3, str)}: {_WORDS[code]}"
        for (kernel, code), sizes in shapes.items()
    ]
