"""Finds the range of global sizes that an entry's size, and its general rewrite, may serve."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from statistics import geometric_mean
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace as changed

from tuner.model.config import Config
from tuner.model.grid_formula import MOST_WORK_ITEMS
from tuner.model.launch import Launch
from tuner.model.sizes import Size, divides, is_between, size_at_shape
from tuner.model.trial import Failure
from tuner.search.outcome import MIN_GAIN, Comparison
from tuner.table import Entry
from tuner.table.actions import takes_any_given_size
from tuner.table.entry import with_each_rewrite, without_rewrites
from tuner.table.shapes import shapes_like
from tuner.tuning.retiming import WEIGHTY_SHARE, Retimer
from tuner.tuning.rewritten_launch import config_of
from tuner.tuning.safety import SizeSafety

_QUANTILES = (0.03, 0.35, 0.65, 0.97)
"""Of a kernel's time, from its smallest shape up."""
_SMALLER_SHAPES = (0.75, 0.5)
_USUAL_MULTIPLE = 8
"""Of the sides of images and matrices."""


class OtherShape(NamedTuple):
    """Another launch of the same kernel, without its data."""

    global_size: Size
    baseline: Size | None
    time_ns: float
    """Of all its occurrences."""


_Shape = TypeVar("_Shape", Launch, OtherShape)


@dataclass(frozen=True)
class ShapeRanges:
    retimer: Retimer
    safety: SizeSafety
    others: Sequence[Launch] = ()
    """The kernel's other launches that can be made."""
    family: Sequence[OtherShape] = ()
    """All of them."""

    def for_size(self, entry: Entry) -> Entry:
        if not takes_any_given_size(entry) or (lws := entry.lws) is None or lws == entry.baseline_lws:
            return entry

        def config_at(other: Launch) -> Config | None:
            cut = size_at_shape(lws, other.global_size)
            return None if cut in (None, other.baseline) else Config(cut)

        found = self._gains(config_at)
        gains = [gain for gain in found.values() if isinstance(gain, Comparison) and not gain.is_win]
        # A size is cut otherwise at each shape, so one loss speaks against it everywhere.
        if (
            not gains
            or len(gains) < len(found)
            or geometric_mean(1 / each.speedup for each in gains) < MIN_GAIN
        ):
            return changed(entry, shapes=None)
        return changed(entry, shapes=shapes_like([self.retimer.task.launch.global_size, *found]))

    def for_rewrite(self, entry: Entry) -> Entry:
        """The range ends before the first shape, on either side, at which the original is faster."""
        rewrite = next((each for each in entry.rewrites if each.formula), None)
        if rewrite is None or entry.tied or rewrite.group not in (None, entry.baseline_lws):
            return entry

        def takes(other: Launch | OtherShape) -> bool:
            is_whole = other.baseline is None or divides(other.baseline, other.global_size)
            return is_whole and (other.baseline == entry.baseline_lws or takes_any_given_size(entry))

        found = self._gains(lambda other: config_of(rewrite, other.global_size) if takes(other) else None)
        if wrong := [each for each in found.values() if isinstance(each, Failure) and each.kind == "wrong"]:
            note = f"it was not rewritten: at another global size {wrong[0].reason}"
            return changed(without_rewrites(entry), notes=(*entry.notes, note))
        losses = [size for size, gain in found.items() if isinstance(gain, Failure) or (gain and gain.is_win)]
        shapes = _range_around(
            self.retimer.task.launch.global_size, [each for each in found if found[each]], losses
        )
        if shapes is None and rewrite is entry.guarded:
            return changed(entry, guarded=None)
        served = (
            each for each in self.family if shapes and takes(each) and is_between(each.global_size, *shapes)
        )
        occurrences = round(sum(each.time_ns for each in served) / (entry.baseline_time_ns or 1))
        return with_each_rewrite(
            entry,
            lambda each: changed(each, shapes=shapes, occurrences=occurrences) if each is rewrite else each,
        )

    def _gains(self, config_at: Callable[[Launch], Config | None]) -> dict[Size, Comparison | Failure | None]:
        """The baseline's, on a sample of shapes. None for want of time, or of anything to check."""
        retimer = self.retimer
        return {
            other.global_size: retimer.baseline_gain(other, config, checks=True)
            if retimer.budget.allows(0)
            else None
            for other in self._sample()
            if (config := config_at(other))
        }

    def _sample(self) -> list[Launch]:
        launch, sample = self.retimer.task.launch, sample_of_shapes(self.others)
        if len(sample) >= len(_SMALLER_SHAPES) or not may_shrink(self.safety):
            return sample
        # A part of this launch's grid stands for a launch that cannot be made now.
        ones = (1,) * len(launch.global_size)
        smaller = [each for each in self.family if is_between(each.global_size, ones, launch.global_size)]
        parts = [(each.global_size, each.baseline) for each in sample_of_shapes(smaller)]
        parts += _shrunk(launch) if len(parts) < len(_SMALLER_SHAPES) else ()
        return sample + [
            replace(launch, global_size=size, baseline=lws) for size, lws in dict.fromkeys(parts)
        ]


