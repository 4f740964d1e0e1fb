"""Times a tuned size on launches that it was not tuned on: other scalars, and other shapes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from statistics import geometric_mean

from msgspec.structs import replace as changed

from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.arguments import Inputs, ScalarArg
from tuner.model.config import Config
from tuner.model.launch import Launch, LaunchProfile
from tuner.model.sizes import Size, size_at_shape
from tuner.search import Budget
from tuner.search.comparison import Confirmation
from tuner.search.evaluator import Check, run
from tuner.search.outcome import MIN_GAIN, Comparison
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.actions import takes_any_given_size
from tuner.table.entry import changes_launch
from tuner.table.shapes import shapes_like
from tuner.tuning.rewritten_launch import config_of
from tuner.tuning.safety import SizeSafety

_OTHER_WORK = 1.5
"""Scalars under which the baseline takes this many times as long, or as short, may want another size."""
WEIGHTY_SHARE = 0.1
_SAMPLED_SHAPES = 4
_SMALLER_SHAPES = (0.75, 0.5)
_USUAL_MULTIPLE = 8
"""Of the sides of images and matrices."""


@dataclass(frozen=True)
class Retimer:
    worker: Worker
    task: MeasureTask
    budget: Budget

    def groups_that_disagree(self, entry: Entry) -> list[Launch]:
        """A launch for each set of scalars, if one size does not suit them all. Otherwise none."""
        groups = _by_scalars(self.task.launch)
        return groups if any(self.disagrees(entry, group) for group in groups[1:]) else []

    def with_shapes(self, entry: Entry, others: Sequence[Launch], safety: SizeSafety) -> Entry:
        if not takes_any_given_size(entry) or entry.lws in (None, entry.baseline_lws):
            return entry
        return changed(entry, shapes=self._shapes_served(entry, others, may_shrink=may_shrink(safety)))

    def _shapes_served(
        self, entry: Entry, others: Sequence[Launch], *, may_shrink: bool
    ) -> tuple[Size, Size] | None:
        """Those that the size may be lent to, if on a sample it gains on the whole and is never slower."""
        assert entry.lws is not None
        launch, confirmed, gains = self.task.launch, [self.task.launch.global_size], []
        sample = sample_of_shapes(others)
        if len(sample) < len(_SMALLER_SHAPES) and may_shrink:
            sample += _shrunk(launch)
        for other in sample:
            lws = size_at_shape(entry.lws, other.global_size)
            if lws is None or lws == other.baseline:
                continue
            if (
                not self.budget.allows(0)
                or (baseline_gain := self._baseline_gain(other, Config(lws), checks=True)) is None
            ):
                return None
            if baseline_gain.is_win:
                return None
            confirmed.append(other.global_size)
            gains.append(1 / baseline_gain.speedup)
        return shapes_like(confirmed) if gains and geometric_mean(gains) >= MIN_GAIN else None

    def disagrees(self, entry: Entry, group: Launch) -> bool:
        total_ns = self.task.launch.profile.time_ns
        is_weighty = bool(total_ns) and group.profile.time_ns >= WEIGHTY_SHARE * total_ns
        if not changes_launch(entry) and not is_weighty:
            return False
        baseline_gain = self._baseline_gain(group, configs_of(entry)[0])
        if baseline_gain is None or (baseline_gain.is_win and changes_launch(entry)):
            return True
        ratio = baseline_gain.time_ns / (entry.baseline_time_ns or baseline_gain.time_ns)
        return is_weighty and not 1 / _OTHER_WORK < ratio < _OTHER_WORK

    def _baseline_gain(self, launch: Launch, tuned: Config, *, checks: bool = False) -> Comparison | None:
        """The baseline's speed-up over the tuned config. None if that cannot be told."""
        try:
            with self.worker.evaluator(
                replace(self.task, launch=replace(launch, more_inputs=()))
            ) as evaluator:
                if checks and evaluator.setup.unverifiable:
                    return None
                result = run(
                    Confirmation(evaluator.setup.baseline, tuned, [Check(tuned)] * checks), evaluator
                )
        except TunerError:
            return None
        return result if isinstance(result, Comparison) else None


def configs_of(entry: Entry) -> list[Config]:
    """What it may run, from the most assuming."""
    return [*map(config_of, entry.rewrites), Config(entry.lws, batch_modifier=entry.batch_modifier)]


def may_shrink(safety: SizeSafety) -> bool:
    return not (kernel := safety.kernel(safety.launch.macros)) or not kernel.reads_global_size


def for_own_scalars(entry: Entry, group: Launch, places: Iterable[int]) -> Entry:
    """The entry of one set of scalars, which those places tell from the launch's other sets."""
    args = group.inputs.args
    scalars = {at: arg.data.hex() for at in places if isinstance(arg := args[at], ScalarArg)}
    return changed(entry, scalars=scalars, occurrences=group.occurrences)


def sample_of_shapes(others: Sequence[Launch]) -> list[Launch]:
    """A few, from the smallest shape up."""
    return sorted(others, key=lambda other: prod(other.global_size))[
        :: -(-len(others) // _SAMPLED_SHAPES) or 1
    ]


def differing_scalars(launch: Launch) -> set[int]:
    args = launch.inputs.args
    return {
        place
        for place, arg in enumerate(args)
        if isinstance(arg, ScalarArg) and not launch.is_constant(place)
    }


def _by_scalars(launch: Launch) -> list[Launch]:
    """In the order of the sets, so the first is the costliest."""
    groups: dict[tuple[object, ...], list[tuple[Inputs, tuple[int, int]]]] = {}
    all_inputs = (launch.inputs, *launch.more_inputs)
    for inputs, use in zip(all_inputs, launch.profile.sets or [(1, 0)] * len(all_inputs), strict=True):
        key = tuple(arg.data for arg in inputs.args if isinstance(arg, ScalarArg))
        groups.setdefault(key, []).append((inputs, use))
    launches = []
    for members in groups.values():
        (first, *more), uses = zip(*members, strict=True)
        count, time_ns = map(sum, zip(*uses, strict=True))
        own = {"inputs": first, "more_inputs": tuple(more), "occurrences": count}
        launches.append(replace(launch, varying=frozenset(), profile=LaunchProfile(time_ns), **own))
    return launches


def _shrunk(launch: Launch) -> Iterator[Launch]:
    """The launch over a part of its grid, which is safe for a kernel that reads only its own position."""
    steps = launch.baseline or (_USUAL_MULTIPLE,) * len(launch.global_size)
    for share in _SMALLER_SHAPES:
        size = tuple(
            int(share * extent) // step * step or extent
            for extent, step in zip(launch.global_size, steps, strict=True)
        )
        if size != launch.global_size:
            yield replace(launch, global_size=size)
