"""Variants that are offered a round at a time, as rewrites are. Variant n leads on to variant n + 1."""

from dataclasses import dataclass

import pytest

from tests.search.fakes import FakeTimer, at, bowl, grid, space
from tuner.model.config import Config
from tuner.model.trial import Failure
from tuner.search import Effort, search

START, BEST, SAFE = (8, 8), (16, 4), 9
WRONG = Failure("wrong", "it differs")


def step(config):
    return config.transforms[0] if config.transforms else 0


@dataclass
class Chain:
    rounds: int = 3

    def around(self, leader):
        return {Config(leader.lws, transforms=(step(leader) + 1,)): grid(default_allowed=False)}

    def safer(self):
        return {Config(START, transforms=(SAFE,)): grid(default_allowed=False)}


def climb(factors, modifier=0, unit=None, **faults):
    def time_ns(config):
        return bowl(BEST)(config) * factors.get(step(config), 1) * (0.8 if config.batch_modifier == 2 else 1)

    timer = FakeTimer(time_ns, **faults)
    case = space(
        grid().pinned_to(START), baseline=at(START, 0, modifier), neighbourhood=Chain(), batch_unit=unit
    )
    return search(case, timer, Effort()), timer


def test_it_follows_each_leader_for_its_rounds_and_confirms_against_the_first_baseline():
    outcome, timer = climb({1: 0.8, 2: 0.6, 3: 0.4, 4: 0.2})
    assert outcome.winner == Config(BEST, transforms=(3,))
    assert round(outcome.comparison.speedup, 2) == 3.25
    assert {config.lws for config in timer.log if not config.transforms} == {START}


def test_a_round_that_gains_little_is_the_last():
    outcome, timer = climb({1: 0.8, 2: 0.79, 3: 0.1})
    assert (step(outcome.winner), max(map(step, timer.log))) == (2, 2)


def test_a_slow_opening_gets_no_second_round():
    outcome, timer = climb({1: 2, 2: 0.1})
    assert (outcome.kept, max(map(step, timer.log))) == ("tie", 1)


def test_a_variant_that_is_wrong_at_one_size_wins_at_none_and_a_safer_one_is_tried():
    outcome, _ = climb({1: 0.1, SAFE: 0.9}, wrong=lambda c: WRONG if (step(c), c.lws) == (1, BEST) else None)
    assert step(outcome.winner) in (SAFE, SAFE + 1)


def test_the_baseline_keeps_its_modifier_and_other_variants_get_theirs():
    outcome, timer = climb({}, -1, "doublings")
    assert (outcome.winner.lws, outcome.winner.batch_modifier) == (BEST, 2)
    assert {config.batch_modifier for config in timer.log if not config.transforms} <= {-1, 0}


def test_a_variant_that_is_wrong_only_with_a_modifier_does_not_win_without_one():
    outcome, _ = climb(
        {1: 0.1}, 0, "doublings", wrong=lambda c: WRONG if c.batch_modifier and step(c) == 1 else None
    )
    assert step(outcome.winner) != 1


def test_a_baseline_with_a_modifier_does_not_end_the_rounds():
    outcome, _ = climb({1: 1.3, 2: 0.5}, 2, "doublings")
    assert step(outcome.winner) >= 2


def test_checks_that_hang_end_the_rounds():
    outcome, timer = climb({1: 0.5}, wrong=lambda _: Failure("timeout", "it hung"))
    assert (outcome.kept, len(timer.checked) <= 9) == ("failed", True)


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_variants_at_the_drivers_size_can_be_added_under_any_sampler(sampler):
    chain, pinned = Chain(), grid().pinned_to(None)
    chain.around = lambda leader: {Config(None, transforms=(step(leader) + n,)): pinned for n in (1, 2)}
    timer = FakeTimer(lambda config: 10_000 * 0.8 ** step(config))
    assert step(search(space(pinned, neighbourhood=chain), timer, Effort(sampler=sampler)).winner) == 6


@pytest.mark.parametrize("seed", range(5))
def test_a_near_tie_overruns_the_budget_by_the_fewest_pairs_at_most(monkeypatch, seed):
    timer = FakeTimer(lambda config: 9_900 if step(config) else 10_000, noise=0.03, launch_s=1, seed=seed)
    monkeypatch.setattr("tuner.search.effort.monotonic", lambda: timer.now_s)
    search(
        space(grid().pinned_to(START), baseline=at(START), neighbourhood=Chain()), timer, Effort(budget_s=25)
    )
    assert timer.now_s <= 25 + 12
