"""The Optuna study of a search, which can be stored."""

import ast
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from tests.search.fakes import FakeTimer, bowl, grid, number, space
from tuner.model.config import Config
from tuner.model.sizes import format_size
from tuner.model.trial import Failure
from tuner.search import Effort, search
from tuner.support.errors import TunerError

ROOT = Path(__file__).parents[2]


def test_the_search_uses_nothing_private_of_optunas():
    for path in (ROOT / "tuner" / "search").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
                assert ast.unparse(node.value) == "self", f"{path.name}: {ast.unparse(node)}"
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("optuna"):
                assert "._" not in ".".join([node.module, *(name.name for name in node.names)]), path.name


def test_a_stored_study_has_a_trial_for_each_candidate_and_names_the_winner(tmp_path):
    url, refused = f"sqlite:///{tmp_path}/studies.db", Config((32, 8))
    timer = FakeTimer(bowl((16, 8)), fault=lambda c: Failure("refused", "-5") if c == refused else None)
    outcome = search(
        space(grid((32, 8)), grid((2, 2)), proposals=(refused,)), timer, Effort("rapid", storage=url)
    )
    study = optuna.load_study(study_name="case", storage=url)
    for stored, trial in zip(study.trials, outcome.trials, strict=True):
        sides = dict(zip(("lws_x", "lws_y"), trial.config.lws or (), strict=False))
        assert stored.params == sides | {"variant": number(trial.config)}
        assert stored.user_attrs["lws"] == format_size(trial.config.lws)
        assert (stored.value, stored.user_attrs.keys() <= {"lws", "failure"}) == (trial.time_ns, True)
    assert [trial.user_attrs["failure"] for trial in study.get_trials(states=[TrialState.FAIL])] == [
        "refused: -5"
    ]
    assert study.user_attrs["winner"]["lws"] == format_size(outcome.winner.lws)


def test_a_name_used_before_gets_a_new_study(tmp_path):
    url = f"sqlite:///{tmp_path}/studies.db"
    for global_size in [(4,), (2, 2), (3,)]:
        search(space(grid(global_size)), FakeTimer(lambda config: 1e4), Effort(storage=url))
    assert optuna.get_all_study_names(url) == ["case", "case #2", "case #3"]


@pytest.mark.parametrize(
    "url", ["", "studies.db", "nosuch://x", "sqlite:///{0}/missing/a.db", "sqlite:///{0}/text"]
)
def test_a_bad_storage_is_an_error_before_any_launch(tmp_path, url):
    (tmp_path / "text").write_text("not a database, but long enough to be taken for one" * 9)
    timer = FakeTimer(bowl((16, 8)))
    with pytest.raises(TunerError, match="cannot open the Optuna storage"):
        search(space(), timer, Effort(storage=url.format(tmp_path)))
    assert timer.launches == 0


def test_a_search_prints_nothing_and_loads_no_opencl():
    script = """
import sys
from tests.search.fakes import FakeSafety, at, number, FakeTimer, bowl, space
from tuner.search import search
from tuner.search import Effort
assert "optuna" not in sys.modules
for sampler in ("lws", "tpe", "random"):
    search(space(), FakeTimer(bowl((16, 8))), Effort("rapid", sampler))
assert not {"pyopencl", "sklearn", "torch"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
