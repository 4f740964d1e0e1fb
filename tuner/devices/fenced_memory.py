"""Memory of this process that lies right beside pages that nothing may touch."""

import ctypes
import mmap

FENCE_BYTES = 64 * 2**20
"""It costs only addresses, and a stray access may be far off."""
_NO_ACCESS = 0


def fenced_memory(nbytes: int, *, at_end: bool, is_closed: bool) -> "ctypes.Array[ctypes.c_char]":
    """Its last byte, or else its first, touches a fence. An open fence is ordinary memory."""
    pages = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        mapped = mmap.mmap(-1, pages + 2 * FENCE_BYTES, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError from error
    offset = FENCE_BYTES + (pages - nbytes if at_end else 0)
    memory = (ctypes.c_char * nbytes).from_buffer(mapped, offset)
    first = ctypes.addressof(memory) - offset
    for fence in (first, first + FENCE_BYTES + pages) if is_closed else ():
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(FENCE_BYTES), _NO_ACCESS):
            raise MemoryError
    return memory
