"""Scores the heuristic alone against an exhaustive search, on shapes that its rules were not fitted to."""

from typing import Any

from benchmarks.operator_rig import OperatorRig, geomean, parse_arguments
from benchmarks.results import save_result
from benchmarks.unseen_shapes import unseen_calls
from tuner.ops.choices import suggest
from tuner.ops.plan import Step

_LONG_NS = 15_000
"""Well above an empty launch, which is as quick with any size."""
_SCORES = ("score", "score_across_variants", "default_score")


def score(rig: OperatorRig, call: Step) -> dict[str, Any]:
    picked, proposal = suggest(call, rig.programs, rig.device.target)
    picks = [(picked, proposal.lws), (picked, None)]
    for variant in call.variants(rig.device.target):
        picks += rig.finalists(call, rig.all_sizes(call, variant))
    times = rig.times_ns(call, picks, rounds=21)
    best_ns = min(time for time, pick in zip(times, picks, strict=True) if pick[0] == picked)
    return {
        "config_id": call.config_id,
        "kernel": call.kernel,
        "best_ns": min(times),
        "score": round(best_ns / times[0], 3),
        "score_across_variants": round(min(times) / times[0], 3),
        "default_score": round(best_ns / times[1], 3),
    }


def summarise(rows: list[dict[str, Any]]) -> dict[str, float]:
    return {"launches": len(rows), **{name: geomean(row[name] for row in rows) for name in _SCORES}}


def main() -> None:
    arguments, rig = parse_arguments(__doc__), OperatorRig()
    calls = list(unseen_calls(1, 1, (1,)))[-1:] if arguments.quick else unseen_calls(rounds=6, seed=4)
    rows = [score(rig, call) for call in calls]
    groups = {"all": rows, "over 15 us": [row for row in rows if row["best_ns"] > _LONG_NS]}
    for row in rows:
        groups.setdefault(row["kernel"], []).append(row)
    summary = {name: summarise(group) for name, group in groups.items() if group}
    for name, figures in summary.items():
        print(name, figures)
    save_result(arguments.folder, "heuristic-score", rig.device, {"summary": summary, "launches": rows})


if __name__ == "__main__":
    main()
