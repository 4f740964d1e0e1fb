"""Prints for a terminal of 80 columns. Results go to standard output, and all else to standard error."""

import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

import msgspec

from tuner.model.sizes import format_size
from tuner.support.phrases import printable
from tuner.table import Entry

WIDTH = 80
_GAP = 2
_LEAST_NAME = 16


def say(message: str) -> None:
    # With standard error closed, print would fall back on standard output.
    if sys.stderr is not None:
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. Cells are never wrapped or cut, so that ids can be searched for and copied."""
    from tabulate import tabulate

    print(tabulate(list(rows), headings, disable_numparse=True))


def print_fitted(headings: Sequence[str], rows: Sequence[Sequence[str]], details: Sequence[str] = ()) -> None:
    """The first column gives way, and the others are flush right. A row's `details` stand under it."""
    name_width, *widths = (max(map(len, column)) for column in zip(headings, *rows, strict=True))
    name_width = min(name_width, max(_LEAST_NAME, WIDTH - sum(widths) - _GAP * len(widths)))
    for place, (name, *cells) in enumerate([headings, *rows], -1):
        aligned = (cell.rjust(width + _GAP) for cell, width in zip(cells, widths, strict=True))
        print((_shortened(name, name_width).ljust(name_width) + "".join(aligned)).rstrip())
        if 0 <= place < len(details) and details[place]:
            print_wrapped(details[place], first="  ")


def print_wrapped(text: str, first: str = "") -> None:
    print(textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent="  ", break_on_hyphens=False))


def labels_of(entries: Iterable[Entry]) -> dict[str, str]:
    """By `config_id`: a made-up id becomes its kernel and shape, and long ones lose what all share."""
    names = {entry.config_id: _name(entry) for entry in entries}
    if len(names) > 1 and min(map(len, names.values())) > 2 * _LEAST_NAME:
        words = [name.split("_") for name in names.values()]
        start, end = _shared_start(words), _shared_start([each[::-1] for each in words])
        names = {
            key: "_".join(own[start : len(own) - end]) or names[key]
            for key, own in zip(names, words, strict=True)
        }
    counts, seen = Counter(names.values()), Counter[str]()
    labels = {}
    for config_id, name in names.items():
        seen[name] += 1
        labels[config_id] = printable(f"{name} #{seen[name]}" if counts[name] > 1 else name)
    return labels


def _shared_start(words: Sequence[Sequence[str]]) -> int:
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False)))


def _name(entry: Entry) -> str:
    is_ours = re.fullmatch(rf"{re.escape(entry.kernel)}_[\dx]+_[0-9a-f]{{8}}(_\d+)?", entry.config_id)
    return f"{entry.kernel} {format_size(entry.global_size)}" if is_ours else entry.config_id


def _shortened(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    end = (width - 2) // 2
    return f"{text[: width - 2 - end]}..{text[-end:]}"
