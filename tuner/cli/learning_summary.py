"""The lines that `run --learn` ends with. They go to standard error: the output is the program's."""

from collections import defaultdict
from pathlib import Path

from tuner.cli.terminal import say
from tuner.model.sizes import format_size
from tuner.optimizing.learned import Learned
from tuner.support.phrases import counted, first_few, format_duration, printable
from tuner.table.entry import changes_launch, total_times_ns

_LISTED = 10


def say_what_was_learned(learned: Learned, table: Path) -> None:
    entries = list(learned.entries.values())
    gained = sorted(filter(changes_launch, entries), key=lambda entry: -total_times_ns([entry])[0])
    for entry in gained[:_LISTED]:
        before, after = map(format_duration, (entry.baseline_time_ns, entry.time_ns))
        launch = f"{printable(entry.kernel)} {format_size(entry.global_size)}"
        say(f"{launch}: {before} before, {after} after: {entry.speedup:.2f}x")
    by_reason = defaultdict(list)
    for kernel, reason in learned.left_alone.items():
        by_reason[reason].append(printable(kernel))
    for reason, kernels in by_reason.items():
        say(f"Not improved {first_few(kernels, 3, str)}: {reason}")
    if gained:
        before_ns, after_ns = total_times_ns(gained)
        launches = counted(len(gained), "launch")
        say(f"Learned to make {launches} {before_ns / after_ns:.2f}x faster, and saved that in {table}.")
    elif entries:
        say(f"Learned no gain: of {counted(len(entries), 'launch')} tuned, none had a clearly faster choice.")
    elif not learned.unfinished:
        say("Learned nothing new. A launch is tuned once it has been costly for a few seconds.")
    if learned.unfinished:
        say(f"The program's end cut {counted(learned.unfinished, 'search')} short; --learn will begin again.")
    say(f"Pauses took {learned.paused_s:.1f} s of {learned.wall_s:.1f} s.")
