"""Noise, ties, drift and the confidence interval."""

from statistics import fmean

import pytest

from tests.search.fakes import (
    DEFAULT,
    FakeTimer,
    bowl,
    compare,
    flat,
    grid,
    space,
)
from tuner.model.config import Config
from tuner.model.trial import Failure
from tuner.search import Effort, search
from tuner.search.comparison import Confirmation
from tuner.search.evaluator import run

BEST = Config((16, 8))
NOISES = [{"noise": 0.01}, {"noise": 0.1}, {"noise": 0.03, "outliers": 0.2}]


def drift_warnings(outcome):
    return [note for note in outcome.notes if "drift" in note]


@pytest.mark.parametrize("noise", NOISES, ids=str)
def test_a_flat_noisy_landscape_keeps_the_baseline_in_95_percent_of_seeds(noise):
    outcomes = [search(space(), FakeTimer(flat, seed=seed, **noise), Effort()) for seed in range(100)]
    kept = [outcome for outcome in outcomes if outcome.winner == DEFAULT]
    assert len(kept) >= 95
    assert {outcome.kept for outcome in kept} == {"tie"}


def test_a_coarse_clock_makes_no_winner_of_a_flat_landscape():
    class Coarse(FakeTimer):
        def sample(self, config):
            return round(super().sample(config), -3)

    timers = [Coarse(lambda config: 5_400, noise=0.04, seed=seed) for seed in range(40)]
    assert sum(search(space(), timer, Effort()).winner == DEFAULT for timer in timers) >= 38


def test_a_gain_under_one_percent_is_a_tie_that_the_baseline_wins():
    timer = FakeTimer(lambda config: 10_000 if config.lws is None else 9_950)
    assert search(space(), timer, Effort()).winner == DEFAULT


@pytest.mark.parametrize("seed", range(3))
def test_ties_between_challengers_break_by_a_fixed_rule(seed):
    tied = {(8, 4), (4, 8), (16, 4), (3, 1)}
    timer = FakeTimer(lambda config: 10_000 if config.lws in tied else 20_000)
    both = grid((16, 16), edges="pad")
    assert search(space(both, both), timer, Effort("exhaustive", seed=seed)).winner == Config((8, 4))


def test_the_speed_up_and_its_interval_come_from_samples_that_did_not_pick_the_winner():
    def time_ns(config):
        # Every size seems twice as fast as it is, until one has been picked and checked.
        return bowl(BEST.lws)(config) / (2 if config.lws and not timer.checked else 1)

    timer = FakeTimer(time_ns, noise=0.01)
    outcome = search(space(), timer, Effort())
    comparison, fresh = outcome.comparison, timer.log[timer.checked[-1][1] :]
    assert 1.9 < comparison.interval[0] < 2 < comparison.interval[1] < 2.1
    assert comparison.time_ns == pytest.approx(10_000, rel=0.02)
    assert len(fresh) == 2 * comparison.samples
    assert all({*fresh[start : start + 2]} == {DEFAULT, BEST} for start in range(0, len(fresh), 2))


@pytest.mark.parametrize("noise", NOISES, ids=str)
def test_the_interval_covers_the_true_speed_up(noise):
    timers = [FakeTimer(lambda c: 10_000 if c.lws else 14_000, seed=seed, **noise) for seed in range(150)]
    outcomes = [search(space(grid((1,))), timer, Effort()) for timer in timers]
    intervals = [outcome.comparison.interval for outcome in outcomes if outcome.winner != DEFAULT]
    assert len(intervals) >= 135
    assert fmean(low <= 1.4 <= high for low, high in intervals) >= 0.95


@pytest.mark.parametrize(
    ("time_ns", "noise", "pairs"),
    [(5_000, 0.002, 3), (5_000, 0, 5), (5_000, 0.1, 5), (9_890, 0.002, 5)],
    ids=["clear", "equal readings", "noisy", "slight"],
)
def test_only_a_gap_that_dwarfs_a_known_scatter_is_confirmed_in_three_pairs(time_ns, noise, pairs):
    timer = FakeTimer(lambda config: time_ns if config.lws else 10_000, noise=noise)
    assert run(Confirmation(BEST, DEFAULT, pairs=(3, 32)), timer).samples == pairs


