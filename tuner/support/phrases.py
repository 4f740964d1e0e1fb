"""Numbers, names and small tables as messages, a terminal and a notebook show them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

MAX_ROWS = 20


def format_duration(time_ns: float | None) -> str:
    """Three significant digits and a unit, or a dash for no time."""
    if time_ns is None:
        return "-"
    for unit, scale in (("ns", 1), ("us", 1e3), ("ms", 1e6)):
        if time_ns < 999.5 * scale:
            return f"{time_ns / scale:#.3g}".rstrip(".") + f" {unit}"
    return f"{time_ns / 1e9:,.2f} s"


def counted(count: int, noun: str) -> str:
    """`1 entry`, `2,000 entries`."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("ry"):
        return f"{count:,} {noun[:-1]}ies"
    return f"{count:,} {noun}es" if noun.endswith(("ch", "ss")) else f"{count:,} {noun}s"


def first_few(items: Sequence[object], most: int = 5, spell: Callable[[object], str] = repr) -> str:
    shown = ", ".join(map(spell, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def printable(text: str) -> str:
    """The text, quoted if a terminal would hide or act on any of it."""
    return text if text.isprintable() and text == text.strip() else repr(text)


@dataclass(frozen=True)
class Listing:
    """All its text may be a user's, so none of it reaches a terminal or a page as it is."""

    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        table = [self._table("simple")] if self.rows else []
        return "\n".join([printable(self.title), *table, *map(printable, self.notes)])

    def as_html(self) -> str:
        from html import escape

        table = self._table("html") if self.rows else ""
        notes = "".join(f"<p>{escape(printable(note))}</p>" for note in self.notes)
        # The classes keep Jupyter from reading what stands between two dollar signs as a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{escape(printable(self.title))}</b></p>{table}{notes}</div>"
        )

    def _table(self, form: str) -> str:
        # Imported here, so that a program that only looks sizes up never loads it.
        from tabulate import tabulate

        rows = [list(map(printable, row)) for row in self.rows]
        return str(tabulate(rows, list(map(printable, self.headings)), form, disable_numparse=True))
