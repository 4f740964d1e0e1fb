"""The limit on wall time, on a clock that only the fake device advances."""

import pytest

from tests.search.fakes import DEFAULT, FakeTimer, bowl, grid, space
from tuner.search import Effort, search


@pytest.fixture
def run(monkeypatch):
    def run(effort, **costs):
        timer = FakeTimer(bowl((16, 8)), noise=0.01, **costs)
        monkeypatch.setattr("tuner.search.effort.monotonic", lambda: timer.now_s)
        return search(space(grid(edges="pad")), timer, effort), timer

    return run


@pytest.mark.parametrize("mode", ["rapid", "normal", "exhaustive"])
@pytest.mark.parametrize(
    "costs",
    [
        {"compile_s": 0.5, "launch_s": 0.001},
        {"launch_s": 0.15, "check_s": 0.4},
        {"compile_s": 0.4, "check_s": 1},
    ],
    ids=["compilation", "launches", "check"],
)
def test_the_budget_holds_and_still_gives_a_checked_winner(run, mode, costs):
    outcome, timer = run(Effort(mode, budget_s=5), **costs)
    assert timer.now_s <= 5
    assert outcome.winner == timer.checked[-1][0] != DEFAULT
    assert outcome.comparison.interval[0] > 1
    assert "budget, 5 s" in outcome.notes[-1]


@pytest.mark.parametrize("budget_s", [0, 0.5, 1, 2, 3, 4, 6])
def test_a_budget_is_overrun_by_the_baselines_first_launch_at_most(run, budget_s):
    outcome, timer = run(Effort(budget_s=budget_s), compile_s=0.3, launch_s=0.2, check_s=0.4)
    assert timer.now_s <= max(budget_s, 0.5)
    assert outcome.winner == DEFAULT or outcome.comparison.samples >= 5


def test_a_winner_that_there_is_no_time_to_confirm_is_not_returned(run):
    outcome, _ = run(Effort(budget_s=1), launch_s=0.01, check_s=5)
    assert outcome.winner == DEFAULT
    assert outcome.kept == "budget"
    assert "no time to confirm" in outcome.reason.sentence


def test_an_ample_budget_changes_nothing(run):
    assert run(Effort(budget_s=600), compile_s=0.1)[0] == run(Effort(), compile_s=0.1)[0]
