"""An entry as listings word it."""

from math import inf

from tuner.model.batch_modifier import format_modifier
from tuner.model.sizes import format_size
from tuner.support.phrases import counted, format_duration, printable
from tuner.table.entry import Entry, needs_padding
from tuner.table.program_result import EXIT_STATUS, READ_BACKS, Estimate, ProgramResult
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
    return printable(
        f"the size gives {entry.plain_speedup or 1:.2f}x, and a rewrite {entry.rewrite_speedup or 1:.2f}x "
        f"more at {_rewritten_size(rewrite)}: {'; '.join(rewrite.steps)}"
    )


def _rewritten_size(rewrite: Rewrite) -> str:
    return format_size(rewrite.lws) + format_modifier(rewrite.wbsm)


def describe_speedup(entry: Entry) -> str:
    return "unmeasured" if entry.speedup is None else f"{entry.speedup:.2f}x"


def describe_estimate(estimate: Estimate) -> str:
    if not estimate.is_measured:
        return "not measured: the program made no call that waits for its kernels"
    before, after = (format_duration(1e9 * each) for each in (estimate.before_s, estimate.after_s))
    interval = (
        "{:.2f} to {:.2f}".format(*estimate.interval) if estimate.interval else "one run each, so no interval"
    )
    return f"{before} before, {after} after: {estimate.speedup:.2f}x ({interval})"


def describe_outputs(result: ProgramResult) -> str:
    same, varying, changed = (
        " and ".join(
            "the data read back" if name == READ_BACKS else printable(name)
            for name, its in result.outputs.items()
            if its == state and name != EXIT_STATUS
        )
        for state in ("same", "varies", "changed")
    )
    if result.not_compared:
        return f"not compared: {result.not_compared}"
    parts = (
        changed and f"differs in {changed}, through the entries that have a tolerance (--rtol, --atol)",
        same and f"the same in {same}",
        varying and f"{varying} could not be compared in full, as the program differs from itself there",
    )
    return "; ".join(filter(None, parts))


def describe_gain(result: ProgramResult) -> str:
    """The answer, in a sentence."""
    host = f"the host takes {result.host_share:.0%} of the time"
    (kernel_low, _), (_, wall_high) = (each.interval or (0, inf) for each in (result.kernel, result.wall))
    if result.pending and not result.changed:
        return f"No gain: {counted(result.pending, 'winner')} could not be confirmed in the program."
    if result.is_faster:
        return f"The program is {result.wall.speedup:.2f}x faster."
    if not result.kernel.is_measured:
        return "No gain was shown." if result.changed else "No gain: no launch was changed."
    if not result.changed:
        return f"No gain: no launch was changed, and {host}."
    if wall_high < 1:
        return f"No gain: the program is slower with the table, as rewrites take time to load, and {host}."
    if result.runs < 2:
        return "One run each cannot show a gain; give a larger --budget, or --runs."
    if kernel_low > 1 and result.host_share < 0.5:
        return "The kernels are faster, but the wall time is too noisy to show it; give more --runs."
    return f"No gain: {host}." if result.host_share >= 0.5 else "No gain was shown beyond the noise."
