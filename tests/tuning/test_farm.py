"""A real scheduler and real workers, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.boards import URLS
from tests.own_kernels import CRASH, SCALE, failing, write_launch
from tests.search.test_replay import RECORDING
from tuner import Table
from tuner.devices.local import find_devices, why_unusable
from tuner.table.trials import trials_path

NO_DRIVER = {"OCL_ICD_VENDORS": "/nonexistent", "OCL_ICD_FILENAMES": ""}
DASK = Path(sys.executable).with_name("dask")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


class Cluster:
    """Its processes run in a folder of their own, with none of the test's files."""

    def __init__(self, folder):
        self.folder, self.address, self.processes = folder, free_address(), []
        host, port = self.address.removeprefix("tcp://").split(":")
        self._start("scheduler", "--host", host, "--port", port, "--dashboard-address", "127.0.0.1:0")

    def add_workers(self, *environments):
        from distributed import Client

        options = ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        workers = [self._start("worker", self.address, *options, env=env) for env in environments]
        with Client(self.address, timeout=120) as client:
            client.wait_for_workers(sum(each.poll() is None for each in self.processes) - 1, timeout=120)
        return workers

    def _start(self, *args, env=None):
        env = os.environ | {"TMPDIR": str(self.folder)} | (env or {})
        self.processes.append(
            subprocess.Popen([DASK, *args], cwd=self.folder, env=env, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]


@pytest.fixture
def cluster(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("cluster"))
    yield started
    for process in started.processes:
        process.kill()
        process.wait()


def on(found):
    return {"LWSTUNE_DEVICE": str(found.index)}


def tune_until_first_entry(file, cluster):
    table = file.with_name("t.json")
    command = [sys.executable, "-m", "tuner", "tune", file, "--table", table, "--cluster", cluster.address]
    coordinator = subprocess.Popen(
        [*command, "--mode", "rapid"], env=os.environ | NO_DRIVER, stderr=subprocess.PIPE, text=True
    )
    while not table.exists():
        assert coordinator.poll() is None, coordinator.stderr.read()
        time.sleep(0.01)
    return coordinator, table


def many_launches(folder, count):
    return [write_launch(folder, SCALE + f"// {n}", name=f"k{n}", size=16) for n in range(count)][-1]


def test_a_killed_worker_loses_nothing_and_one_with_no_device_is_skipped(found, cluster, tmp_path):
    victim, survivor, _ = cluster.add_workers(on(found), on(found), NO_DRIVER)
    coordinator, table = tune_until_first_entry(many_launches(tmp_path, 12), cluster)
    victim.kill()
    early = list(Table.load(table))
    errors = coordinator.communicate()[1]
    assert coordinator.returncode == 0, errors
    assert "on 2 workers" in errors
    assert "skipping worker" in errors
    assert len(early) < len(Table.load(table)) == 12
    assert all(row in list(Table.load(table)) for row in early)
    assert not psutil.Process(survivor.pid).children()


def test_a_worker_that_comes_back_takes_over_from_the_last_of_its_kind(found, cluster, tmp_path):
    (only,) = cluster.add_workers(on(found))
    coordinator, table = tune_until_first_entry(many_launches(tmp_path, 8), cluster)
    only.kill()
    only.wait()
    assert len(Table.load(table)) < 8
    cluster.add_workers(on(found))
    errors = coordinator.communicate()[1]
    assert coordinator.returncode == 0, errors
    assert len(Table.load(table)) == 8


def test_each_kind_of_device_gets_its_own_entries_in_one_table(found, cluster, lwstune, tmp_path, need):
    others = (each for each in find_devices() if each.device.id != found.device.id)
    other = need(next((each for each in others if not why_unusable(each.handle)), None), "a second device")
    cluster.add_workers(on(found), on(other))
    args = ["mobilenet-v1", "--only", "c1024", "--mode", "rapid", "--cluster", cluster.address, "--json"]
    records = json.loads(lwstune("tune", *args, env=NO_DRIVER).stdout)
    assert len({record["config_id"] for record in records}) == 1
    assert Table.load(tmp_path / "farm.lws.json").devices == sorted([found.device.id, other.device.id])


def test_losing_the_scheduler_is_a_clear_error_and_a_crash_was_already_recorded(cpu, cluster, tmp_path):
    cluster.add_workers(on(cpu))
    crasher = failing(CRASH, "get_local_size(0) == 2")
    write_launch(tmp_path, crasher, "local = [1]", "any_size = true", name="crashes", size=2)
    coordinator, table = tune_until_first_entry(many_launches(tmp_path, 30), cluster)
    cluster.processes[0].kill()
    errors = coordinator.communicate()[1]
    assert coordinator.returncode == 1
    assert "Traceback" not in errors
    assert "the connection to the scheduler was lost" in errors
    logs = [json.loads(line) for line in trials_path(table).read_text().splitlines() if line]
    assert {log["config_id"] for log in logs if log["winner"] is None} == {"crashes"}


def test_an_unreachable_scheduler_is_a_clear_error(lwstune):
    address = free_address()
    result = lwstune("tune", "mobilenet-v1", "--cluster", address, code=1)
    assert f"cannot reach a Dask scheduler at {address}" in result.stderr


def test_a_worker_can_own_a_board(lwstune, board, cluster, cpu, tmp_path):
    [worker] = cluster.add_workers(NO_DRIVER | {"LWSTUNE_REMOTE": URLS["ssh"]})
    file, before = many_launches(tmp_path, 2), board.bytes_carried()
    lwstune("tune", file, "--table", "t.json", "--mode", "rapid", "--cluster", cluster.address)
    assert set(Table.load(tmp_path / "t.json").usable_on(cpu.device.id)) == {"k0", "k1"}
    assert board.bytes_carried() > before
    worker.kill()


def test_the_scaling_benchmark_searches_on_its_simulated_board():
    from benchmarks.farm_scaling import configurations_per_s

    assert configurations_per_s(RECORDING, workers=1, per_worker=1, launch_s=0) > 0
