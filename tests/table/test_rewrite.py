"""Rewrites in a table's file, and as source."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.table.rewrite_cases import MARKED
from tuner import Entry, Table, TunerError
from tuner.clsource import read_kernels
from tuner.model.device import DeviceId
from tuner.model.launch import Unit
from tuner.table import codec
from tuner.table.formats.source import write_source
from tuner.table.formats.spreadsheet import write_csv

ENTRY = Entry("k", (4,), "k", (8,), time_ns=1, baseline_time_ns=6, rewrite=MARKED)


def table_of(*entries):
    table = Table()
    for entry in entries:
        table.put(DeviceId("device"), entry)
    return table


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=1, max_size=3))
def test_any_source_comes_back_whole(pieces):
    entry = replace(ENTRY, rewrite=replace(MARKED, source=tuple(pieces)))
    assert codec.decode(table_of(entry).to_json()) == {DeviceId("device"): {"k": entry}}


def test_shared_source_is_stored_once_line_by_line_and_survives_an_editors_line_ends():
    data = table_of(*(replace(ENTRY, config_id=str(number)) for number in range(5))).to_json()
    assert data.count(b"kernel void k") == 1
    assert b'\n      "{ b[0] = MARK + n + wide.w + f; }",\n' in data
    assert codec.decode(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")) == codec.decode(data)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"MARK + n", b"MARK - n", "has been edited"),
        (b'"sources"', b'"other"', "is missing"),
        (b'"distinct": [1]', b'"distinct": [6]', "an argument that it does not have"),
        (b'"float32"', b'"object"', "parameters"),
    ],
)
def test_an_edited_rewrite_is_refused(old, new, words):
    with pytest.raises(TunerError, match=words):
        codec.decode(table_of(ENTRY).to_json().replace(old, new))


def test_a_csv_row_has_the_figures_of_its_plain_size():
    header, row = (line.split(",") for line in write_csv(table_of(ENTRY)).splitlines())
    assert (ENTRY.speedup, row[header.index("speedup")], row[header.index("time_ns")]) == (6, "3.0", "2")


def test_each_of_several_exported_kernels_compiles_alone_and_names_stay_comments():
    hostile = "*/\n#error x \\"
    other = replace(MARKED, source=("kernel void k(global int *x) { *x = 1; }",))
    source = write_source(table_of(replace(ENTRY, config_id=hostile), replace(ENTRY, rewrite=other)))
    assert json.dumps(hostile) in source
    for options, count in (("-DMARK=1", 6), ("-DLWSTUNE_KERNEL=2", 1)):
        kernels = read_kernels([Unit(source, options)], None)
        assert (kernels.error, len(kernels["k"].parameters)) == (None, count)
