"""What Mesa's Mali compiler makes of the tile that each family picks, beside the tile of the last release."""

import argparse
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import prod
from statistics import geometric_mean

from tabulate import tabulate

from benchmarks import mesa
from tuner.heuristics import Tile, choose_tiles
from tuner.heuristics.rules import ANY_FILTER_NCHW, ANY_FILTER_NHWC, DEPTHWISE_NHWC, LANES_IN_16_BYTES
from tuner.inputs.workloads.layers import Concatenate, Depthwise
from tuner.model.launch import Compilation
from tuner.model.options import with_macros
from tuner.model.sizes import format_size
from tuner.model.target import Target, parse_target
from tuner.ops.plan import Step

Filter = tuple[tuple[int, int], tuple[int, int], int]
"""Its sides, its strides and its dilation."""

USUAL: list[Filter] = [
    *(((side, side), (stride, stride), 1) for side in (3, 5) for stride in (1, 2)),
    ((7, 7), (1, 1), 1),
    ((3, 3), (1, 1), 2),
]
RARE: list[Filter] = [
    *(((3, 3), strides, 1) for strides in ((3, 3), (1, 2), (2, 1), (2, 3), (4, 4))),
    *((sides, (1, 1), 1) for sides in ((2, 2), (3, 2), (1, 3), (3, 5), (1, 7), (7, 1), (9, 9), (11, 11))),
    *((sides, (2, 2), 1) for sides in ((2, 2), (4, 4), (7, 7))),
    ((5, 5), (3, 3), 1),
    ((3, 3), (1, 1), 4),
    ((3, 3), (2, 2), 2),
    ((5, 5), (1, 1), 2),
]
_DTYPES = ("f32", "f16", "qasymm8", "qasymm8_signed")
"""The last has a scale for each filter or input, which takes the most registers."""
_IMAGE = (32, 56, 56)
_SMALL_TILES: list[Tile] = [(1, 1, 1), (2, 1, 1), (1, 2, 1)]
_MOST_CPU_S = 10
"""For one build. A longer one counts as failed."""
_FULL_OCCUPANCY_REGISTERS = 32


@dataclass(frozen=True)
class Result:
    tile: Tile
    statistics: mesa.Statistics | None
    """None if the compiler failed."""

    @property
    def fits(self) -> bool:
        return self.statistics is not None and not self.statistics.spills

    @property
    def cycles_per_output(self) -> float | None:
        return self.statistics.load_store_cycles / prod(self.tile) if self.statistics else None

    @property
    def cells(self) -> tuple[object, ...]:
        counts = (self.statistics.registers, self.statistics.spills) if self.statistics else (None, None)
        return format_size(self.tile), *counts, self.cycles_per_output


@dataclass(frozen=True)
class Row:
    case: str
    before: Result
    pick: Result
    is_spill_avoidable: bool

    @property
    def ratio(self) -> float | None:
        now, before = self.pick.cycles_per_output, self.before.cycles_per_output
        return now / before if now and before else None


def cases(filters: Sequence[Filter]) -> Iterator[tuple[str, Step]]:
    for layout, (sides, strides, dilation), dtype in product(("nchw", "nhwc"), filters, _DTYPES):
        layer = Depthwise(_IMAGE, sides, strides, "same", dilation, per_channel=dtype == _DTYPES[-1])
        name = f"{layout} {format_size(sides)} s{format_size(strides)} d{dilation} {dtype}"
        yield name, layer.plan(1, dtype, layout).steps[0]


def concatenations() -> Iterator[tuple[str, Step]]:
    for inputs, dtype in product((2, 4, 8), _DTYPES):
        layer = Concatenate((_IMAGE,) * inputs, requantize=dtype == _DTYPES[-1])
        yield f"concatenate x{inputs} {dtype}", layer.plan(1, dtype, "nchw").steps[0]


