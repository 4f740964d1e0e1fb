"""Works out which id controls which launch. An id never reaches the driver, but the size in its row does.

So the program is captured with one file of trial values after another, until all the ids are told apart.
"""

import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tuner.acl.hints import MIN_GROUP_LIMIT, Hint, as_hint, could_give, size_used
from tuner.acl.rows import TRIAL_MARK, Rows, row_for
from tuner.acl.trial_file import TrialFile
from tuner.inputs.capture.folder import CapturedLaunch, read_launches
from tuner.layer.logs import Timings, in_order
from tuner.layer.session import RunOutcome
from tuner.model.sizes import Size
from tuner.optimizing.runs import UserProgram
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, first_few

_SIDES = range(1, MIN_GROUP_LIMIT + 1)
# Of equally telling values the larger comes first.
_HINTS: tuple[Hint, ...] = (
    None,
    *sorted(
        (each for each in product(_SIDES, repeat=3) if prod(each) <= MIN_GROUP_LIMIT), key=prod, reverse=True
    ),
)
_SECOND_LAUNCH_ODDS = 0.01
"""The odds that an id controls a further launch, against one whose first launch is still to be found."""
_MOST_PROBES = 40
"""Halving tells a thousand ids apart in ten. The rest are for ids that make the program fail."""
_RUNS_KEPT = 2
"""The least that the final check needs."""


@dataclass(frozen=True)
class Observation:
    """One run of the program."""

    hints: Mapping[str, Hint]
    """What the file held."""
    timings: Timings


@dataclass(frozen=True, eq=False)
class LaunchGroup:
    """The launches of one kernel at one global size that were given the same size in every run."""

    launches: tuple[CapturedLaunch, ...]
    """What each run captured them as. The first run had the user's own file."""
    timings: Timings
    """Of the first run."""
    occurrences: NDArray[np.intp] | None
    """Their numbers, from 0, among all that the first run captured under that name. None if they are all."""
    candidates: tuple[str, ...]
    """The ids whose values explain all of those sizes."""
    is_constant: bool
    """Its size never changed, so perhaps no id controls it."""

    @property
    def first(self) -> CapturedLaunch:
        return self.launches[0]

    @property
    def hint(self) -> Hint:
        return as_hint(self.first.launch.local_size)

    @property
    def is_one_item(self) -> bool:
        return prod(self.first.launch.global_size) == 1

    @property
    def is_ambiguous(self) -> bool:
        return len(self.candidates) + self.is_constant > 1

    @property
    def needs_probe(self) -> bool:
        """One work item makes the same group whichever id controls it, and a run could only halve those."""
        return self.is_ambiguous and not self.is_one_item

    @property
    def owner(self) -> str | None:
        return self.candidates[0] if self.candidates and not self.is_ambiguous else None

    @property
    def is_erratic(self) -> bool:
        return not self.candidates and not self.is_constant


def shape_of(captured: CapturedLaunch) -> tuple[object, ...]:
    """All that is the same whichever size the launch is given."""
    record = captured.launch
    return record.program, record.kernel, record.global_size, record.device.id


def find_groups(captured: Sequence[CapturedLaunch], observations: Sequence[Observation]) -> list[LaunchGroup]:
    shapes: dict[tuple[object, ...], dict[str, CapturedLaunch]] = defaultdict(dict)
    for each in captured:
        shapes[shape_of(each)][each.name] = each
    return [group for by_name in shapes.values() for group in _groups_of_shape(by_name, observations)]


