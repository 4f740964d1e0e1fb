"""Fits the cost model's prices to recordings, and scores the heuristic on programs left out of the fit.

A recording needs the `pattern` that `lwstune score` stores. One without it is scored, and not fitted to.
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.replay_timer import proposals
from tuner.heuristics import cost, generic_gpu
from tuner.heuristics.rules import Subject, plausible_sizes
from tuner.measure.landscape import Landscape, read_landscapes
from tuner.model.sizes import divides
from tuner.support.errors import TunerError

Floats = NDArray[np.float64]

_PRIOR_NS = cost.Demands(80, 0.15, 0.6, 1, 1, 1, 20, 1, 0.04)
"""Rough guesses from the card's clock and bandwidth. The fit starts here, and is drawn back a little."""
_PULL = 0.002
_LAUNCH_NS = 3000
"""An empty launch takes about this long."""
_STEPS = (1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.1, 0.1)
"""In the logarithm of a price."""


@dataclass(frozen=True)
class Example:
    landscape: Landscape
    demands: Floats
    """A row for each size that the heuristic could pick."""
    scores: Floats

    @classmethod
    def of(cls, landscape: Landscape) -> "Example":
        assert landscape.pattern is not None
        limits, global_size = landscape.limits, landscape.global_size
        model = cost.CostModel(
            landscape.pattern, global_size, generic_gpu.hardware(limits), limits.compute_units
        )
        offered = plausible_sizes(Subject(landscape.kernel, global_size), limits, generic_gpu.USUAL_ITEMS)
        sizes = [lws for lws in offered if lws in landscape.points]
        return cls(
            landscape, np.array(list(map(model.demands, sizes))), np.array(list(map(landscape.score, sizes)))
        )

    def error(self, prices_ns: Floats) -> float:
        """Of the logarithms of the times, up to a common factor. Good sizes count most."""
        misses = np.log((np.linalg.norm(self.demands * prices_ns, axis=1) + _LAUNCH_NS) * self.scores)
        weights = self.scores**2 / (self.scores**2).sum()
        return float(weights @ (misses - weights @ misses) ** 2)


def fit(examples: Sequence[Example]) -> cost.Demands:
    def loss(shifts: Floats) -> float:
        errors = [example.error(np.exp(shifts) * _PRIOR_NS) for example in examples]
        return float(np.mean(errors or [0]) + _PULL * np.mean(shifts**2))

    shifts = np.zeros(len(_PRIOR_NS))
    for step in _STEPS:
        for move in step * np.eye(len(shifts)):
            shifts = min((shifts, shifts + move, shifts - move), key=loss)
    return cost.Demands(*(np.exp(shifts) * _PRIOR_NS).tolist())


def program_of(landscape: Landscape) -> str:
    """Other people's launches are named `library-program.kernel`, and ours begin with their operator."""
    return re.split(r"[._]", landscape.name)[0]


def library_of(landscape: Landscape) -> str:
    library, dash, _ = program_of(landscape).partition("-")
    return library if dash else "other"


def first_choice_score(landscape: Landscape) -> float:
    return landscape.score(proposals(landscape)[0])


def held_out(landscapes: Sequence[Landscape], part_of: Callable[[Landscape], str]) -> list[float]:
    """Each part is scored with the prices that all the other parts give."""
    examples = [Example.of(each) for each in landscapes if each.pattern]
    prices_ns = {
        part: fit([each for each in examples if part_of(each.landscape) != part])
        for part in set(map(part_of, landscapes))
    }
    scores = []
    for landscape in landscapes:
        with patch.object(cost, "PRICES_NS", prices_ns[part_of(landscape)]):
            scores.append(first_choice_score(landscape))
    return scores


def unpadded(landscape: Landscape) -> Landscape:
    kept = {
        lws: times
        for lws, times in landscape.points.items()
        if not lws or divides(lws, landscape.global_size)
    }
    return replace(landscape, points=kept)


def compare(landscapes: Sequence[Landscape]) -> pd.DataFrame:
    scores = pd.DataFrame(
        {
            "Program left out": held_out(landscapes, program_of),
            "Library left out": held_out(landscapes, library_of),
            "As shipped": map(first_choice_score, landscapes),
            "Unread": (first_choice_score(replace(each, pattern=None)) for each in landscapes),
            "Driver": (each.score(None) for each in landscapes),
            "Dividing sizes only": (first_choice_score(unpadded(each)) for each in landscapes),
            "Driver, among those": (unpadded(each).score(None) for each in landscapes),
        },
        index=pd.Index(map(library_of, landscapes), name="Library"),
    )
    groups = pd.concat([scores, scores.rename(index=lambda _: "all")]).groupby("Library", sort=False)
    return groups.size().to_frame("Launches").join(groups.agg(geometric_mean))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="recordings that hold the driver's default")
    landscapes = [each for path in parser.parse_args().files for each in read_landscapes(path)]
    if lacking := [each.name for each in landscapes if None not in each.points]:
        raise TunerError(f"{lacking[0]} has no time for the driver's default")
    prices_ns = fit([Example.of(each) for each in landscapes if each.pattern])
    print(", ".join(f"{name}={price:.2g}" for name, price in prices_ns._asdict().items()), end="\n\n")
    print(compare(landscapes).to_markdown(tablefmt="github", floatfmt=("", ".0f", *[".3f"] * 7)))


if __name__ == "__main__":
    try:
        main()
    except TunerError as error:
        sys.exit(f"error: {error}")
