"""What the readers and writers of the text formats share."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from tuner.support.phrases import first_few

Warn = Callable[[str], None]

# A spreadsheet may write 64 as 64.0, 64,00 or 6.40E+01. Three zeros after the mark could be thousands.
_NUMBER = re.compile(r"[+-]?\d{1,19}(?:[.,](?:\d{1,2}|\d{4,15}|\d{3}(?=[eE])))?(?:[eE]\+?\d\d?)?", re.ASCII)


@lru_cache(maxsize=4096)
def whole_number(cell: str) -> int:
    """Raises `ValueError` for anything but a whole number."""
    if _NUMBER.fullmatch(cell):
        if cell.isdigit():
            return int(cell)
        if (value := float(cell.replace(",", "."))).is_integer():
            return int(value)
    raise ValueError(f"{cell[:40]!r} is not a whole number")


class LineWarnings:
    """Warnings about a file's lines, gathered so that each kind is said once."""

    def __init__(self) -> None:
        self._lines: dict[str, list[int]] = defaultdict(list)

    def add(self, line: int, warning: str) -> None:
        self._lines[warning].append(line)

    def messages(self) -> list[str]:
        return [
            f"line{'s' if len(lines) > 1 else ''} {first_few(lines)}: {warning}"
            for warning, lines in self._lines.items()
        ]
