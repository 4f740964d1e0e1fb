"""A search's record in its owner's terms."""

from collections.abc import Sequence

from tuner.model.options import Macros, with_macros
from tuner.model.trial import Candidate
from tuner.table.trials import TrialLog


def macros_tried(log: TrialLog, candidate: Candidate, local_macros: Sequence[str]) -> Macros:
    """By the record's own variants: the launch may since have numbered them otherwise."""
    sides = zip(local_macros, candidate.lws or (), strict=False)
    return {**log.variants[candidate.variant].macros, **dict(sides)}


def failed_builds(log: TrialLog, local_macros: Sequence[str]) -> dict[str, str]:
    """The compiler's log of each, by the build's `-D` options."""
    return {
        with_macros("", macros_tried(log, trial.candidate, local_macros)): failure.log or failure.reason
        for trial in log.trials
        if (failure := trial.failure) and failure.kind == "build"
    }
