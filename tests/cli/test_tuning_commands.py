import gzip
import json
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.own_kernels import SCALE, SLOW_ALONE, launch_of, write_launch
from tuner import Table
from tuner.devices.local import find_devices
from tuner.search import Effort
from tuner.table.trials import read_trials
from tuner.tuning.audit import audit
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.run import Settings, TuningRun, tune_here
from tuner.tuning.safety import SizeSafety
from tuner.tuning.staleness import needs_tuning

EXAMPLES = Path(__file__).parents[2] / "examples"
SLOW = launch_of(SLOW_ALONE, size=(4096,), baseline=(1,))


@pytest.fixture(scope="module")
def entry(worker, tmp_path_factory):
    run = TuningRun(tmp_path_factory.mktemp("t") / "t.json", worker.device, [SLOW], Settings(Effort("rapid")))
    tune_here(run, worker)
    return run.entries[0]


def test_a_workload_is_tuned_into_a_file_named_after_the_device(found, lwstune, tmp_path):
    args = ["tune", "mobilenet-v1", "--only", "*c1024*", "--batch", "2", "--mode", "rapid"]
    result = lwstune(*args)
    (table,) = tmp_path.glob("*.lws.json")
    ((device, entry),) = Table.load(table)
    assert device == found.device.id
    assert "_n2_c1024" in entry.config_id
    assert device.name in result.stderr
    assert table.name in result.stderr
    _, row, macros, total, *_ = lines = result.stdout.splitlines()
    assert (row[:9], macros[:8], total[:5], max(map(len, lines))) == ("depthwise", "  TILE_X", "total", 80)
    assert "\x1b" not in result.stderr

    before = table.read_bytes()
    assert "already in the table" in lwstune(*args).stderr
    assert table.read_bytes() == before
    assert json.loads(lwstune(*args, "--retune", "--json").stdout)[0]["wall_s"] > 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["mobilenet-v9"], "neither a file nor a bundled workload"),
        (["mobilenet-v1", "--only", "nothing"], "matches no id"),
        (["mobilenet-v1", "--target", "g67"], "unknown target"),
        (["mobilenet-v1", "--table", "no/such/t.json"], "cannot write"),
        (["mobilenet-v1", "--storage", "nonsense"], "Optuna storage"),
        (["empty.toml", "--table", "t.json"], "nothing to tune"),
        (["mobilenet-v1", "--table", "t.json"], "damaged"),
    ],
)
def test_bad_input_is_refused_before_a_device_is_opened_and_nothing_is_lost(lwstune, tmp_path, args, message):
    (tmp_path / "empty.toml").touch()
    (tmp_path / "t.json").write_text("{ cut off")
    result = lwstune("tune", *args, code=1)
    assert message in result.stderr
    assert "Device" not in result.stderr
    assert (tmp_path / "t.json").read_text() == "{ cut off"


def test_a_spent_budget_leaves_the_rest_to_the_next_run(worker, tmp_path):
    launches = [launch_of(SCALE, config_id=name, size=(2,), baseline=(1,)) for name in "abc"]
    tune_launch(worker, Job(launches[0], Effort()))
    run = TuningRun(
        tmp_path / "t.json", worker.device, launches, Settings(Effort(), deadline=time.monotonic())
    )
    tune_here(run, worker)
    assert [entry.config_id for entry in run.entries] == ["a"]
    assert len(TuningRun(tmp_path / "t.json", worker.device, launches, Settings(Effort())).pending) == 2


@pytest.mark.parametrize("costliest_first", [False, True])
def test_a_search_that_a_budget_left_empty_handed_is_repeated_last(worker, entry, tmp_path, costliest_first):
    table, path = Table(), tmp_path / "t.json"
    table.put(worker.device.id, replace(entry, lws=entry.baseline_lws, kept="budget"))
    path.write_bytes(table.to_json())
    launches = [SLOW, launch_of(SCALE, config_id="new")]
    run = TuningRun(path, worker.device, launches, Settings(Effort("rapid"), costliest_first=costliest_first))
    tune_here(run, worker)
    assert list(run.seconds) == ["new", SLOW.config_id]
    assert not TuningRun(path, worker.device, launches, Settings(Effort())).pending


def test_the_costliest_launch_is_tuned_first(worker, tmp_path):
    launches = [launch_of(SCALE, config_id="rare"), launch_of(SCALE, config_id="often", occurrences=10**6)]
    settings = Settings(Effort("rapid"), costliest_first=True)
    run = TuningRun(tmp_path / "t.json", worker.device, launches, settings)
    tune_here(run, worker)
    assert list(run.seconds) == ["often", "rare"]


