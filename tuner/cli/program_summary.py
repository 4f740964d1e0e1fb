"""The lines that `optimize` and `acl` end with."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tuner.acl.workflow import IdReport
from tuner.cli.summary import print_entries
from tuner.cli.terminal import labels_of, print_json, print_wrapped
from tuner.layer.deploy import LAUNCHER_NAME
from tuner.model.sizes import Size, format_size
from tuner.optimizing.optimize import OptimizeResult
from tuner.optimizing.workflow import OUT_OF_BUDGET, left_untuned, why_kept
from tuner.support.phrases import counted, first_few, printable
from tuner.table import Entry
from tuner.table.entry import changes_launch
from tuner.table.program_result import (
    Estimate,
    ProgramResult,
    describe_estimate,
    describe_gain,
    describe_outputs,
)

_Shape = tuple[str, Size | None]
"""A kernel and a global size."""

_NOTABLE_START = 0.1
"""Of the wall time that the table saves."""


@dataclass(frozen=True)
class ApplyCommand:
    flags: Sequence[str]
    """Those that `run` and `deploy` share."""
    program: Sequence[str]
    run_start_s: float | None = None
    """What `lwstune run` adds to the program's own time, if that was measured."""

    @property
    def run_command(self) -> str:
        return shlex.join(["lwstune", "run", *self.flags, "--", *self.program])


def print_optimize_result(answer: OptimizeResult, applying: ApplyCommand) -> None:
    result, entries, run = answer.result, answer.entries, answer.run
    if gained := [entry for entry in entries if changes_launch(entry)]:
        print_entries(gained, labels_of(entries), run.priorities.costs_ns if run else {}, has_total=False)
        print()
    print_measured(result)
    print(f"Launches     {result.changed:,} of {result.launches:,} changed")
    causes = _not_improved(answer)
    listed = [*((entry.kernel, entry.global_size) for entry in gained), *chain(*causes.values())]
    for reason, shapes in causes.items():
        print_wrapped(f"Not improved {first_few(_names(shapes, listed), 3, str)}: {reason}")
    if rounding := _held_back_by_rounding(answer):
        print_wrapped(f"With --rtol  {first_few(list(map(_describe_rounding, rounding)), 3, str)}")
    print_wrapped(_verdict(answer))
    if result.pending and result.not_compared:
        print_wrapped("`lwstune capture` and `lwstune tune` make a table that is checked in replays alone.")
    if result.changed:
        _print_how_to_apply(result, applying)


def _print_how_to_apply(result: ProgramResult, applying: ApplyCommand) -> None:
    gains = result.is_faster or result.is_steady_faster
    print(f"To apply it{' all the same' * (not gains)}:\n  {applying.run_command}")
    start_s = applying.run_start_s or 0
    if gains and start_s > _NOTABLE_START * (result.wall.before_s - result.wall.after_s + start_s):
        print_wrapped(f"The wall time counts the {start_s:.2f} s that this takes to start. To save that too:")
        print(f"  {shlex.join(['lwstune', 'deploy', *applying.flags, '-o', 'deployed'])}")
        print(f"  {shlex.join([f'deployed/{LAUNCHER_NAME}', *applying.program])}")


def print_measured(result: ProgramResult, *, has_wall: bool = True) -> None:
    """A speed-up with no launch changed would be noise alone."""
    if result.changed:
        print(f"Kernel time  {describe_estimate(result.kernel)}")
        if result.steady:
            print(f"Steady state {describe_estimate(result.steady)}")
        if has_wall:
            print(f"Wall time    {describe_estimate(result.wall)}")
    if result.outputs or result.not_compared:
        print_wrapped(f"Output       {describe_outputs(result)}")
    if result.uneven_launches:
        fewest, most = result.uneven_launches
        print_wrapped(
            f"Warning      the program made {fewest:,} launches in one run and {most:,} in another, "
            "so whole runs cannot be compared"
        )


def measured_fields(result: ProgramResult, *, has_wall: bool = True) -> dict[str, object]:
    wall = result.wall if has_wall else None
    times = {
        f"{name}_{field}": getattr(estimate, field) if estimate and estimate.is_measured else None
        for name, estimate in (("kernel", result.kernel), ("steady", result.steady), ("wall", wall))
        for field in Estimate.__struct_fields__
    }
    return {
        **times,
        "same_output": result.same_output,
        "outputs": result.outputs,
        "compared": not result.not_compared,
        "pending": result.pending,
        "changed": result.changed,
        "launches": result.launches,
        "uneven_launches": result.uneven_launches,
        "runs": result.runs,
        "host_share": round(result.host_share, 3) if wall and result.kernel.is_measured else None,
    }


