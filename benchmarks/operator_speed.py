"""The operators' bandwidth, untuned and tuned, as a share of a plain copy's and beside PyTorch's.

Bandwidth counts the operator's inputs and its output once, over the device time of all its launches.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from math import prod
from statistics import median
from typing import Any

import numpy as np
import pyopencl as cl
from msgspec.structs import replace
from pyopencl.tools import ImmediateAllocator, MemoryPool

from benchmarks.operator_rig import OperatorRig, argument_parser, duration_ns
from benchmarks.results import save_result
from tuner import ops
from tuner.inputs.workloads.layers import Concatenate, Depthwise
from tuner.ops.parameters import in_layout
from tuner.ops.plan import NUMPY_TYPES, QUANTIZED_VALUES
from tuner.table import Table

_ROUNDS = 15
_MOBILENET = ((32, 112), (128, 56), (256, 28), (512, 14), (1024, 7))


@dataclass(frozen=True)
class Case:
    name: str
    layer: Depthwise | Concatenate
    dtype: str = "f32"
    layout: str = "nchw"

    def input_shapes(self, input_bytes: int) -> list[tuple[int, ...]]:
        images = [self.layer.input] if isinstance(self.layer, Depthwise) else self.layer.inputs
        batch = input_bytes // (sum(map(prod, images)) * np.dtype(NUMPY_TYPES[self.dtype]).itemsize)
        return [in_layout((max(batch, 1), *image), self.layout) for image in images]


def cases() -> Iterator[Case]:
    for layout in ("nchw", "nhwc"):
        for channels, width in _MOBILENET:
            yield Case(
                f"3x3 width {width}", Depthwise(input=(channels, width, width), padding=1), layout=layout
            )
        dense, strided = (Depthwise(input=(128, 56, 56), stride=stride, padding=1) for stride in (1, 2))
        yield Case("3x3 width 56 stride 2", strided, layout=layout)
        for dtype in ("f16", "qasymm8"):
            yield Case("3x3 width 56", dense, dtype, layout)
        yield Case("3x3 width 56 per channel", replace(dense, per_channel=True), "qasymm8_signed", layout)
        yield Case("3x3 width 56 dilation 2", replace(dense, dilation=2, padding=2), layout=layout)
        five = Depthwise(input=(120, 28, 28), filter=5, padding=2)
        yield Case("5x5 width 28", five, layout=layout)
        yield Case("5x5 width 28 im2col", replace(five, method="im2col"), layout=layout)
        yield Case("7x7 width 28", replace(five, filter=7, padding=3), layout=layout)
    for count, width in ((2, 112), (4, 28), (2, 35), (3, 56), (6, 56)):
        inputs = ((64, width, width),) * count
        yield Case(f"concatenate {count} along width {width}", Concatenate(inputs=inputs, axis="width"))
    for count in (2, 3, 6):
        yield Case(f"concatenate {count} along depth", Concatenate(inputs=((64, 56, 56),) * count))
    yield Case("concatenate 4 along height", Concatenate(inputs=((64, 28, 28),) * 4, axis="height"))
    yield Case("concatenate 2 along batch", Concatenate(inputs=((64, 56, 56),) * 2, axis="batch"))


def axis_of(layer: Concatenate) -> int:
    return ("batch", "channels", "height", "width").index(layer.axis)


def our_operator(rig: OperatorRig, case: Case, shapes: list[tuple[int, ...]]) -> Callable[..., Any]:
    element, layer = NUMPY_TYPES[case.dtype], case.layer
    arrays = [rig.random(shape, element) for shape in shapes]
    arrays[0].allocator = MemoryPool(ImmediateAllocator(rig.queue))
    if isinstance(layer, Concatenate):
        return partial(ops.concatenate, arrays, axis_of(layer))
    assert isinstance(layer.filter, int)
    weights = rig.random((layer.input[0], layer.filter, layer.filter), element)
    bias = rig.random(layer.input[:1], "int32" if case.dtype in QUANTIZED_VALUES else element)
    settings = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "method")}
    if case.dtype in QUANTIZED_VALUES:
        settings |= zip(
            ("x_quant", "weights_quant", "out_quant"), layer.sample_quants(case.dtype), strict=True
        )
    return partial(ops.depthwise_conv2d, arrays[0], weights, bias, layout=case.layout, **settings)


def our_ns(rig: OperatorRig, operator: Callable[..., Any], table: Table) -> float:
    rounds = []
    for _ in range(_ROUNDS):
        with ops.trace() as launches:
            operator(table=table)
        rounds.append(launches)
    rig.queue.finish()
    return median(sum(duration_ns(launch.event) for launch in launches) for launches in rounds)


def pytorch_ns(case: Case, shapes: list[tuple[int, ...]]) -> float | None:
    """Without the bias, which PyTorch may add in a second launch. None where it has no such GPU operator."""
    if case.dtype in QUANTIZED_VALUES or not find_spec("torch"):
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    torch.backends.cudnn.benchmark = True
    layer, rand = (
        case.layer,
        partial(torch.rand, device="cuda", dtype=getattr(torch, NUMPY_TYPES[case.dtype])),
    )
    tensors = [rand(shape) for shape in shapes]
    if isinstance(layer, Concatenate):
        operator = partial(torch.cat, tensors, axis_of(layer))
    else:
        x = tensors[0] if case.layout == "nchw" else tensors[0].permute(0, 3, 1, 2)
        weights = rand((layer.input[0], 1, layer.filter, layer.filter))
        geometry = layer.stride, layer.padding, layer.dilation
        operator = partial(torch.conv2d, x, weights, None, *geometry, layer.input[0])
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(_ROUNDS + 1)]
    for mark in marks:
        operator()
        mark.record()
    torch.cuda.synchronize()
    return float(median(marks[place].elapsed_time(marks[place + 1]) for place in range(_ROUNDS))) * 1e6


def copy_bytes_per_ns(rig: OperatorRig, count: int) -> float:
    source, copy = (rig.random((count,), "uint8").data for _ in range(2))
    events = [cl.enqueue_copy(rig.queue, copy, source) for _ in range(_ROUNDS)]
    rig.queue.finish()
    return 2 * count / median(map(duration_ns, events))


def measure(rig: OperatorRig, case: Case, input_bytes: int, copy_rate: float) -> dict[str, object]:
    shapes = case.input_shapes(input_bytes)
    plan = case.layer.plan(shapes[0][0], case.dtype, case.layout)
    table = Table()
    for call in plan.steps:
        table.put(rig.device.id, rig.tune(call))
    moved = (sum(map(prod, shapes)) + plan.output.size) * np.dtype(plan.output.dtype).itemsize
    operator = our_operator(rig, case, shapes)
    times = {
        "heuristic": our_ns(rig, operator, Table()),
        "tuned": our_ns(rig, operator, table),
        "pytorch": pytorch_ns(case, shapes),
    }
    shares = {name: time and round(moved / time / copy_rate, 3) for name, time in times.items()}
    return {"case": case.name, "dtype": case.dtype, "layout": case.layout, "bytes": moved, **shares}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", default="", help="keep the cases whose name holds this text, such as 5x5")
    parser.add_argument(
        "--mebibytes", type=int, help="of input for each case; by default 256, or 1 with --quick"
    )
    arguments, rig = parser.parse_args(), OperatorRig()
    chosen = [case for case in cases() if arguments.only in case.name]
    if not chosen:
        parser.error(f"no case has {arguments.only!r} in its name")
    input_bytes = 2**20 * (arguments.mebibytes or (1 if arguments.quick else 256))
    copy_rate = copy_bytes_per_ns(rig, input_bytes)
    print(f"{rig.device.id}: copy {copy_rate:.0f} GB/s")
    rows = []
    for case in chosen[:1] + chosen[1:][-1:] if arguments.quick else chosen:
        rows.append(measure(rig, case, input_bytes, copy_rate))
        print(*rows[-1].values(), flush=True)
    save_result(
        arguments.folder,
        "operator-speed",
        rig.device,
        {"copy_gb_per_s": round(copy_rate), "shares_of_copy": rows},
    )


if __name__ == "__main__":
    main()
