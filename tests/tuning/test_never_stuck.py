"""Kernels that really hang and crash, on CPU drivers."""

import json
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import psutil
import pytest

from tests.fake_device import faking
from tests.own_kernels import CRASH, HANG, SCALE, failing, launch_of, write_launch
from tuner import Table
from tuner.measure.task import MeasureTask
from tuner.model.config import Config
from tuner.search import Effort
from tuner.table.trials import read_trials
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.run import Settings, TuningRun, tune_here


def wait_until(condition):
    gives_up_at = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < gives_up_at
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("how", "kind"), [(HANG, "timeout"), (CRASH, "crash")])
def test_a_size_that_costs_the_worker_is_recorded_and_the_search_goes_on(cpu, worker, how, kind):
    launch = launch_of(failing(how, "get_local_size(0) == 4"), size=(16,), baseline=(1,))
    tuned = tune_launch(worker, Job(launch, Effort("exhaustive"), timeout_s=1))
    outcomes = {trial.config.lws: trial.failure and trial.failure.kind for trial in tuned.log.trials}
    assert outcomes.pop((4,)) == kind
    assert {(1,), (2,), (8,), (16,)} <= {lws for lws, failure in outcomes.items() if failure is None}
    assert tuned.entry.lws != (4,)


def test_the_baseline_is_not_blamed_for_a_damaged_worker(fake):
    losses = []
    with fake.evaluator(MeasureTask(launch_of(SCALE)), lambda *loss: losses.append(loss)) as evaluator:
        fake.link.process.kill()
        assert evaluator.time([evaluator.setup.baseline])[0] > 0
    assert losses == []


def test_a_resumed_run_does_not_retry_the_crasher(fake, tmp_path, monkeypatch):
    launch = launch_of(faking(SCALE, crash="local_x == 4"), size=(8,), baseline=(1,))
    table, settings = tmp_path / "t.json", Settings(Effort("exhaustive"))
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(TuningRun, "save", Mock(side_effect=KeyboardInterrupt))
        tune_here(TuningRun(table, fake.device, [launch], settings), fake)
    with fake.evaluator(MeasureTask(launch)):
        link = fake.link
    tune_here(TuningRun(table, fake.device, [launch], settings), fake)
    assert fake.link is link
    (log,) = read_trials(table).values()
    assert [t.config for t in log.trials if t.failure] == [Config((4,))]


def test_one_bad_launch_does_not_cost_the_others(cpu, lwstune, tmp_path):
    write_launch(tmp_path, failing(CRASH, "1"), name="crashes")
    write_launch(tmp_path, failing(HANG, "1"), name="hangs")
    write_launch(tmp_path, "kernel void k(global float *x, global float *y) { nonsense; }", name="broken")
    write_launch(tmp_path, SCALE, "glob = 1", name="mistyped")
    file = write_launch(
        tmp_path, 'kernel void k(global float *x, global float *y) { *y = 1; printf("!"); }', size=4
    )
    result = lwstune("tune", file, "--table", "t.json", "--timeout", "1", "--json", code=1)
    assert [entry["config_id"] for entry in json.loads(result.stdout)] == ["k"]
    for number, reason in enumerate(["crashed", "hung", "build failed", "unknown key 'glob'"], 1):
        assert any(f"launch {number}" in line and reason in line for line in result.stderr.splitlines())


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_worker_and_loses_no_entry(cpu, lwstune, tmp_path, stop):
    write_launch(tmp_path, SCALE, name="first", size=4)
    file = write_launch(tmp_path, failing(HANG, "1"), name="second", size=4)
    table = tmp_path / "t.json"
    command = [sys.executable, "-m", "tuner", "tune", file, "--table", table, "--timeout", "600"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as parent:
        try:
            wait_until(table.exists)
            children = psutil.Process(parent.pid).children()
            time.sleep(1)
        finally:
            parent.send_signal(stop)
        assert b"Traceback" not in parent.stderr.read()
    assert parent.returncode != 0
    assert children
    wait_until(lambda: all(map(has_ended, children)))
    ((_, first),) = Table.load(table)
    (tmp_path / "second.cl").write_text(SCALE)
    resumed = json.loads(lwstune("tune", file, "--table", table, "--json").stdout)
    assert [entry["wall_s"] is None for entry in resumed] == [True, False]
    assert Table.load(table).get(cpu.handle, "first") == first
