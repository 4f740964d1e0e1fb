"""What an object shows of itself, as text for a terminal and as HTML for a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from tuner.support.phrases import printable

MAX_ROWS = 20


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
