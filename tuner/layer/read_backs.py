"""Digests of what a program read back from the device, as the library logged them (c/4_measure/reads.c)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Digests = NDArray[np.uint64]
Padding = Mapping[tuple[str, int], bytes]
"""By kernel and argument: for each byte of an element, whether it is left out of the digests."""
_DIGEST_BITS = np.uint64(48)
"""The bits above tell which region was read."""


@dataclass(frozen=True, eq=False)
class ReadBacks:
    digests: Digests
    """Of the parts of all reads. No two are equal, and their order means nothing."""
    is_complete: bool
    cost_s: float
    """What digesting added to the program's time."""


def parse_read_backs(log: bytes, logged: int, later: int, lost: int, cost_ns: int) -> ReadBacks:
    """The numbers are the library's counters. `later` sums the digests that the log had no room for."""
    found = np.frombuffer(log, np.uint64, len(log) // 8)
    ordered = np.sort(np.append(found, np.array([later] * bool(later), np.uint64)))
    # Numbering the repeats lets operations on sets count them.
    repeats = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    return ReadBacks(ordered + repeats.astype(np.uint64), not lost and len(found) >= logged, cost_ns / 1e9)


def encode_padding(padding: Padding) -> bytes:
    """For c/4_measure/undefined_bytes.c."""
    marks = {key: "".join("01"[bool(byte)] for byte in element) for key, element in padding.items()}
    return "".join(f"{kernel} {place} {own}\n" for (kernel, place), own in marks.items()).encode()


def places_of(digests: Digests) -> Digests:
    """Equal for the parts of reads that took the same region."""
    return digests >> _DIGEST_BITS
