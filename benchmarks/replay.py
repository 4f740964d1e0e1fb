"""Replays the search on recorded landscapes, with no device, and compares it with other strategies.

A launch returns one recorded sample at random. A choice scores the best size's median time over its own.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

# Run as a script, Python puts benchmarks/ on the path in place of the repository's root.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import replay_baselines as baselines
from benchmarks import replay_macros as macros
from benchmarks.replay_timer import Choice, replay
from tuner.measure.landscape import Landscape, read_landscapes
from tuner.search import Effort
from tuner.support.errors import TunerError

Run = Callable[[int], Iterable[Choice | None]]
"""Gives a choice for each recording, from a seed."""
_UNAIDED = "lwstune normal, no similar shapes"


def compare_strategies(landscapes: Sequence[Landscape], seeds: range) -> pd.DataFrame:
    """A row for each strategy that has a choice for every recording, over all recordings and seeds."""
    choices = pd.DataFrame(
        {"Strategy": strategy} | (_figures(landscape, choice) if choice else {})
        for strategy, run in _runs(landscapes, seeds).items()
        for seed in seeds
        for landscape, choice in zip(landscapes, run(seed), strict=True)
    )
    complete = choices.groupby("Strategy").filter(lambda rows: rows["score"].notna().all())
    groups = complete.groupby("Strategy", sort=False)
    scores = {
        "Geometric mean": groups["score"].agg(geometric_mean),
        "10th percentile": groups["score"].quantile(0.1),
    }
    return pd.DataFrame(scores).join(groups.mean().drop(columns="score"))


def compare_noises(landscapes: Sequence[Landscape], seeds: range, noises: Iterable[float]) -> pd.DataFrame:
    """A row for the default search under each added noise. Scores still come from the recorded medians."""
    choices = pd.DataFrame(
        {"Added noise": noise} | _figures(landscape, choice)
        for noise in noises
        for seed in seeds
        for landscape, choice in zip(
            landscapes, replay(landscapes, Effort(seed=seed), noise=noise), strict=True
        )
    )
    figures = {
        "Geometric mean": ("score", geometric_mean),
        "Launches": ("Launches", "mean"),
        "Most launches": ("Launches", "max"),
    }
    return choices.groupby("Added noise").agg(**figures)


def _figures(landscape: Landscape, choice: Choice) -> dict[str, float]:
    """Device time is in units of one launch of the best size."""
    return {
        "score": landscape.score(choice.lws),
        "Launches": choice.launches,
        "Device time": choice.device_ns / landscape.best_ns,
        "Checks": choice.checks,
    }


def _runs(landscapes: Sequence[Landscape], seeds: range) -> dict[str, Run]:
    normal = {seed: list(replay(landscapes, Effort(seed=seed))) for seed in seeds}

    def each(strategy: baselines.Strategy) -> Run:
        return lambda seed: (strategy(landscape, seed) for landscape in landscapes)

    def matched(strategy: Callable[[Landscape, int, int], Choice]) -> Run:
        return lambda seed: (
            strategy(landscape, seed, ours.launches)
            for landscape, ours in zip(landscapes, normal[seed], strict=True)
        )

    return {
        "lwstune normal": normal.__getitem__,
        _UNAIDED: lambda seed: replay(landscapes, Effort(seed=seed), borrow=False),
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


def format_rows(rows: pd.DataFrame) -> str:
    table = rows.to_markdown(tablefmt="github", floatfmt=("", ".3f", ".3f", ",.0f", ",.0f", ".1f"))
    return f"{table}\n\n* A reimplementation of the published rule, not the library itself."


def plot(rows: pd.DataFrame, title: str, path: Path) -> None:
    """Score against launches for the strategies that time something; a line for each family."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise TunerError("--plot needs matplotlib: pip install 'lws-tuner[report]'") from error
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    timed = rows[(rows["Launches"] > 0) & (rows.index != _UNAIDED)]
    families = timed.groupby(timed.index.str.split().str[0].str.rstrip(","), sort=False)
    for (_, unsorted), marker in zip(families, cycle("osD^vP")):
        family = unsorted.sort_values("Launches")
        label = ", ".join(family.index.str.split(",").str[0])
        axes.plot(family["Launches"], family["Geometric mean"], marker=marker, label=label)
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
    parser.add_argument(
        "--noise",
        type=float,
        nargs="+",
        metavar="SPREAD",
        help="replay only the default search, once under each added noise",
    )
    args = parser.parse_args()
    if args.noise and (args.json or args.plot or not all(0 <= noise <= 1 for noise in args.noise)):
        parser.error("--noise takes spreads from 0 to 1, and goes with neither --json nor --plot")
    if args.json and (args.plot or args.seeds is not None):
        parser.error("--plot and --seeds belong to the comparison, which --json replaces")
    if args.seeds is not None and args.seeds < 1:
        parser.error("--seeds must be at least 1")
    seeds = range(args.seed, args.seed + (args.seeds or 5))
    if spaces := macros.read_spaces(args.file):
        if args.plot or args.noise:
            parser.error("--plot and --noise take recordings of sizes, not of macros")
        if args.json:
            print(json.dumps([vars(macros.replay(space, Effort(seed=args.seed))) for space in spaces]))
        else:
            print(f"{args.file.name}: {len(spaces)} spaces, seeds {seeds[0]} to {seeds[-1]}\n")
            print(macros.compare_efforts(spaces, seeds).to_markdown(tablefmt="github", floatfmt=".3f"))
        return
    landscapes = read_landscapes(args.file)
    if args.json:
        fields = ("name", "lws", "launches", "device_ns")
        choices = replay(landscapes, Effort(seed=args.seed))
        print(json.dumps([{field: getattr(choice, field) for field in fields} for choice in choices]))
        return
    print(f"{args.file.name}: {len(landscapes)} recordings, seeds {seeds[0]} to {seeds[-1]}\n")
    if args.noise:
        rows = compare_noises(landscapes, seeds, args.noise)
        print(rows.to_markdown(tablefmt="github", floatfmt=("g", ".3f", ".0f", ".0f")))
        return
    rows = compare_strategies(landscapes, seeds)
    print(format_rows(rows))
    if args.plot:
        plot(rows, args.file.name, args.plot)


if __name__ == "__main__":
    try:
        main()
    except TunerError as error:
        sys.exit(f"error: {error}")
