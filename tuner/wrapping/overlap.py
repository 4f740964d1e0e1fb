"""Tells whether a call's buffers share memory. This runs in users' inner loops."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.model.spans import Span, are_distinct

_HOST = "host"
_SERIALS, _SERIAL = itertools.count(), attrgetter("_lws_serial")
_MOST_REMEMBERED = 1024
_STANDARD_FLAGS = 0x13BF
_FOREIGN = tuple(
    getattr(cl, name) for name in ("GLBuffer", "GLTexture", "GLRenderBuffer") if hasattr(cl, name)
)


class DistinctBuffers:
    """Whether the arguments at the places `distinct` overlap none of the others at `places`."""

    def __init__(self, places: Sequence[int], distinct: Sequence[int]) -> None:
        self._places, self._distinct = places, distinct
        # With the first twice, it gives a tuple even for one.
        self._memories_in = itemgetter(*places, *places[:1]) if places else lambda _: ()
        self._known: set[tuple[int, ...]] = set()

    def holds_for(self, args: Sequence[Any]) -> bool:
        try:
            if tuple(map(_SERIAL, self._memories_in(args))) in self._known:
                return True
        except AttributeError:
            pass
        try:
            spans = {place: _span(args[place]) for place in self._places if args[place] is not None}
        except (LookupError, cl.Error):
            return False
        if not are_distinct(self._distinct, spans):
            return False
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        # A handle or an `id` may come to mean other memory, and a reference would keep this alive.
        with suppress(TypeError):
            memories = self._memories_in(args)
            self._known.add(tuple(vars(each).setdefault("_lws_serial", next(_SERIALS)) for each in memories))
        return True


def _span(memory: Any) -> Span:
    """Raises `LookupError` where nothing tells what the memory is."""
    if not isinstance(memory, cl.MemoryObjectHolder) or isinstance(memory, _FOREIGN):
        raise LookupError
    # With a vendor's flag, such as CL_MEM_EXT_HOST_PTR_QCOM, two objects may be one memory unseen.
    if (flags := memory.get_info(cl.mem_info.FLAGS)) & ~_STANDARD_FLAGS:
        raise LookupError
    is_image = isinstance(memory, cl.Image)
    if (parent := memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        whole = _span(parent)
        start = whole.start + memory.offset
        return whole if is_image else Span(whole.storage, start, start + memory.size)
    if not flags & cl.mem_flags.USE_HOST_PTR:
        return Span(memory.int_ptr)
    start = memory.get_host_array((1,), np.uint8).ctypes.data
    # An image's rows may lie any distance apart.
    return Span(_HOST, start) if is_image else Span(_HOST, start, start + memory.size)
