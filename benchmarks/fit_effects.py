"""Fits the figures of `tuner/search/samplers/effects.py` to recordings, by the likelihood of their speeds.

    python -m benchmarks.fit_effects h200.jsonl.gz h200-third-party.jsonl.gz

The sizes that count are those that today's figures lead a search to, and the fit starts from those figures.
"""

from pathlib import Path

import numpy as np
import typer

from benchmarks.replay_timer import space_of
from tuner.measure.landscape import Landscape, read_landscapes
from tuner.search.grid import Floats
from tuner.search.history import ASSUMED_NOISE
from tuner.search.samplers import speed_model as model
from tuner.search.samplers.effects import EFFECTS, LOCAL_SPREAD
from tuner.search.samplers.features import SHORTLIST, describe, shortlist
from tuner.search.samplers.gaussian_process import expected_improvement

_VISITS = 48
"""More sizes than a search times, so that the fit also sees what it narrowly passes over."""
_EXPLORATIONS = (1, 1.5, 2) * 2
"""Each recording is walked once with the model's spreads multiplied by each of these."""
_NOISE = 0.004
"""About that of a recorded median."""
_STEPS, _BATCH = 400, 40
_RATES = np.array([0.002, 0.05, 0.05])[:, None]
"""Of Adam's descent, for the slopes and the logarithms of the doubts and of the lengths."""
_LEAST_DOUBT = 1 / 3
"""As a share of the slope: one card cannot show how far other devices differ."""
_LONGEST_SIDE = 8.0
"""For the same reason, each side keeps a say of its own, though this card cares little for it."""


def walk(landscape: Landscape, exploration: float, chance: np.random.Generator) -> tuple[Floats, Floats]:
    """The features and speeds of the sizes that a search visits from a random one."""
    grid = space_of(landscape).grid
    sides = shortlist(grid, SHORTLIST, ())
    features, axes = [describe(sides, grid)], len(grid.global_size)
    speed_model = model.SpeedModel(features, np.zeros(len(sides), np.int64))
    rows, speeds = [int(chance.integers(len(sides)))], np.empty(0)
    for _ in range(_VISITS):
        speeds = np.append(speeds, landscape.score(tuple(sides[rows[-1], :axes].tolist())))
        mean, spread = speed_model.predict(rows, speeds / speeds.max(), ASSUMED_NOISE)
        gains = expected_improvement(mean - mean[rows].max(), exploration * spread)
        gains[rows] = -1
        rows.append(int(np.argmax(gains)))
    return model.shortfalls(features)[:, rows[:-1]].T, speeds / speeds.max()


def gradient(figures: Floats, features: Floats, speeds: Floats) -> Floats:
    """Of the negative log likelihood of some walks, under the Student process that `SpeedModel` is."""
    trends, places = features * np.exp(figures[1]), features * np.sqrt(3) / np.exp(figures[2])
    norms = (places**2).sum(axis=2)
    squares = norms[:, :, None] + norms[:, None] - 2 * places @ places.swapaxes(1, 2)
    distances = np.sqrt(np.maximum(squares, 0))
    decay = LOCAL_SPREAD**2 * np.exp(-distances)
    covariance = trends @ trends.swapaxes(1, 2) + (1 + distances) * decay + model.VARIANT_SPREAD**2
    inverse = np.linalg.inv(covariance + _NOISE**2 * np.eye(_VISITS))
    misses = speeds - 1 - features @ figures[0]
    solved = np.einsum("wij,wj->wi", inverse, misses)
    scales = (model.PRIOR_WEIGHT + (solved * misses).sum(axis=1)) / (model.PRIOR_WEIGHT + _VISITS)
    weighted = solved / scales[:, None]
    by_entry = inverse - weighted[:, :, None] * solved[:, None]
    pulls = by_entry * decay
    by_doubt = (by_entry @ trends) * trends
    by_length = (pulls.sum(axis=2)[:, :, None] * places - pulls @ places) * places
    return np.asarray(np.sum([-weighted[:, :, None] * features, by_doubt, by_length], axis=(1, 2)))


def main(recordings: list[Path]) -> None:
    chance = np.random.default_rng(0)
    landscapes = [each for path in recordings for each in read_landscapes(path) if len(each.sizes) > _VISITS]
    walks = [
        walk(landscape, exploration, chance) for landscape in landscapes for exploration in _EXPLORATIONS
    ]
    features, speeds = map(np.array, zip(*walks, strict=True))
    figures = np.array(list(EFFECTS.values())).T
    figures[1:] = np.log(figures[1:])
    mean, square = np.zeros((2, *figures.shape))
    for step in range(_STEPS):
        batch = chance.choice(len(walks), _BATCH)
        slope = gradient(figures, features[batch], speeds[batch])
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        figures -= _RATES * (1 - step / _STEPS) * mean / (np.sqrt(square) + 1e-9)
    for name, slope, doubt, length in zip(EFFECTS, figures[0], *np.exp(figures[1:]), strict=True):
        doubt = max(doubt, _LEAST_DOUBT * abs(slope), 0.001)
        length = min(length, _LONGEST_SIDE if name in ("x", "y", "z") else 99)
        print(f'    "{name}": Effect({slope:.3f}, {doubt:.3f}, {length:.1f}),')


if __name__ == "__main__":
    typer.run(main)
