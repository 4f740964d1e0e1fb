"""Launches that do not depend on each other share a round trip."""

import pytest

from tests.search.fakes import DEFAULT, FakeTimer, bowl, compare, flat, grid, space
from tuner.model.config import Config
from tuner.model.trial import Failure
from tuner.search import Effort, search
from tuner.search.evaluator import one_by_one

BEST = Config((16, 8))
HINTED = space(
    proposals=(Config((32, 4)), Config((8, 8))),
    similar=tuple(Config((side, 2)) for side in (4, 8, 16)),
)


def test_the_opening_and_the_first_confirming_pairs_are_batches():
    timer = FakeTimer(bowl(BEST.lws), noise=0.002)
    search(HINTED, timer, Effort())
    assert timer.batches[:3] == [2, 1, 4]
    assert timer.batches[-1] == 6
    assert sum(timer.batches) == timer.launches


def test_after_a_failure_new_sizes_go_one_at_a_time():
    timer = FakeTimer(bowl(BEST.lws), fault=lambda c: Failure("timeout", "hung") if c.lws == (4, 2) else None)
    search(HINTED, timer, Effort())
    assert set(timer.batches[1:-3]) == {1}


def test_a_block_is_timed_again_in_one_batch():
    timer = FakeTimer(bowl(BEST.lws), slowness=lambda launch: 2 if launch > 7 else 1)
    search(space(), timer, Effort())
    assert 14 in timer.batches[:-1]


def test_a_sweep_times_a_block_in_each_round_trip():
    timer = FakeTimer(bowl(BEST.lws))
    outcome = search(space(grid((32, 32), edges="pad")), timer, Effort("exhaustive"))
    assert 14 * timer.batches.count(14) > 0.9 * len(outcome.trials)


def test_compare_takes_its_least_pairs_at_once_and_later_ones_singly():
    timer = FakeTimer(flat, noise=0.1)
    compare(timer, BEST, DEFAULT)
    assert timer.batches == [40] + [2] * 80


def test_a_candidate_that_failed_is_not_launched_again_in_its_batch():
    hung = Failure("timeout", "hung")
    timer = FakeTimer(flat, fault=lambda config: hung if config == BEST else None)
    assert one_by_one(timer.sample, [BEST, DEFAULT, DEFAULT, BEST]) == [hung, 10_000, 10_000, hung]
    assert timer.log == [BEST, DEFAULT, DEFAULT]


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_a_slow_link_takes_far_fewer_round_trips_to_as_good_a_size(noise):
    landscape, trips = bowl(BEST.lws), []
    for count in (1, 8):
        timer = FakeTimer(landscape, noise=noise)
        winner = search(space(), timer, Effort(samples_per_trip=count)).winner
        assert landscape(winner) <= (1 + noise) * landscape(BEST)
        trips.append(len(timer.batches))
    assert trips[1] < 0.6 * trips[0]
