"""The few lines that `lwstune optimize` ends with."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from tuner.cli.shared import print_json
from tuner.cli.summary import print_entries
from tuner.cli.terminal import labels_of, print_wrapped
from tuner.model.launch import Launch
from tuner.optimizing.runs import EXIT_STATUS
from tuner.support.phrases import first_few, printable
from tuner.table import Entry
from tuner.table.entry import changes_launch
from tuner.table.program_result import ProgramResult
from tuner.table.wording import describe_estimate, describe_gain
from tuner.tuning.run import TuningRun

_WHY_KEPT = {
    "tie": "nothing was clearly faster",
    "unproved": "it looks at its group, so its size stays (see `lwstune explain`, and --any-size)",
    "wrong": "another size changed its outputs",
    "unverifiable": "its outputs cannot be checked",
    "required": "it allows no other size",
    "failed": "every other candidate failed",
    "budget": "the budget ran out (see --budget)",
}


def print_answer(
    result: ProgramResult, entries: Sequence[Entry], run: TuningRun | None, applying: str
) -> None:
    if gained := [entry for entry in entries if changes_launch(entry)]:
        print_entries(gained, labels_of(entries), run.priorities.costs_ns if run else {}, has_total=False)
        print()
    print_measured(result)
    for reason, kernels in _not_improved(entries, run).items():
        print_wrapped(f"Not improved {first_few(kernels, 3, str)}: {reason}")
    print_wrapped(describe_gain(result))
    if result.changed:
        print(f"To apply it:\n  {applying}")


def print_measured(result: ProgramResult) -> None:
    print(f"Kernel time  {describe_estimate(result.kernel)}")
    print(f"Wall time    {describe_estimate(result.wall)}")
    print_wrapped(f"Output       {_describe_outputs(result)}")


def measured_fields(result: ProgramResult) -> dict[str, object]:
    times = {
        f"{name}_{field}": value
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
        "host_share": round(result.host_share, 3),
    }


def print_answer_as_json(
    result: ProgramResult, entries: Sequence[Entry], run: TuningRun | None, applying: str
) -> None:
    print_json(
        {
            **measured_fields(result),
            "answer": describe_gain(result),
            "not_improved": [
                {"kernels": names, "reason": why} for why, names in _not_improved(entries, run).items()
            ],
            "command": applying,
        }
    )


def _describe_outputs(result: ProgramResult) -> str:
    names = {
        state: " and ".join(
            printable(name)
            for name, its in result.outputs.items()
            if its == state and (name != EXIT_STATUS or state != "same")
        )
        for state in ("same", "varies")
    }
    same = f"the same in {names['same']}"
    varies = f"{names['varies']} differs from run to run by itself; all that is steady in it was the same"
    return "; ".join([same] * bool(names["same"]) + [varies] * bool(names["varies"]))


def _not_improved(entries: Sequence[Entry], run: TuningRun | None) -> dict[str, list[str]]:
    """Kernels by the cause, the costliest first."""
    if run is None:
        return {"no launch can be replayed, as the warnings say": ["every kernel"]}
    causes: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: -run.priorities.costs_ns.get(entry.config_id, 0)):
        if not changes_launch(entry):
            causes[why_kept(entry)][printable(entry.kernel)] = None
    served = {entry.kernel for entry in entries if entry.shapes}
    for reason, launches in left_untuned(run).items():
        for launch in launches:
            if launch.kernel not in served:
                causes[reason][printable(launch.kernel)] = None
    return {reason: list(kernels) for reason, kernels in causes.items()}


def why_kept(entry: Entry) -> str:
    return _WHY_KEPT.get(entry.kept or "") or entry.notes[-1].partition(": ")[2]


def left_untuned(run: TuningRun) -> dict[str, list[Launch]]:
    return {
        _WHY_KEPT["budget"]: [*run.pending, *run.starved],
        "it could not be replayed, as the errors say": run.failed,
        "it takes too little of the time": run.negligible,
    }
