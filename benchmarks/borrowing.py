"""Does an untuned shape run faster with its nearest tuned neighbour's size, or with the heuristic's?"""

from collections.abc import Iterable
from typing import Any

from benchmarks.operator_rig import OperatorRig, geomean, parse_arguments
from benchmarks.results import save_result
from benchmarks.unseen_shapes import unseen_calls
from tuner.inputs.workloads import open_workload
from tuner.ops.choices import borrow, find_nearest, suggest
from tuner.ops.plan import Step
from tuner.table import Entry

_TUNED = [
    ("mobilenet-v1", "nchw"),
    ("mobilenet-v1", "nhwc"),
    ("mnasnet", "nchw"),
    ("inception-v3", "nchw"),
    ("vgg16", "nchw"),
]


def calls_of(workloads: Iterable[tuple[str, str]], batch: int) -> list[Step]:
    return [
        use.step for name, layout in workloads for use in open_workload(name, batch=batch, layout=layout).uses
    ]


def compare(rig: OperatorRig, call: Step, entries: dict[str, Entry]) -> dict[str, Any] | None:
    nearest = None if call.config_id in entries else find_nearest(call, entries, rig.programs)
    if nearest is None:
        return None
    variant, proposal = suggest(call, rig.programs, rig.device.target)
    borrowed = borrow(call, rig.programs, nearest.entry)
    picks = [(variant, proposal.lws), (borrowed.variant, borrowed.lws)]
    rule_ns, borrowed_ns = rig.times_ns(call, picks, rounds=31)
    return {
        "config_id": call.config_id,
        "lender": nearest.entry.config_id,
        "is_near": nearest.is_near,
        "speedup": round(rule_ns / borrowed_ns, 3),
    }


def main() -> None:
    arguments, rig = parse_arguments(__doc__), OperatorRig()
    if arguments.quick:
        tuned, groups = calls_of(_TUNED[:1], 1)[-1:], {"another batch": calls_of(_TUNED[:1], 2)[-1:]}
    else:
        tuned = calls_of(_TUNED, 32)
        groups = {
            "another batch": calls_of(_TUNED, 8) + calls_of(_TUNED, 64),
            "another network": calls_of([("mobilenet-v2", "nchw"), ("mobilenet-v2", "nhwc")], 32),
            "random shapes": list(unseen_calls(rounds=36, seed=3)),
        }
    entries = {call.config_id: rig.tune(call) for call in tuned}
    rows = {
        name: list(filter(None, (compare(rig, call, entries) for call in calls)))
        for name, calls in groups.items()
    }
    summary = {
        name: {
            "launches": len(group),
            "speedup_of_borrowing": geomean(row["speedup"] for row in group),
            "faster_by_10_percent": sum(row["speedup"] > 1.1 for row in group),
            "slower_by_10_percent": sum(row["speedup"] < 1 / 1.1 for row in group),
        }
        for kind, both in rows.items()
        for name, is_near in ((f"{kind}, near", True), (f"{kind}, far", False))
        if (group := [row for row in both if row["is_near"] == is_near])
    }
    for name, figures in summary.items():
        print(name, figures)
    save_result(arguments.folder, "borrowing", rig.device, {"summary": summary, "launches": rows})


if __name__ == "__main__":
    main()
