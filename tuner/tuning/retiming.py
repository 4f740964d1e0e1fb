"""Times an entry on launches that it was not tuned on, and tells which scalars want another."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from msgspec.structs import replace as changed

from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.arguments import Inputs, ScalarArg
from tuner.model.config import Config
from tuner.model.launch import Launch, LaunchProfile
from tuner.model.trial import Failure
from tuner.search import Budget
from tuner.search.comparison import Confirmation
from tuner.search.evaluator import Check, run
from tuner.search.outcome import Comparison
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.entry import changes_launch
from tuner.tuning.rewritten_launch import config_of

_OTHER_WORK = 1.5
"""Scalars under which the baseline takes this many times as long, or as short, may want another size."""
WEIGHTY_SHARE = 0.1


@dataclass(frozen=True)
class Retimer:
    worker: Worker
    task: MeasureTask
    budget: Budget

    def groups_that_disagree(self, entry: Entry) -> list[Launch]:
        """A launch for each set of scalars, if one size does not suit them all. Otherwise none."""
        groups = _by_scalars(self.task.launch)
        return groups if any(self.disagrees(entry, group) for group in groups[1:]) else []

    def disagrees(self, entry: Entry, group: Launch) -> bool:
        total_ns = self.task.launch.profile.time_ns
        is_weighty = bool(total_ns) and group.profile.time_ns >= WEIGHTY_SHARE * total_ns
        if not changes_launch(entry) and not is_weighty:
            return False
        baseline_gain = self.baseline_gain(group, configs_of(entry)[0])
        if not isinstance(baseline_gain, Comparison) or (baseline_gain.is_win and changes_launch(entry)):
            return True
        ratio = baseline_gain.time_ns / (entry.baseline_time_ns or baseline_gain.time_ns)
        return is_weighty and not 1 / _OTHER_WORK < ratio < _OTHER_WORK

    def baseline_gain(
        self, launch: Launch, tuned: Config, *, checks: bool = False
    ) -> Comparison | Failure | None:
        """The baseline's speed-up over the tuned config. None if that cannot be told."""
        try:
            with self.worker.evaluator(
                replace(self.task, launch=replace(launch, more_inputs=()))
            ) as evaluator:
                if checks and evaluator.setup.unverifiable:
                    return None
                return run(Confirmation(evaluator.setup.baseline, tuned, [Check(tuned)] * checks), evaluator)
        except TunerError:
            return None


def configs_of(entry: Entry) -> list[Config]:
    """What it may run at its own shape, from the most assuming."""
    chain = entry.rewrite.chain if entry.rewrite else ()
    rewrites = (config_of(each, entry.global_size or ()) for each in chain)
    return [*rewrites, Config(entry.lws, batch_modifier=entry.batch_modifier)]


def for_own_scalars(entry: Entry, group: Launch, places: Iterable[int]) -> Entry:
    """The entry of one set of scalars, which those places tell from the launch's other sets."""
    args = group.inputs.args
    scalars = {at: arg.data.hex() for at in places if isinstance(arg := args[at], ScalarArg)}
    return changed(entry, scalars=scalars, occurrences=group.occurrences)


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
