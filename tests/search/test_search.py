"""Finding the best size."""

from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.search.fakes import (
    DEFAULT,
    FakeTimer,
    at,
    bowl,
    flat,
    gpu_like,
    grid,
    number,
    space,
)
from tuner.model.config import Config
from tuner.model.sizes import divides, is_legal
from tuner.search import Effort, search
from tuner.search.grid import legal_sizes


@pytest.mark.parametrize("best", [(16, 8), (256, 1), (1, 64), (4, 4)])
def test_the_best_of_thousands_of_sizes_is_found_in_a_few_dozen_launches(best):
    timer = FakeTimer(bowl((*best, 1)), noise=0.005)
    outcome = search(space(grid((256, 256, 32), edges="pad")), timer, Effort())
    assert timer.time_ns(outcome.winner) < 10_050
    assert timer.launches <= 50
    assert outcome.notes == ()


@pytest.mark.parametrize("best", [(3, 1, 1), (4, 1, 1), (1, 3, 1), (2, 2, 1)])
def test_an_odd_winner_of_three_or_four_items_is_found(best):
    def time_ns(config):
        return min(bowl(best, default_ns=13_000, slope=0.1)(config), 13_000)

    case = space(grid((56, 56, 288), edges="pad"), proposals=(Config((32, 4, 1)),))
    winner = search(case, FakeTimer(time_ns, noise=0.003), Effort()).winner
    assert winner == Config(best)


@pytest.mark.parametrize("edges", ["pad", "non-uniform"])
def test_a_prime_global_size_gets_a_size_that_does_not_divide_it(edges):
    outcome = search(space(grid((1009, 101), edges=edges)), FakeTimer(gpu_like), Effort())
    assert not divides(outcome.winner.lws, (1009, 101))
    assert gpu_like(outcome.winner) == 10_000


def test_hopeless_sizes_get_one_sample():
    outcome = search(space(), FakeTimer(bowl((16, 8)), noise=0.01), Effort())
    hopeless = [trial for trial in outcome.trials if trial.config.lws and trial.time_ns > 15_000]
    assert len(hopeless) > 5
    assert sum(trial.samples for trial in hopeless) == len(hopeless)


def test_the_search_stops_early_when_there_is_nothing_to_win():
    case = space(grid((256, 256, 32), edges="pad"))
    level, hilly = (search(case, FakeTimer(time_ns), Effort()) for time_ns in (flat, bowl((8, 2, 4))))
    assert len(level.trials) < len(hilly.trials)


def test_a_similar_shapes_winner_and_the_heuristics_are_timed_first():
    case = space(
        grid((28, 60)),
        proposals=(Config((4, 4)),),
        similar=(Config((14, 8)), DEFAULT),
    )
    trials = search(case, FakeTimer(flat), Effort()).trials
    # 8 does not divide 60.
    assert [trial.config.lws for trial in trials[:3]] == [None, (14, 6), (4, 4)]


def test_a_neighbour_from_other_variants_or_axes_is_ignored():
    similar = (at((8, 8), 5), Config((8,)))
    outcome = search(space(similar=similar), FakeTimer(bowl((16, 8))), Effort())
    assert outcome.winner == Config((16, 8))


@pytest.mark.parametrize("variants", [2, 4, 30])
def test_variants_are_searched_jointly(variants):
    def time_ns(config):
        return bowl((16, 4))(config) * (1 if number(config) == variants - 1 else 1.3)

    grids = [grid((256, 512 >> variant % 3), edges="pad") for variant in range(variants)]
    timer = FakeTimer(time_ns, noise=0.005)
    assert search(space(*grids), timer, Effort()).winner == at((16, 4), variants - 1)
    assert timer.launches <= 70 + 10 * variants


def test_a_variant_that_did_not_build_is_never_launched():
    timer = FakeTimer(bowl((16, 4)))
    search(space(grid(), None, grid()), timer, Effort())
    assert {number(config) for config in timer.log} == {0, 2}


@pytest.mark.parametrize("allowed", [True, False])
def test_the_drivers_default_challenges_an_explicit_baseline_where_allowed(allowed):
    case = space(grid(default_allowed=allowed), baseline=Config((2, 2)))
    timer = FakeTimer(bowl((16, 8), default_ns=5_000))
    assert search(case, timer, Effort()).winner == (DEFAULT if allowed else Config((16, 8)))
    assert (DEFAULT in timer.log) == allowed


