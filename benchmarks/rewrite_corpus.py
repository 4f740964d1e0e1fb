"""Runs every kind of rewrite over other people's kernels, and counts those that build and match.

    python -m benchmarks.rewrite_corpus FOLDER [--device D] [--only PATTERN] [--results results]

Each folder in FOLDER is a suite, which holds captures and launch files. A kernel counts once for each
source and set of options. To match is to give the original's very bytes.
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
from tuner.clsource.rewriting import Layout, Recipe, Unrewritable, cut_launch
from tuner.inputs.selection import LaunchSource, Selection
from tuner.measure import check_rounds
from tuner.measure.client import Worker, WorkerTimer
from tuner.model.launch import Launch
from tuner.model.sizes import Size, divides
from tuner.model.tolerance import Tolerance
from tuner.model.trial import Candidate, Failure
from tuner.support.errors import TunerError
from tuner.tuning.pipeline import clear, request_for
from tuner.tuning.rewritten_launch import RewrittenLaunch, settled_at

Finding = tuple[str, str]
"""What to count, and what to print of it, if anything."""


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
    yield "cut", ""
    is_free = clearance.safety(0) == "proved"
    lays_out = is_free and parts.for_any_item is not None
    if is_free:
        yield ("laid_out", "") if lays_out else ("independent_but_kept_in_place", "no new layout")
    rewritten = RewrittenLaunch(settled, parts)
    try:
        with worker.timer(replace(request_for(clearance), launch=rewritten.launch)) as timer:
            obstacle = why_incomparable(timer, any_size=is_free)
            yield (f"not compared: the original {obstacle[0]}", obstacle[1]) if obstacle else ("compared", "")
            for recipe in recipes_for(settled, timer.setup.baseline.lws, lays_out=lays_out):
                yield from try_recipe(timer, rewritten, recipe, compares=not obstacle)
    except TunerError as error:
        yield "not compared: the original fails", str(error).splitlines()[0]


def try_recipe(
    timer: WorkerTimer, rewritten: RewrittenLaunch, recipe: Recipe, *, compares: bool
) -> Iterator[Finding]:
    yield "rewrites", ""
    variant, steps = rewritten.add(recipe), ", ".join(rewritten.writer.steps(recipe))
    grid = rewritten.launch.variants[variant].global_size
    candidate = Candidate(ragged_size(grid) if recipe.layout else timer.setup.baseline.lws, variant)
    if isinstance(built := timer.grid_for(candidate), Failure):
        yield "rewrites_that_do_not_build", f"{steps} | {built.reason}"
        return
    yield "rewrites_that_build", ""
    if compares:
        yield "rewrites_compared", ""
        failure = timer.check(candidate)
        yield (
            ("rewrites_that_do_not_match", f"{steps} | {failure.reason}")
            if failure
            else ("rewrites_that_match", "")
        )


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
