"""The one value for an id, which may control launches of several shapes."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tuner.acl.hints import as_hint, size_used
from tuner.measure.client import Worker
from tuner.model.launch import Launch
from tuner.model.trial import Candidate, Kept
from tuner.search.budget import Budget
from tuner.search.confirm import MIN_GAIN, MIN_PAIRS, confirm, speedup
from tuner.search.problem import Comparison
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.entry import changes_launch
from tuner.tuning.grids import Grids
from tuner.tuning.pipeline import clear, request_for
from tuner.tuning.reads import ReadsCheck

_PAIRS = (MIN_PAIRS, 20)


def entry_for(
    acl_id: str, launches: Sequence[Launch], tuned: Mapping[str, Entry], worker: Worker, budget: Budget
) -> Entry | None:
    """Of its launches' winners, the best for them all together. None if no launch was tuned."""
    entries = [tuned[launch.config_id] for launch in launches if launch.config_id in tuned]
    winners = list(
        {(each.lws, each.batch_modifier): each for each in entries if changes_launch(each)}.values()
    )
    if not winners:
        return replace(entries[0], config_id=acl_id) if entries else None
    gains = [_gain(winner, launches, worker, budget) for winner in winners]
    if max(gains) < MIN_GAIN:
        if any(clear(worker, launch).why_pinned() for launch in launches):
            return _unchanged(acl_id, winners[0], "unproved")
        return _unchanged(acl_id, winners[0], "in-program" if budget.allows(0) else "budget")
    best = winners[gains.index(max(gains))]
    return replace(best, config_id=acl_id, time_ns=(best.baseline_time_ns or 0) / max(gains))


def _unchanged(acl_id: str, entry: Entry, kept: Kept) -> Entry:
    notes = ("the baseline stays: no faster size suits all the launches that it controls",)
    return replace(entry, config_id=acl_id, lws=entry.baseline_lws, wbsm=None, kept=kept, notes=notes)


def _gain(winner: Entry, launches: Sequence[Launch], worker: Worker, budget: Budget) -> float:
    """With the winner's value in the row, and at the sizes that ACL would then use. 0 if any is in doubt."""
    before_ns = after_ns = 0.0
    for launch in launches:
        candidate = Candidate(size_used(as_hint(winner.lws), launch.global_size), 0, winner.batch_modifier)
        if launch.config_id == winner.config_id and candidate.lws == winner.lws:
            gain = winner.speedup
        elif candidate == Candidate(launch.baseline):
            gain = 1.0
        else:
            gain = _checked_gain(launch, candidate, worker) if budget.allows(0) else None
        if not gain:
            return 0.0
        time_ns = max(1, launch.occasions.time_ns)
        before_ns, after_ns = before_ns + time_ns, after_ns + time_ns / gain
    return before_ns / after_ns


def _checked_gain(launch: Launch, candidate: Candidate, worker: Worker) -> float | None:
    """None unless the size passes all that a search would ask of a winner."""
    clearance = clear(worker, launch)
    try:
        with worker.timer(request_for(clearance)) as timer:
            size = candidate.unmodified
            if timer.setup.unverifiable or not Grids(clearance, timer, every_size=False).allows(size):
                return None
            if timer.check(candidate) or ReadsCheck(clearance, timer)(size):
                return None
            result = confirm(timer, candidate, timer.setup.baseline, _PAIRS, Budget(None), 0)
    except TunerError:
        return None
    return speedup(result) if isinstance(result, Comparison) else None