def _groups_of_shape(
    by_name: Mapping[str, CapturedLaunch], observations: Sequence[Observation]
) -> Iterator[LaunchGroup]:
    """Launches are matched across runs by their order, since two layers may differ in nothing but data."""
    runs = [(each.hints, in_order(each.timings, by_name)) for each in observations]
    if not len(runs[0][1]):
        return
    runs = [run for run in runs if len(run[1])]
    # A program that runs for a set time makes more launches in some runs.
    count = min(len(timings) for _, timings in runs)
    ids = np.column_stack([timings["id"][:count] for _, timings in runs])
    histories, places = np.unique(ids, axis=0, return_inverse=True)
    for place, history in enumerate(histories.tolist()):
        launches = tuple(by_name[f"{launch_id:016x}"] for launch_id in history)
        sizes = [as_hint(each.launch.local_size) for each in launches]
        candidates, extent = list(runs[0][0]), launches[0].launch.global_size
        for (hints, _), size in zip(runs, sizes, strict=True):
            candidates = [acl_id for acl_id in candidates if could_give(hints[acl_id], extent, size)]
        own = runs[0][1][:count][places.ravel() == place]
        is_own = places.ravel()[ids[:, 0] == np.uint64(history[0])] == place
        numbers = None if is_own.all() else np.flatnonzero(is_own)
        yield LaunchGroup(launches, own, numbers, tuple(candidates), is_constant=len(set(sizes)) == 1)


def placed_ids(groups: Sequence[LaunchGroup]) -> dict[str, list[LaunchGroup]]:
    """Those of which every launch is known. Changing any other could change a launch that nobody checked."""
    uncertain = {acl_id for group in groups if group.needs_probe for acl_id in group.candidates}
    # Where some launches follow no id, their order cannot be trusted.
    erratic = {shape_of(group.first) for group in groups if group.is_erratic}
    uncertain.update(group.owner for group in groups if group.owner and shape_of(group.first) in erratic)
    placed = defaultdict(list)
    for group in groups:
        if group.owner and group.owner not in uncertain:
            placed[group.owner].append(group)
    return dict(placed)


@dataclass(frozen=True)
class Ambiguity:
    """Ids that should each give a launch a size of their own."""

    global_size: Size
    ids: Sequence[str]
    taken: Sequence[Hint]
    """Sizes that would tell nothing."""


def next_probe(groups: Sequence[LaunchGroup], held_back: Container[str] = ()) -> dict[str, Hint]:
    """Empty once no id is left to tell from another."""
    ambiguities = [
        Ambiguity(
            group.first.launch.global_size,
            [acl_id for acl_id in group.candidates if acl_id not in held_back],
            [group.hint] * group.is_constant,
        )
        for group in groups
        if group.needs_probe
    ]
    return _choose_probe(ambiguities, {group.owner for group in groups if group.owner})


def _choose_probe(ambiguities: Sequence[Ambiguity], owners: Container[str]) -> dict[str, Hint]:
    """Each id in turn takes the value that is expected to leave the fewest ids alike.

    `owners` already have a launch.
    """
    collisions_by_id = defaultdict(list)
    odds = {
        acl_id: _SECOND_LAUNCH_ODDS if acl_id in owners else 1.0
        for each in ambiguities
        for acl_id in each.ids
    }
    for ambiguity in ambiguities:
        collisions = _Collisions(ambiguity, sum(odds[acl_id] for acl_id in ambiguity.ids))
        for acl_id in ambiguity.ids:
            collisions_by_id[acl_id].append(collisions)
    probe = {}
    for acl_id in sorted(odds, key=lambda acl_id: -odds[acl_id]):
        costs = np.sum([collisions.costs(odds[acl_id]) for collisions in collisions_by_id[acl_id]], axis=0)
        probe[acl_id] = _HINTS[choice := int(costs.argmin())]
        for collisions in collisions_by_id[acl_id]:
            collisions.add(choice, odds[acl_id])
    return probe


class _Collisions:
    """How many of a launch's candidate ids give it each size so far, and their odds of being its owner."""

    def __init__(self, ambiguity: Ambiguity, odds: float) -> None:
        self._used = _used(ambiguity.global_size)
        self._counts = np.array([float(hint in ambiguity.taken) for hint in _HINTS])
        self._odds, self._total = self._counts.copy(), odds + len(ambiguity.taken)

    def costs(self, odds: float) -> NDArray[np.float64]:
        return np.asarray((self._odds + odds * self._counts)[self._used] / self._total)

    def add(self, choice: int, odds: float) -> None:
        self._counts[self._used[choice]] += 1
        self._odds[self._used[choice]] += odds


