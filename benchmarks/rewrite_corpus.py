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
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path

import msgspec

from benchmarks.results import save_result
from tuner.clsource.built_ins import GLOBAL_SIZE_READERS
from tuner.clsource.rewriting import Layout, Parts, Recipe, Unrewritable, Writer, cut_launch
from tuner.inputs.selection import LaunchSource, Selection
from tuner.measure import check_rounds
from tuner.measure.client import Worker, WorkerTimer
from tuner.measure.generated import Varied, generated_inputs
from tuner.measure.setup import Request
from tuner.model.launch import Launch
from tuner.model.sizes import Size, divides
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Candidate, Failure
from tuner.search.problem import Comparison, Outcome
from tuner.support.errors import TunerError
from tuner.tuning.clearance import Clearance
from tuner.tuning.pipeline import clear, request_for
from tuner.tuning.recipes import Allowed
from tuner.tuning.rewriting import allowed_steps, why_not_tried
from tuner.tuning.rewritten_launch import RewrittenLaunch, settled_at
from tuner.tuning.rounding import Change

Finding = tuple[str, str]
"""What to count, and what to print of it, if anything."""
_ROUNDING = Tolerance(1e-4, 1e-4)
"""A mismatch that passes with this is put down to rounding."""


@dataclass(frozen=True)
class Rewrites:
    launch: Launch
    parts: Parts
    recipes: list[Recipe]

    @cached_property
    def writer(self) -> Writer:
        return RewrittenLaunch(self.launch, self.parts).writer

    def source(self, recipe: Recipe) -> tuple[str, ...]:
        return self.writer.source(recipe, self.launch.baseline)


def distinct_launches(suite: Path, worker: Worker) -> list[Launch]:
    chosen: dict[tuple[str, str], Launch] = {}
    for path in sorted(each for each in suite.iterdir() if each.is_dir() or each.suffix == ".toml"):
        work = LaunchSource(Selection(str(path)), partial(print, file=sys.stderr))
        for launch in work.launches(worker.device):
            chosen.setdefault((launch.kernel, launch.source_hash), launch)
        for refusal in work.refusals:
            print(refusal)
    return list(chosen.values())


def recipes_for(launch: Launch, lws: Size | None, *, lays_out: bool) -> list[Recipe]:
    """Each kind of step at least once. Half of the layouts go without the steps that work in place."""
    extents = launch.global_size
    is_whole = lws is not None and (launch.pad or divides(lws, extents))
    specialised = Recipe(folds=True, restricts=True)
    fullest = replace(specialised, unroll=8, knows_size=True)
    recipes = [specialised, replace(fullest, knows_size=is_whole)]
    if lays_out:
        last = len(extents) - 1
        backwards = (*range(last, -1, -1), *range(last + 1, 3))
        recipes += [
            Recipe(Layout()),
            replace(specialised, layout=Layout(items=4)),
            Recipe(Layout(items=3, axis=last, is_adjacent=False)),
            replace(fullest, layout=Layout(backwards, items=2, axis=last)),
        ]
        recipes += [Recipe(Layout(is_flat=True))] * (last > 0)
    return recipes


def ragged_size(grid: Size) -> Size:
    """It does not divide the grid along x, nor along y unless that is 1."""
    first, *others = grid
    sides = (next(side for side in count(2) if extent % side) if extent > 1 else 1 for extent in others)
    return (next(side for side in count(8, 8) if first % side), *sides)


def why_incomparable(timer: WorkerTimer, *, any_size: bool) -> Finding | None:
    plain, doubt = timer.setup.baseline, timer.setup.unverifiable
    if doubt:
        return "changes nothing" if doubt.code == "unchanged" else "fails", doubt.reason
    # On a CPU, a race may well come out the same way each time at one size.
    others = [Candidate((1,) * len(timer.setup.grid.global_size))] * any_size
    failures = filter(None, map(timer.check, [plain, *others]))
    return next((("disagrees with itself", each.reason) for each in failures if each.kind == "wrong"), None)


def within(allowed: Allowed, recipe: Recipe) -> Recipe:
    """The nearest recipe that the rounding rules leave to the tuner."""
    return replace(
        recipe,
        folds=recipe.folds and allowed.constants,
        unroll=recipe.unroll if allowed == Allowed() else 0,
        knows_size=recipe.knows_size and (allowed.constants or recipe.layout is not None),
        keeps_order=allowed.keeps_order,
    )


