import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.table.samples import (
    ADRENO_630,
    ADRENO_640,
    EVERY_FIELD,
    MALI,
    NO_DEFAULTS,
    REWRITTEN,
    imported,
    log_for,
    measured,
    saved,
    sizes,
    table_of,
)
from tuner import DeviceId, Entry, Table, TunerError
from tuner.model.trial import Failure
from tuner.table import codec, open_table
from tuner.table.store import editing
from tuner.table.trials import append_trials, read_trials, trials_path

# Every later release must open these two files. Never edit them; add files for a new version.
VERSION_1 = Path(__file__).parents[1] / "released" / "version-1.json"
EXAMPLE_GPU = DeviceId("Example GPU", "Example", 2, "Adreno(TM) 640")
GOOD = table_of(measured("a"), measured("b")).to_json()


def test_a_version_1_table_opens_with_every_field():
    blur = Entry(
        "blur_1080p", (32, 4), kernel="blur", global_size=(1920, 270), pad=True,
        macros={"ROWS": 4, "TYPE": "half"}, local_bytes=(512,), baseline_lws=(16, 16), time_ns=4e5,
        baseline_time_ns=6e5, interval=(1.4, 1.6), samples=12, launches=61, check_launches=9, occurrences=3,
        driver_version="1.2.3", source_hash="0123456789abcdef", program_keys=("fedcba9876543210",),
        global_offset=(0, 2), setup_hash="0011223344556677",
        notes=("These figures are made up.",), outdated=True,
    )  # fmt: skip
    assert list(Table.load(VERSION_1)) == [
        (EXAMPLE_GPU, blur),
        (DeviceId("unknown device"), imported("softmax_f32_0_10_midgard_MP2", None, wbsm=-2)),
    ]


def test_version_1_trials_open():
    log = read_trials(VERSION_1)[EXAMPLE_GPU, "blur_1080p"]
    assert (log.baseline.lws, log.winner.lws) == ((16, 16), (32, 4))
    assert (log.global_sizes[log.winner.macros], log.winner.macros["ROWS"]) == ((1920, 270), 4)
    assert [trial.time_ns for trial in log.trials] == [610000, 390000, None]
    assert log.trials[2].failure == Failure("refused", "OUT_OF_RESOURCES")


def test_the_file_does_not_depend_on_order_and_one_change_is_one_line():
    assert table_of(measured("b"), measured("a")).to_json() == GOOD
    changed = table_of(measured("a", (1, 1)), measured("b")).to_json()
    assert sum(a != b for a, b in zip(GOOD.splitlines(), changed.splitlines(), strict=True)) == 1


@given(st.dictionaries(st.text(min_size=1), st.none() | sizes), st.text())
def test_any_table_survives_its_file(rows, name):
    devices = {DeviceId(name): {config_id: measured(config_id, lws) for config_id, lws in rows.items()}}
    assert codec.decode(codec.encode(devices)) == devices


def test_devices_that_share_a_name_keep_their_own_entries(tmp_path):
    path = saved(tmp_path / "t.json", ADRENO_630, measured(lws=(3,)), ADRENO_640, measured(lws=(4,)))
    table = Table.load(path)
    assert [table.get(device, "blur").lws for device in (ADRENO_630, ADRENO_640)] == [(3,), (4,)]
    assert table.get(MALI, "blur") is None


def test_a_table_saved_on_windows_opens(tmp_path):
    (tmp_path / "t.json").write_bytes(b"\xef\xbb\xbf" + GOOD.replace(b"\n", b"\r\n"))
    assert Table.load(tmp_path / "t.json").to_json() == GOOD


