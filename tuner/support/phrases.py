"""Numbers and names as messages, listings and the report word them."""

from collections.abc import Callable, Sequence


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
