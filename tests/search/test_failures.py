"""Sizes that are refused, hang, crash or give wrong outputs."""

from math import prod

import pytest

from tests.search.fakes import DEFAULT, FakeTimer, at, bowl, grid, number, space
from tuner.model.config import Config
from tuner.model.sizes import divides
from tuner.model.trial import Failure
from tuner.search import Effort, search
from tuner.support.errors import TunerError

BEST = Config((16, 4))
REFUSED = Failure("refused", "CL_OUT_OF_RESOURCES")
HUNG = Failure("timeout", "no answer in 5 s")
WRONG = Failure("wrong", "12 of 4096 values differ")


def failing(failure, condition):
    return lambda config: failure if config.lws and condition(config) else None


def failures(outcome):
    return {trial.config: trial.failure for trial in outcome.trials if trial.failure}


@pytest.mark.parametrize("sampler", ["lws", "tpe", "random"])
def test_a_size_that_the_driver_refuses_is_recorded_and_the_search_goes_on(sampler):
    timer = FakeTimer(bowl(BEST.lws), fault=failing(REFUSED, lambda c: prod(c.lws) > 64))
    outcome = search(space(proposals=(Config((32, 8)),)), timer, Effort(sampler=sampler))
    assert outcome.winner == BEST
    assert set(failures(outcome).values()) == {REFUSED}
    assert all(timer.log.count(config) == 1 for config in failures(outcome))


@pytest.mark.parametrize(
    "hangs",
    [lambda c: prod(c.lws) > 64, lambda c: c.lws[0] >= 32, lambda c: c.lws[1] == 8],
    ids=["items", "x", "y"],
)
def test_the_search_steers_away_from_sizes_like_one_that_hung(hangs):
    timer = FakeTimer(bowl(BEST.lws), fault=failing(HUNG, hangs))
    outcome = search(space(grid(edges="pad"), proposals=(Config((32, 8)),)), timer, Effort())
    assert outcome.winner == BEST
    assert 1 <= len(failures(outcome)) < 6


def test_a_kernel_that_hangs_at_every_size_is_given_up_on():
    outcome = search(space(), FakeTimer(bowl(BEST.lws), fault=failing(HUNG, bool)), Effort())
    assert outcome.winner == DEFAULT
    assert len(failures(outcome)) == 6
    assert "6 sizes hung or crashed" in outcome.notes[-1]


@pytest.mark.parametrize("effort", [Effort(), Effort(sampler="tpe"), Effort("exhaustive")], ids=str)
def test_sizes_known_to_crash_are_not_launched_again(effort):
    excluded = frozenset({BEST, DEFAULT})
    timer = FakeTimer(bowl(BEST.lws))
    outcome = search(space(baseline=Config((1, 1)), proposals=(BEST,), excluded=excluded), timer, effort)
    assert excluded.isdisjoint(timer.log)
    assert timer.time_ns(outcome.winner) == 11_500


@pytest.mark.parametrize("good_launches", [1, 2, 4])
def test_a_leader_that_fails_on_a_later_launch_does_not_win(good_launches):
    timer = FakeTimer(
        bowl(BEST.lws), fault=failing(HUNG, lambda c: c == BEST and timer.log.count(c) > good_launches)
    )
    outcome = search(space(), timer, Effort())
    assert failures(outcome) == {BEST: HUNG}
    assert timer.time_ns(outcome.winner) == 11_500


@pytest.mark.parametrize("good_launches", [0, 1, 2, 5])
def test_a_baseline_that_fails_is_an_error(good_launches):
    timer = FakeTimer(
        bowl(BEST.lws),
        fault=lambda c: REFUSED if timer.log.count(DEFAULT) > good_launches and c == DEFAULT else None,
    )
    with pytest.raises(TunerError, match=r"baseline \(default\) failed: CL_OUT_OF_RESOURCES"):
        search(space(), timer, Effort())


def test_only_the_winner_is_checked():
    timer = FakeTimer(bowl(BEST.lws))
    assert search(space(), timer, Effort()).winner == BEST
    assert [config for config, _ in timer.checked] == [BEST]


@pytest.mark.parametrize("default_ns", [20_000, 5_000], ids=["faster", "slower"])
def test_a_result_that_depends_on_the_size_keeps_the_baseline_and_says_so(default_ns):
    timer = FakeTimer(bowl(BEST.lws, default_ns=default_ns), wrong=failing(WRONG, lambda c: c == BEST))
    outcome = search(space(), timer, Effort())
    assert outcome.winner == DEFAULT
    assert "depends on the local size (16x4: 12 of 4096 values differ)" in outcome.reason.sentence
    assert (outcome.kept, outcome.saw_wrong) == ("wrong", True)
    assert failures(outcome) == {BEST: WRONG}


def test_a_wrong_variant_is_ruled_out_and_the_next_one_wins():
    timer = FakeTimer(
        lambda c: bowl(BEST.lws)(c) * (1, 0.3, 0.7)[number(c)],
        wrong=lambda c: WRONG if number(c) == 1 else None,
    )
    outcome = search(space(grid(), grid(), grid()), timer, Effort())
    assert outcome.winner == at(BEST.lws, 2)
    assert [number(config) for config, _ in timer.checked] == [1, 1, 2]
    assert "-DV=1 is ruled out" in outcome.notes[0]
    assert (outcome.kept, outcome.saw_wrong) == (None, False)


@pytest.mark.parametrize("edges", ["pad", "non-uniform"])
def test_wrong_padding_rules_out_all_padding_and_the_best_dividing_size_wins(edges):
    timer = FakeTimer(bowl(BEST.lws), wrong=failing(WRONG, lambda c: not divides(c.lws, (150, 70))))
    outcome = search(space(grid((150, 70), edges=edges)), timer, Effort())
    assert outcome.winner == Config((15, 5))
    assert len(timer.checked) == 2
    assert "do not divide the global size are ruled out" in outcome.notes[0]
    assert (outcome.kept, outcome.saw_wrong) == (None, True)


def test_a_crash_during_the_check_passes_to_the_next_finalist():
    crash = Failure("crash", "SIGSEGV")
    timer = FakeTimer(bowl(BEST.lws), wrong=failing(crash, lambda c: c == BEST))
    outcome = search(space(), timer, Effort())
    assert outcome.winner == timer.checked[-1][0] != BEST
    assert failures(outcome) == {BEST: crash}


@pytest.mark.parametrize("failure", [HUNG, REFUSED], ids=["hung", "refused"])
def test_checks_that_always_fail_end_the_search(failure):
    timer = FakeTimer(bowl(BEST.lws), wrong=lambda config: failure)
    outcome = search(space(), timer, Effort())
    assert outcome.winner == DEFAULT
    assert (outcome.kept, outcome.saw_wrong) == ("failed", False)
    assert len(timer.checked) <= 6
    assert failure.reason in outcome.reason.sentence
