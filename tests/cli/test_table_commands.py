import json

import pytest

from tests.table.samples import (
    ADRENO_630,
    ADRENO_640,
    MALI,
    NEWER_MALI,
    imported,
    log_for,
    measured,
    saved,
    table_of,
)
from tuner import DeviceId, TunerError
from tuner.support.phrases import format_duration
from tuner.table.selection import device_labels, narrowed, pick_device
from tuner.table.trials import append_trials

NO_DEVICE = {"LWSTUNE_DEVICE": "no such device"}


def test_an_acl_file_goes_in_and_comes_out_with_no_device(lwstune, tmp_path):
    rows = "caf\u00e9_midgard_MP2;0;0;0\ngemm_g71_MP8;8;16;1\n"
    (tmp_path / "acl_tuner.csv").write_bytes(f"lws\n{rows}".encode())
    result = lwstune("import", "acl_tuner.csv", "--table", "t.json", env=NO_DEVICE)
    assert "2 added" in result.stdout and "unknown device" in result.stdout
    shown = json.loads(lwstune("show", "t.json", "--json", env=NO_DEVICE).stdout)
    assert [(row["lws"], row["speedup"], row["origin"]) for row in shown] == [
        (None, None, "imported"),
        ([8, 16, 1], None, "imported"),
    ]
    assert lwstune("export", "t.json", "--format", "acl", env={"PYTHONIOENCODING": "ascii"}).stdout == rows
    assert lwstune("export", "t.json", "--format", "acl", "-o", "out.csv").stdout == ""
    assert (tmp_path / "out.csv").read_bytes() == rows.encode()
    assert json.loads(lwstune("export", "t.json", "--format", "json").stdout) == shown


def test_show_lists_each_device_and_keeps_control_codes_off_the_terminal(lwstune, tmp_path):
    saved(tmp_path / "t.json", measured(macros={"ROWS": 2}), NEWER_MALI, imported("\x1b[2Jwipe"))
    output = lwstune("show", "t.json").stdout
    assert "blur 16x4 -DROWS=2 2.00 us 1.00 us 2.00x 1.90 to 2.10" in " ".join(output.split())
    assert "Device 1: Mali-G710" in output and "unmeasured" in output
    assert "\x1b" not in output


def test_export_picks_a_device_and_ids(lwstune, tmp_path):
    saved(tmp_path / "t.json", measured("a"), NEWER_MALI, measured("b1"), measured("c"))
    assert "--device" in lwstune("export", "t.json", "--format", "acl", code=1).stderr
    picked = lwstune("export", "t.json", "--format", "acl", "--device", "g710", "--only", "b?")
    assert picked.stdout == "b1;16;4;1\n"


@pytest.mark.parametrize(
    "command",
    [
        ("export", "t.json", "--format", "csv", "-o", "./t.json"),
        ("export", "t.json", "--format", "json", "-o", "other.json"),
        ("export", "t.json", "--format", "c-header", "-o", "t.trials.jsonl"),
        ("report", "t.json", "-o", "t.json"),
    ],
)
def test_output_never_replaces_a_table_or_its_trials(lwstune, tmp_path, command):
    append_trials(saved(tmp_path / "t.json", measured()), [log_for(measured())])
    saved(tmp_path / "other.json", measured())
    before = (tmp_path / command[-1]).read_bytes()
    assert "another name" in lwstune(*command, code=1).stderr
    assert (tmp_path / command[-1]).read_bytes() == before


def test_merge_lists_its_conflicts(lwstune, tmp_path):
    saved(tmp_path / "a.json", measured(speedup=3.0))
    saved(tmp_path / "b.json", measured(lws=(2, 2)), measured("other"))
    output = " ".join(lwstune("merge", "a.json", "b.json", "-o", "out.json").stdout.split())
    assert "blur Mali-G71 16x4 (3.00x) from a.json 2x2 (2.00x) from b.json greater speed-up" in output
    assert "2 entries for 1 device, 1 conflict" in output


def test_diff_prints_text_or_json_and_fails_only_on_request(lwstune, tmp_path):
    saved(tmp_path / "a.json", measured())
    saved(tmp_path / "b.json", measured(lws=(2, 2)), imported("new"))
    saved(tmp_path / "retimed.json", measured(speedup=2.2))
    assert "1 added, 1 changed" in lwstune("diff", "a.json", "b.json").stdout
    changed, added = json.loads(lwstune("diff", "a.json", "b.json", "--json", "--exit-code", code=1).stdout)
    assert (changed["old"]["lws"], changed["new"]["lws"], changed["fields"]) == ([16, 4], [2, 2], ["lws"])
    assert (added["config_id"], added["change"], added["old"]) == ("new", "added", None)
    assert "1 retimed" in lwstune("diff", "a.json", "retimed.json", "--exit-code").stdout


@pytest.mark.parametrize(
    "command", [("show", "gone"), ("import", "gone", "--table", "t.json"), ("merge", "gone", "-o", "t.json")]
)
def test_a_missing_file_is_named_and_makes_no_table(lwstune, tmp_path, command):
    assert "gone: No such file" in lwstune(*command, code=1).stderr
    assert not (tmp_path / "t.json").exists()


def test_devices_are_picked_by_name_index_or_part():
    twin = DeviceId(MALI.name, "ARM", 20)
    devices = (MALI, twin, NEWER_MALI, ADRENO_630, ADRENO_640)
    table = table_of(*(item for device in devices for item in (device, measured())))
    assert [pick_device(table, label) for label in device_labels(table).values()] == list(devices)
    assert [pick_device(table, part) for part in ("2", "640", "20 compute")] == [NEWER_MALI, ADRENO_640, twin]
    with pytest.raises(TunerError, match="several devices"):
        pick_device(table, "adreno")
    with pytest.raises(TunerError, match=r"no device.*4: QUALCOMM"):
        pick_device(table, "5")
    with pytest.raises(TunerError, match="no config_id"):
        narrowed(table, None, ["*", "sharpen"])


@pytest.mark.parametrize(
    ("time_ns", "text"), [(12, "12.0 ns"), (999.6, "1.00 us"), (436_000, "436 us"), (2.5e9, "2.50 s")]
)
def test_durations_have_three_digits_and_a_unit(time_ns, text):
    assert format_duration(time_ns) == text


def test_show_takes_the_name_of_a_platform_as_tune_does(found, lwstune, tmp_path):
    saved(tmp_path / "t.json", MALI, measured("there"), found.device.id, measured("here"))
    wanted = f"{found.device.platform} {found.device.version}"
    shown = json.loads(lwstune("show", "t.json", "--device", wanted, "--json").stdout)
    assert [entry["config_id"] for entry in shown] == ["here"]
    assert "no device of the table" in lwstune("show", "t.json", "--device", "no such", code=1).stderr
