"""A search over more variants than can be built, and who is blamed for wrong outputs."""

from math import log2

import optuna
import pytest

from tests.search.fakes import FakeSafety, FakeTimer, at, bowl, grid, nothing, number, space
from tuner.model.choices import Choices
from tuner.model.config import Config, MacroValues
from tuner.model.trial import Failure
from tuner.search import Effort, Space, search

WRONG = Failure("wrong", "it differs")
POWERS = [1, 2, 4, 8, 16, 32]
BEST = {"A": 8, "B": 2, "C": 16}
RAPID = Effort("rapid")


def case(macros=None, baseline=(8, 8), restrictions=(), sizes=None, **fields):
    choices = Choices((256, 256), macros or dict.fromkeys(BEST, POWERS), restrictions, sizes, (), baseline)
    first = grid(default_allowed=False) if baseline else grid().pinned_to(None)
    return Space("case", Config(choices.baseline, choices.macros_of(0)), first, choices=choices, **fields)


def timer_for(searched, speed_up=lambda macros: 1, **fields):
    def time_ns(config):
        macros = config.macros
        away = sum(abs(log2(macros[name] / best)) for name, best in BEST.items())
        return bowl((32, 4), slope=0.1)(config) * (1 + 0.3 * away) / speed_up(macros)

    return FakeTimer(time_ns, builds_each_size=searched.builds_each_size, built_grid=searched.grid, **fields)


def where(searched, failure, holds):
    return lambda c: failure if holds(c.macros, c.lws) else None


@pytest.mark.parametrize("builds_each_size", [False, True])
def test_the_best_of_a_hundred_thousand_variants_is_nearly_found_in_a_hundred_builds(builds_each_size):
    idle = dict.fromkeys("XYZ", range(8))
    searched = case(dict.fromkeys(BEST, POWERS) | idle, builds_each_size=builds_each_size)
    timer = timer_for(searched)
    outcome = search(searched, timer, Effort())
    assert timer.time_ns(outcome.winner) <= 11_000
    assert timer.builds <= 100
    assert set(timer.expected) <= set(timer.log)
    assert "of the 110,592 combinations" in outcome.notes[0]


@pytest.mark.parametrize(
    "effort", [RAPID, Effort("exhaustive"), Effort("rapid", "tpe"), Effort("rapid", "random")], ids=str
)
def test_nothing_that_breaks_a_restriction_is_launched(effort):
    searched = case(
        restrictions=["local_x == local_y * A", "B < C"],
        sizes=[(8, 8), (16, 8), (32, 4), (3, 3)],
        similar=(Config((16, 4), MacroValues({"A": 1, "B": 1, "C": 4})),),
        builds_each_size=True,
    )
    timer = timer_for(searched)
    search(searched, timer, effort)
    assert all(map(searched.choices.allows, timer.log))
    assert len(set(timer.log)) == (45 if effort.mode == "exhaustive" else 32)


def test_each_macro_is_a_parameter_of_the_study(tmp_path):
    url = f"sqlite:///{tmp_path}/studies.db"
    searched = case({"A": [1, 8], "B": [1, 2], "C": [16], "lws_x": ["row", 0.5]}, sizes=[(8, 8)])
    search(searched, timer_for(searched), Effort("rapid", storage=url))
    study = optuna.load_study(study_name="case", storage=url)
    assert study.best_params.keys() == {"A", "B", "-Dlws_x", "lws_x", "lws_y"}
    assert study.user_attrs["winner"]["macros"].items() >= BEST.items()


def test_macros_are_searched_at_the_drivers_size_where_no_other_is_allowed():
    searched = case(baseline=None)
    timer = timer_for(searched)
    assert search(searched, timer, Effort()).winner.macros == BEST
    assert {config.lws for config in timer.log} == {None}


def test_builds_count_in_the_budget(monkeypatch):
    searched = case(builds_each_size=True)
    timer = timer_for(searched, compile_s=1.0)
    monkeypatch.setattr("tuner.search.effort.monotonic", lambda: timer.now_s)
    outcome = search(searched, timer, Effort(budget_s=20))
    assert 10 <= timer.builds == timer.now_s <= 15
    assert outcome.kept is None


def test_failed_builds_make_one_note_and_are_steered_around():
    searched = case(builds_each_size=True)
    timer = timer_for(searched, fault=where(searched, Failure("build", "too big"), lambda m, _: m["B"] > 2))
    outcome = search(searched, timer, Effort())
    failed = sum(trial.failure is not None for trial in outcome.trials)
    assert [note.split(",")[0] for note in outcome.notes if "too big" in note] == [f"{failed} builds failed"]
    assert failed < 40 and timer.builds == 100
    assert outcome.winner.macros == BEST


@pytest.mark.parametrize("builds_each_size", [False, True])
def test_fast_wrong_variants_do_not_take_over_the_search(builds_each_size):
    searched = case(builds_each_size=builds_each_size)
    wrong = where(searched, WRONG, lambda macros, _: macros["B"] > 4)
    timer = timer_for(searched, lambda macros: 10 if macros["B"] > 4 else 1, wrong=wrong)
    outcome = search(searched, timer, Effort())
    assert not wrong(outcome.winner) and timer.time_ns(outcome.winner) <= 13_000
    assert len(outcome.notes) <= 3 and not outcome.saw_wrong


@pytest.mark.parametrize("builds_each_size", [False, True])
def test_macros_are_still_tuned_when_the_result_depends_on_the_size(builds_each_size):
    searched = case(builds_each_size=builds_each_size)
    timer = timer_for(searched, wrong=lambda c: WRONG if c.lws != (8, 8) else None)
    outcome = search(searched, timer, Effort())
    assert (outcome.winner.lws, outcome.winner.macros) == ((8, 8), BEST)
    assert outcome.saw_wrong and "only the macros were tuned" in outcome.notes[0]


def few(wrong, stray_reads=nothing, **fields):
    timer = FakeTimer(
        lambda c: bowl((16, 4))(c) * (1, 0.3)[number(c)],
        wrong=lambda c: WRONG if wrong(c) else None,
        stray_reads=stray_reads,
    )
    return search(space(grid(), grid(), baseline=Config((8, 8)), **fields), timer, Effort())


def test_a_variant_is_not_blamed_for_a_size_that_is_wrong_for_all():
    assert few(lambda c: c.lws != (8, 8)).winner == at((8, 8), 1)


def test_a_variant_that_is_right_only_at_the_baselines_size_wins_there():
    outcome = few(lambda c: number(c) and c.lws != (8, 8))
    assert outcome.winner == at((8, 8), 1) and outcome.saw_wrong


def test_with_an_oracle_a_wrong_size_rules_out_only_itself():
    outcome = few(lambda c: c.lws == (16, 4), has_oracle=True)
    assert number(outcome.winner) == 1 and bowl((16, 4))(outcome.winner) == 11_500
    assert outcome.notes[0].startswith("the size 16x4 is ruled out")


def test_a_winner_that_fails_the_last_check_gives_way():
    outcome = few(lambda c: False, lambda c: WRONG if number(c) else None, safety=FakeSafety(None, True))
    assert number(outcome.winner) == 0 and bowl((16, 4))(outcome.winner) <= 11_500


def test_a_similar_shapes_macros_are_not_built_without_time_for_it():
    searched = case(builds_each_size=True, similar=(Config((8, 8), MacroValues(BEST)),))
    search(searched, timer := timer_for(searched), Effort(budget_s=0))
    assert timer.builds == 1