def allowed_rewrites(clearance: Clearance, parts: Parts, recipes: list[Recipe]) -> tuple[Rewrites, str]:
    """With the rule that narrowed them, if any did."""
    settled, unfolded = clearance.launch, clearance.data_flow(0).made_floats
    launch = replace(settled, varying=settled.varying | {place for place in unfolded if place is not None})
    untuned = Outcome(Candidate(settled.baseline), Comparison(1, 1, 0, (1, 1)), ())
    allowed = why_not_tried(clearance, untuned) or allowed_steps(clearance, 0, settled, parts)
    if not isinstance(allowed, Allowed):
        return Rewrites(launch, parts, []), str(clearance.rounding_obstacle(0) or allowed)
    may_lay_out = allowed.constants or parts.built_ins.isdisjoint(GLOBAL_SIZE_READERS)
    kept = dict.fromkeys(within(allowed, each) for each in recipes if may_lay_out or not each.layout)
    rule = clearance.moved_by(Change.REWRITE, 0) or "it makes floats of integers"
    return Rewrites(launch, parts, list(kept)), str(rule)


def examine(worker: Worker, launch: Launch) -> Iterator[Finding]:
    yield "kernels", ""
    settled = settled_at(replace(launch, tolerance=Tolerance()), Candidate(launch.baseline))
    clearance = clear(worker, settled)
    kernel = clearance.kernel(0)
    assert kernel is not None and clearance.driver is not None
    is_unknown = kernel.verdict == "unknown"
    parts = Unrewritable(str(kernel.reason)) if is_unknown else cut_launch(settled, clearance.driver)
    if isinstance(parts, Unrewritable):
        yield f"refused: {parts.reason}", "no rewrite"
        return
    try:
        request = request_for(clearance)
        with worker.timer(request) as timer:
            obstacle = why_incomparable(timer, any_size=clearance.is_proved)
            lws = timer.setup.baseline.lws
        if obstacle:
            yield f"not compared: the original {obstacle[0]}", obstacle[1]
            return
        yield "compared", ""
        if not generated_inputs(settled.inputs, request.uses, settled.tolerance, Varied.UNLESS_IT_STEERS):
            yield "compared on captured data alone", "no input may be generated"
        is_free = clearance.is_proved or clearance.rounding_obstacle(0) is not None
        recipes = recipes_for(settled, lws, lays_out=is_free and parts.for_any_item is not None)
        allowed, rule = allowed_rewrites(clearance, parts, recipes)
        yield from compare(worker, clearance, allowed, "allowed")
        # The others show what the rules are for.
        sources = {allowed.source(each) for each in allowed.recipes}
        every = Rewrites(settled, parts, recipes)
        others = replace(every, recipes=[each for each in recipes if every.source(each) not in sources])
        for tag, detail in compare(worker, clearance, others, "ruled out"):
            yield tag, detail and f"{detail} | {rule}"
    except TunerError as error:
        yield "not compared: the original fails", str(error).splitlines()[0]


def compare(worker: Worker, clearance: Clearance, rewrites: Rewrites, group: str) -> Iterator[Finding]:
    request = request_for(clearance)
    failures = dict(failures_of(worker, request, rewrites))
    yield from [(group, "")] * len(rewrites.recipes)
    yield from [(f"{group}: match", "")] * (len(rewrites.recipes) - len(failures))
    differing = [recipe for recipe, failure in failures.items() if failure.kind == "wrong"]
    # A race or undefined data can pass a second check by chance, which would look like rounding.
    suspects = differing if clearance.may_round(0) else []
    tolerant = Rewrites(replace(rewrites.launch, tolerance=_ROUNDING), rewrites.parts, suspects)
    rounded = set(suspects) - dict(failures_of(worker, request, tolerant)).keys()
    for recipe, failure in failures.items():
        how = "differ by rounding" if recipe in rounded else "differ otherwise"
        steps = ", ".join(rewrites.writer.steps(recipe))
        yield f"{group}: {how if recipe in differing else failure.kind}", f"{steps} | {failure.reason}"


def failures_of(worker: Worker, request: Request, rewrites: Rewrites) -> Iterator[tuple[Recipe, Failure]]:
    if not rewrites.recipes:
        return
    rewritten = RewrittenLaunch(rewrites.launch, rewrites.parts)
    with worker.timer(replace(request, launch=rewritten.launch)) as timer:
        for recipe in rewrites.recipes:
            variant = rewritten.add(recipe)
            grid = rewritten.launch.variants[variant].global_size
            lws = ragged_size(grid) if recipe.layout else timer.setup.baseline.lws
            if failure := timer.check(Candidate(lws, variant)):
                yield recipe, failure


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
    check_rounds.FULL_ROUNDS = check_rounds.MIN_ROUNDS
    with Worker(arguments.device) as worker:
        figures = measure(arguments.folder, worker, arguments.only)
    print(msgspec.json.format(msgspec.json.encode(figures)).decode())
    if arguments.results:
        save_result(arguments.results, "rewrite-corpus", worker.device, figures)


if __name__ == "__main__":
    main()
