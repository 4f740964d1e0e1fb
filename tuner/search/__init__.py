"""Finds the fastest config of a launch. It proposes and is told, and never touches a device itself."""

from collections.abc import Callable

from tuner.model.trial import Trial
from tuner.search.effort import Budget, Effort
from tuner.search.evaluator import Evaluator, run
from tuner.search.outcome import Outcome
from tuner.search.space import Space

__all__ = ["Budget", "Effort", "Outcome", "Space", "search"]


def search(
    space: Space, evaluator: Evaluator, effort: Effort, on_trial: Callable[[Trial], None] = lambda _: None
) -> Outcome:
    """Runs a `Search` to its end."""
    # Optuna is slow to import, and a command that finds its table up to date needs none of it.
    from tuner.search.strategy import Search

    return run(Search(space, effort, on_trial), evaluator)
