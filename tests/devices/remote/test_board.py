"""Tuning through a real sshd and a real adbd."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest

from tests.boards import URLS, wait_until
from tests.own_kernels import CRASH, HANG, SCALE, SLOW_ALONE, failing, launch_of, write_launch
from tuner import Table, TunerError
from tuner.devices.remote import board as board_module
from tuner.devices.remote.board import Board, BoardGone, Connection
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.arguments import Buffer, Constant
from tuner.model.config import Config
from tuner.search import Effort
from tuner.tuning.pipeline import Job, tune_launch

SSH = URLS["ssh"]
MIB = 2**20
FOUR, EIGHT = Config((4,)), Config((8,))


def test_devices_tune_check_and_score(lwstune, url, cpu, tmp_path):
    [listed] = json.loads(lwstune("devices", "--remote", url, "--json").stdout)
    assert (listed["name"], listed["default"]) == (cpu.device.id.name, True)
    file = write_launch(tmp_path, SLOW_ALONE, "local = [1]", "any_size = true", "local_sizes = [[1], [16]]")
    lwstune("tune", file, "--remote", url, "--table", "t.json")
    assert Table.load(tmp_path / "t.json").usable_on(cpu.device.id)["k"].lws == (16,)
    assert " ok " in lwstune("check", file, "--remote", url, "--table", "t.json").stdout
    small = write_launch(tmp_path, SCALE, name="small", size=4, file="small.toml")
    assert json.loads(lwstune("score", small, "--remote", url, "--json").stdout)[0]["sizes"] >= 3


def test_from_python_the_board_is_kept_until_the_script_ends(board):
    script = f"""if True:
        import numpy as np, tuner
        x = np.ones(256, np.float32)
        choices = dict(local=1, local_sizes=[1, 16], answer={{1: 2 * x}}, any_size=True)
        print(tuner.tune({SLOW_ALONE!r}, "k", 256, [x, 0 * x], remote={SSH!r}, **choices).entry.lws)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as python:
        assert python.stdout.readline() == "(16,)\n" and board.processes()
        python.communicate("\n")
    assert python.returncode == 0


def test_faults_name_their_cause(lwstune, board, monkeypatch, tmp_path):
    def error_of(url):
        return lwstune("devices", "--remote", url, code=1).stderr

    assert "cannot reach ssh://board:9: " in (said := error_of("ssh://board:9")) and "refused" in said
    assert "'nothing' not found" in error_of("adb://nothing")
    assert "/no/libmali.so: cannot open" in error_of(f"{SSH}?library=/no/libmali.so")
    assert "?env=RUSTICL_ENABLE=panfrost" in error_of(f"{SSH}?env=OCL_ICD_VENDORS=/nowhere")
    assert "?folder=" in error_of(f"{SSH}?folder=/proc")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install adb" in error_of("adb://")


def test_a_login_script_that_prints_and_an_awkward_folder_do_no_harm(board, url, tmp_path):
    folder = tmp_path / "a 'b' $(touch x) `y`;\\"
    folder.mkdir()
    (board.home / ".bashrc").write_text("echo Welcome")
    try:
        with Board(f"{url}?folder={folder}") as remote, Worker(board=remote) as worker:
            assert worker.query("kernel void ask(global uchar *out) { *out = 7; }", "", 1) == b"\7"
            assert remote.connection.folder.startswith(str(folder))
    finally:
        (board.home / ".bashrc").unlink()
    assert not any(folder.iterdir())


@pytest.mark.parametrize(("how", "kind"), [(HANG, "timeout"), (CRASH, "crash")])
def test_a_hang_or_a_crash_costs_its_candidate_and_data_crosses_once(board, url, how, kind):
    count = 2 * MIB
    given = Buffer("float32", count, np.random.default_rng(0).random(count, np.float32).tobytes())
    code = failing(how, "get_local_size(0) == 4")
    launch = launch_of(code, given, Buffer("float32", count, Constant(0)), size=(count,), baseline=(16,))
    before = board.bytes_carried()
    with (
        Board(url) as remote,
        Worker(board=remote) as worker,
        worker.evaluator(MeasureTask(launch, timeout_s=3)) as evaluator,
    ):
        assert evaluator.time([FOUR])[0].kind == kind
        assert evaluator.check(EIGHT) is None
        wait_until(lambda: sum(" serve " in line and "sh -c" not in line for line in board.processes()) == 1)
    assert 8 * MIB < board.bytes_carried() - before < 10 * MIB


