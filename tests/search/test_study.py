"""The samplers and studies as Optuna sees them."""

import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from tests.search.fakes import FakeTimer, bowl, grid, problem
from tuner.model.sizes import format_size
from tuner.model.trial import Candidate, Failure
from tuner.search import search
from tuner.search.plans import make_sampler
from tuner.search.problem import Effort
from tuner.support.errors import TunerError

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["lws", "tpe", "random"])
def test_in_a_plain_study_a_sampler_offers_every_legal_size_once(name):
    sampler = make_sampler(problem(grid((12, 7))), Effort(sampler=name))
    study = optuna.create_study(sampler=sampler)

    def objective(trial):
        return 1 + trial.suggest_int("lws_x", 1, 12, log=True) * trial.suggest_int("lws_y", 1, 7, log=True)

    study.optimize(objective, n_trials=12)
    offered = sorted((trial.params["lws_x"], trial.params["lws_y"]) for trial in study.trials)
    assert offered == [(x, y) for x in (1, 2, 3, 4, 6, 12) for y in (1, 7)]
    assert not sampler.has_next()


def test_a_stored_study_has_a_trial_for_each_candidate_and_names_the_winner(tmp_path):
    url, refused = f"sqlite:///{tmp_path}/studies.db", Candidate((32, 8))
    timer = FakeTimer(bowl((16, 8)), fault=lambda c: Failure("refused", "-5") if c == refused else None)
    outcome = search(
        problem(grid((32, 8)), grid((2, 2)), proposals=(refused,)), timer, Effort("rapid", storage=url)
    )
    study = optuna.load_study(study_name="case", storage=url)
    for stored, trial in zip(study.trials, outcome.trials, strict=True):
        sides = dict(zip(("lws_x", "lws_y"), trial.candidate.lws or (), strict=False))
        assert stored.params == sides | {"variant": trial.candidate.variant}
        assert stored.user_attrs["lws"] == format_size(trial.candidate.lws)
        assert stored.value == trial.time_ns
    assert [trial.user_attrs["failure"] for trial in study.get_trials(states=[TrialState.FAIL])] == [
        "refused: -5"
    ]
    assert study.user_attrs["winner"]["lws"] == format_size(outcome.winner.lws)


def test_a_name_used_before_gets_a_new_study(tmp_path):
    url = f"sqlite:///{tmp_path}/studies.db"
    for global_size in [(4,), (2, 2), (3,)]:
        search(problem(grid(global_size)), FakeTimer(lambda candidate: 1e4), Effort(storage=url))
    assert optuna.get_all_study_names(url) == ["case", "case #2", "case #3"]


@pytest.mark.parametrize(
    "url", ["", "studies.db", "nosuch://x", "sqlite:///{0}/missing/a.db", "sqlite:///{0}/text"]
)
def test_a_bad_storage_is_an_error_before_any_launch(tmp_path, url):
    (tmp_path / "text").write_text("not a database, but long enough to be taken for one" * 9)
    timer = FakeTimer(bowl((16, 8)))
    with pytest.raises(TunerError, match="cannot open the Optuna storage"):
        search(problem(), timer, Effort(storage=url.format(tmp_path)))
    assert timer.launches == 0


def test_a_search_prints_nothing_and_loads_no_opencl():
    script = """
import sys
from tests.search.fakes import FakeTimer, bowl, problem
from tuner.search import search
from tuner.search.problem import Effort
assert "optuna" not in sys.modules
for sampler in ("lws", "tpe", "random"):
    search(problem(), FakeTimer(bowl((16, 8))), Effort("rapid", sampler))
assert not {"pyopencl", "scipy", "sklearn", "torch"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
