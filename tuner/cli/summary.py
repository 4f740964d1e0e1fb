"""Prints what a tuning run found."""

import re
from collections.abc import Mapping, Sequence

from tuner.cli.measuring import describe_briefly
from tuner.cli.terminal import labels_of, print_fitted, print_json, print_wrapped, say
from tuner.model.sizes import format_size
from tuner.search.outcome import DRIFTED
from tuner.support.phrases import counted, first_few, format_duration, printable
from tuner.table import Entry
from tuner.table.entry import total_times_ns
from tuner.table.table import to_record
from tuner.table.trials import read_trials
from tuner.table.wording import describe_rewrite, describe_speedup
from tuner.tuning.pipeline import LAUNCHES_FOR_A_SEARCH
from tuner.tuning.run import TuningRun


def print_summary(runs: Sequence[TuningRun], *, as_json: bool, is_capture: bool) -> None:
    if as_json:
        print_json([_record(run, entry) for run in runs for entry in run.entries])
    for run in runs:
        if run.entries and not as_json:
            if len(runs) > 1:
                print(f"\n{describe_briefly(run.device)}")
            _print_table(run, is_capture)
        kept = len(
            {each.config_id for each in run.launches}
            & {each.config_id for each in run.entries} - run.seconds.keys()
        )
        if kept:
            say(f"{kept} of {len(run.launches)} were already in the table; --retune tunes them again.")
        if left := len(run.pending) + len(run.starved):
            say(f"The budget ran out with {counted(left, 'configuration')} left; another run tunes them.")
        slowest_ns = max(map(run.priorities.launch_ns, run.starved), default=0)
        # For a quick kernel it was the builds that took the time.
        if (needed_s := 2 * LAUNCHES_FOR_A_SEARCH * slowest_ns / 1e9) >= 1:
            say(f"The slowest needs a --budget of about {needed_s:.0f} s.")


def print_build_logs(runs: Sequence[TuningRun]) -> None:
    """From the stored trials, so that asking for them takes no second search."""
    for run in runs:
        logs = read_trials(run.path)
        for launch in run.launches:
            if log := logs.get((run.device.id, launch.config_id)):
                for options, text in log.failed_builds(launch.local_macros).items():
                    say(f"{launch.config_id} does not build with {options}:\n{text.rstrip()}\n")


def _record(run: TuningRun, entry: Entry) -> dict[str, object]:
    wall_s, build_s = run.seconds.get(entry.config_id, (None, None))
    return to_record(run.device.id, entry) | {"wall_s": wall_s, "build_s": build_s}


def _print_table(run: TuningRun, is_capture: bool) -> None:
    entries, labels = run.entries, labels_of(run.entries)
    print_entries(entries, labels, run.priorities.costs_ns, has_total=True)
    if is_capture:
        starting = {launch.config_id for launch in run.launches if launch.profile.is_start_up}
        before_ns, after_ns = total_times_ns([entry for entry in entries if entry.config_id not in starting])
        saved = f"{(before_ns - after_ns) / 1e6:.3f} ms of {before_ns / 1e6:.3f} ms"
        saving = f"Predicted saving: {saved} of kernel time per run"
        print_wrapped(f"{saving}{', start-up aside' * bool(starting)}. `lwstune optimize` measures it.")
    _print_notes(entries, labels)


def print_entries(
    entries: Sequence[Entry], labels: Mapping[str, str], costs_ns: Mapping[str, float], *, has_total: bool
) -> None:
    """The costliest first. Shares are of `costs_ns`, the times inside the program, where those are known."""
    replayed_ns = {entry.config_id: total_times_ns([entry])[0] for entry in entries}
    if not any(costs_ns.values()) or any(entry.scalars and entry.program_keys for entry in entries):
        costs_ns = replayed_ns
    total_ns = sum(costs_ns.values()) or 1
    entries = sorted(entries, key=lambda entry: -costs_ns.get(entry.config_id, 0))
    rows = [
        (
            labels[entry.config_id],
            f"{costs_ns.get(entry.config_id, 0) / total_ns:.0%}",
            format_size(entry.lws),
            *map(format_duration, (entry.baseline_time_ns, entry.time_ns)),
            describe_speedup(entry),
            _format_interval(entry.interval) if entry.interval and entry.interval != (1, 1) else "",
        )
        for entry in entries
    ]
    if has_total:
        before_ns, after_ns = total_times_ns(entries)
        rows.append(
            (
                "total",
                "",
                "",
                *map(format_duration, (before_ns, after_ns)),
                f"{before_ns / (after_ns or 1):.2f}x",
                "",
            )
        )
    print_fitted(
        ("launch", "share", "size", "before", "after", "speed-up", "interval"),
        rows,
        list(map(_details, entries)),
    )


def _format_interval(interval: tuple[float, float]) -> str:
    return "-".join(f"{bound:.{2 if bound < 100 else 0}f}" for bound in interval)


def _details(entry: Entry) -> str:
    details = [
        " ".join(f"{name}={value}" for name, value in entry.macros.items()),
        entry.batch_modifier and f"with the batch modifier {entry.batch_modifier}",
        describe_rewrite(entry),
        entry.shapes
        and "the size also serves shapes that it fits, from {} to {}".format(*map(format_size, entry.shapes)),
        entry.guarded
        and entry.guarded.shapes
        and "with a guard it fits any shape from {} to {}".format(*map(format_size, entry.guarded.shapes)),
        entry.program_keys and entry.scalars and "only for one set of scalars",
    ]
    return "; ".join(map(str, filter(None, details)))


def _print_notes(entries: Sequence[Entry], labels: Mapping[str, str]) -> None:
    """Notes that differ only in their figures are given once. The table keeps them all."""
    causes: dict[str, tuple[str, list[str]]] = {}
    for entry in entries:
        for note in entry.notes:
            cause = re.sub(rf"\d[\d.x]*|default|{re.escape(entry.kernel) or '$'}\b", "", note)
            causes.setdefault(cause, (note, []))[1].append(labels[entry.config_id])
    for note, names in causes.values():
        if note.startswith(DRIFTED):
            print(f"The device's speed drifted in {counted(len(names), 'search')}; an idle one does better.")
        else:
            others = f" (and likewise {first_few(names[1:], 1, str)})" * (len(names) > 1)
            print_wrapped(printable(f"{names[0]}: {note}{others}"))