def test_seeded_data_and_outputs_stay_on_the_board(board):
    before = board.bytes_carried()
    with (
        Board(SSH) as remote,
        Worker(board=remote) as worker,
        worker.evaluator(MeasureTask(launch_of(SCALE, size=(4 * MIB,)))) as evaluator,
    ):
        assert evaluator.check(EIGHT) is None
    assert board.bytes_carried() - before < MIB


def test_a_pulled_cable_costs_one_candidate_and_the_board_clears_up_by_itself(board, url):
    warnings = []

    def mend(message):
        warnings.append(message)
        wait_until(board.is_clean)
        board.plug_in()

    with (
        Board(f"{url}?patience=4", mend) as remote,
        Worker(board=remote) as worker,
        worker.evaluator(MeasureTask(launch_of(SCALE))) as evaluator,
    ):
        board.pull_cable()
        lost, timed = evaluator.time([FOUR, EIGHT])
    assert lost.reason == f"the connection to {url} was lost" and timed > 0
    assert len(warnings) == 1


@pytest.mark.parametrize("when", ["preparing", "searching"])
def test_a_reboot_costs_no_entry_and_what_it_left_is_cleared(board, url, when):
    reboots = []

    def reboot_once(*_):
        if not reboots:
            board.cut_power()
            reboots.append(list(board.disk.iterdir()))
            board.boot()

    launch = launch_of(SLOW_ALONE, baseline=(1,))
    with Board(url, lambda _: None) as remote, Worker(board=remote) as worker:
        if when == "preparing":
            reboot_once()
        tuned = tune_launch(worker, Job(launch, Effort("rapid")), lambda _: None, reboot_once)
    assert tuned.entry.lws != (1,) and len(reboots[0]) == 1
    assert sum(bool(trial.failure) for trial in tuned.log.trials_of(launch)) <= 1


def test_a_candidate_that_has_run_is_not_blamed_for_a_reboot(board):
    with (
        Board(SSH, lambda _: None) as remote,
        Worker(board=remote) as worker,
        worker.evaluator(MeasureTask(launch_of(SCALE))) as evaluator,
    ):
        assert evaluator.time([FOUR])[0] > 0
        board.cut_power()
        board.boot()
        assert evaluator.time([FOUR])[0] > 0


@pytest.mark.parametrize("late", ["disk", "driver"])
def test_a_board_that_answers_before_it_is_ready_is_waited_for(board, tmp_path, late):
    folder = {"disk": tmp_path / "disk", "driver": board.folder / "vendors"}[late]
    (tmp_path / "disk").mkdir()
    with Board(f"{SSH}?folder={tmp_path}/disk&library=libOpenCL.so.1", lambda _: None) as remote:
        first = remote.connection
        board.cut_power()
        away = folder.rename(folder.with_name("away"))
        board.boot()
        wait_until(lambda: first.is_lost)
        arrival = threading.Timer(3, away.rename, [folder])
        arrival.start()
        try:
            with Worker(board=remote) as worker:
                assert worker.device.kind == "cpu" and folder.exists()
        finally:
            arrival.join()


def test_a_board_that_stays_away_ends_the_run(board):
    with Board(f"{SSH}?wait=1", lambda _: None) as remote, Worker(board=remote) as worker:
        board.cut_power()
        try:
            with pytest.raises(BoardGone, match="did not come back"):
                tune_launch(worker, Job(launch_of(SCALE), Effort("rapid")))
        finally:
            board.boot()
    with Board(SSH) as remote:
        own = remote.connection.folder.rpartition("/")[2]
        assert [path.name for path in board.disk.iterdir()] == [own]


def test_a_killed_host_leaves_nothing_even_in_a_hang(board, url, tmp_path):
    file = write_launch(tmp_path, failing(HANG, "1"))
    host = subprocess.Popen(
        [sys.executable, "-m", "tuner", "tune", file, "--remote", url], cwd=tmp_path, stderr=subprocess.PIPE
    )
    assert b"Device 0" in host.stderr.readline()
    [runner] = [each for each in psutil.process_iter(["name", "cmdline"]) if is_runner_of(each, board)]
    spent_s = runner.cpu_times().user
    wait_until(lambda: runner.cpu_times().user > spent_s + 2)
    host.kill()
    host.communicate()
    wait_until(board.is_clean, 30)


def is_runner_of(process, board):
    words = process.info["cmdline"] or []
    return words[1:2] == ["serve"] and words[2].rpartition("/")[2] in os.listdir(board.disk)  # noqa: PTH208


