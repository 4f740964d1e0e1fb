"""The study of a search: it drives the sampler, and can be stored."""

import ast
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from tests.search.fakes import FakeTimer, bowl, grid, problem
from tuner.model.sizes import divides, format_size
from tuner.model.trial import Candidate, Failure
from tuner.search import search
from tuner.search.allowances import make_sampler
from tuner.search.findings import FINDINGS, Findings
from tuner.search.problem import Effort
from tuner.support.errors import TunerError

ROOT = Path(__file__).parents[2]


every_sampler = pytest.mark.parametrize("sampler", ["lws", "tpe", "random"])
WRONG = Failure("wrong", "12 of 4096 values differ")


@pytest.fixture
def storage(monkeypatch):
    """Stands for a database, so that a test can read the study of a search quickly."""
    kept = optuna.storages.InMemoryStorage()
    monkeypatch.setattr("tuner.search.storage.open_storage", lambda url: kept)
    return kept


def findings_of(storage):
    trials = optuna.load_study(study_name="case", storage=storage).trials
    return [Findings.from_json(trial.user_attrs.get(FINDINGS, {})) for trial in trials]


@every_sampler
def test_a_search_that_cannot_see_its_trials_learns_nothing(sampler, monkeypatch):
    def sizes_tried():
        outcome = search(problem(grid(edges="pad")), FakeTimer(bowl((16, 8))), Effort("rapid", sampler))
        return [trial.candidate for trial in outcome.trials]

    seeing = sizes_tried()
    monkeypatch.setattr(optuna.Study, "get_trials", lambda *_, **__: [])
    blind = sizes_tried()
    assert blind != seeing
    # TPE draws at random while it knows nothing. The others offer their first size for ever.
    assert len(blind) == 2 or sampler == "tpe"


@pytest.mark.parametrize("sampler", ["lws", "tpe"])
def test_a_search_that_is_shown_other_values_tries_other_sizes(sampler, monkeypatch):
    def sizes_tried():
        timer = FakeTimer(bowl((16, 8)))
        search(problem(grid(edges="pad")), timer, Effort("rapid", sampler))
        return set(timer.log)

    honest, tell = sizes_tried(), optuna.Study.tell
    monkeypatch.setattr(
        optuna.Study,
        "tell",
        lambda study, trial, value=None, state=None: tell(study, trial, value and 1e8 / value, state),
    )
    assert sizes_tried() != honest


@every_sampler
def test_a_new_sampler_for_every_question_makes_the_same_search(sampler, monkeypatch):
    """Through drift, outliers, refusals, an earlier crash, a wrong variant and wrong padding."""
    case = problem(*[grid((30, 14), edges="pad")] * 2, excluded=frozenset({Candidate((32, 4))}))
    effort = Effort("rapid", sampler)

    def time_ns(c):
        """Padding is quick, so that a padded size leads and is checked."""
        is_padded = c.lws and not divides(c.lws, (30, 14))
        return bowl((16, 4))(c) * (1, 0.7)[c.variant] * (0.8 if is_padded else 1)

    def run():
        timer = FakeTimer(
            time_ns,
            noise=0.01,
            outliers=0.15,
            slowness=lambda launch: 1 + 0.01 * launch,
            fault=lambda c: Failure("refused", "-5") if c.lws and c.lws[1] > 8 else None,
            wrong=lambda c: WRONG if c.variant or not divides(c.lws, (30, 14)) else None,
        )
        return search(case, timer, effort), timer.log

    class Forgetful:
        """Keeps a sampler for no longer than the sides of one trial."""

        def __getattr__(self, name):
            return getattr(make_sampler(case, effort), name)

        def before_trial(self, study, trial):
            self.sample_independent = make_sampler(case, effort).sample_independent

    outcome, log = run()
    assert sum("ruled out" in note for note in outcome.notes) == 2
    monkeypatch.setattr("tuner.search.explorer.make_sampler", lambda *_: Forgetful())
    assert run() == (outcome, log)


def test_corrections_for_drift_reach_the_study(storage):
    timer = FakeTimer(bowl((16, 8)), slowness=lambda launch: 2 if launch > 7 else 1)
    search(problem(), timer, Effort(storage="kept"))
    trials = optuna.load_study(study_name="case", storage=storage).trials
    first = {Candidate((t.params["lws_x"], t.params["lws_y"])): t.value for t in trials if t.params}
    corrected = {c: time_ns for findings in findings_of(storage) for c, time_ns in findings.corrected.items()}
    true = {candidate: timer.time_ns(candidate) for candidate in first}
    assert first != pytest.approx(true)
    assert first | corrected == pytest.approx(true)


def test_a_second_look_is_a_trial_that_corrects_the_first(storage):
    delayed = Candidate((16, 8))
    timer = FakeTimer(
        lambda c: bowl((16, 8), slope=0.03)(c) * (3 if c == delayed and timer.log.count(c) == 1 else 1)
    )
    assert search(problem(proposals=(delayed,)), timer, Effort(storage="kept")).winner == delayed
    trials = optuna.load_study(study_name="case", storage=storage).trials
    first, second = (trial for trial in trials if trial.user_attrs.get("lws") == "16x8")
    assert (first.value, second.value) == (30_000, 10_000)
    assert findings_of(storage)[second.number].corrected[delayed] == 10_000


def test_the_search_uses_nothing_private_of_optunas():
    for path in (ROOT / "tuner" / "search").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
                assert ast.unparse(node.value) == "self", f"{path.name}: {ast.unparse(node)}"
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("optuna"):
                assert "._" not in ".".join([node.module, *(name.name for name in node.names)]), path.name


def test_a_stored_study_has_a_trial_for_each_candidate_and_names_the_winner(tmp_path):
    url, refused = f"sqlite:///{tmp_path}/studies.db", Candidate((32, 8))
    timer = FakeTimer(bowl((16, 8)), fault=lambda c: Failure("refused", "-5") if c == refused else None)
    outcome = search(
        problem(grid((32, 8)), grid((2, 2)), proposals=(refused,)), timer, Effort("rapid", storage=url)
    )
    study = optuna.load_study(study_name="case", storage=url)
    looks = {
        (t.user_attrs["lws"], t.params["variant"]): t for t in study.trials if t.state != TrialState.PRUNED
    }
    for stored, trial in zip(looks.values(), outcome.trials, strict=True):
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
