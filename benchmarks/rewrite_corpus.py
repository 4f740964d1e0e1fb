"""Runs every kind of rewrite over other people's kernels, and counts those that build and match.

    python -m benchmarks.rewrite_corpus FOLDER [--device D] [--only PATTERN] [--results results]

Each folder in FOLDER is a suite, which holds captures and launch files. A kernel counts once for each
source and set of options. To match is to give the original's very bytes, on the launch's own data and on
generated data. Rewrites that the tuner's rules allow are counted apart from those that they rule out.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import msgspec

from benchmarks.results import save_result
from tuner.clsource.rewriting import Layout, Unrewritable
from tuner.clsource.rewriting.transforms import (
    FixShape,
    FixSize,
    FoldIntegers,
    KeepOrder,
    Regroup,
    Remap,
    Restrict,
    Unroll,
    combine,
    find,
    transformed,
    without,
)
from tuner.inputs.selection import LaunchSource, Selection
from tuner.measure import checks
from tuner.measure.evaluator import DeviceEvaluator
from tuner.measure.generated import Varied, generated_inputs
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.config import NO_MACROS, Config, Transforms
from tuner.model.hazards import Hazard
from tuner.model.launch import Launch
from tuner.model.sizes import Size, divides
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Failure
from tuner.search.outcome import Comparison, Outcome
from tuner.support.errors import TunerError
from tuner.tuning.rewrite_space import Allowed
from tuner.tuning.rewriting import prepare, why_not_tried
from tuner.tuning.rewritten_launch import kernel_source, settled_at
from tuner.tuning.rounding import Change
from tuner.tuning.safety import SizeSafety

Finding = tuple[str, str]
"""What to count, and what to print of it, if anything."""
_ROUNDING = Tolerance(1e-4, 1e-4)
"""A mismatch that passes with this is put down to rounding."""


def distinct_launches(suite: Path, worker: Worker) -> list[Launch]:
    chosen: dict[tuple[str, str], Launch] = {}
    for path in sorted(each for each in suite.iterdir() if each.is_dir() or each.suffix == ".toml"):
        work = LaunchSource(Selection(str(path)), partial(print, file=sys.stderr))
        for launch in work.launches(worker.device):
            chosen.setdefault((launch.kernel, launch.source_hash), launch)
        for refusal in work.refusals:
            print(refusal)
    return list(chosen.values())


def rewrites_for(launch: Launch, lws: Size | None, *, remaps: bool, regroups: bool) -> list[Transforms]:
    """Each transform at least once. Half of the layouts go without the transforms that work in place."""
    extents = launch.global_size
    is_whole = lws is not None and (launch.pad or divides(lws, extents))
    specialised = combine(FixShape(), FoldIntegers(), Restrict())
    rewrites = [specialised, combine(*specialised, Unroll(8), FixSize() if is_whole else None)]
    if remaps:
        last = len(extents) - 1
        backwards = (*range(last, -1, -1), *range(last + 1, 3))
        rewrites += [
            combine(Remap(Layout())),
            combine(*specialised, Remap(Layout(items=4))),
            combine(Remap(Layout(items=3, axis=last, is_adjacent=False))),
            combine(*specialised, Unroll(8), FixSize(), Remap(Layout(backwards, items=2, axis=last))),
        ]
        rewrites += [combine(Remap(Layout(is_flat=True)))] * (last > 0)
    if regroups and lws:
        first_along = [frozenset(), frozenset({0} if divides(lws, extents) else ())]
        rewrites[2:] = [
            combine(Regroup(lws, first_along[n % 2]), *each) for n, each in enumerate(rewrites[2:])
        ]
    return rewrites


def ragged_size(grid: Size) -> Size:
    """It does not divide the grid along x, nor along y unless that is 1."""
    first, *others = grid
    sides = (next(side for side in count(2) if extent % side) if extent > 1 else 1 for extent in others)
    return (next(side for side in count(8, 8) if first % side), *sides)


def why_incomparable(evaluator: DeviceEvaluator, *, any_size: bool) -> Finding | None:
    plain, unverifiable = evaluator.setup.baseline, evaluator.setup.unverifiable
    if unverifiable:
        return "changes nothing" if unverifiable.code == "unchanged" else "fails", unverifiable.reason
    # On a CPU, a race may well come out the same way each time at one size.
    others = [Config((1,) * len(evaluator.setup.grid.global_size))] * any_size
    failures = filter(None, map(evaluator.check, [plain, *others]))
    return next((("disagrees with itself", each.reason) for each in failures if each.kind == "wrong"), None)


def within(allowed: Allowed, transforms: Transforms) -> Transforms:
    """The nearest rewrite that the rounding rules leave to the tuner."""
    if not allowed.constants:
        transforms = without(
            transforms, FixShape, FoldIntegers, Unroll, *[FixSize] * (not find(transforms, Remap))
        )
    return combine(*without(transforms, Unroll), KeepOrder()) if allowed.keeps_order else transforms


def allowed_rewrites(
    safety: SizeSafety, allowed: Allowed | Hazard, rewrites: list[Transforms]
) -> tuple[list[Transforms], str]:
    """With the rule that narrowed them, if any did."""
    untuned = Outcome(Config(safety.launch.baseline), Comparison(1, 1, 0, (1, 1)), ())
    if (refusal := why_not_tried(safety, untuned)) or isinstance(allowed, Hazard):
        return [], str(safety.rounding_obstacle(NO_MACROS) or refusal or allowed)
    kept = dict.fromkeys(
        within(allowed, each) for each in rewrites if allowed.any_size or not find(each, Remap)
    )
    return list(kept), str(safety.moved_by(Change.REWRITE, NO_MACROS) or "it makes floats of integers")


def examine(worker: Worker, launch: Launch) -> Iterator[Finding]:
    yield "kernels", ""
    plain = launch.at(launch.baseline)
    settled = settled_at(MeasureTask(replace(launch, tolerance=Tolerance())), plain).launch
    safety = SizeSafety.on(worker, settled)
    read = safety.kernel(NO_MACROS)
    assert read is not None
    try:
        is_unknown, plain = read.verdict == "unknown", Config(settled.baseline)
        prepared = Unrewritable(str(read.reason)) if is_unknown else prepare(safety, safety.task(), plain)
        if isinstance(prepared, Unrewritable):
            yield f"refused: {prepared.reason}", "no rewrite"
        else:
            yield from compare_all(worker, safety, *prepared)
    except TunerError as error:
        yield "not compared: the original fails", str(error).splitlines()[0]


def compare_all(
    worker: Worker, safety: SizeSafety, task: MeasureTask, rules: Allowed | Hazard
) -> Iterator[Finding]:
    launch, kernel = task.launch, task.kernel
    assert kernel is not None
    with worker.evaluator(task) as evaluator:
        obstacle, lws = why_incomparable(evaluator, any_size=safety.is_proved), evaluator.setup.baseline.lws
    if obstacle:
        yield f"not compared: the original {obstacle[0]}", obstacle[1]
        return
    yield "compared", ""
    if not generated_inputs(launch.inputs, task.uses, launch.tolerance, Varied.UNLESS_IT_STEERS):
        yield "compared on captured data alone", "no input may be generated"
    is_free = safety.is_proved or safety.rounding_obstacle(NO_MACROS) is not None
    regroups = kernel.parts.needs_its_group and launch.baseline is not None
    remaps = (is_free or regroups) and kernel.parts.for_any_item is not None
    rewrites = rewrites_for(launch, lws, remaps=remaps, regroups=regroups)
    allowed, rule = allowed_rewrites(safety, rules, rewrites)
    yield from compare(worker, safety, task, allowed, "allowed")
    # The others show what the rules are for.
    sources = {transformed(kernel, Config(lws, transforms=each)).code for each in allowed}
    unruled = kernel_source(launch, kernel.parts)
    others = [
        each for each in rewrites if transformed(unruled, Config(lws, transforms=each)).code not in sources
    ]
    for tag, detail in compare(worker, safety, replace(task, kernel=unruled), others, "ruled out"):
        yield tag, detail and f"{detail} | {rule}"


def compare(
    worker: Worker, safety: SizeSafety, task: MeasureTask, rewrites: list[Transforms], group: str
) -> Iterator[Finding]:
    assert task.kernel is not None
    failures = dict(failures_of(worker, task, rewrites))
    yield from [(group, "")] * len(rewrites)
    yield from [(f"{group}: match", "")] * (len(rewrites) - len(failures))
    differing = [transforms for transforms, failure in failures.items() if failure.kind == "wrong"]
    # A race or undefined data can pass a second check by chance, which would look like rounding.
    suspects = differing if safety.may_round(NO_MACROS) else []
    tolerant = replace(task, launch=replace(task.launch, tolerance=_ROUNDING))
    rounded = set(suspects) - dict(failures_of(worker, tolerant, suspects)).keys()
    for transforms, failure in failures.items():
        how = "differ by rounding" if transforms in rounded else "differ otherwise"
        steps = ", ".join(transformed(task.kernel, Config(None, transforms=transforms)).steps)
        yield f"{group}: {how if transforms in differing else failure.kind}", f"{steps} | {failure.reason}"


def failures_of(
    worker: Worker, task: MeasureTask, rewrites: list[Transforms]
) -> Iterator[tuple[Transforms, Failure]]:
    if not rewrites:
        return
    with worker.evaluator(task) as evaluator:
        for transforms in rewrites:
            config = replace(evaluator.setup.baseline, transforms=transforms)
            if find(transforms, Remap):
                config = replace(config, lws=ragged_size(task.program_for(config).global_size))
            if failure := evaluator.check(config):
                yield transforms, failure


def measure(folder: Path, worker: Worker, only: str) -> dict[str, dict[str, int]]:
    counts: dict[str, Counter[str]] = {}
    for suite in sorted(filter(Path.is_dir, folder.iterdir())):
        counts[suite.name] = Counter()
        for launch in distinct_launches(suite, worker):
            for tag, detail in examine(worker, launch) if re.search(only, launch.config_id) else ():
                counts[suite.name][tag] += 1
                if detail:
                    print(suite.name, launch.config_id, tag, detail, sep=" | ", flush=True)
    counts["all"] = sum(counts.values(), Counter())
    return {suite: dict(sorted(each.items())) for suite, each in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--only", default="", help="a regular expression, sought in each launch's id")
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    # A wrong rewrite shows at once. The usual number of rounds is for rare races.
    checks.FULL_ROUNDS = checks.MIN_ROUNDS
    with Worker(arguments.device) as worker:
        figures = measure(arguments.folder, worker, arguments.only)
    print(msgspec.json.format(msgspec.json.encode(figures)).decode())
    if arguments.results:
        save_result(arguments.results, "rewrite-corpus", worker.device, figures)


if __name__ == "__main__":
    main()
