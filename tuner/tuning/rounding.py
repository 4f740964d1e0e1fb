"""Asks a driver, with small kernels, whether a size or a rewrite can change how some arithmetic rounds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import StrEnum

from tuner.clsource import DriverMacros
from tuner.clsource.frontend import read_options
from tuner.clsource.rewriting import Layout, Unrewritable, cut_launch
from tuner.clsource.rewriting.transforms import (
    FoldIntegers,
    KeepOrder,
    Remap,
    Restrict,
    Unroll,
    combine,
    without,
)
from tuner.clsource.verdict_cache import cached
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.hazards import Hazard, Operation
from tuner.model.launch import Launch
from tuner.support.errors import TunerError
from tuner.tuning.probe_kernels import probe_launches
from tuner.tuning.rewritten_launch import kernel_source

_OTHER_SIZES = ((1,), (6,), (48,))
"""A CPU's compiler runs items in packets of 4 to 32, and has other code for those that are left over."""
_REWRITES = (
    combine(Remap(Layout()), Restrict()),
    combine(Remap(Layout(items=4)), FoldIntegers(), Restrict(), Unroll(8)),
)
_NEEDS_ITS_OWN_REWRITE = (
    Operation.SUM,
    Operation.SUM_IN_MEMORY,
    Operation.MULTIPLY_ADD,
    Operation.CONTRACTION,
)
"""A rewrite rearranges these. The others are single operations, which only its new size can change."""


class Change(StrEnum):
    SIZE = "another size"
    REWRITE = "a rewrite"
    ORDERED_REWRITE = "a rewrite that keeps sums in order"


class RoundingProbe:
    """Each answer is kept for the device, the driver's version and the build options."""

    def __init__(self, worker: Worker, driver: DriverMacros) -> None:
        self._worker, self._driver = worker, driver
        self._known: dict[tuple[Hazard, Change, str], bool] = {}

    def first_moved(self, hazards: Iterable[Hazard], change: Change, options: str) -> Hazard | None:
        """One whose bits that change may move. So it is taken to be, too, where the probe does not run."""
        switches = " ".join(
            each for each in read_options(options).switches if not each.lower().startswith("-w")
        )
        in_order = sorted(hazards, key=lambda each: (list(Operation).index(each.operation), each))
        return next((hazard for hazard in in_order if self._moves(hazard, change, switches)), None)

    def _moves(self, hazard: Hazard, change: Change, switches: str) -> bool:
        # With that licence a compiler may rearrange each new source, or each path of a CPU's, in any way.
        is_compiled_anew = change != Change.SIZE or self._worker.device.kind != "gpu"
        if hazard.operation == Operation.RELAXED and is_compiled_anew:
            return True
        if change != Change.SIZE:
            if self._moves(hazard, Change.SIZE, switches):
                return True
            if hazard.operation not in _NEEDS_ITS_OWN_REWRITE:
                return False
        if (hazard, change, switches) not in self._known:
            launches = probe_launches(hazard, switches)
            key = self._driver.key, launches, change.name, _OTHER_SIZES, _REWRITES
            try:
                moves = cached(key, bool, lambda: any(self._differs(each, change) for each in launches))
            except TunerError:
                moves = True
            self._known[hazard, change, switches] = moves
        return self._known[hazard, change, switches]

    def _differs(self, launch: Launch, change: Change) -> bool:
        task, configs = MeasureTask(launch, is_proved=True), list(map(Config, _OTHER_SIZES))
        if change != Change.SIZE:
            if isinstance(parts := cut_launch(launch, self._driver), Unrewritable):
                raise TunerError(parts.reason)
            task, configs = (
                replace(task, kernel=kernel_source(launch, parts)),
                list(_rewrites(launch, change)),
            )
        with self._worker.evaluator(task) as evaluator:
            if evaluator.setup.unverifiable:
                raise TunerError(evaluator.setup.unverifiable.reason)
            for failure in filter(None, map(evaluator.check, configs)):
                if failure.kind != "wrong":
                    raise TunerError(failure.reason)
                return True
        return False


def _rewrites(launch: Launch, change: Change) -> Iterator[Config]:
    for transforms in _REWRITES:
        if change == Change.ORDERED_REWRITE:
            transforms = combine(*without(transforms, Unroll), KeepOrder())
        yield from (Config(lws, transforms=transforms) for lws in (_OTHER_SIZES[1], launch.baseline))
