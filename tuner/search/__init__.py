"""Finds the best local size with the help of a `Timer`, and never touches a device itself."""

from collections.abc import Callable

from tuner.model.trial import Trial
from tuner.search.confirm import compare
from tuner.search.problem import Effort, Outcome, Problem, Timer

__all__ = ["compare", "search"]


def search(
    problem: Problem, timer: Timer, effort: Effort, on_trial: Callable[[Trial], None] = lambda _: None
) -> Outcome:
    """The baseline, or a candidate that gives the same outputs and beats it on fresh samples.

    `on_trial` hears of each candidate when it is first tried.
    Raises `TunerError` if the baseline cannot be launched or the storage cannot be used.
    """
    # Optuna is slow to import, and neither a measuring process nor `compare` needs it.
    from tuner.search.contest import Contest

    return Contest(problem, timer, effort, on_trial).run()