def test_a_baseline_outside_the_space_can_stay():
    baseline = Config((512, 1))
    outcome = search(space(baseline=baseline), FakeTimer(bowl((512, 1))), Effort())
    assert outcome.winner == baseline


def test_a_required_size_is_timed_and_not_searched():
    required = Config((8, 8))
    timer = FakeTimer(flat)
    outcome = search(space(grid(required=(8, 8)), baseline=required), timer, Effort())
    assert set(timer.log) == {required}
    assert (outcome.winner, outcome.comparison.time_ns, outcome.comparison.interval) == (
        required,
        1e4,
        (1, 1),
    )
    assert outcome.kept == "required"
    assert "requires the size 8x8" in outcome.reason.sentence


def test_variants_with_required_sizes_compete_at_those_sizes():
    case = space(grid(required=(8, 8)), grid(required=(16, 4)), baseline=Config((8, 8)))
    timer = FakeTimer(bowl((16, 4)))
    assert search(case, timer, Effort()).winner == at((16, 4), 1)
    assert set(timer.log) == {Config((8, 8)), at((16, 4), 1)}


def test_exhaustive_mode_times_every_legal_size():
    padded = grid((30, 20, 4), edges="pad")
    outcome = search(space(padded), FakeTimer(bowl((5, 3, 2))), Effort("exhaustive"))
    assert {trial.config.lws for trial in outcome.trials} == {None, *map(tuple, legal_sizes(padded))}
    assert outcome.winner == Config((5, 3, 2))


def test_rapid_mode_spends_less_than_normal_mode():
    rapid, normal = FakeTimer(bowl((16, 8)), noise=0.01), FakeTimer(bowl((16, 8)), noise=0.01)
    case = space(grid(edges="pad"))
    assert search(case, rapid, Effort("rapid")).winner != DEFAULT
    search(case, normal, Effort("normal"))
    assert rapid.launches < min(normal.launches, 40)


@pytest.mark.parametrize("sampler", ["lws", "tpe", "random"])
def test_a_seed_fixes_the_search(sampler):
    def run():
        timer = FakeTimer(bowl((16, 8)), noise=0.02)
        return search(space(grid(edges="pad")), timer, Effort(sampler=sampler, seed=-3))

    assert run() == run()
    assert run().winner != DEFAULT


def test_a_cpu_with_hundreds_of_thousands_of_sizes_is_searched_as_briefly():
    wide = grid((4096, 4096, 512), max_items=8192, max_axes=(8192,) * 3, preferred_multiple=128, edges="pad")
    assert len(legal_sizes(wide)) > 300_000
    timer = FakeTimer(bowl((1024, 4, 1)))
    assert timer.time_ns(search(space(wide), timer, Effort()).winner) < 11_000
    assert timer.launches <= 50


@settings(max_examples=60)
@given(
    global_size=st.lists(st.sampled_from([1, 2, 7, 30, 97, 288, 1024, 2**33]), min_size=1, max_size=3),
    max_items=st.sampled_from([1, 2, 64, 288, 1024]),
    multiple=st.sampled_from([1, 4, 32, 128]),
    edges=st.sampled_from(["divide", "pad", "non-uniform"]),
    sampler=st.sampled_from(["lws", "lws", "tpe", "random"]),
)
def test_every_sampler_launches_only_legal_sizes_and_returns_the_fastest_it_saw(
    global_size, max_items, multiple, edges, sampler
):
    launch = grid(tuple(global_size), max_items=max_items, preferred_multiple=multiple, edges=edges)
    timer = FakeTimer(lambda config: 1e6 if config.lws is None else 1e4 + 1e5 / prod(config.lws))
    outcome = search(space(launch, proposals=(Config((64, 2, 2)),)), timer, Effort("rapid", sampler))
    assert all(is_legal(config.lws, launch.global_size, launch.limits) for config in timer.log)
    assert timer.time_ns(outcome.winner) <= 1.02 * min(map(timer.time_ns, timer.log))
