"""Other ways to choose a local size, for the replay to compare with.

The rules of Arm Compute Library, TFLite and MNN are reimplemented from their published sources. They are
held to the recorded sizes: an unlisted config is skipped, and an untimed choice moves to the nearest.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import prod
from typing import Literal

import optuna

from benchmarks.replay_timer import Choice, ReplayTimer, nearest_listed, proposals
from tuner.measure.landscape import Landscape
from tuner.model.config import Config
from tuner.model.sizes import Size, divisors, three_axes

Strategy = Callable[[Landscape, int], Choice | None]
"""Chooses for a recording and a seed; None where the recording lacks what the strategy needs."""
AclMode = Literal["rapid", "normal", "exhaustive"]


def driver_default(landscape: Landscape, seed: int) -> Choice | None:
    return Choice(landscape.name, None) if None in landscape.points else None


def heuristic(landscape: Landscape, seed: int) -> Choice:
    return Choice(landscape.name, proposals(landscape)[0])


def random_search(landscape: Landscape, seed: int, launches: int) -> Choice:
    """Distinct sizes, once each. Launches beyond the number of sizes go unused."""
    sizes = list(landscape.points)
    drawn = random.Random(f"draw {seed} {landscape.name}").sample(sizes, min(launches, len(sizes)))
    return _time_each_once(landscape, seed, drawn)


def tpe(landscape: Landscape, seed: int, launches: int) -> Choice:
    """Optuna's stock TPE over a ladder of sides for each axis, with unlisted sizes moved to the nearest."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    timer, times_ns = ReplayTimer(landscape, seed), list[tuple[float, Size | None]]()
    ladders = [_ladder(landscape, axis) for axis in range(len(landscape.global_size))]

    def objective(trial: optuna.Trial) -> float:
        wanted = tuple(
            sides[trial.suggest_int(str(axis), 0, len(sides) - 1)] for axis, sides in enumerate(ladders)
        )
        lws = nearest_listed(landscape, wanted)
        times_ns.append((timer.sample(Config(lws)), lws))
        return times_ns[-1][0]

    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32)).optimize(objective, launches)
    return timer.choose(min(times_ns, key=lambda pair: pair[0])[1])


def _ladder(landscape: Landscape, axis: int) -> list[int]:
    """Divisors and powers of two, which suit TPE best; all the listed sides where there are few."""
    sides = sorted({lws[axis] for lws in landscape.sizes}) or [1]
    tidy = [side for side in sides if landscape.global_size[axis] % side == 0 or side.bit_count() == 1]
    return tidy if tidy and len(sides) > 32 else sides


def acl_candidates(mode: AclMode, global_size: Size, max_items: int) -> Iterator[Size]:
    """Arm Compute Library's list as of release 23.11, with the first axis varying fastest."""
    extents = three_axes(global_size)

    def sides(axis: int) -> list[int]:
        extent = extents[axis]
        every = range(1, min(extent, (64, 32, 32)[axis]) + 1)
        if mode == "rapid":
            return [side for side in every if side in ((1, 2, 8) if axis == 0 else (1, 2))]
        remainders = (0, 1) if axis < 2 and extents[2] > 16 else (0,)
        return [
            side
            for side in every
            if mode == "exhaustive" or side.bit_count() == 1 or extent % side in remainders
        ]

    for z, y, x in product(sides(2), sides(1), sides(0)):
        if 1 < x * y * z <= max_items:
            yield x, y, z


def acl(landscape: Landscape, seed: int, mode: AclMode) -> Choice:
    configs = acl_candidates(mode, landscape.global_size, landscape.limits.max_items)
    return _time_each_once(landscape, seed, [None, *configs])


def tflite_fast_size(global_size: Size, max_items: int) -> Size:
    """TFLite's untimed rule for general kernels."""
    extent_x, extent_y, extent_z = three_axes(global_size)
    z = next((side for side in (8, 4, 2) if extent_z % side == 0), divisors(extent_z, 8)[-1])
    budget = max(1, max_items // z)
    x = min(-(-extent_x // 2), budget)
    return x, min(budget // x, extent_y), z


def tflite_fast(landscape: Landscape, seed: int) -> Choice:
    lws = tflite_fast_size(landscape.global_size, landscape.limits.max_items)
    return Choice(landscape.name, nearest_listed(landscape, lws[: len(landscape.global_size)]))


def tflite_exhaustive(landscape: Landscape, seed: int) -> Choice:
    """Every dividing size of at least 32 items, or a few small ones if there is none."""
    extents, most = three_axes(landscape.global_size), landscape.limits.max_items
    dividing = [lws for lws in product(*(divisors(extent, most) for extent in extents)) if prod(lws) <= most]
    small = [
        lws
        for lws in dividing
        if max(lws) <= 4 or all(extent <= 4 * side for side, extent in zip(lws, extents, strict=True))
    ]
    return _time_each_once(landscape, seed, [lws for lws in dividing if prod(lws) >= 32] or small)


def mnn_candidates(level: Literal["fast", "wide"], global_size: Size, max_items: int) -> Iterator[Size]:
    extents = three_axes(global_size)
    if level == "wide":
        longest, least, most = [max(extent, 6) for extent in extents], 1, max_items
    else:
        longest = [min(extent, limit) for extent, limit in zip(extents, (16, 16, 8), strict=True)]
        least, most = 64 if prod(extents) >= 65536 else 16, min(64, max_items)
    for lws in product(*([1 << power for power in range(side.bit_length())] for side in longest)):
        if least <= prod(lws) <= most:
            yield lws


def mnn(landscape: Landscape, seed: int, level: Literal["fast", "wide"]) -> Choice:
    """Powers of two and then the default, with times cut to whole microseconds."""
    configs = mnn_candidates(level, landscape.global_size, landscape.limits.max_items)
    return _time_each_once(landscape, seed, [*configs, None], resolution_ns=1000)


def _time_each_once(
    landscape: Landscape, seed: int, configs: Iterable[Size | None], resolution_ns: int = 1
) -> Choice:
    """The first of the fastest. If no config is listed, the heuristics choose."""
    axes, timer = len(landscape.global_size), ReplayTimer(landscape, seed)
    fitting = (lws and lws[:axes] for lws in configs if lws is None or prod(lws[axes:]) == 1)
    listed = [lws for lws in fitting if lws in landscape.points] or proposals(landscape)[:1]
    return timer.choose(min(listed, key=lambda lws: timer.sample(Config(lws)) // resolution_ns))
