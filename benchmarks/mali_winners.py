"""Sets the sizes that other projects found best on real Malis beside those that our rules propose."""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from pathlib import Path
from statistics import mean, quantiles

from tuner.heuristics import Subject, propose, typical_limits
from tuner.inputs.workloads.layers import Depthwise
from tuner.model.sizes import Size
from tuner.model.target import Target, classify
from tuner.ops.choices import suggest

_USUAL_ITEMS = 64
_CLBLAST_KERNELS: dict[str, tuple[Size, dict[str, Sequence[int]]]] = {
    # The data that its tuner uses, and the sides that it tries.
    "xaxpy": ((2**22,), {"WGS": (64, 128, 256, 512, 1024, 2048)}),
    "copy": ((1024, 1024), {"COPY_DIMX": (8, 16, 32), "COPY_DIMY": (8, 16, 32)}),
    "pad": ((1024, 1024), {"PAD_DIMX": (8, 16, 32), "PAD_DIMY": (8, 16, 32)}),
    "xger": ((1024, 1024), {"WGS1": [2**n for n in range(2, 10)], "WGS2": [2**n for n in range(9)]}),
}
_MOST_ITEMS = {"midgard": 256, "valhall": 1024}
_CLBLAST_ROW = re.compile(r'Name\{"(Mali[^"]*)"\}, Params\{([^}]*)\}')


def clblast_winners(checkout: Path, kernel: str) -> Iterator[tuple[Target, int]]:
    """The items in a group, for each device and precision."""
    for file in sorted((checkout / "src/database/kernels" / kernel).glob(f"{kernel}_*.hpp")):
        text = file.read_text()
        names = re.findall(r'"(\w+)"', re.findall(r"Precision::\w+, \{(.*?)\}", text)[0])
        for device, values in _CLBLAST_ROW.findall(text):
            named = dict(zip(names, map(int, values.split(",")), strict=False))
            yield classify(device), prod(named[side] for side in _CLBLAST_KERNELS[kernel][1])


def compare_clblast(checkout: Path) -> Iterator[str]:
    for (family, most), (kernel, (data, sides)) in product(_MOST_ITEMS.items(), _CLBLAST_KERNELS.items()):
        winners = [
            (each, items) for each, items in clblast_winners(checkout, kernel) if each.family == family
        ]
        ours = [propose(each, Subject(kernel, data), typical_limits(each))[0].lws for each, _ in winners]
        tried = [prod(lws) for lws in product(*sides.values()) if prod(lws) <= most]
        by_chance = len(winners) * mean(items > _USUAL_ITEMS for items in tried)
        row = _row(f"CLBlast {kernel}", family, [items for _, items in winners], ours)
        yield f"{row}{by_chance:11.1f}"


def compare_tvm(checkout: Path) -> Iterator[str]:
    """Its log is from a Mali-T860. The middle factor of each axis is the side of the group."""
    target = classify("Mali-T860")
    winners: dict[str, list[Size]] = defaultdict(list)
    ours = []
    lines = (checkout / "tophub/mali_v0.06.log").read_text().splitlines()
    for record in (json.loads(line) for line in lines if line.startswith("{")):
        _, name, arguments, _ = record["input"]
        splits = [factors for _, kind, factors in record["config"]["entity"] if kind == "sp"]
        if name.startswith(("depthwise", "conv2d_nchw_spatial_pack")):
            winners[name.partition("_")[0]].append(tuple(factors[1] for factors in reversed(splits)))
        if name.startswith("depthwise"):
            (_, image, dtype), (_, weights, _), stride, *_ = arguments
            layer = Depthwise(tuple(image[1:]), tuple(weights[2:]), tuple(stride), padding="same")
            (step,) = layer.plan(1, dtype.replace("float", "f"), "nchw").steps
            ours.append(suggest(step, None, target)[1].lws)
    for name, sizes in winners.items():
        yield _row(f"TVM {name}", "midgard", list(map(prod, sizes)), ours if name == "depthwise" else [])
    for axis, sides in zip(
        ("columns", "rows", "channels"), zip(*winners["depthwise"], strict=True), strict=True
    ):
        yield f"TVM's depthwise groups, along {axis}: {_quartiles(sides)}"


def _quartiles(values: Sequence[int]) -> str:
    return ", ".join(f"{each:g}" for each in quantiles(values, method="inclusive")) if values else ""


def _row(source: str, family: str, winners: list[int], ours: Sequence[Size | None]) -> str:
    proposed = _quartiles([prod(lws) for lws in ours if lws])
    larger = sum(items > _USUAL_ITEMS for items in winners)
    return f"{source:16}{family:9}{len(winners):7}  {_quartiles(winners):18}{proposed:14}{larger:8}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clblast", type=Path, help="a checkout of CNugteren/CLBlast")
    parser.add_argument("tophub", type=Path, help="a checkout of tlc-pack/tophub")
    arguments = parser.parse_args()
    print("Items in a group, as quartiles. The last column is for winners drawn from the sizes tried.")
    print(f"{'Source':16}{'Family':9}Winners  {'Theirs':18}{'Ours':14} Over 64  By chance")
    print(*compare_clblast(arguments.clblast), *compare_tvm(arguments.tophub), sep="\n")


if __name__ == "__main__":
    main()
