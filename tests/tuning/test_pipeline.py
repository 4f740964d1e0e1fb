"""Whole tunings on the fake device, where the best size and every fault are known."""

import json

import pytest

from tests.fake_device import faking
from tests.own_kernels import SCALE, launch_of, write_launch
from tuner import Table
from tuner.search import Effort
from tuner.tuning.pipeline import Job, tune_launch

BEST_AT_16 = "1000 * (10 + abs(local_x - 16))"


def tune(fake, mode="rapid", **formulas):
    launch = launch_of(faking(SCALE, **{"time_ns": BEST_AT_16} | formulas), baseline=(4,))
    return tune_launch(fake, Job(launch, Effort(mode)))


@pytest.mark.parametrize("mode", ["rapid", "normal", "exhaustive"])
def test_the_fastest_size_is_stored_with_its_true_speedup(fake, mode):
    entry = tune(fake, mode).entry
    assert (entry.lws, entry.speedup) == ((16,), pytest.approx(2.2, rel=0.01))


def test_a_baseline_that_nothing_beats_stays(fake):
    entry = tune(fake, time_ns=10_000).entry
    assert (entry.lws, entry.kept) == ((4,), "tie")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("refuse", "refused"), ("crash", "crash"), ("lose_context", "crash"), ("hang", "timeout")],
)
def test_the_next_best_size_wins_when_the_best_fails(fake, fault, kind):
    tuned = tune(fake, "exhaustive", **{fault: "local_x == 16"})
    assert tuned.entry.lws == (8,)
    assert {each.config.lws: each.failure.kind for each in tuned.log.trials if each.failure} == {(16,): kind}


@pytest.mark.parametrize(
    ("formulas", "words"),
    [
        ({"wrong": "local_x == 16"}, "the output in y differs"),
        ({"wrong": "local_x == 16 and run % 9 == 0"}, "the output in y differs"),
        ({"overrun": "local_x == 16"}, "it writes past the end of y"),
    ],
)
def test_a_fast_size_that_is_wrong_is_never_stored(fake, formulas, words):
    entry = tune(fake, **formulas).entry
    assert (entry.lws != (16,), entry.saw_wrong, words in " ".join(entry.notes)) == (True, True, True)


def test_a_vouched_size_that_reads_past_a_buffer_is_never_stored(fake):
    code = faking(SCALE.replace("2 *", "get_local_size(0) *"), time_ns=BEST_AT_16, stray_read="local_x == 16")
    entry = tune_launch(fake, Job(launch_of(code, baseline=(4,)), Effort("rapid"))).entry
    assert entry.lws != (16,) and "reads or writes past the end" in " ".join(entry.notes)


def test_the_commands_tune_a_launch_file_and_check_its_table(fake_lwstune, tmp_path):
    write_launch(tmp_path, faking(SCALE, time_ns=BEST_AT_16), "local = [4]")
    fake_lwstune("tune", "k.toml", "--table", "t.json")
    ((device, entry),) = Table.load(tmp_path / "t.json")
    assert (device.name, entry.lws) == ("Fake device", (16,))
    (finding,) = json.loads(fake_lwstune("check", "k.toml", "--table", "t.json", "--json").stdout)
    assert finding["status"] == "ok"


@pytest.mark.parametrize(
    ("name", "after_update", "status"),
    [("wrong", "local_x == 16", "wrong"), ("time_ns", "1000 * local_x", "slower")],
)
def test_check_fails_an_entry_once_the_device_behaves_otherwise(
    fake_lwstune, tmp_path, name, after_update, status
):
    formulas = {"time_ns": BEST_AT_16, "wrong": False}
    formulas[name] = f"{after_update} if exists('update') else {formulas[name]}"
    write_launch(tmp_path, faking(SCALE, **formulas), "local = [4]")
    fake_lwstune("tune", "k.toml", "--table", "t.json")
    (tmp_path / "update").touch()
    (finding,) = json.loads(fake_lwstune("check", "k.toml", "--table", "t.json", "--json", code=1).stdout)
    assert finding["status"] == status
