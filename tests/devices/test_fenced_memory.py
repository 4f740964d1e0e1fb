import ctypes
import os

from hypothesis import given
from hypothesis import strategies as st

from tuner.devices.local_runner import FENCE_BYTES, fenced_memory


def is_readable(address):
    """The operating system answers with an error where a direct read would crash."""
    reading, writing = os.pipe()
    written = ctypes.CDLL(None).write(writing, ctypes.c_void_p(address), 1)
    os.close(reading)
    os.close(writing)
    return written == 1


@given(st.integers(1, 70_000), st.booleans(), st.booleans())
def test_the_memory_touches_its_fence(nbytes, at_end, is_closed):
    memory = fenced_memory(nbytes, at_end=at_end, is_closed=is_closed)
    first = ctypes.addressof(memory)
    last = first + nbytes - 1
    fence = (last + 1, last + FENCE_BYTES) if at_end else (first - 1, first - FENCE_BYTES)
    assert [is_readable(address) for address in (first, last, *fence)] == [True] * 2 + [not is_closed] * 2
