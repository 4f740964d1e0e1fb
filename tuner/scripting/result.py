"""What `tuner.tune` returns."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Any

from tuner.model.batch_modifier import format_modifier
from tuner.model.config import Config
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.options import Macros
from tuner.model.sizes import format_size
from tuner.model.trial import Trial
from tuner.report.searches import led_to
from tuner.support.phrases import Listing, counted, format_duration
from tuner.table import Entry
from tuner.table.trials import RewriteTrial, TrialLog
from tuner.table.wording import describe_choice, describe_rewrite, describe_speedup

if TYPE_CHECKING:
    import pandas as pd

_OWN_COLUMNS = ("lws", "batch_modifier", "time_ns", "samples", "failure", "reason")
_SHOWN_TRIALS = 5


class Result:
    """The winner, as `entry`, and all that was tried on `device`. Made by `tune`."""

    def __init__(
        self,
        launch: Launch,
        device: DeviceId,
        entry: Entry,
        log: TrialLog | None,
        wall_s: float | None = None,
    ) -> None:
        """`wall_s` is None for an entry that was in the table. The launch and its data are not kept."""
        self.entry, self.device = entry, device
        self._wall_s = wall_s
        self._names = list(launch.macros_for(launch.at(launch.baseline)))
        self._log = log if log and led_to(log, entry) else None
        self._local_macros = launch.local_macros
        self._trials = self._log.trials if self._log else ()

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each candidate, in the order tried: `lws`, each macro, `time_ns` and any `failure`."""
        import pandas as pd

        macros = [self._macros(trial.config) for trial in self._trials]

        def column_of(name: str) -> "pd.Series[Any]":
            values = [each.get(name) for each in macros]
            # Beside 2.5, pandas would make a 2 into 2.0, which is another value to the compiler.
            return pd.Series(values, dtype=object if len(set(map(type, values))) > 1 else None)

        return pd.DataFrame(
            {
                "lws": pd.Series([trial.config.lws for trial in self._trials], dtype=object),
                **{f"-D{name}" if name in _OWN_COLUMNS else name: column_of(name) for name in self._names},
                **_modifiers([trial.config.batch_modifier for trial in self._trials]),
                **_outcomes(self._trials),
            }
        )

    @cached_property
    def rewrites(self) -> "pd.DataFrame":
        """As `trials`, for the rewritten candidates: each has its `steps` in place of macros."""
        import pandas as pd

        tried = self._log.rewrites if self._log else ()
        return pd.DataFrame(
            {
                "lws": pd.Series([trial.lws for trial in tried], dtype=object),
                "steps": pd.Series(["; ".join(trial.steps) for trial in tried], dtype=object),
                **_modifiers([trial.batch_modifier for trial in tried]),
                **_outcomes(tried),
            }
        )

    @property
    def build_logs(self) -> dict[str, str]:
        """All that the compiler said of each failed build, by the build's `-D` options."""
        return self._log.failed_builds(self._local_macros) if self._log else {}

    def __repr__(self) -> str:
        return self._listing().as_text()

    def _repr_html_(self) -> str:
        return self._listing().as_html()

    def _macros(self, config: Config) -> Macros:
        return config.macros_with_size(self._local_macros)

    def _listing(self) -> Listing:
        entry, log = self.entry, self._log
        title = (
            f"{entry.kernel} on {self.device}: {format_duration(entry.time_ns)} at local size "
            f"{describe_choice(entry)}, global size {format_size(entry.enqueued_size)}"
        )
        roles = {log.baseline: "baseline", log.winner: "winner"} if log else {}
        timed = sorted(
            (each for each in self._trials if not each.failure), key=lambda each: each.time_ns or inf
        )
        rows = [
            (
                format_size(trial.config.lws) + format_modifier(trial.config.batch_modifier),
                *(str(self._macros(trial.config).get(name, "")) for name in self._names),
                format_duration(trial.time_ns),
                roles.get(trial.config, ""),
            )
            for place, trial in enumerate(timed)
            if place < _SHOWN_TRIALS or trial.config in roles
        ]
        notes = filter(None, [self._account(), describe_rewrite(entry), *entry.notes])
        return Listing(title, ("size", *self._names, "time in the search", ""), rows, list(notes))

    def _account(self) -> str:
        entry = self.entry
        kinds = Counter(trial.failure.kind for trial in self._trials if trial.failure)
        failed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        tried = counted(len(self._trials), "candidate") + (f" (failed: {failed})" if failed else "")
        if self._wall_s is not None:
            origin = f"Tried {tried} in {self._wall_s:.1f} s."
        else:
            origin = f"Taken from the table, with {tried if self._log else 'no trials'}."
        if (entry.kept and not entry.rewrite and not entry.batch_modifier) or not entry.interval:
            return origin
        low, high = entry.interval
        gain = f"{describe_speedup(entry)} ({low:.2f} to {high:.2f})"
        return f"{origin} The speed-up is {gain}, from {format_duration(entry.baseline_time_ns)}."


def _modifiers(values: list[int]) -> dict[str, list[int]]:
    """A column only where the device has the modifier."""
    return {"batch_modifier": values} if any(values) else {}


def _outcomes(trials: Sequence[Trial | RewriteTrial]) -> "dict[str, pd.Series[Any]]":
    import pandas as pd

    failures = [trial.failure for trial in trials]
    return {
        "time_ns": pd.Series([trial.time_ns for trial in trials], dtype=float),
        "samples": pd.Series([trial.samples for trial in trials], dtype=int),
        "failure": pd.Series([each and each.kind for each in failures], dtype=object),
        "reason": pd.Series([each and each.reason for each in failures], dtype=object),
    }
