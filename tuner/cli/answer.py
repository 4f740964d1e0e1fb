"""The few lines that `lwstune optimize` ends with."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec

from tuner.cli.shared import print_json
from tuner.cli.summary import print_entries
from tuner.cli.terminal import labels_of, print_wrapped
from tuner.layer.deploy import LAUNCHER_NAME
from tuner.model.launch import Launch
from tuner.model.sizes import Size, format_size
from tuner.optimizing.runs import EXIT_STATUS
from tuner.support.phrases import first_few, printable
from tuner.table import Entry
from tuner.table.entry import changes_launch
from tuner.table.program_result import ProgramResult
from tuner.table.wording import describe_estimate, describe_gain
from tuner.tuning.run import TuningRun

_Shape = tuple[str, Size | None]
"""A kernel and a global size."""

_WHY_KEPT = {
    "tie": "nothing was clearly faster",
    "unproved": "it looks at its group, so its size stays (see `lwstune explain`, and --any-size)",
    "wrong": "another size changed its outputs",
    "unverifiable": "its outputs cannot be checked",
    "required": "it allows no other size",
    "failed": "every other candidate failed",
    "budget": "the budget ran out (see --budget)",
}
_NOTABLE_START = 0.1
"""Of the wall time that the table saves."""


@dataclass(frozen=True)
class Applying:
    flags: Sequence[str]
    """Those that `run` and `deploy` share."""
    program: Sequence[str]
    run_start_s: float | None = None
    """What `lwstune run` adds to the program's own time, if that was measured."""

    @property
    def run_command(self) -> str:
        return shlex.join(["lwstune", "run", *self.flags, "--", *self.program])


def print_answer(
    result: ProgramResult, entries: Sequence[Entry], run: TuningRun | None, applying: Applying
) -> None:
    if gained := [entry for entry in entries if changes_launch(entry)]:
        print_entries(gained, labels_of(entries), run.priorities.costs_ns if run else {}, has_total=False)
        print()
    print_measured(result)
    print(f"Launches     {result.changed:,} of {result.launches:,} changed")
    causes = _not_improved(entries, run)
    listed = [*((entry.kernel, entry.global_size) for entry in gained), *chain(*causes.values())]
    for reason, shapes in causes.items():
        print_wrapped(f"Not improved {first_few(_names(shapes, listed), 3, str)}: {reason}")
    print_wrapped(describe_gain(result))
    if result.changed:
        _print_how_to_apply(result, applying)


def _print_how_to_apply(result: ProgramResult, applying: Applying) -> None:
    print(f"To apply it{' all the same' * (not result.is_faster)}:\n  {applying.run_command}")
    saved_s, start_s = result.wall.before_s - result.wall.after_s, applying.run_start_s or 0
    if result.is_faster and start_s > _NOTABLE_START * saved_s:
        print_wrapped(
            f"That takes {start_s:.2f} s to start, and the table saves {saved_s:.2f} s. To keep it all:"
        )
        print(f"  {shlex.join(['lwstune', 'deploy', *applying.flags, '-o', 'deployed'])}")
        print(f"  {shlex.join([f'deployed/{LAUNCHER_NAME}', *applying.program])}")


def print_measured(result: ProgramResult) -> None:
    print(f"Kernel time  {describe_estimate(result.kernel)}")
    print(f"Wall time    {describe_estimate(result.wall)}")
    print_wrapped(f"Output       {_describe_outputs(result)}")


def measured_fields(result: ProgramResult) -> dict[str, object]:
    times = {
        f"{name}_{field}": value if estimate.is_measured else None
        for name, estimate in (("kernel", result.kernel), ("wall", result.wall))
        for field, value in msgspec.structs.asdict(estimate).items()
    }
    return {
        **times,
        "same_output": result.same_output,
        "outputs": result.outputs,
        "changed": result.changed,
        "launches": result.launches,
        "runs": result.runs,
        "host_share": round(result.host_share, 3) if result.kernel.is_measured else None,
    }


def print_answer_as_json(
    result: ProgramResult, entries: Sequence[Entry], run: TuningRun | None, applying: Applying
) -> None:
    print_json(
        {
            **measured_fields(result),
            "answer": describe_gain(result),
            "not_improved": [
                {"kernels": _names(shapes, ()), "reason": why}
                for why, shapes in _not_improved(entries, run).items()
            ],
            "command": applying.run_command,
            "command_start_s": applying.run_start_s and round(applying.run_start_s, 3),
        }
    )


def _describe_outputs(result: ProgramResult) -> str:
    same, varying = (
        [
            printable(name)
            for name, its in result.outputs.items()
            if its == state and (name != EXIT_STATUS or state != "same")
        ]
        for state in ("same", "varies")
    )
    parts = [f"the same in {' and '.join(same)}"] if same else []
    if varying:
        parts.append(
            f"{' and '.join(varying)} could not be compared in full, as the program differs from itself there"
        )
    return "; ".join(parts)


def _not_improved(entries: Sequence[Entry], run: TuningRun | None) -> dict[str, list[_Shape]]:
    """By the cause, the costliest first."""
    if run is None:
        return {"no launch can be replayed, as the warnings say": [("every kernel", None)]}
    causes: dict[str, dict[_Shape, None]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: -run.priorities.costs_ns.get(entry.config_id, 0)):
        if not changes_launch(entry):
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


def why_kept(entry: Entry) -> str:
    return _WHY_KEPT.get(entry.kept or "") or entry.notes[-1].partition(": ")[2]


def left_untuned(run: TuningRun) -> dict[str, list[Launch]]:
    return {
        _WHY_KEPT["budget"]: [*run.pending, *run.starved],
        "it could not be replayed, as the errors say": run.failed,
        "it takes too little of the time": run.negligible,
    }
