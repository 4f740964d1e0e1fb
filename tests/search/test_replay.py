"""Recordings, the replay and its baselines. The fixture holds three launches recorded on an NVIDIA H200."""

import gzip
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import replay_baselines as baselines
from benchmarks.replay import compare_noises, compare_strategies
from benchmarks.replay_timer import ReplayTimer, replay, space_of
from tuner.measure.landscape import read_landscapes, write_landscapes
from tuner.search import Effort, search
from tuner.support.errors import TunerError

RECORDING = Path(__file__).with_name("h200-part.jsonl.gz")
SCRIPT = Path(__file__).parents[2] / "benchmarks" / "replay.py"
SPARSE = {
    "name": "sparse",
    "kernel": "k",
    "device": {"name": float("nan"), "compute_units": None, "max_work_item_sizes": None},
    "max_work_group_size": None,
    "preferred_multiple": None,
    "global_size": [100, 64],
    "points": [[[48, 1], [300, 310]], [[48, 2], [100, 101, 900]], [[80, 4], [200]]],
}


@pytest.fixture(scope="module")
def landscapes():
    return read_landscapes(RECORDING)


@pytest.fixture
def sparse(tmp_path):
    path = tmp_path / "sparse.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(SPARSE).encode() + b"\r\n\r\n")
    return path


def run_script(*args, cwd):
    return subprocess.run([sys.executable, SCRIPT, *map(str, args)], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["copy.jsonl", "copy.jsonl.gz"])
def test_recordings_survive_writing_and_reading(landscapes, sparse, tmp_path, name):
    both = [*landscapes, *read_landscapes(sparse)]
    write_landscapes(tmp_path / name, both)
    assert read_landscapes(tmp_path / name) == both


def test_the_score_is_the_best_median_over_the_chosen_one(sparse):
    (landscape,) = read_landscapes(sparse)
    assert (landscape.score((48, 2)), landscape.score((80, 4))) == (1, 101 / 200)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"", "holds no recordings"),
        ("a.jsonl", b"\n\xff{", "line 2"),
        ("a.jsonl", json.dumps(SPARSE | {"points": [[[4], [1]]]}).encode(), "number of axes"),
        ("a.jsonl", json.dumps(SPARSE | {"points": [[[4, 4], [0]]]}).encode(), "points"),
        ("a.jsonl.gz", gzip.compress(b"x" * 99, mtime=0)[:-9], "cannot read"),
    ],
)
def test_a_bad_recording_is_an_error_that_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TunerError, match=message):
        read_landscapes(tmp_path / name)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_comes_close_to_the_best_recorded_size(landscapes, seed):
    for landscape, choice in zip(landscapes, replay(landscapes, Effort(seed=seed)), strict=True):
        assert landscape.score(choice.lws) > 0.96, landscape.name
        assert choice.launches < 80


def test_added_noise_costs_few_more_launches(landscapes):
    quiet, noisy = compare_noises(landscapes, range(3), [0, 0.1])["Launches"]
    assert quiet < noisy < 80


def test_the_replay_counts_every_sample_drawn(landscapes):
    drawn = []

    class Watched(ReplayTimer):
        def sample(self, candidate):
            drawn.append(super().sample(candidate))
            return drawn[-1]

    winner = search(space_of(landscapes[0]), Watched(landscapes[0], 0), Effort()).winner
    choice = next(replay(landscapes, Effort()))
    assert (choice.lws, choice.launches, choice.device_ns) == (winner.lws, len(drawn), sum(drawn))


@pytest.mark.parametrize("points", [None, {None: (5.0,)}, {(48, 1): (5.0,)}], ids=["few", "default", "one"])
def test_every_strategy_keeps_to_the_listed_sizes(sparse, points):
    (landscape,) = read_landscapes(sparse)
    landscape = replace(landscape, points=points or landscape.points)
    scores = compare_strategies([landscape], range(1))["Geometric mean"]
    assert len(scores) == 13 + (None in landscape.points)
    assert scores["lwstune normal"] == 1


def test_the_json_lists_a_choice_for_each_recording(landscapes, tmp_path):
    printed = json.loads(run_script(RECORDING, "--seed", 4, "--json", cwd=tmp_path).stdout)
    assert printed == [
        {
            "name": choice.name,
            "lws": list(choice.lws),
            "launches": choice.launches,
            "device_ns": choice.device_ns,
        }
        for choice in replay(landscapes, Effort(seed=4))
    ]


def test_the_comparison_labels_reimplementations_and_draws_a_plot(sparse, tmp_path):
    result = run_script(sparse, "--seeds", 1, "--plot", "plot.png", cwd=tmp_path)
    assert "ACL NORMAL*" in result.stdout
    assert "* A reimplementation" in result.stdout
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_file_is_an_error_without_a_traceback(tmp_path):
    result = run_script("missing.jsonl", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (
        1,
        "error: cannot read missing.jsonl: No such file or directory\n",
    )


@pytest.mark.parametrize(
    ("global_size", "counts"),
    [
        ((56, 112, 32), [11, 338, 3301]),
        ((14, 28, 256), [11, 266, 2387]),
        ((7, 14, 512), [7, 187, 1416]),
        ((4, 7, 1024), [7, 129, 703]),
        ((256, 256, 1), [5, 35, 750]),
        ((1000, 1, 1), [2, 12, 63]),
    ],
)
def test_acls_modes_have_as_many_candidates_as_the_librarys(global_size, counts):
    modes = ("rapid", "normal", "exhaustive")
    assert [len(list(baselines.acl_candidates(mode, global_size, 256))) for mode in modes] == counts


def test_tflites_fast_rule_gives_its_known_sizes():
    assert baselines.tflite_fast_size((256, 256, 1), 256) == (128, 2, 1)
    assert baselines.tflite_fast_size((56, 56, 16), 256) == (28, 1, 8)


def test_mnn_offers_powers_of_two_within_its_bounds():
    assert list(baselines.mnn_candidates("fast", (512, 512, 1), 256)) == [(4, 16, 1), (8, 8, 1), (16, 4, 1)]
    assert max(baselines.mnn_candidates("wide", (20, 1, 1), 256)) == (16, 4, 4)


def test_a_space_of_macros_is_replayed_with_a_build_for_each_point(tmp_path):
    values = [
        [x, a, b, word] for x in (32, 64, 96) for a in range(1, 9) for b in range(1, 9) for word in "pq"
    ]
    points = [
        [
            each,
            None
            if each[1] == 8
            else 100 + abs(each[0] - 64) + 9 * abs(each[1] - 5) + 7 * each[2] + 30 * (each[3] == "p"),
        ]
        for each in values
        if each[1] != each[2] + 1
    ]
    line = {"name": "made up", "parameters": ["x", "a", "b", "word"], "local": ["x"], "points": points}
    (path := tmp_path / "macros.jsonl").write_text(json.dumps(line))
    printed = subprocess.run([sys.executable, SCRIPT, path, "--json"], capture_output=True, check=True).stdout
    assert json.loads(printed) == [{"name": "made up", "values": [64, 5, 1, "q"], "builds": 100}]