def released_tile(target: Target, step: Step) -> Tile:
    """For 3x3, the split of Arm Compute Library's kernels."""
    strides = int(step.traits.get("stride_y", 1)), int(step.traits.get("stride_x", 1))
    lanes = 2 if step.dtype == "f32" else 4
    if step.kernel.startswith("concatenate"):
        return (LANES_IN_16_BYTES[step.dtype], 1, 1)
    if max(strides) > 3:
        return (1, 1, 1)
    if step.kernel == ANY_FILTER_NCHW:
        return (4, 1, 1)
    if step.kernel == ANY_FILTER_NHWC:
        return (lanes, 8 // lanes, 1)
    if step.kernel == DEPTHWISE_NHWC:
        return (lanes, 2, 2) if strides == (1, 1) else (lanes, 1, 1)
    if step.dtype.startswith("qasymm8"):
        return (8, 2 if strides[0] == 1 else 1, 1)
    is_special = target.family == "bifrost" and step.dtype == "f16"
    return (lanes, {(1, 1): 4, (2, 2): 2}.get(strides, 1) if is_special else 1, 1)


def compile_tile(driver: mesa.Driver, step: Step, tile: Tile) -> Result:
    compilation = Compilation(step.code, with_macros(step.options, step.variant(tile).macros))
    try:
        return Result(tile, driver.build(compilation, step.kernel, _MOST_CPU_S).statistics)
    except mesa.CompilerError:
        return Result(tile, None)


def compare(driver: mesa.Driver, case: str, step: Step) -> Row:
    target, compiled = driver.device.target, cache(partial(compile_tile, driver, step))
    pick = compiled(choose_tiles(target, step.kernel, step.all_traits)[0])
    is_avoidable = not pick.fits and any(compiled(tile).fits for tile in _SMALL_TILES)
    return Row(case, compiled(released_tile(target, step)), pick, is_avoidable)


def summary(rows: list[Row], target: Target) -> Iterator[str]:
    for name, results in (("Before", [row.before for row in rows]), ("Now", [row.pick for row in rows])):
        built = [each.statistics for each in results if each.statistics]
        halved = sum(each.registers > _FULL_OCCUPANCY_REGISTERS for each in built)
        yield (
            f"{name}: of {len(rows)} picks, {len(rows) - len(built)} fail and "
            f"{sum(each.spills > 0 for each in built)} spill"
            + (f"; {halved} halve the threads." if target.family != "midgard" else ".")
        )
    ratios = [row.ratio for row in rows if row.ratio]
    yield f"Spills that a smaller tile avoids: {sum(row.is_spill_avoidable for row in rows)}."
    yield (
        f"Cycles over those before: {geometric_mean(ratios):.2f} as a geometric mean, "
        f"{max(ratios):.2f} at worst, and over 1 for {sum(ratio > 1 for ratio in ratios)}."
    )


def report(model: str, steps: list[tuple[str, Step]]) -> str:
    with closing(mesa.Driver(model)) as driver:
        rows = [compare(driver, *each) for each in steps]
    columns = ("Registers", "Spills", "Cycles")
    table = tabulate(
        [(row.case, *row.before.cells, *row.pick.cells, row.ratio) for row in rows],
        ("Case", "Before", *columns, "Pick", *columns, "Ratio"),
        floatfmt=".2f",
        missingval="-",
    )
    title = f"{driver.device.id}, Mesa {driver.device.driver_version}"
    return "\n".join([title, "", table, "", *summary(rows, parse_target(model)), ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=mesa.GPU_IDS, default=list(mesa.GPU_IDS))
    parser.add_argument("--rare", action="store_true", help="rare filters and strides, not the usual ones")
    arguments = parser.parse_args()
    if not mesa.ROOT.exists():
        parser.error("Mesa is not unpacked: run `bash .ci/unpack-boards`")
    steps = list(cases(RARE)) if arguments.rare else [*cases(USUAL), *concatenations()]
    print("Cycles are those of the load/store unit for each output, as the compiler counts them.")
    print("For Midgard they are load, store, spill and fill instructions. Nothing was timed.\n")
    with ThreadPoolExecutor(2) as pool:
        for text in pool.map(partial(report, steps=steps), arguments.models):
            print(text, flush=True)


if __name__ == "__main__":
    main()
