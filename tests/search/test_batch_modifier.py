"""Mali's batch modifier as a dimension of the search."""

import optuna
import pytest

from tests.search.fakes import DEFAULT, FakeSafety, FakeTimer, at, bowl, flat, grid, space
from tests.search.test_macros import case, timer_for
from tuner.model.config import Config
from tuner.model.trial import Failure
from tuner.search import Effort, search

BEST = (16, 4)
WRONG = Failure("wrong", "the output differs")


def gaining(time_ns, value=2, only=lambda config: True):
    return lambda c: time_ns(c) * (0.8 if c.batch_modifier == value and only(c) else 1)


def run(timer, *grids, unit="doublings", effort=None, **fields):
    return search(space(*grids, batch_unit=unit, **fields), timer, effort or Effort())


def small():
    return grid((16, 16), max_items=64)


@pytest.mark.parametrize(
    "effort",
    [Effort("rapid"), Effort(), Effort("exhaustive"), Effort(sampler="tpe"), Effort(sampler="random")],
    ids=lambda effort: f"{effort.mode}-{effort.sampler}",
)
def test_the_faster_value_wins_and_is_checked(effort):
    timer = FakeTimer(gaining(bowl(BEST)), noise=0.005)
    outcome = run(timer, small(), effort=effort)
    assert (outcome.winner, outcome.kept) == (at(BEST, 0, 2), None)
    assert outcome.winner in [config for config, _ in timer.checked]
    assert outcome.winner in [trial.config for trial in outcome.trials]
    assert outcome.comparison.baseline_time_ns / outcome.comparison.time_ns == pytest.approx(2.5, rel=0.02)


@pytest.mark.parametrize("fields", [{"builds_each_size": True}, {"baseline": None}], ids=["sizes", "no size"])
def test_a_search_of_many_macros_has_the_dimension_too(fields):
    searched = case(batch_unit="doublings", **fields)
    timer = timer_for(searched)
    timer.time_ns = gaining(timer.time_ns)
    winner = search(searched, timer, Effort("rapid")).winner
    assert winner.macros != searched.baseline.macros and winner.batch_modifier == 2


def test_the_values_follow_the_devices_unit():
    tried = {}
    for unit in ("doublings", "groups", None):
        run(timer := FakeTimer(flat), small(), unit=unit)
        tried[unit] = {config.batch_modifier for config in timer.log}
    assert tried["doublings"] == set(range(-3, 4))
    assert (min(tried["groups"]), max(tried["groups"]), tried[None]) == (-16, 16, {0})


def test_a_size_that_wins_only_with_the_value_is_found():
    ranked = {(16, 4): 100, (8, 4): 101, (16, 2): 102, (4, 4): 103, (2, 4): 104}

    def time_ns(c):
        return (
            100 * ranked.get(c.lws, 200) * (1 if c.batch_modifier != 1 else 0.7 if c.lws == (2, 4) else 0.9)
        )

    assert run(FakeTimer(time_ns), grid(sizes=tuple(ranked))).winner == at((2, 4), 0, 1)


def test_a_value_that_gains_nothing_does_not_ride_on_a_good_size():
    winners = [run(FakeTimer(bowl(BEST), noise=0.03, seed=seed), small()).winner for seed in range(20)]
    assert all(winner.lws for winner in winners)
    assert sum(winner.batch_modifier != 0 for winner in winners) <= 1


@pytest.mark.parametrize(
    ("pinned", "baseline", "kept"),
    [
        (grid().pinned_to(None), DEFAULT, "unproved"),
        (grid().pinned_to(BEST), Config(BEST), "unproved"),
        (grid(required=BEST), Config(BEST), "required"),
    ],
)
@pytest.mark.parametrize("value", [2, None])
def test_a_size_that_must_stay_keeps_its_reason_with_or_without_a_gain(pinned, baseline, kept, value):
    outcome = run(FakeTimer(gaining(flat, value)), pinned, baseline=baseline, safety=FakeSafety())
    assert (outcome.winner, outcome.kept) == (at(baseline.lws, 0, value or 0), kept)


def test_a_value_that_changes_the_outputs_rules_out_all_values_but_no_size():
    outcome = run(
        FakeTimer(gaining(bowl(BEST)), wrong=lambda c: WRONG if c.batch_modifier else None), small()
    )
    assert (outcome.winner, outcome.saw_wrong) == (Config(BEST), True)
    assert "batch modifiers are ruled out" in outcome.notes[0]


@pytest.mark.parametrize("only", [lambda c: True, lambda c: c.lws is None], ids=["anywhere", "there only"])
def test_wrong_sizes_leave_the_baseline_its_value(only):
    timer = FakeTimer(gaining(bowl(BEST), only=only), noise=0.005, wrong=lambda c: WRONG if c.lws else None)
    outcome = run(timer, small())
    assert (outcome.winner, outcome.kept) == (at(None, 0, 2), "wrong")


def test_a_winner_with_a_value_gets_the_last_check():
    outcome = run(
        FakeTimer(gaining(bowl(BEST)), stray_reads=lambda c: WRONG if c.lws else None),
        small(),
        safety=FakeSafety(None, True),
    )
    assert outcome.winner == at(None, 0, 2)


def test_a_value_that_hangs_is_launched_once():
    hang = Failure("timeout", "it hung")
    timer = FakeTimer(gaining(bowl(BEST)), fault=lambda c: hang if c.batch_modifier == -1 else None)
    assert run(timer, small()).winner == at(BEST, 0, 2)
    assert sum(config.batch_modifier == -1 for config in timer.log) == 1


def test_a_sweep_leaves_the_modifiers_part_of_its_budget(monkeypatch):
    timer = FakeTimer(gaining(bowl(BEST)), launch_s=1)
    monkeypatch.setattr("tuner.search.effort.monotonic", lambda: timer.now_s)
    outcome = run(timer, grid(edges="pad"), effort=Effort("exhaustive", budget_s=200))
    assert outcome.winner.batch_modifier == 2
    assert timer.now_s <= 200


def test_the_study_records_the_value(tmp_path):
    storage = f"sqlite:///{tmp_path}/studies.db"
    run(FakeTimer(gaining(bowl(BEST))), small(), effort=Effort("rapid", storage=storage))
    study = optuna.load_study(study_name=None, storage=storage)
    assert study.best_params == {"lws_x": 16, "lws_y": 4, "batch modifier": 2}
    assert study.user_attrs["winner"]["batch modifier"] == 2
