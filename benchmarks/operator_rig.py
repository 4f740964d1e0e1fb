"""What the benchmarks of the bundled operators share: a device, timed launches and an exhaustive sweep."""

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.devices.local import select_device
from tuner.heuristics import Subject, propose
from tuner.model import config
from tuner.model.config import Config, MacroValues
from tuner.model.sizes import Size, round_up
from tuner.model.trial import Failure
from tuner.ops.dispatch import dispatcher_for
from tuner.ops.plan import Step, Tensor, Variant
from tuner.search import Effort, Space, search
from tuner.search.grid import Grid, tidy_sizes
from tuner.table import Entry

Pick = tuple[Variant, Size | None]

_PATTERN_ELEMENTS = 2**20
_FINALISTS = 8


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where to write the results")
    parser.add_argument("--quick", action="store_true", help="a few small cases, to try the script on a CPU")
    return parser


def parse_arguments(description: str | None) -> argparse.Namespace:
    return argument_parser(description).parse_args()


class OperatorRig:
    def __init__(self) -> None:
        found = select_device(os.environ.get("LWSTUNE_DEVICE"))
        self.device = found.device
        self.context = cl.Context([found.handle])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.programs = dispatcher_for(self.queue).kernels
        self._loaded: Step | None = None
        self._args: list[Any] = []
        self._kernels: dict[str, cl.Kernel] = {}

    def random(self, shape: tuple[int, ...], dtype: str) -> Array:
        """A block of random values, repeated on the device: making gigabytes on the host takes too long."""
        array = Array(self.queue, shape, dtype)
        values = np.random.default_rng(0).random(min(array.size, _PATTERN_ELEMENTS), np.float32)
        block = ((values * 256).astype(np.uint8) if np.dtype(dtype).kind in "iu" else values - 0.5).astype(
            dtype
        )
        cl.enqueue_copy(self.queue, array.data, block)
        done = block.nbytes
        while done < array.nbytes:
            count = min(done, array.nbytes - done)
            cl.enqueue_copy(self.queue, array.data, array.data, byte_count=count, dst_offset=done)
            done += count
        return array

    def sample(self, tensor: Tensor) -> Array:
        if tensor.contents:
            return dispatcher_for(self.queue).constant(tensor)
        return self.random(tensor.shape, tensor.dtype)

    def times_ns(self, call: Step, picks: Sequence[Pick], rounds: int) -> list[float]:
        """The median of each pick, over interleaved rounds."""
        if call is not self._loaded:
            self._loaded, self._kernels = call, {}
            self._args = [
                self.sample(arg).data if isinstance(arg, Tensor) else arg for arg in call.packed_args
            ]
        launches = [(self._kernel(call, one), round_up(one.global_size, lws), lws) for one, lws in picks]
        events = [cl.enqueue_nd_range_kernel(self.queue, *launch) for launch in launches * rounds]
        self.queue.finish()
        return [median(map(duration_ns, events[place :: len(picks)])) for place in range(len(picks))]

    def _kernel(self, call: Step, variant: Variant) -> cl.Kernel:
        key = str(variant.macros)
        if key not in self._kernels:
            self._kernels[key] = cl.Kernel(self.programs.get(call, variant).program, call.kernel)
            for place, arg in enumerate(self._args):
                self._kernels[key].set_arg(place, arg)
        return self._kernels[key]

    def all_sizes(self, call: Step, variant: Variant) -> list[Pick]:
        grid = Grid(variant.global_size, self.programs.get(call, variant).limits)
        return [(variant, None), *((variant, tuple(row)) for row in tidy_sizes(grid).tolist())]

    def finalists(self, call: Step, picks: Sequence[Pick]) -> list[Pick]:
        """The fastest few of `picks`, each of which is launched. Time them afresh before quoting one."""
        for keep, rounds in ((8 * _FINALISTS, 1), (_FINALISTS, 3)):
            times = self.times_ns(call, picks, rounds)
            picks = [picks[place] for place in np.argsort(times)[:keep]]
        return list(picks)

    def tune(self, call: Step) -> Entry:
        """What `lwstune tune` would store: the same search and proposals, without the output check."""
        target = self.device.target
        variants = {MacroValues(one.macros): one for one in call.variants(target)}
        grids = {
            config.Variant(macros): Grid(one.global_size, self.programs.get(call, one).limits)
            for macros, one in variants.items()
        }
        proposals = tuple(
            each.at(proposal.lws)
            for each, grid in grids.items()
            for proposal in propose(
                target, Subject(call.kernel, grid.global_size, call.all_traits), grid.limits
            )
        )
        first = next(iter(grids))
        space = Space(call.config_id, first.at(None), grids[first], grids, proposals=proposals)
        winner = search(space, _Evaluator(self, call, variants), Effort()).winner
        variant = variants[winner.macros]
        return Entry(
            call.config_id,
            winner.lws,
            kernel=call.kernel,
            global_size=variant.global_size,
            macros=dict(variant.macros),
            source_hash=call.source_hash,
        )


@dataclass
class _Evaluator:
    rig: OperatorRig
    call: Step
    variants: Mapping[MacroValues, Variant]

    def prefetch(self, _configs: Sequence[Config]) -> None:
        """All variants are built beforehand."""

    def build(self, wanted: Config) -> Grid:
        variant = self.variants[wanted.macros]
        return Grid(variant.global_size, self.rig.programs.get(self.call, variant).limits)

    def time(self, configs: Sequence[Config]) -> list[float | Failure]:
        return [
            self.rig.times_ns(self.call, [(self.variants[each.macros], each.lws)], 1)[0] for each in configs
        ]

    def check(self, _config: Config) -> None:
        """The operators' tests check their outputs."""

    check_reads = check


def geomean(values: Iterable[float]) -> float:
    return round(geometric_mean(values), 3)


def duration_ns(event: cl.Event) -> int:
    return int(event.profile.end - event.profile.start)
