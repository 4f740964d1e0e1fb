"""What `tuner.LwsSampler` promises to a study with an objective of its own."""

import doctest
import math
import pickle
import threading
from itertools import product

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import IntDistribution
from optuna.trial import TrialState

import tuner
from tests.search.fakes import bowl
from tuner.model.config import Config
from tuner.search import lws_sampler

SMALL, LARGE = (12, 7), (480, 480)
EVERY_SMALL_SIZE = list(product((1, 2, 3, 4, 6, 12), (1, 7)))


def ask_size(trial):
    return trial.suggest_int("lws_x", 1, 256), trial.suggest_int("lws_y", 1, 256)


def time_of(lws):
    return bowl((16, 4))(Config(lws))


def objective(trial):
    return time_of(ask_size(trial))


def sizes(study, *states):
    return [
        (trial.params["lws_x"], trial.params["lws_y"]) for trial in study.get_trials(states=states or None)
    ]


def optimised(sampler, function=objective, n_trials=50, *, direction="minimize", **options):
    study = optuna.create_study(sampler=sampler, direction=direction)
    study.optimize(function, n_trials=n_trials, **options)
    return study


def finished(lws, value=None, **fields):
    params = dict(zip(("lws_x", "lws_y"), lws, strict=True))
    distributions = {name: IntDistribution(side, side) for name, side in params.items()}
    return optuna.create_trial(params=params, distributions=distributions, value=value, **fields)


def test_every_legal_size_is_offered_once_and_then_the_study_stops():
    assert sorted(sizes(optimised(tuner.LwsSampler(SMALL)))) == EVERY_SMALL_SIZE


def test_a_trial_after_the_last_size_repeats_the_fastest():
    study = optuna.create_study(sampler=tuner.LwsSampler(SMALL))
    for _ in range(14):
        trial = study.ask()
        study.tell(trial, objective(trial))
    assert sizes(study)[12:] == [(12, 7)] * 2


@pytest.mark.parametrize(
    ("ask", "expected"),
    [
        (
            lambda t: (t.suggest_int("lws_x", 3, 9, log=True), t.suggest_int("lws_y", 1, 7)),
            list(product((3, 4, 6), (1, 7))),
        ),
        (lambda t: (t.suggest_int("lws_x", 2, 6, step=4), t.suggest_int("lws_y", 2, 9)), [(2, 7), (6, 7)]),
        (
            lambda t: (t.suggest_categorical("lws_x", [4, 5, 12]), t.suggest_int("lws_y", 7, 7)),
            [(4, 7), (12, 7)],
        ),
        (
            lambda t: (t.suggest_int("lws_y", 1, 7), t.suggest_int("lws_x", 6, 99))[::-1],
            list(product((6, 12), (1, 7))),
        ),
        (lambda t: (t.suggest_int("lws_x", 4, 99),), [(4,), (6,), (12,)]),
        (lambda t: (*ask_size(t), t.suggest_int("lws_z", 1, 64)), [(*lws, 1) for lws in EVERY_SMALL_SIZE]),
    ],
    ids=["log", "step", "choices", "y first", "no y", "surplus z"],
)
def test_the_objectives_bounds_are_kept_and_used_up(ask, expected):
    asked = []
    optimised(tuner.LwsSampler(SMALL), lambda trial: asked.append(ask(trial)) or sum(asked[-1]))
    assert sorted(asked) == sorted(expected)


