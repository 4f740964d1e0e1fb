import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.table.samples import (
    ADRENO_630,
    ADRENO_640,
    AWKWARD_IDS,
    EVERY_FIELD,
    MALI,
    measured,
    sizes,
    table_of,
)
from tuner import DeviceId, TunerError
from tuner.table.diff import changed_fields
from tuner.table.formats.cells import LineWarnings
from tuner.table.formats.spreadsheet import read_csv, write_csv
from tuner.table.selection import UNKNOWN_DEVICE

FULL = measured(
    "full",
    kernel="blur",
    global_size=(1920, 270),
    pad=True,
    macros={"ROWS": 4, "TYPE": "float4"},
    local_bytes=(256, 1024),
    baseline_lws=(16, 16),
    occurrences=3,
    driver_version="3.10",
    source_hash="0012345678901e45",
    program_keys=("k1", "k2"),
    wbsm=-2,
    time_ns=1234.5,
)
TABLE = table_of(
    *(measured(config_id) for config_id in [*AWKWARD_IDS, "a;=1+1", "two\r\nlines", "\r=1"]),
    *(ADRENO_630, FULL, measured("one axis", (64,))),
    *(ADRENO_640, measured("full", None)),
    *(DeviceId("=cmd|x", "@vendor"), measured(kernel="-k")),
)


def unmeasured(table):
    evidence = {"time_ns": None, "baseline_time_ns": None, "interval": None, "samples": 0, "launches": 0}
    return [
        (device, replace(entry, origin="imported", safety="neither", **evidence)) for device, entry in table
    ]


def rows_of(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def written(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def as_a_spreadsheet_saves(cell, decimal_mark):
    if cell in ("true", "false"):
        return cell.upper()
    try:
        return f"{float(cell):.2f}".replace(".", decimal_mark)
    except ValueError:
        return cell


def test_a_row_holds_the_size_and_the_evidence():
    header, row = rows_of(write_csv(table_of(measured())))
    assert dict(zip(header, row, strict=True)).items() >= {
        "config_id": "blur", "device": "Mali-G71", "lws": "16x4", "speedup": "2.0", "time_ns": "1000.0",
        "speedup_low": "1.9", "origin": "measured",
    }.items()  # fmt: skip


def test_no_text_cell_can_start_a_formula():
    text = write_csv(TABLE)
    cells = [cell for row in rows_of(text) for cell in row]
    assert [cell for cell in cells if re.match(r"[=+\-@\t\r ]", cell)] == ["-2"]
    assert '"a;=1+1"' in text


def test_import_restores_all_but_the_measurements(bring):
    assert list(bring(write_csv(TABLE))) == unmeasured(TABLE)


@pytest.mark.parametrize(("separator", "decimal_mark"), [(",", "."), (";", ","), ("\t", ",")])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheet_may_save_the_file_again(bring, separator, decimal_mark, quoting):
    rows = [[as_a_spreadsheet_saves(cell, decimal_mark) for cell in row] for row in rows_of(write_csv(TABLE))]
    text = "\ufeff" + written(rows, delimiter=separator, quoting=quoting)
    assert list(bring(text)) == unmeasured(TABLE)


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: [["Sizes for the March release"], [], *rows],
        lambda rows: [rows[0], [], *rows[1:], ["", "", ""]],
        lambda rows: [row[::-1] for row in rows],
        lambda rows: [[*row, "remark", ""] for row in rows],
        lambda rows: [[f"{name.replace('_', ' ').title()} " for name in rows[0]], *rows[1:]],
        lambda rows: [*rows[:3], rows[0], *rows[3:]],
    ],
    ids=["title", "empty rows", "column order", "more columns", "names as words", "two files joined"],
)
def test_ordinary_edits_change_nothing(bring, edit):
    assert list(bring(written(edit(rows_of(write_csv(TABLE)))))) == unmeasured(TABLE)


def test_two_columns_are_enough_and_the_first_duplicate_wins(bring, warnings):
    table = bring("config_id, lws\nblur, 16 X 4\nblur, 1\n")
    assert table.get(UNKNOWN_DEVICE, "blur").lws == (16, 4)
    assert "line 3: skipped a duplicate" in warnings[0]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("k,4x0,,false", ">= 1"),
        ("k,1x1x1x1,,false", "length <= 3"),
        ("k,fast,,false", "column lws: 'fast'"),
        ("k,,,false", "no value for lws"),
        (",4,,false", "no value for config_id"),
        ("k,4,8x8,false", "number of axes"),
        ("k,4,,perhaps", "column pad"),
        ("k,4", "2 cells"),
        ("k,4,4,8,false", "5 cells"),
        ('"k,4,,false', "unexpected end"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(bring, row, reason):
    with pytest.raises(TunerError, match=f"line 3: .*{reason}"):
        bring(f"Title\nconfig_id,lws,global_size,pad\n{row}\n")


def test_a_missing_column_is_named(bring):
    with pytest.raises(TunerError, match="no column is named lws"):
        bring("config_id,device\nk,Mali\n")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), st.none() | sizes)
def test_any_id_survives(config_id, lws):
    table = read_csv(write_csv(table_of(measured(config_id, lws))), 0, ",", LineWarnings(), None)
    assert table.get(MALI, config_id).lws == lws


def test_a_csv_restores_every_field_that_decides_a_launch(bring):
    ((_, restored),) = bring(write_csv(table_of(EVERY_FIELD)))
    assert changed_fields(restored, EVERY_FIELD) == ("safety",)
    assert (restored.safety, restored.setup_hash, restored.time_ns) == (
        "neither",
        EVERY_FIELD.setup_hash,
        None,
    )
