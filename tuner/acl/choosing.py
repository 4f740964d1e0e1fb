"""The one value for an id, which may control launches of several shapes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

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


class Choice:
    """Of the winners of one id's launches, the best for them all together."""

    def __init__(
        self, acl_id: str, launches: Sequence[Launch], tuned: Mapping[str, Entry], worker: Worker
    ) -> None:
        self._id, self._launches, self._worker = acl_id, launches, worker
        self._entries = [tuned[launch.config_id] for launch in launches if launch.config_id in tuned]
        winners = {(each.lws, each.batch_modifier): each for each in self._entries if changes_launch(each)}
        self._winners = list(winners.values())
        self._gains: dict[tuple[str, Config], float] = {
            (launch.config_id, Config(launch.baseline)): 1.0 for launch in launches
        }
        """By launch. 0 where the config failed."""
        for entry in filter(changes_launch, self._entries):
            self._gains[entry.config_id, Config(entry.lws, batch_modifier=entry.batch_modifier)] = (
                entry.speedup or 0
            )
        self._pinned = [
            launch
            for launch in launches
            if any(self._untried(launch)) and SizeSafety.on(worker, launch).why_pinned()
        ]
        for launch in self._pinned:
            resized = [config for config in self._untried(launch) if config.lws != launch.baseline]
            self._gains |= {(launch.config_id, config): 0 for config in resized}

    @property
    def launches_to_try(self) -> list[Launch]:
        """Those that another launch's winner would change."""
        return [launch for launch in self._launches if any(self._untried(launch))]

    def try_on(self, launch: Launch, visits: Iterable[Launch], budget: Budget) -> None:
        """Each winner is timed at the first of the `visits`, and must pass at them all."""
        gains = dict.fromkeys(self._untried(launch), 1.0)
        for number, visit in enumerate(visits):
            for config in [config for config, gain in gains.items() if gain]:
                if not budget.allows(0):
                    return
                gain = _checked_gain(visit, config, self._worker)
                gains[config] = gains[config] if number and gain else gain
        self._gains |= {(launch.config_id, config): gain for config, gain in gains.items()}

    def entry(self, budget: Budget) -> Entry | None:
        """None if no launch was tuned."""
        if not self._winners:
            return replace(self._entries[0], config_id=self._id) if self._entries else None
        best = max(self._winners, key=self._gain)
        if (gain := self._gain(best)) >= MIN_GAIN:
            return replace(best, config_id=self._id, time_ns=(best.baseline_time_ns or 0) / gain)
        kept: Kept = "unproved" if self._pinned else "budget" if budget.ran_out else "in-program"
        notes = ("the baseline stays: no faster size suits all the launches that it controls",)
        return replace(best, config_id=self._id, lws=best.baseline_lws, wbsm=None, kept=kept, notes=notes)

    def _untried(self, launch: Launch) -> Iterator[Config]:
        """Only for winners that no launch has ruled out."""
        for winner in self._winners:
            if (
                0 not in self._gains_of(winner)
                and (launch.config_id, _config(winner, launch)) not in self._gains
            ):
                yield _config(winner, launch)

    def _gains_of(self, winner: Entry) -> list[float | None]:
        return [self._gains.get((launch.config_id, _config(winner, launch))) for launch in self._launches]

    def _gain(self, winner: Entry) -> float:
        """With the winner's value in the row. 0 if any launch is in doubt."""
        before_ns = after_ns = 0.0
        for launch, gain in zip(self._launches, self._gains_of(winner), strict=True):
            if not gain:
                return 0.0
            time_ns = max(1, launch.profile.time_ns)
            before_ns, after_ns = before_ns + time_ns, after_ns + time_ns / gain
        return before_ns / after_ns


def _config(winner: Entry, launch: Launch) -> Config:
    """What ACL would use for the launch."""
    return Config(size_used(as_hint(winner.lws), launch.global_size), batch_modifier=winner.batch_modifier)


def _checked_gain(launch: Launch, config: Config, worker: Worker) -> float:
    """0 unless the size passes all that a search would ask of a winner."""
    safety = SizeSafety.on(worker, launch)
    try:
        with worker.evaluator(safety.task()) as evaluator:
            size = config.unmodified
            if evaluator.setup.unverifiable or not bare_space(safety, evaluator).allows(size):
                return 0.0
            checks: list[Check | CheckReads] = [Check(config)]
            checks += [CheckReads(size)] * safety.may_read_out_of_bounds(size)
            result = run(Confirmation(config, evaluator.setup.baseline, checks), evaluator)
    except TunerError:
        return 0.0
    return result.speedup if isinstance(result, Comparison) else 0.0