def print_optimize_result_as_json(answer: OptimizeResult, applying: ApplyCommand) -> None:
    result = answer.result
    print_json(
        {
            **measured_fields(result),
            "answer": _verdict(answer),
            "not_improved": [
                {"kernels": _names(shapes, ()), "reason": why}
                for why, shapes in _not_improved(answer).items()
            ],
            "with_rtol": [
                {
                    "kernel": each.kernel,
                    "global_size": each.global_size,
                    "speedup": round(each.speedup or 1, 3),
                    "speedup_with_tolerance": each.speedup_with_tolerance,
                }
                for each in _held_back_by_rounding(answer)
            ],
            "command": applying.run_command,
            "command_start_s": applying.run_start_s and round(applying.run_start_s, 3),
        }
    )


def _held_back_by_rounding(answer: OptimizeResult) -> list[Entry]:
    return [entry for entry in _costliest_first(answer) if entry.speedup_with_tolerance]


def _describe_rounding(entry: Entry) -> str:
    gains = f"{entry.speedup_with_tolerance:.2f}x, not {entry.speedup or 1:.2f}x"
    return f"{printable(entry.kernel)} {format_size(entry.global_size)} would gain {gains}"


def _costliest_first(answer: OptimizeResult) -> list[Entry]:
    costs_ns = answer.run.priorities.costs_ns if answer.run else {}
    return sorted(answer.entries, key=lambda entry: -costs_ns.get(entry.config_id, 0))


def _verdict(answer: OptimizeResult) -> str:
    if not (answer.result.changed or answer.result.pending) and OUT_OF_BUDGET in _not_improved(answer):
        return "No gain yet: the budget ran out. Repeat the command with a larger --budget."
    return describe_gain(answer.result)


def _not_improved(answer: OptimizeResult) -> dict[str, list[_Shape]]:
    """By the cause, the costliest first."""
    entries, run = answer.entries, answer.run
    if run is None:
        return {"no launch can be replayed, as the warnings say": [("every kernel", None)]}
    causes: dict[str, dict[_Shape, None]] = defaultdict(dict)
    for entry, reason in answer.withheld:
        causes[f"its winner is not confirmed, since {reason}"][entry.kernel, entry.global_size] = None
    withheld = {entry.config_id for entry, _ in answer.withheld}
    for entry in _costliest_first(answer):
        if not changes_launch(entry) and entry.config_id not in withheld:
            causes[why_kept(entry)][entry.kernel, entry.global_size] = None
    served, stored = {entry.kernel for entry in entries if entry.shapes}, {each.config_id for each in entries}
    for reason, launches in left_untuned(run).items():
        for launch in launches:
            if launch.kernel not in served and launch.config_id not in stored:
                causes[reason][launch.kernel, launch.global_size] = None
    return {reason: list(shapes) for reason, shapes in causes.items()}


def _names(shapes: Sequence[_Shape], others: Iterable[_Shape]) -> list[str]:
    """A kernel's name stands alone only if its other shapes did not fare otherwise."""
    divided = {kernel for kernel, _ in set(others) - set(shapes)}
    names = (f"{kernel} {format_size(size)}" if kernel in divided else kernel for kernel, size in shapes)
    return list(map(printable, dict.fromkeys(names)))


def print_acl_result(
    file: Path, reports: Sequence[IdReport], result: ProgramResult, *, has_wall: bool
) -> None:
    if gains := [each for each in reports if each.changed]:
        _print_new_values(gains)
    kept = defaultdict(list)
    for each in sorted(reports, key=lambda each: not each.placed):
        if not each.changed:
            kept[f"{'Kept' if each.placed else 'Not placed'}, since {each.reason}:"].append(each.id)
    for heading, ids in kept.items():
        print_wrapped(heading)
        print("".join(f"  {printable(acl_id)}\n" for acl_id in ids))
    print_measured(result, has_wall=has_wall)
    print_wrapped(_describe_acl_result(file, reports, result))


def print_acl_result_as_json(
    file: Path, reports: Sequence[IdReport], result: ProgramResult, *, has_wall: bool
) -> None:
    print_json(
        {
            **measured_fields(result, has_wall=has_wall),
            "answer": _describe_acl_result(file, reports, result),
            "placed": sum(each.placed for each in reports),
            "unplaced": [each.id for each in reports if not each.placed],
            "ids": reports,
        }
    )


def _describe_acl_result(file: Path, reports: Sequence[IdReport], result: ProgramResult) -> str:
    if not (changed := sum(report.changed for report in reports)):
        return f"No gain: {file} keeps its values."
    wrote = f"Wrote {counted(changed, 'new value')} into {file}. The program needs nothing else."
    if result.kernel.interval and result.kernel.interval[0] > 1:
        return wrote
    return f"{wrote} Each won by itself, but these runs cannot tell the whole gain from noise (see --runs)."


def _print_new_values(reports: Sequence[IdReport]) -> None:
    """The id comes last and whole: ACL's are too long for a column, and differ only in their middle."""
    rows = [("before", "after", "speed-up", "id")]
    for each in reports:
        after = format_size(each.after) + f" wbsm {each.wbsm}" * bool(each.wbsm)
        rows.append((format_size(each.before), after, f"{each.speedup:.2f}x", printable(each.id)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, acl_id in rows:
        print(*map(str.rjust, cells, widths), acl_id, sep="  ")
    print()