def test_a_board_that_shares_its_memory_refuses_what_would_not_fit(board, monkeypatch):
    with Board(SSH) as remote:
        assert 0 < remote.connection.available_bytes() <= psutil.virtual_memory().total
        monkeypatch.setattr(Connection, "available_bytes", lambda _: 1600 * MIB)
        with (
            Worker(board=remote) as worker,
            pytest.raises(TunerError, match="1,200 MiB to spare of the memory that it shares"),
        ):
            tune_launch(worker, Job(launch_of(SCALE, size=(80 * MIB,)), Effort("rapid")))


@pytest.fixture
def sysfs(board):
    def show(files):
        for name, value in files.items():
            (board.sysfs / name).parent.mkdir(parents=True, exist_ok=True)
            (board.sysfs / "next").write_text(f"{value}\n")
            (board.sysfs / "next").rename(board.sysfs / name)

    show(
        {
            "devfreq/dmc/cur_freq": 528_000_000,
            "devfreq/fb000000.gpu/cur_freq": 300_000_000,
            "devfreq/fb000000.gpu/max_freq": 1_000_000_000,
            "thermal/thermal_zone0/type": "soc-thermal",
            "thermal/thermal_zone0/temp": 99_000,
            "thermal/thermal_zone5/type": "gpu-thermal",
            "thermal/thermal_zone5/temp": 76_200,
            "thermal/thermal_zone5/trip_point_0_type": "passive",
            "thermal/thermal_zone5/trip_point_0_temp": 75_000,
            "thermal/thermal_zone5/trip_point_1_type": "passive",
            "thermal/thermal_zone5/trip_point_1_temp": 85_000,
            "thermal/cooling_device3/type": "devfreq-fb000000.gpu",
            "thermal/cooling_device3/cur_state": 0,
        }
    )
    yield show
    subprocess.run(["rm", "-r", *board.sysfs.iterdir()], check=True)


def test_devices_shows_the_clock_and_the_temperature(lwstune, sysfs):
    assert lwstune("devices", "--remote", SSH).stdout.endswith("The board's GPU: 300 MHz, 76 C\n")


@pytest.mark.parametrize(
    ("file", "hot", "cool"),
    [
        ("thermal/thermal_zone5/temp", 86_000, 60_000),
        ("thermal/cooling_device3/cur_state", 2, 0),
        ("devfreq/fb000000.gpu/max_freq", 600_000_000, 1_000_000_000),
    ],
)
def test_tuning_waits_for_a_throttled_gpu(sysfs, file, hot, cool):
    warnings = []
    with Board(SSH, lambda message: (warnings.append(message), sysfs({file: cool}))) as remote:
        remote.cool_down()
        sysfs({file: hot})
        wait_until(lambda: remote.connection.gpu.is_throttled)
        remote.cool_down()
        assert not remote.connection.gpu.is_throttled
    assert len(warnings) == 1 and "waiting for it to cool" in warnings[0]


def test_an_older_kernels_unnamed_cooling_device_is_known_by_its_number_of_states(sysfs):
    gpu, memory = "thermal/cooling_device3", "thermal/cooling_device4"
    sysfs({"devfreq/fb000000.gpu/available_frequencies": "1000000000 600000000 300000000"})
    sysfs({f"{gpu}/type": "thermal-devfreq-1", f"{gpu}/max_state": 2})
    sysfs({f"{memory}/type": "thermal-devfreq-0", f"{memory}/max_state": 3, f"{memory}/cur_state": 1})
    with Board(SSH) as remote:
        assert not remote.connection.gpu.is_throttled
        sysfs({f"{gpu}/cur_state": 1})
        wait_until(lambda: remote.connection.gpu.is_throttled)


def test_a_board_that_stays_hot_is_waited_for_once_and_its_entries_say_so(sysfs, monkeypatch):
    monkeypatch.setattr(board_module, "LONGEST_PAUSE_S", 0.5)
    sysfs({"thermal/thermal_zone5/temp": 90_000})
    warnings = []
    with Board(SSH, warnings.append) as remote, Worker(board=remote) as worker:
        worker.cool_down()
        worker.cool_down()
        entry = tune_launch(worker, Job(replace(launch_of(SCALE), baseline=(1,)), Effort("rapid"))).entry
    assert len(warnings) == 2
    assert any("throttled during the search (300 MHz, 90 C)" in note for note in entry.notes)
