"""Replays the search on recorded landscapes, with no device, and compares it with other strategies.

A launch returns one recorded sample at random. A choice scores the best size's median time over its own.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
from tabulate import tabulate

# Run as a script, Python puts benchmarks/ on the path in place of the repository's root.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import replay_baselines as baselines
from benchmarks.replay_timer import Choice, replay
from tuner.measure.landscape import Landscape, read_landscapes
from tuner.search.problem import Effort
from tuner.support.errors import TunerError

Run = Callable[[int], Iterable[Choice | None]]
"""Gives a choice for each recording, from a seed."""


@dataclass(frozen=True)
class Row:
    strategy: str
    score: float
    """The geometric mean over recordings and seeds."""
    tenth_percentile: float
    launches: float
    device_time: float
    """In units of one launch of the best size."""
    checks: float


def summarise(strategy: str, run: Run, landscapes: Sequence[Landscape], seeds: range) -> Row | None:
    """None unless the strategy has a choice for every recording."""
    results = []
    for seed in seeds:
        for landscape, choice in zip(landscapes, run(seed), strict=True):
            if choice is None:
                return None
            results.append(
                (
                    landscape.score(choice.lws),
                    choice.launches,
                    choice.device_ns / landscape.best_ns,
                    choice.checks,
                )
            )
    scores, *costs = zip(*results, strict=True)
    return Row(strategy, geometric_mean(scores), float(np.percentile(scores, 10)), *map(fmean, costs))


def compare_strategies(landscapes: Sequence[Landscape], seeds: range) -> Iterator[Row]:
    normal = {seed: list(replay(landscapes, Effort(seed=seed))) for seed in seeds}

    def each(strategy: baselines.Strategy) -> Run:
        return lambda seed: (strategy(landscape, seed) for landscape in landscapes)

    def matched(strategy: Callable[[Landscape, int, int], Choice]) -> Run:
        return lambda seed: (
            strategy(landscape, seed, ours.launches)
            for landscape, ours in zip(landscapes, normal[seed], strict=True)
        )

    runs: dict[str, Run] = {
        "lwstune normal": normal.__getitem__,
        "lwstune normal, no similar shapes": lambda seed: replay(landscapes, Effort(seed=seed), borrow=False),
        "lwstune rapid": lambda seed: replay(landscapes, Effort("rapid", seed=seed)),
        "lwstune heuristic alone": each(baselines.heuristic),
        "Driver default": each(baselines.driver_default),
        "Random, as many launches": matched(baselines.random_search),
        "Optuna TPE, as many launches": matched(baselines.tpe),
        "ACL RAPID*": each(partial(baselines.acl, mode="rapid")),
        "ACL NORMAL*": each(partial(baselines.acl, mode="normal")),
        "ACL EXHAUSTIVE*": each(partial(baselines.acl, mode="exhaustive")),
        "TFLite FAST*": each(baselines.tflite_fast),
        "TFLite EXHAUSTIVE*": each(baselines.tflite_exhaustive),
        "MNN FAST*": each(partial(baselines.mnn, level="fast")),
        "MNN WIDE*": each(partial(baselines.mnn, level="wide")),
    }
    for strategy, run in runs.items():
        if row := summarise(strategy, run, landscapes, seeds):
            yield row


def format_rows(rows: Iterable[Row]) -> str:
    table = tabulate(
        [vars(row).values() for row in rows],
        headers=["Strategy", "Geometric mean", "10th percentile", "Launches", "Device time", "Checks"],
        floatfmt=("", ".3f", ".3f", ",.0f", ",.0f", ".1f"),
        tablefmt="github",
    )
    return f"{table}\n\n* A reimplementation of the published rule, not the library itself."


def plot(rows: Iterable[Row], title: str, path: Path) -> None:
    """Score against launches for the strategies that time something; a line for each family."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise TunerError("--plot needs matplotlib: pip install 'lws-tuner[report]'") from error
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    families: dict[str, list[Row]] = {}
    for row in rows:
        if row.launches and "no similar" not in row.strategy:
            families.setdefault(row.strategy.replace(",", " ").split()[0], []).append(row)
    for family, marker in zip(families.values(), cycle("osD^vP")):
        family.sort(key=lambda row: row.launches)
        label = ", ".join(row.strategy.partition(",")[0] for row in family)
        axes.plot([row.launches for row in family], [row.score for row in family], marker=marker, label=label)
    axes.legend(loc="lower right")
    axes.set(xscale="log", xlabel="launches per configuration", ylabel="score (1 is the best size)")
    axes.set_title(f"{title} (* reimplemented)", parse_math=False)
    axes.grid(alpha=0.3)
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise TunerError(f"cannot write {path}: {error}") from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="recordings, as .jsonl or .jsonl.gz")
    parser.add_argument("--seed", type=int, default=0, help="the seed, or the first of several (default 0)")
    parser.add_argument("--seeds", type=int, help="how many seeds the comparison averages (default 5)")
    parser.add_argument("--json", action="store_true", help="print the default search's choices for one seed")
    parser.add_argument("--plot", type=Path, metavar="IMAGE", help="also draw score against launches")
    args = parser.parse_args()
    if args.json and (args.plot or args.seeds is not None):
        parser.error("--plot and --seeds belong to the comparison, which --json replaces")
    if args.seeds is not None and args.seeds < 1:
        parser.error("--seeds must be at least 1")
    landscapes = read_landscapes(args.file)
    if args.json:
        fields = ("name", "lws", "launches", "device_ns")
        choices = replay(landscapes, Effort(seed=args.seed))
        print(json.dumps([{field: getattr(choice, field) for field in fields} for choice in choices]))
        return
    seeds = range(args.seed, args.seed + (args.seeds or 5))
    rows = list(compare_strategies(landscapes, seeds))
    print(f"{args.file.name}: {len(landscapes)} recordings, seeds {seeds[0]} to {seeds[-1]}\n")
    print(format_rows(rows))
    if args.plot:
        plot(rows, args.file.name, args.plot)


if __name__ == "__main__":
    try:
        main()
    except TunerError as error:
        sys.exit(f"error: {error}")
