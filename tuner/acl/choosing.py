"""The one value for an id, which may control launches of several shapes."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tuner.acl.hints import as_hint, size_used
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.launch import Launch
from tuner.model.trial import Kept
from tuner.search import Budget
from tuner.search.comparison import Confirmation
from tuner.search.evaluator import Check, CheckReads, run
from tuner.search.outcome import MIN_GAIN, Comparison
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.entry import changes_launch
from tuner.tuning.plain_space import bare_space
from tuner.tuning.safety import SizeSafety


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
        if any(SizeSafety.on(worker, launch).why_pinned() for launch in launches):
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
        config = Config(
            size_used(as_hint(winner.lws), launch.global_size), batch_modifier=winner.batch_modifier
        )
        if launch.config_id == winner.config_id and config.lws == winner.lws:
            gain = winner.speedup
        elif config == Config(launch.baseline):
            gain = 1.0
        else:
            gain = _checked_gain(launch, config, worker) if budget.allows(0) else None
        if not gain:
            return 0.0
        time_ns = max(1, launch.profile.time_ns)
        before_ns, after_ns = before_ns + time_ns, after_ns + time_ns / gain
    return before_ns / after_ns


def _checked_gain(launch: Launch, config: Config, worker: Worker) -> float | None:
    """None unless the size passes all that a search would ask of a winner."""
    safety = SizeSafety.on(worker, launch)
    try:
        with worker.evaluator(safety.task()) as evaluator:
            size = config.unmodified
            if evaluator.setup.unverifiable or not bare_space(safety, evaluator).allows(size):
                return None
            checks: list[Check | CheckReads] = [Check(config)]
            checks += [CheckReads(size)] * safety.may_read_out_of_bounds(size)
            result = run(Confirmation(config, evaluator.setup.baseline, checks), evaluator)
    except TunerError:
        return None
    return result.speedup if isinstance(result, Comparison) else None