@cache
def _used(global_size: Size) -> NDArray[np.intp]:
    """For each hint, the place among the hints of the size that the launch gets."""
    return np.array([place if size_used(hint, global_size) else 0 for place, hint in enumerate(_HINTS)])


class IdMapper:
    def __init__(self, program: UserProgram, file: TrialFile, rows: Rows, folder: Path) -> None:
        self._program, self._file, self._rows = program, file, rows
        self.folder = folder
        self._observations: list[Observation] = []
        self.groups: list[LaunchGroup] = []
        self.runs = 0
        self._breaking: set[str] = set()
        """The program fails if one of these is changed."""
        self._is_out_of_time = False
        self._first_sizes: bytes | None = None
        """The driver gets these in every run, so a trial value changes no result."""

    def begin(self) -> RunOutcome:
        """The run with the user's own values."""
        outcome, left = self._capture({}), self._file.read()
        self._first_sizes, path = outcome.sizes, self._file.stands_for
        if not outcome.status and TRIAL_MARK.encode() not in left:
            raise TunerError(f"the program wrote {path} anew. Have it load the file, with ACL's tuning off")
        saved = {} if outcome.status else Rows.parse(path, left).by_id
        if added := sorted(saved.keys() - self._rows.by_id.keys() - {TRIAL_MARK}):
            raise TunerError(
                f"the program tuned {counted(len(added), 'id')} that {path} lacks "
                f"({first_few(added, 2)}). Run it once by itself, so that the file lists them all"
            )
        return outcome

    def probe(self, deadline: float) -> None:
        """A run that fails is traced to its id by halves."""
        suspects: list[str] = []
        tried: list[dict[str, Hint]] = []
        run_s = self._program.wall_s
        while len(tried) < _MOST_PROBES:
            held_back = suspects[(len(suspects) + 1) // 2 :]
            probe = self._next_probe({*self._breaking, *held_back})
            if not probe or probe in tried:
                if not suspects:
                    return
                suspects = held_back
                continue
            if tried and time.monotonic() + (1 + _RUNS_KEPT) * run_s > deadline:
                self._is_out_of_time = True
                return
            tried.append(probe)
            if self._capture(probe).status:
                suspects = [acl_id for acl_id in suspects if acl_id in probe] or list(probe)
                if len(suspects) == 1:
                    self._breaking.add(suspects.pop())
            else:
                suspects = held_back

    def why_unplaced(self, acl_id: str) -> str:
        if acl_id in self._breaking:
            return "the program failed with another size for it"
        if any(group.needs_probe and acl_id in group.candidates for group in self.groups):
            cause = "the budget ran out (see --budget)" if self._is_out_of_time else "no run could show it"
            return f"its launches could not be told from others: {cause}"
        if any(group.owner == acl_id for group in self.groups):
            return "the program does not make its launches in the same order in every run"
        if any(group.is_one_item and acl_id in group.candidates for group in self.groups):
            return "no launch of more than a single work item followed its value"
        return "no launch followed its value"

    def _capture(self, probe: Mapping[str, Hint]) -> RunOutcome:
        rows, folder = self._rows, self.folder
        changes = {acl_id: row_for(acl_id, hint, rows.by_id[acl_id].wbsm) for acl_id, hint in probe.items()}
        self._file.contents = rows.for_trial(changes)
        outcome = self._program.capture(
            folder,
            (),
            every_shape=True,
            digests=not probe,
            logs_sizes=not probe,
            first_sizes=self._first_sizes,
        )
        self.runs += 1
        if not outcome.status:
            self._observations.append(Observation(rows.hints | dict(probe), outcome.timings))
            self.groups = find_groups(read_launches(folder), self._observations)
        return outcome

    def _next_probe(self, held_back: set[str]) -> dict[str, Hint]:
        """Only the values that differ from the user's."""
        probe = next_probe(self.groups, held_back)
        return {acl_id: hint for acl_id, hint in probe.items() if hint != self._rows.by_id[acl_id].lws}