def shapes_of(launch: Launch, siblings: Sequence[Launch]) -> list[OtherShape]:
    """Its own, and one for those that a capture counted with it, which lie between the same powers of two."""
    profile, size = launch.profile, launch.global_size
    own = OtherShape(size, launch.baseline, profile.time_ns - profile.nearby_ns)
    if not profile.nearby_ns:
        return [own]
    steps = launch.baseline or (1,) * len(size)
    middle = tuple(
        ((3 << extent.bit_length() >> 2) // step * step or extent)
        if any(each.global_size[axis] != extent for each in siblings)
        else extent
        for axis, (extent, step) in enumerate(zip(size, steps, strict=True))
    )
    return [own, OtherShape(middle, launch.baseline, profile.nearby_ns)]


def is_one_of_many(launch: Launch, family: Sequence[OtherShape]) -> bool:
    """Whether its kernel spends nearly all of its time at other shapes."""
    own_ns = launch.profile.time_ns - launch.profile.nearby_ns
    return 0 < own_ns < WEIGHTY_SHARE * (own_ns + sum(each.time_ns for each in family))


def may_shrink(safety: SizeSafety) -> bool:
    """A part of the grid is safe to launch for a kernel that reads only its own position."""
    launch = safety.launch
    kernel = safety.kernel(launch.macros)
    return not launch.has_oracle and not (kernel and kernel.reads_global_size)


def sample_of_shapes(others: Sequence[_Shape]) -> list[_Shape]:
    """A few, from the smallest shape up, that stand for equal shares of the time."""
    ordered = sorted(others, key=lambda other: prod(other.global_size))
    if len(ordered) <= len(_QUANTILES):
        return ordered
    totals = np.cumsum(
        [(each.profile if isinstance(each, Launch) else each).time_ns or 1 for each in ordered]
    )
    return [ordered[place] for place in np.unique(totals.searchsorted(totals[-1] * np.array(_QUANTILES)))]


def _range_around(own: Size, timed: Sequence[Size], losses: Sequence[Size]) -> tuple[Size, Size] | None:
    below = max((prod(each) for each in losses if prod(each) <= prod(own)), default=0)
    above = min((prod(each) for each in losses if prod(each) > prod(own)), default=MOST_WORK_ITEMS)
    confirmed = [own, *(each for each in timed if below < prod(each) < above)]
    least, greatest = shapes_like(confirmed)
    if below:
        least = tuple(map(min, zip(*confirmed, strict=True)))
    if above < MOST_WORK_ITEMS or prod(greatest) >= MOST_WORK_ITEMS:
        greatest = tuple(map(max, zip(*confirmed, strict=True)))
    is_sound = prod(greatest) < MOST_WORK_ITEMS and not any(
        is_between(each, least, greatest) for each in losses
    )
    return (least, greatest) if is_sound and least != greatest else None


def _shrunk(launch: Launch) -> Iterator[tuple[Size, Size | None]]:
    steps = launch.baseline or (_USUAL_MULTIPLE,) * len(launch.global_size)
    for share in _SMALLER_SHAPES:
        size = tuple(
            int(share * extent) // step * step or extent
            for extent, step in zip(launch.global_size, steps, strict=True)
        )
        if size != launch.global_size:
            yield size, launch.baseline