def test_outliers_seldom_hide_the_best_size_and_then_a_neighbour_wins():
    timers = [FakeTimer(bowl(BEST.lws), noise=0.02, outliers=0.15, seed=seed) for seed in range(30)]
    times_ns = [timer.time_ns(search(space(), timer, Effort()).winner) for timer in timers]
    assert times_ns.count(10_000) >= 20
    assert max(times_ns) <= 11_500


@pytest.mark.parametrize("factor", [2, 0.5])
def test_a_clock_that_halves_or_doubles_in_mid_run_does_not_change_the_winner(factor):
    steady = FakeTimer(bowl(BEST.lws), noise=0.005)
    assert search(space(), steady, Effort()).winner == BEST
    for moment in range(1, steady.launches):
        timer = FakeTimer(bowl(BEST.lws), noise=0.005, slowness=lambda n, at=moment: factor if n > at else 1)
        outcome = search(space(), timer, Effort())
        assert outcome.winner == BEST, moment
        assert outcome.comparison.interval[0] < 2 < outcome.comparison.interval[1], moment
        assert drift_warnings(outcome) or not 2 <= moment < len(outcome.trials), moment


@pytest.mark.parametrize(
    "slowness", [lambda n: 1 + 0.8 * 0.97**n, lambda n: 1 + 0.006 * n], ids=["warms", "heats"]
)
def test_a_clock_that_warms_up_slowly_does_not_change_the_winner(slowness):
    for seed in range(10):
        timer = FakeTimer(bowl(BEST.lws, slope=0.04), noise=0.005, slowness=slowness, seed=seed)
        outcome = search(space(), timer, Effort())
        assert outcome.winner == BEST
        assert drift_warnings(outcome)


def test_the_times_of_trials_are_corrected_for_drift():
    timer = FakeTimer(bowl(BEST.lws), slowness=lambda launch: 2 if launch > 17 else 1)
    for trial in search(space(), timer, Effort()).trials:
        assert trial.time_ns == pytest.approx(2 * timer.time_ns(trial.config))


def test_corrections_do_not_compound_over_a_long_sweep_on_a_restless_machine():
    timer = FakeTimer(bowl((4, 4, 2)), noise=0.2, outliers=0.1, slowness=lambda launch: 1 + launch // 25 % 3)
    outcome = search(space(grid((32, 32, 8), edges="pad")), timer, Effort("exhaustive"))
    assert all(0.1 < trial.time_ns / timer.time_ns(trial.config) < 100 for trial in outcome.trials)
    assert timer.time_ns(outcome.winner) < 14_000


def test_outliers_are_not_taken_for_drift():
    timers = [FakeTimer(bowl(BEST.lws), noise=0.02, outliers=0.1, seed=seed) for seed in range(40)]
    assert sum(bool(drift_warnings(search(space(), timer, Effort()))) for timer in timers) <= 2


@pytest.mark.parametrize("noise", NOISES, ids=str)
def test_compare_rarely_calls_an_equal_size_slower(noise):
    results = [compare(FakeTimer(flat, seed=seed, **noise), BEST, DEFAULT) for seed in range(100)]
    assert sum(result.interval[1] < 1 for result in results) <= 2


@pytest.mark.parametrize("noise", NOISES, ids=str)
def test_compare_notices_a_size_that_is_a_tenth_slower(noise):
    result = compare(FakeTimer(lambda c: 11_000 if c.lws else 10_000, **noise), BEST, DEFAULT)
    assert result.interval[0] < 1 / 1.1 < result.interval[1] < 1


def test_compare_is_not_fooled_by_the_second_of_each_pair_being_slower():
    low, high = compare(FakeTimer(flat, slowness=lambda launch: 1 + launch % 2), BEST, DEFAULT).interval
    assert low <= 1 <= high


@pytest.mark.parametrize("launches", [0, 9])
def test_compare_returns_a_failure(launches):
    failure = Failure("refused", "CL_OUT_OF_RESOURCES")
    timer = FakeTimer(flat, fault=lambda config: failure if timer.launches > launches else None)
    assert compare(timer, BEST, DEFAULT) == failure
