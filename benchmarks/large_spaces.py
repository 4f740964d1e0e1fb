"""What large spaces cost the host: setting up a million combinations, and picking each point to build.

It needs no device. Each set-up runs in a process of its own, so that the peak of memory is its own.
"""

import resource
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from math import log2
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from tabulate import tabulate

# Run as a script, Python puts benchmarks/ on the path in place of the repository's root.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.replay_macros import BuildCounter
from tuner.model.choices import Choices
from tuner.model.config import Config
from tuner.model.sizes import Limits
from tuner.search import Effort, Space, search
from tuner.search.grid import Grid

GLOBAL_SIZE = (4096, 4096)
SIX = dict.fromkeys("ABCDEF", range(1, 11))
FOUR = dict.fromkeys("ABCD", range(1, 11))
SIDES = [2**power for power in range(10)]
CASES: dict[str, Mapping[str, Any]] = {
    "6 macros, no restriction": {"macros": SIX},
    "6 macros, restricted": {"macros": SIX, "restrictions": ["A * B * C * D * E * F <= 2000", "A % B == 0"]},
    "6 macros, tied to free sizes": {
        "macros": SIX,
        "restrictions": ["local_x == local_y * A * B", "C * D * E * F * local_y < 4096"],
    },
    "6 macros, the first allowed far in": {
        "macros": SIX,
        "restrictions": ["local_x * A * B * C * D * E * F == 64 * 10 ** 6", "local_x <= 64"],
    },
    "4 macros, 100 listed sizes": {
        "macros": FOUR,
        "restrictions": ["32 <= local_x * local_y <= 1024", "(A * local_x) % (B * C) == 0 or D == 1"],
        "local_sizes": [(x, y) for x in SIDES for y in SIDES],
    },
    "2 macros of 1,000 values": {
        "macros": dict.fromkeys("AB", range(1, 1001)),
        "restrictions": ["A * B % 7 == 0 or A / B > 3"],
    },
}


GRID = Grid(GLOBAL_SIZE, Limits(1024, (1024, 1024, 64), 32, edges="pad"), default_allowed=False)


def _time_ns(config: Config) -> float:
    values = [*config.macros.values(), *(config.lws or ())]
    return 1000 * (1 + sum(abs(log2(float(value) / 4)) for value in values))


def measure(name: str) -> list[object]:
    began_s = time.process_time()
    choices = Choices(GLOBAL_SIZE, local_macros=("X", "Y"), pad=True, **CASES[name])
    setup_s, setup_mib = time.process_time() - began_s, _peak_mib()
    import tuner.search.samplers.macros  # noqa: F401  (its imports are no part of the search's cost)

    device = BuildCounter(GRID, _time_ns)
    space = Space(
        name, Config(choices.baseline, choices.macros_of(0)), GRID, choices=choices, builds_each_size=True
    )
    began_s = time.process_time()
    search(space, device, Effort())
    each_ms = 1000 * (time.process_time() - began_s) / len(device.built)
    return [name, len(choices), setup_s, setup_mib, len(device.built), each_ms, _peak_mib()]


def _peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (
        2**20 if sys.platform == "darwin" else 2**10
    )


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure, CASES))
    headers = ["A million combinations", "Variants", "Set-up (CPU s)", "Peak (MiB)", "Builds"]
    print(tabulate(rows, [*headers, "Search (CPU ms a build)", "Peak after it (MiB)"], "github", ".2f", ","))


if __name__ == "__main__":
    main()
