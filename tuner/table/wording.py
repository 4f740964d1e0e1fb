"""An entry as listings word it."""

from tuner.model.batch_modifier import format_modifier
from tuner.model.sizes import format_size
from tuner.support.phrases import format_duration, printable
from tuner.table.entry import Entry, needs_padding
from tuner.table.rewrite import Rewrite

ENTRY_HEADINGS = ("config_id", "size", "before", "after", "speed-up", "interval")


def entry_row(entry: Entry) -> tuple[str, ...]:
    return (
        printable(entry.config_id),
        describe_choice(entry),
        format_duration(entry.baseline_time_ns),
        format_duration(entry.time_ns),
        describe_speedup(entry),
        "{:.2f} to {:.2f}".format(*entry.interval) if entry.interval else "-",
    )


def describe_choice(entry: Entry) -> str:
    """How the entry launches its kernel: `16x4 padded -DROWS=2`."""
    words = [
        format_size(entry.lws),
        "padded" if needs_padding(entry) else "",
        entry.build_options,
        "" if entry.wbsm is None else f"wbsm {entry.wbsm}",
        f"(rewritten: {_rewritten_size(entry.rewrite)})" if entry.rewrite else "",
    ]
    return printable(" ".join(filter(None, words)))


def describe_rewrite(entry: Entry) -> str | None:
    """What the size gave, and what the rewrite added and how."""
    if (rewrite := entry.rewrite) is None:
        return None
    general = rewrite.chain[-1]
    reach = "".join(
        f"; serves {format_size(a)} to {format_size(b)}" for a, b in filter(None, [general.shapes])
    )
    reach += " without its constants" * bool(reach and general is not rewrite)
    return printable(
        f"the size gives {entry.plain_speedup or 1:.2f}x, and a rewrite {entry.rewrite_speedup or 1:.2f}x "
        f"more at {_rewritten_size(rewrite)}: {'; '.join(rewrite.steps)}{reach}"
    )


def _rewritten_size(rewrite: Rewrite) -> str:
    return format_size(rewrite.lws) + format_modifier(rewrite.wbsm)


def describe_speedup(entry: Entry) -> str:
    if entry.speedup is None:
        return "suggested" if entry.origin == "suggested" else "unmeasured"
    return f"{entry.speedup:.2f}x"