DAMAGE = {
    "empty": (b"", "damaged"),
    "cut short": (GOOD[:-40], "damaged"),
    "binary": (b"\xff\xfe\x00", "damaged"),
    "other JSON": (b"[1, 2]", "not a tuning table"),
    "another format": (b'{"format": "other", "version": 1}', "not a tuning table"),
    "no devices": (b'{"format": "lws-tuner table", "version": 1}', "damaged"),
    "deep": (b'{"devices": ' + b"[" * 100_000, "damaged"),
    "newer": (b'{"format": "lws-tuner table", "version": 4, "devices": {}}', "version 4 is newer.*upgrade"),
    "zero side": (GOOD.replace(b"[16, 4]", b"[16, 0]"), r"devices\[0\].entries\[0\].lws\[1\]"),
    "zero time": (GOOD.replace(b"1000.0", b"0"), "time_ns"),
    "misspelt field": (GOOD.replace(b"samples", b"sample"), "unknown field `sample`"),
    "duplicate": (GOOD.replace(b'"b"', b'"a"'), "'a' appears twice"),
    "merge markers": (GOOD.replace(b"[\n", b"[\n<<<<<<< HEAD\n"), "damaged.*on line 5$"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_newer_table_is_refused_and_never_overwritten(tmp_path, damage):
    data, reason = DAMAGE[damage]
    (path := tmp_path / "t.json").write_bytes(data)
    with pytest.raises(TunerError, match=rf"t\.json.*{reason}"):
        Table.load(path)
    with pytest.raises(TunerError, match=reason), editing(path) as table:
        table.put(MALI, measured())
    assert path.read_bytes() == data


def test_tables_beyond_the_limits_are_refused_unparsed(tmp_path):
    (path := tmp_path / "t.json").write_bytes(b'"config_id"' * (codec.MAX_ENTRIES + 1))
    with pytest.raises(TunerError, match="1,000,001 entries are over the limit"):
        Table.load(path)
    with path.open("wb") as file:
        file.truncate(codec.MAX_FILE_BYTES + 1)
    with pytest.raises(TunerError, match="over the limit of 512 MiB"):
        Table.load(path)


@pytest.mark.parametrize(
    "entry",
    [measured(time_ns=0.0), measured(interval=(1.0, float("inf"))), measured(lws=(0,)), measured("\ud800")],
    ids=["zero time", "endless interval", "zero side", "half a character"],
)
def test_one_invalid_entry_cannot_spoil_the_file(tmp_path, entry):
    (path := tmp_path / "t.json").write_bytes(GOOD)
    with pytest.raises(TunerError, match="was not changed"), editing(path) as table:
        table.put(MALI, entry)
    assert path.read_bytes() == GOOD


def python(script, *args):
    preamble = (
        "import os, sys\nfrom pathlib import Path\nfrom tuner import DeviceId, Entry, Table, TunerError\n"
        "from tuner.table.store import editing, load_for_writing\npath = Path(sys.argv[1])\n"
    )
    command = [sys.executable, "-c", preamble + script, *map(str, args)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_two_processes_writing_lose_no_entry_even_through_a_link(tmp_path):
    script = """
print("ready", flush=True)
sys.stdin.readline()
for number in range(40):
    with editing(path) as table:
        table.put(DeviceId("d"), Entry(f"{path.name} {number}", (1,)))
"""
    (tmp_path / "link.json").symlink_to("t.json")
    writers = [python(script, tmp_path / name) for name in ("t.json", "link.json")]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(Table.load(tmp_path / "t.json")) == 80
    assert (tmp_path / "link.json").is_symlink()


def test_a_killed_writer_leaves_the_table_whole_and_unlocked(tmp_path):
    (path := tmp_path / "t.json").write_bytes(GOOD)
    script = """
os.fsync = lambda _: os.kill(os.getpid(), 9)
with editing(path) as table:
    table.put(DeviceId("d"), Entry("k", (1,)))
"""
    assert python(script, path).wait() == -9
    with editing(path) as table:
        assert table.to_json() == GOOD


def test_a_full_disk_leaves_the_old_table_whole(tmp_path):
    (path := tmp_path / "t.json").write_bytes(GOOD)
    # The kernel stops the write partway, as it does on a full disk, and for root too.
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    with editing(path) as table:
        table.put(DeviceId("d"), Entry("k" * 5000, (1,)))
except TunerError as error:
    print(error)
"""
    assert f"cannot write {path}: File too large" in python(script, path).communicate()[0]
    assert path.read_bytes() == GOOD
    assert list(tmp_path.glob("*.tmp")) == []


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "reason"),
    [(0o555, 0o666, "Permission denied"), (0o777, 0o444, "the file is read-only"), (0o777, 0o666, None)],
    ids=["read-only folder", "read-only file", "writable"],
)
def test_an_unwritable_place_is_reported_before_any_work(folder_mode, file_mode, reason):
    # Root may write anywhere, so the child gives root up; then it cannot enter pytest's own folders.
    script = """
with editing(path.with_name("loads-every-module.json")):
    pass
path.parent.chmod(int(sys.argv[2]))
if os.geteuid() == 0:
    os.setuid(65534)
for attempt in (load_for_writing, lambda path: editing(path).__enter__()):
    try:
        attempt(path)
    except TunerError as error:
        print(error)
"""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "t.json")).write_bytes(GOOD)
        path.chmod(file_mode)
        child = python(script, path, folder_mode)
        assert child.communicate()[0] == (f"cannot write {path}: {reason}\n" * 2 if reason else "")
        assert (child.returncode, path.read_bytes()) == (0, GOOD)


def test_a_mistyped_folder_is_not_created(tmp_path):
    with pytest.raises(TunerError, match="No such file"), editing(tmp_path / "typo" / "t.json"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_folder_is_no_table(tmp_path):
    with pytest.raises(TunerError, match="ordinary file"), editing(tmp_path):
        pass


def test_saving_keeps_the_permissions(tmp_path):
    saved(tmp_path / "t.json").chmod(0o640)
    with editing(tmp_path / "t.json") as table:
        table.put(MALI, measured())
    assert (tmp_path / "t.json").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("entries", "mode"),
    [
        ([measured()], 0o644),
        ([REWRITTEN], 0o600),
        ([measured(rewrites_tried=True)], 0o600),
        ([measured(program_keys=("0" * 16,))], 0o600),
        ([], 0o600),
    ],
)
def test_a_new_table_that_may_get_code_is_private_and_stays_shared_once_it_is(tmp_path, entries, mode):
    path, earlier = tmp_path / "t.json", os.umask(0o022)
    try:
        with editing(path) as table:
            for entry in entries:
                table.put(MALI, entry)
        append_trials(path, [log_for(measured())])
    finally:
        os.umask(earlier)
    assert [each.stat().st_mode & 0o777 for each in (path, trials_path(path))] == [mode, mode]
    path.chmod(0o664)
    with editing(path) as table:
        table.put(MALI, REWRITTEN)
    assert path.stat().st_mode & 0o777 == 0o664


def test_an_open_table_is_read_again_only_after_a_change(tmp_path):
    path = saved(tmp_path / "t.json", measured("a"))
    assert open_table(path) is open_table(path)
    with editing(path) as table:
        table.put(MALI, measured("b"))
    assert len(open_table(path)) == 2


def test_a_torn_line_of_trials_costs_only_itself(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    first, last = log_for(measured("a")), log_for(measured("a", (1, 1)))
    append_trials(path, [first, log_for(measured("torn"))])
    trials_path(path).write_bytes(trials_path(path).read_bytes()[:-30])
    append_trials(path, [last])
    assert read_trials(path) == {(MALI, "a"): last}


def test_a_dataframe_has_a_row_per_entry():
    frame = table_of(measured("a"), imported("b"), ADRENO_630, measured("c", None, 3.0)).to_dataframe()
    assert frame["config_id"].tolist() == ["a", "b", "c"]
    assert frame["lws"].tolist() == [(16, 4), (8, 8, 1), None]
    assert frame.groupby("device")["speedup"].mean().to_dict() == {MALI.name: 2.0, ADRENO_630.name: 3.0}
    assert list(Table().to_dataframe().columns) == list(frame.columns)


def test_loading_a_table_imports_nothing_heavy():
    script = "Table.load(path)\nprint({'optuna', 'pandas', 'matplotlib'} & set(sys.modules))"
    assert python(script, VERSION_1).communicate()[0] == "set()\n"


def test_a_version_2_table_opens_with_every_field():
    assert list(Table.load(VERSION_1.with_name("version-2.json"))) == [(EXAMPLE_GPU, EVERY_FIELD)]
    assert list(Table.load(VERSION_1.with_name("version-2-rewrite.json"))) == [(EXAMPLE_GPU, REWRITTEN)]


def test_a_version_1_table_loses_nothing_when_it_is_saved(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    with editing(path):
        pass
    expected = VERSION_1.read_bytes().replace(b'"version": 1', b'"version": 3')
    assert path.read_bytes() == expected.replace(b'up."]', b'up."], "outdated": true')


def test_a_version_3_table_opens_with_every_field_and_is_written_alike():
    path = VERSION_1.with_name("version-3.json")
    assert list(Table.load(path)) == [(EXAMPLE_GPU, NO_DEFAULTS)]
    assert Table.load(path).to_json() == path.read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_the_csv_of_an_earlier_release_gives_the_sizes_of_its_table(lwstune, tmp_path, version):
    lwstune("import", VERSION_1.with_name(f"version-{version}.csv"), "--table", "t.json")

    def launches(path):
        return [
            (device, each.config_id, each.lws, each.enqueued_size, each.macros, each.scalars, each.wbsm)
            for device, each in Table.load(path)
        ]

    assert launches(tmp_path / "t.json") == launches(VERSION_1.with_name(f"version-{version}.json"))


def test_the_next_writer_removes_what_a_killed_one_left(tmp_path):
    path = saved(tmp_path / "t[1].json")
    script = "os.fsync = lambda _: os.kill(os.getpid(), 9)\nwith editing(path): pass"
    assert (python(script, path).wait(), len(list(tmp_path.glob(".*.tmp")))) == (-9, 1)
    with editing(path):
        assert list(tmp_path.glob(".*.tmp")) == []


def test_two_users_share_a_table_and_it_keeps_its_owner(need):
    need(os.geteuid() == 0, "root")
    script = """
from tuner.table.trials import append_trials
os.setgid(65534); os.setuid(65534)
with editing(path) as table:
    table.put(DeviceId("d"), Entry("second", (1,)))
append_trials(path, [])
"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        path = saved(Path(folder, "t.json"))
        path.chmod(0o666)
        with editing(path) as table:
            table.put(MALI, measured())
        append_trials(path, [log_for(measured())])
        preload = 'with editing(path.with_name("loads-every-module.json")): pass\n'
        assert python(preload + script, path).wait() == 0
        with editing(path) as table:
            assert len(table) == 2
        assert (path.stat().st_uid, path.stat().st_gid) == (65534, 65534)


def test_an_endless_stream_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(codec, "MAX_FILE_BYTES", 2**21)
    with pytest.raises(TunerError, match="over the limit of 2 MiB"):
        Table.load("/dev/zero")


def test_little_memory_suffices_for_a_small_file_and_gives_a_clear_error_for_an_endless_one(tmp_path):
    (tmp_path / "a.csv").write_text("a;1;1;1\n")
    command = f"ulimit -v 400000; lwstune() {{ '{sys.executable}' -m tuner \"$@\"; }}; "
    command += "lwstune import a.csv --table t.json; lwstune show /dev/zero"
    result = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    assert "1 added" in result.stdout
    assert result.stderr.splitlines()[-1].endswith("does not fit in the memory that is free")


def test_threads_may_put_and_look_up_at_once():
    table, interval = table_of(DeviceId(MALI.name), imported()), sys.getswitchinterval()

    def sees_its_own(number):
        table.put(MALI, measured(str(number)))
        return str(number) in table.usable_on(MALI)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(sees_its_own, range(1000)))
    finally:
        sys.setswitchinterval(interval)