@pytest.mark.parametrize(
    ("change", "status", "reason"),
    [
        ({}, "ok", ""),
        ({"driver_version": "0.1"}, "stale", "driver 0.1"),
        ({"source_hash": "0"}, "stale", "source"),
        ({"global_size": (8,)}, "stale", "global size 8"),
        ({"macros": {"GONE": 1}}, "stale", "macro"),
        ({"setup_hash": "0"}, "stale", "the arguments"),
        ({"origin": "imported"}, "stale", "imported"),
        ({"lws": (2**20,)}, "illegal", "at most"),
    ],
)
def test_check_gives_the_reason_and_tune_renews_the_entry(worker, entry, change, status, reason):
    finding = audit(worker, SLOW, replace(entry, **change))
    assert finding.status == status
    assert reason in finding.reason
    assert needs_tuning(replace(entry, **change), SizeSafety.on(worker, SLOW), worker.device) == (
        status != "ok"
    )


def test_check_finds_slower_and_wrong_entries(worker, entry):
    fast = launch_of(SLOW_ALONE, size=(4096,), baseline=(64,))
    assert audit(worker, fast, replace(entry, lws=(1,), baseline_lws=(64,))).status == "slower"
    leaky = launch_of(SLOW_ALONE.replace("2 * x[i]", "get_local_size(0)"), size=(4096,), baseline=(1,))
    assert audit(worker, leaky, replace(entry, source_hash=leaky.source_hash)).status == "wrong"


def test_check_exits_non_zero_only_for_faults(found, lwstune, tmp_path):
    file = write_launch(tmp_path, SLOW_ALONE, "local = [1]", "any_size = true", size=4096)
    lwstune("tune", file, "--table", "t.json", "--mode", "rapid")
    assert " ok " in lwstune("check", file, "--table", "t.json").stdout
    write_launch(tmp_path, SCALE, name="new")
    findings = json.loads(lwstune("check", file, "--table", "t.json", "--json", code=1).stdout)
    assert [finding["status"] for finding in findings] == ["ok", "missing"]


def test_score_times_every_size_and_saves_the_recording(found, lwstune, tmp_path):
    file = write_launch(tmp_path, SLOW_ALONE, size=128)
    (score,) = json.loads(lwstune("score", file, "-o", "board.jsonl.gz", "--json").stdout)
    recording = json.loads(gzip.decompress((tmp_path / "board.jsonl.gz").read_bytes()))
    assert {str(lws) for lws, _ in recording["points"]} == {"None", *(f"[{2**n}]" for n in range(8))}
    assert recording["device"]["name"] == found.device.id.name
    assert 0 < score["score"] <= 1
    assert "exists" in lwstune("score", file, "-o", "board.jsonl.gz", code=1).stderr


@pytest.mark.parametrize("name", ["blur", "transpose", "update"])
def test_the_examples_tune_and_their_outputs_match(found, lwstune, tmp_path, name):
    result = lwstune("tune", EXAMPLES / f"{name}.toml", "--mode", "rapid", "--json")
    (entry,) = json.loads(result.stdout)
    assert entry["safety"] == ("vouched" if name == "transpose" else "proved")
    assert not entry["saw_wrong"] and entry["kept"] in (None, "tie", "budget")
    (log,) = read_trials(next(tmp_path.glob("*.lws.json"))).values()
    assert len({trial.config.lws for trial in log.trials if trial.time_ns}) > 1


@pytest.mark.parametrize("limit", [1, 288])
def test_a_small_limit_on_a_real_driver_is_respected(lwstune, tmp_path, need, limit):
    need(any("Portable" in each.device.platform for each in find_devices()), "PoCL")
    file = write_launch(tmp_path, SCALE, "local = [1]", size=17 * 19)
    args = ["--device", "pocl", "--mode", "exhaustive", "--table", "t.json"]
    lwstune("tune", file, *args, env={"POCL_MAX_WORK_GROUP_SIZE": str(limit)})
    (log,) = read_trials(tmp_path / "t.json").values()
    sized = {trial.config.lws: trial.failure for trial in log.trials if trial.config.lws}
    assert sized == {(side,): None for side in (1, 17, 19) if side <= limit}


def test_a_second_only_adds_to_the_first(lwstune):
    def ids(*patterns):
        flags = [word for pattern in patterns for word in ("--only", pattern)]
        rows = json.loads(lwstune("suggest", "mobilenet-v1", "--target", "g76", "--json", *flags).stdout)
        return {row["config_id"] for row in rows}

    assert ids("c1024", "c32") == ids("c1024") | ids("c32") != ids("c32")
