import pytest

from tests.table.samples import ADRENO_630, ADRENO_640, MALI, NEWER_MALI, imported, measured, saved
from tuner import DeviceId, Table, TunerError
from tuner.table import codec
from tuner.table.formats import importing
from tuner.table.formats.spreadsheet import write_csv
from tuner.table.selection import UNKNOWN_DEVICE


def test_entries_are_unmeasured_and_filed_under_the_placeholder(bring):
    assert list(bring("k;4;2;1\n")) == [(UNKNOWN_DEVICE, imported("k", (4, 2, 1)))]


def test_a_device_of_the_table_is_meant_only_by_its_whole_name(bring, tmp_path):
    saved(tmp_path / "t.json", NEWER_MALI, measured())
    assert bring("k;4;2;1\n", device="mali-g710").devices == [NEWER_MALI]
    assert bring("k;4;2;1\n", device="Mali-G71").devices == [DeviceId("Mali-G71"), NEWER_MALI]


def test_a_name_that_two_devices_share_must_be_given_in_full(bring, tmp_path):
    saved(tmp_path / "t.json", ADRENO_630, measured(), ADRENO_640, measured())
    with pytest.raises(TunerError, match="several devices"):
        bring("k;4;2;1\n", device=ADRENO_630.name)
    assert bring("k;4;2;1\n", device=str(ADRENO_640)).get(ADRENO_640, "k")


def test_measured_entries_stay_unless_replaced_on_purpose(bring, tmp_path, warnings):
    saved(tmp_path / "t.json", measured("kept"), imported("older"))
    table = bring("kept;1;1;1\nolder;2;2;2\n", device=MALI.name)
    assert table.get(MALI, "kept") == measured("kept")
    assert table.get(MALI, "older").lws == (2, 2, 2)
    assert "'older'" in warnings[0]
    assert "'kept'" in warnings[1] and "--replace" in warnings[1]
    assert bring("kept;1;1;1\n", device=MALI.name, replace=True).get(MALI, "kept").speedup is None


def test_an_edited_csv_replaces_only_the_edited_rows(bring, tmp_path):
    table = Table.load(saved(tmp_path / "t.json", measured("a", (16, 4)), measured("b", (2, 2))))
    edited = bring(write_csv(table).replace("16x4", "8x8"), replace=True)
    assert (edited.get(MALI, "a").lws, edited.get(MALI, "a").origin) == ((8, 8), "imported")
    assert edited.get(MALI, "b") == table.get(MALI, "b")


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        ("", "no entries"),
        ("lws\n", "no entries"),
        ("config_id,lws\n", "no entries"),
        ("k;4;2;1\n".encode("utf-16"), "UTF-8"),
        ("k;4;2;1\n".encode("utf-16-le"), "UTF-8"),
        (Table().to_json(), "lwstune merge"),
        ("a;1;1;1\nb;4;0;0\n", "line 2"),
    ],
)
def test_a_failed_import_leaves_the_table_as_it_was(bring, tmp_path, contents, reason):
    before = saved(tmp_path / "t.json", measured()).read_bytes()
    with pytest.raises(TunerError, match=reason):
        bring(contents)
    assert (tmp_path / "t.json").read_bytes() == before


def test_files_beyond_the_limits_are_refused(bring, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(codec.MAX_FILE_BYTES + 1)
    with pytest.raises(TunerError, match="over the limit of 512 MiB"):
        importing.import_file(tmp_path / "huge.csv", tmp_path / "t.json", print)
    with pytest.raises(TunerError, match="over the limit"):
        bring("not even read\n" * (codec.MAX_ENTRIES + 1000))
    monkeypatch.setattr(codec, "MAX_ENTRIES", 2)
    bring("a;1;1;1\nb;1;1;1\n")
    with pytest.raises(TunerError, match="3 entries are over the limit of 2"):
        bring("c;1;1;1\n")


@pytest.mark.parametrize(
    ("contents", "kind"),
    [
        (b"\xef\xbb\xbf\r\n<header>\r\ngemm-version, [1,2,1]\r\nip-type,gpu\r\n</header>\r\n", "MLGO"),
        (b'# mine\n[[launch]]\nsource = "k.cl"\n', "a launch file"),
        (b'{"device_name": "A", "tune_params_keys": ["tile"], "cache": {"1": {"time": 2},', "Kernel Tuner"),
        (b"PK\x03\x04\x14\x00\xff", "a workbook"),
        (b"<!DOCTYPE html>\n<html>", "a web page"),
        (b"lws-tuner layer table 1 00000000\n", "a deployed table"),
    ],
)
def test_a_file_of_another_kind_is_called_by_its_name(bring, contents, kind):
    with pytest.raises(TunerError, match=kind):
        bring(contents)
