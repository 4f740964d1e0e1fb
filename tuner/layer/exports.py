"""Lists the OpenCL functions that a library exports. It reads little, since the file may be on a board."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tuner.support.errors import TunerError

ReadAt = Callable[[int, int], bytes]
"""Takes an offset and a length."""

_LAYOUTS = {
    b"\x7fELF\1\1": ("<32xI10xHH", "<4xI8xIII", "<I8xBxH"),
    b"\x7fELF\2\1": ("<40xQ10xHH", "<4xI16xQQI", "<IBxH16x"),
}
"""For 32 and 64 bits, the fields that are used of the file's header, a section's header and a symbol."""
_DYNAMIC_SYMBOLS = 11
_FUNCTIONS = (2, 10)
"""STT_FUNC and STT_GNU_IFUNC."""
_MOST_BYTES = 2**26
_OPENCL_NAME = re.compile(rb"(cl[A-Z]\w*)\0")


def functions_in(library: Path | None) -> frozenset[str]:
    """A library that is missing has none: it may be named for another machine."""
    if library is None or not library.is_file():
        return frozenset()
    with suppress(OSError), library.open("rb") as file:

        def read_at(offset: int, nbytes: int) -> bytes:
            file.seek(offset)
            return file.read(nbytes)

        return exported_functions(read_at)
    return frozenset()


def exported_functions(read_at: ReadAt) -> frozenset[str]:
    """There are none in a file that cannot be read as a library."""
    try:
        head = read_at(0, 64)
        file_header, section_header, symbol = _LAYOUTS[head[:6]]
        start, stride, count = struct.unpack_from(file_header, head)
        table = read_at(start, min(stride * count, _MOST_BYTES))
        sections = [struct.unpack_from(section_header, table, stride * place) for place in range(count)]
        dynamic = next(each for each in sections if each[0] == _DYNAMIC_SYMBOLS)
        symbols, names = (
            read_at(offset, min(size, _MOST_BYTES)) for _, offset, size, _ in (dynamic, sections[dynamic[3]])
        )
        defined = [
            name_at
            for name_at, kind, section in struct.iter_unpack(symbol, symbols)
            if section and kind & 0xF in _FUNCTIONS
        ]
    except (LookupError, StopIteration, struct.error, OverflowError, ValueError, TunerError):
        return frozenset()
    return frozenset(found[1].decode() for at in defined if (found := _OPENCL_NAME.match(names, at)))
