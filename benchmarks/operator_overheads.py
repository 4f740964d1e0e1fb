"""What the operators save around the kernels: builds at a cold start, and enqueues within a batch."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from benchmarks.operator_rig import OperatorRig, duration_ns, parse_arguments
from benchmarks.results import save_result
from tuner import ops
from tuner.inputs.workloads import open_workload
from tuner.ops.execute import execute
from tuner.ops.plan import Plan, Step

_DIMENSIONS = "batch out_channels multiplier height width out_height out_width pad_top pad_left"


def with_dimensions_baked(call: Step) -> Step:
    """The same kernel with its dimensions overwritten by build options, which the compiler folds in."""
    names = _DIMENSIONS.split()
    values = (arg for arg in call.args if isinstance(arg, int))
    macros = {name.upper(): value for name, value in zip(names, values, strict=True)}
    baked = replace(call, macros={**call.macros, **macros})
    head = f"{call.kernel}(DEPTHWISE_PARAMETERS(restrict)) {{"
    assert head in call.code
    vars(baked)["code"] = call.code.replace(
        head, head + "".join(f"{name} = {name.upper()};" for name in names)
    )
    return baked


def cold_start_s(baked: bool, layers: int | None) -> float:
    """From inputs on the device to every distinct layer done. Runs in a process of its own."""
    rig = OperatorRig()
    work = []
    for use in open_workload("mobilenet-v2").uses[:layers]:
        call = with_dimensions_baked(use.step) if baked else use.step
        tensors = [tensor for tensor in call.tensors if tensor is not call.writes]
        work.append(
            (Plan.of(call.writes, call), {one.name: rig.random(one.shape, one.dtype) for one in tensors})
        )
    rig.queue.finish()
    began_s = time.perf_counter()
    for plan, arrays in work:
        execute(plan, arrays, None, None)
    rig.queue.finish()
    return time.perf_counter() - began_s


def cold_starts(rounds: int, layers: int | None) -> dict[str, float]:
    times: dict[bool, list[float]] = {False: [], True: []}
    for baked in [False, True] * rounds:
        with tempfile.TemporaryDirectory() as empty:
            os.environ.update(CUDA_CACHE_DISABLE="1", PYOPENCL_NO_CACHE="1", POCL_CACHE_DIR=empty)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                times[baked].append(pool.apply(cold_start_s, (baked, layers)))
    ours_s, baked_s = median(times[False]), median(times[True])
    return {
        "arguments_s": round(ours_s, 3),
        "baked_s": round(baked_s, 3),
        "speedup": round(baked_s / ours_s, 2),
    }


def wall_us(queue: cl.CommandQueue, action: Callable[[], object], rounds: int = 31) -> float:
    times = []
    for _ in range(rounds):
        began_s = time.perf_counter()
        action()
        queue.finish()
        times.append(time.perf_counter() - began_s)
    return round(median(times) * 1e6, 1)


def collapsing(rig: OperatorRig, batch: int) -> dict[str, float]:
    """One call for the batch against one per image. Device time leaves out all that Python adds."""
    pool = MemoryPool(ImmediateAllocator(rig.queue))
    whole, *images = (rig.random((count, 256, 28, 28), "float32") for count in (batch, *[1] * batch))
    for array in (whole, *images):
        array.allocator = pool
    weights = rig.random((256, 3, 3), "float32")
    results: dict[str, float] = {"batch": batch}
    for name, inputs in (("collapsed", [whole]), ("per_image", images)):

        def run(inputs: list[object] = inputs) -> None:
            for x in inputs:
                ops.depthwise_conv2d(x, weights, padding=1)

        results[f"{name}_wall_us"] = wall_us(rig.queue, run)
        with ops.trace() as launches:
            wall_us(rig.queue, run, rounds=10)
        results[f"{name}_device_us"] = round(sum(duration_ns(one.event) for one in launches) / 10 / 1e3, 1)
    return results


def main() -> None:
    arguments, rig = parse_arguments(__doc__), OperatorRig()
    results: dict[str, object] = {
        "collapsing": collapsing(rig, 2 if arguments.quick else 32),
        "cold_start": cold_starts(1, 3) if arguments.quick else cold_starts(3, None),
    }
    print(results)
    save_result(arguments.folder, "operator-overheads", rig.device, results)


if __name__ == "__main__":
    main()