def test_bounds_that_follow_from_another_side_are_used_up():
    def limited(trial):
        x = trial.suggest_int("lws_x", 1, 12)
        return x + trial.suggest_int("lws_y", 1, 28 // x)

    study = optimised(tuner.LwsSampler(SMALL), limited)
    assert set(sizes(study)) == {(x, y) for x, y in EVERY_SMALL_SIZE if x * y <= 28}
    # Each of the two sizes out of reach shows itself by a repeat, and the study stops one trial later.
    assert len(study.trials) <= len(set(sizes(study))) + 3


def test_a_first_side_that_leaves_no_legal_second_is_pruned():
    study = optuna.create_study(sampler=tuner.LwsSampler((256, 256)))
    study.enqueue_trial({"lws_x": 256})
    study.optimize(lambda t: t.suggest_int("lws_x", 1, 256) + t.suggest_int("lws_y", 128, 256), n_trials=20)
    assert study.trials[0].state == TrialState.PRUNED
    assert sorted(sizes(study, TrialState.COMPLETE)) == [(1, 128), (1, 256), (2, 128)]


def test_bounds_without_a_legal_side_are_an_error():
    with pytest.raises(tuner.TunerError, match="no legal local size has a lws_x"):
        optimised(tuner.LwsSampler(SMALL), lambda trial: trial.suggest_int("lws_x", 7, 11))


def test_other_parameters_are_sampled_and_keep_the_study_going():
    study = optimised(
        tuner.LwsSampler(SMALL), lambda t: objective(t) + t.suggest_float("variant", 0, 1), n_trials=15
    )
    assert len({trial.params["variant"] for trial in study.trials}) == 15
    assert sorted(sizes(study)[:12]) == EVERY_SMALL_SIZE


@pytest.mark.parametrize("ending", [optuna.TrialPruned(), OSError(), math.inf, math.nan], ids=repr)
def test_a_size_that_gives_no_value_is_not_offered_again(ending):
    def fussy(trial):
        if ask_size(trial)[1] == 1:
            return objective(trial)
        if isinstance(ending, Exception):
            raise ending
        return ending

    study = optimised(tuner.LwsSampler(SMALL), fussy, catch=OSError)
    assert sorted(sizes(study)) == EVERY_SMALL_SIZE
    assert study.best_params == {"lws_x": 12, "lws_y": 1}


def test_maximising_a_rate_finds_what_minimising_its_time_does():
    fastest = optimised(tuner.LwsSampler(LARGE), n_trials=14)
    highest = optimised(
        tuner.LwsSampler(LARGE), lambda trial: 1 / objective(trial), n_trials=14, direction="maximize"
    )
    assert sizes(highest) == sizes(fastest)


def test_several_objectives_are_refused():
    study = optuna.create_study(sampler=tuner.LwsSampler(SMALL), directions=["minimize", "minimize"])
    with pytest.raises(tuner.TunerError, match="one objective"):
        ask_size(study.ask())


def test_threads_get_different_sizes_even_while_each_has_only_one_side():
    together = threading.Barrier(4, timeout=60)

    def in_step(trial):
        trial.suggest_int("lws_x", 1, 256)
        together.wait()
        return objective(trial)

    assert (
        sorted(sizes(optimised(tuner.LwsSampler(SMALL), in_step, n_trials=12, n_jobs=4))) == EVERY_SMALL_SIZE
    )


def test_the_order_in_which_trials_finish_does_not_matter():
    def run(order):
        study = optuna.create_study(sampler=tuner.LwsSampler(LARGE))
        trials = [study.ask() for _ in range(12)]
        values = list(map(objective, trials))
        for place in order:
            study.tell(trials[place], values[place])
        study.optimize(objective, n_trials=3)
        return sizes(study)

    assert run(range(12)) == run(reversed(range(12)))


def test_a_new_sampler_on_a_reloaded_study_goes_on_as_the_first_would(tmp_path):
    def with_unroll(trial):
        return objective(trial) + trial.suggest_int("unroll", 1, 8)

    url = f"sqlite:///{tmp_path}/studies.db"
    optuna.create_study(study_name="s", storage=url, sampler=tuner.LwsSampler(LARGE)).optimize(
        with_unroll, n_trials=11
    )
    reloaded = optuna.load_study(study_name="s", storage=url, sampler=tuner.LwsSampler(LARGE))
    reloaded.optimize(with_unroll, n_trials=3)
    unbroken = optimised(tuner.LwsSampler(LARGE), with_unroll, n_trials=14)
    assert [trial.params for trial in reloaded.trials] == [trial.params for trial in unbroken.trials]


def test_a_pickled_study_goes_on_as_the_first_does():
    study = optimised(tuner.LwsSampler(LARGE), n_trials=11)
    copy = pickle.loads(pickle.dumps(study))
    for one in (study, copy):
        one.optimize(objective, n_trials=3)
    assert sizes(copy) == sizes(study)


def test_a_sampler_takes_nothing_from_one_study_to_the_next():
    used = tuner.LwsSampler(LARGE)
    earlier = optuna.create_study(sampler=used, study_name="same")
    earlier.optimize(lambda trial: 1e9 / objective(trial), n_trials=12)
    later = optuna.create_study(sampler=used, study_name="same")
    later.optimize(objective, n_trials=14)
    assert sizes(later) == sizes(optimised(tuner.LwsSampler(LARGE), n_trials=14))


def test_added_and_enqueued_sizes_count_as_tried():
    study = optuna.create_study(sampler=tuner.LwsSampler(SMALL))
    study.add_trials(
        [finished((3, 7), 1e4), finished((2, 1), state=TrialState.FAIL), finished((5, 999), 1e4)]
    )
    study.enqueue_trial({"lws_x": 6, "lws_y": 1})
    study.optimize(objective, n_trials=50)
    assert sizes(study)[3] == (6, 1)
    assert sorted(sizes(study)) == sorted([*EVERY_SMALL_SIZE, (5, 999)])


@pytest.mark.parametrize("fixed", [{"lws_x": 240}, {"lws_y": 240}], ids=str)
def test_a_half_enqueued_size_is_completed_legally(fixed):
    study = optuna.create_study(sampler=tuner.LwsSampler(LARGE))
    study.enqueue_trial(fixed)
    assert sorted(ask_size(study.ask())) == [1, 240]


def test_an_illegal_enqueued_size_runs_as_asked_even_after_the_last_legal_one():
    study = optuna.create_study(sampler=tuner.LwsSampler((1, 1)))
    for x in (1, 5):
        study.enqueue_trial({"lws_x": x})
    study.optimize(objective, n_trials=9)
    assert [x for x, _ in sizes(study)] == [1, 5]


def test_added_values_steer_the_search():
    def next_sizes(time_ns):
        study = optuna.create_study(sampler=tuner.LwsSampler(LARGE))
        study.add_trials(finished(lws, time_ns(lws)) for lws in product((1, 4, 16), (1, 2, 8, 16)))
        return [ask_size(study.ask()) for _ in range(10)]

    assert next_sizes(math.prod) != next_sizes(time_of)


@pytest.mark.parametrize(
    ("direction", "scale"),
    [
        ("minimize", float),
        ("maximize", lambda t: -t),
        ("minimize", lambda t: t - 12_000),
        ("maximize", lambda t: 1 / t),
    ],
    ids=["time", "negated", "around zero", "rate"],
)
def test_the_public_sampler_finds_the_best_size_on_any_scale(direction, scale):
    sampler = tuner.LwsSampler(LARGE)
    study = optimised(sampler, lambda trial: scale(time_of(sampler.suggest(trial))), 35, direction=direction)
    assert study.best_params == {"lws_x": 16, "lws_y": 4}


def test_a_given_sampler_picks_the_other_parameters():
    def run(sampler, function):
        return [trial.params["mix"] for trial in optimised(sampler, function, n_trials=3).trials]

    ours = tuner.LwsSampler(SMALL, independent_sampler=optuna.samplers.RandomSampler(seed=5))
    alone = run(optuna.samplers.RandomSampler(seed=5), lambda trial: trial.suggest_float("mix", 0, 1))
    assert run(ours, lambda trial: objective(trial) + trial.suggest_float("mix", 0, 1)) == alone


@settings(max_examples=30)
@given(
    global_size=st.lists(st.sampled_from([1, 2, 7, 30, 97, 1024, 2**33]), min_size=1, max_size=3),
    max_items=st.sampled_from([1, 2, 64, 288]),
    max_side=st.sampled_from([1, 8, 1024]),
    pad=st.booleans(),
)
def test_suggest_gives_different_legal_sizes_even_for_a_constant_value(global_size, max_items, max_side, pad):
    sampler = tuner.LwsSampler(global_size, max_items=max_items, max_sides=[max_side] * 3, pad=pad)
    offered = []
    optimised(sampler, lambda trial: offered.append(sampler.suggest(trial)) or 0, n_trials=10)
    assert len(set(offered)) == len(offered) > 0
    for lws in offered:
        assert math.prod(lws) <= max_items
        assert max(lws) <= max_side
        assert all(pad or extent % side == 0 for side, extent in zip(lws, global_size, strict=True))


@pytest.mark.parametrize(
    "bad",
    [{"global_size": size} for size in ((), (1, 2, 3, 4), (8, 0), (8.5,), "64", None)]
    + [{"max_items": 0}, {"max_items": 10**9}, {"max_sides": (8,)}, {"compute_units": None}],
    ids=str,
)
def test_a_bad_argument_is_an_error_that_names_it(bad):
    with pytest.raises(tuner.TunerError, match=next(iter(bad))):
        tuner.LwsSampler(**{"global_size": (8, 8)} | bad)


def test_the_docstrings_example_runs():
    failed, attempted = doctest.testmod(lws_sampler)
    assert attempted > failed == 0
