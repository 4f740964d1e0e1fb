"""Prints what a tuning run found."""

import re
from collections.abc import Sequence

from tuner.cli.measuring import describe_briefly
from tuner.cli.shared import print_json, print_rows, say
from tuner.model.sizes import format_size
from tuner.table import Entry
from tuner.table.table import to_record
from tuner.table.trials import read_trials
from tuner.tuning.run import TuningRun
from tuner.tuning.tried import failed_builds


def print_summary(runs: Sequence[TuningRun], *, as_json: bool, is_capture: bool) -> None:
    if as_json:
        print_json([_record(run, entry) for run in runs for entry in run.entries])
    for run in runs:
        if run.entries and not as_json:
            if len(runs) > 1:
                print(f"\n{describe_briefly(run.device)}")
            _print_table(run, is_capture)
        kept = len(run.entries) - len(run.seconds)
        if kept:
            say(f"{kept} of {len(run.launches)} were already in the table; --retune tunes them again.")
        if run.pending:
            say(f"The budget ran out with {len(run.pending)} configurations left; another run tunes them.")


def print_build_logs(runs: Sequence[TuningRun]) -> None:
    """From the stored trials, so that asking for them takes no second search."""
    for run in runs:
        logs = read_trials(run.path)
        for launch in run.launches:
            if log := logs.get((run.device.id, launch.config_id)):
                for options, text in failed_builds(log, launch.local_macros).items():
                    say(f"{launch.config_id} does not build with {options}:\n{text.rstrip()}\n")


def _record(run: TuningRun, entry: Entry) -> dict[str, object]:
    wall_s, build_s = run.seconds.get(entry.config_id, (None, None))
    return to_record(run.device.id, entry) | {"wall_s": wall_s, "build_s": build_s}


def _print_table(run: TuningRun, is_capture: bool) -> None:
    entries = run.entries
    before_ns = sum((entry.baseline_time_ns or 0) * entry.occurrences for entry in entries)
    after_ns = sum((entry.time_ns or 0) * entry.occurrences for entry in entries)
    spent = [entry.launches if entry.config_id in run.seconds else 0 for entry in entries]
    columns: dict[str, Sequence[object]] = {
        "config_id": [*(entry.config_id for entry in entries), "total"],
        "count": [entry.occurrences for entry in entries] * any(entry.occurrences > 1 for entry in entries),
        "size": [format_size(entry.lws) for entry in entries],
        "before (us)": [*(_us(entry.baseline_time_ns) for entry in entries), _us(before_ns)],
        "after (us)": [*(_us(entry.time_ns) for entry in entries), _us(after_ns)],
        "speed-up": [*map(_speedup, entries), f"{before_ns / (after_ns or 1):.2f}x"],
        **_shares(entries, before_ns, after_ns),
        "launches": [*spent, sum(spent)],
        "macros": [" ".join(f"{name}={value}" for name, value in entry.macros.items()) for entry in entries],
    }
    shown = {name: [*cells, ""] for name, cells in columns.items() if any(cells) or name == "launches"}
    print_rows(list(shown), list(zip(*shown.values(), strict=False))[: len(entries) + 1])
    if is_capture:
        saved_ns = before_ns - after_ns
        print(
            f"Predicted saving: {saved_ns / 1e6:.3f} ms of {before_ns / 1e6:.3f} ms of kernel time per run."
        )
    for entry in entries:
        if entry.rewrite:
            steps = "; ".join(entry.rewrite.steps)
            print(f"{entry.config_id}: rewritten, at {format_size(entry.rewrite.lws)}: {steps}")
    _print_notes(entries)


def _shares(entries: Sequence[Entry], before_ns: float, after_ns: float) -> dict[str, list[str]]:
    """What the size gave, and what a rewrite added."""
    if not any(entry.rewrite for entry in entries):
        return {}
    plain_ns = sum((entry.plain_time_ns or 0) * entry.occurrences for entry in entries)
    by_size = [*(entry.plain_speedup or 1 for entry in entries), before_ns / plain_ns]
    by_rewrite = [*(entry.rewrite_speedup for entry in entries), plain_ns / after_ns]
    return {
        "by size": [f"{gain:.2f}x" for gain in by_size],
        "by rewrite": [f"{gain:.2f}x" if gain else "-" for gain in by_rewrite],
    }


def _print_notes(entries: Sequence[Entry]) -> None:
    """Notes that differ only in their figures are given once; the table keeps them all."""
    alike: dict[str, list[str]] = {}
    for entry in entries:
        for note in entry.notes:
            alike.setdefault(re.sub(r"\d[\d.x]*", "", note), []).append(f"{entry.config_id}: {note}")
    for first, *others in alike.values():
        print(
            f"{first} (and likewise {len(others)} more)" if len(others) > 1 else "\n".join([first, *others])
        )


def _us(time_ns: float | None) -> str:
    return f"{(time_ns or 0) / 1000:.1f}"


def _speedup(entry: Entry) -> str:
    low, high = entry.interval or (1, 1)
    return f"{entry.speedup or 1:.2f}x" + (f" ({low:.2f}-{high:.2f})" if low != high else "")
