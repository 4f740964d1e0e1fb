import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.table.samples import AWKWARD_IDS, MALI, NEWER_MALI, imported, measured, sizes, table_of
from tuner import TunerError
from tuner.inputs.workloads import bundled_names, load_workload
from tuner.model.target import Target
from tuner.table.formats.acl import read_acl, write_acl
from tuner.table.formats.cells import LineWarnings
from tuner.table.selection import UNKNOWN_DEVICE

CLEAN = {"a": ((64, 2, 1), None), "b": (None, None)}


def load_as_acl(text, *, old=False):
    """What ACL's loader makes of a file; it raises where ACL stops. `old` is up to release 20.11."""
    lines = text.removesuffix("\n").split("\n")
    count = 3
    if not old and ("lws" in lines[0] or "wbsm" in lines[0]):
        count += "wbsm" in lines.pop(0)
    loaded = {}
    for line in lines:
        key, rest = line.split(";", 1)
        values = rest.replace(";", " ").split()
        assert len(values) >= count
        loaded.setdefault(key, tuple(map(int, values[:count])))
    return loaded


def contents(table):
    return {entry.config_id: (entry.lws, entry.wbsm) for _, entry in table}


@pytest.mark.parametrize(
    "text",
    [
        "a;64;2;1\nb;0;0;0\n",
        "a;64;2;1\nb;0;0;0",
        "lws\na;64;2;1\nb;0;0;0\n",
        "lws\r\na;64;2;1\r\nb;0;0;0\r\n",
        "\ufefflws\na;64;2;1\nb;0;0;0\n",
        "lws;;;\na;64;2;1;\nb;0;0;0;\n",
        "a; 64; 2; 1\nb;0 0 0\n",
        "a;64;;2;1 # tuned on Monday\nb;0.0;0.0;0.0\n",
        "config_id;lws_x;lws_y;lws_z\na;64;2;1\nb;0;0;0\n",
    ],
)
def test_files_that_acl_loads_import_without_a_warning(bring, warnings, text):
    assert contents(bring(text)) == CLEAN
    assert warnings == []


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("a;64;2;1\n\nb;0;0;0\n", "line 2: skipped an empty row; ACL stops"),
        ("a;64;2;1\nb;0;0;0\n\n;;;\n", "lines 3, 4: skipped an empty row"),
        ("\ufeffa;64;2;1\nb;0;0;0\n", "line 1: removed a byte order mark"),
        ("lws\na;64;2;1\n\ufefflws\nb;0;0;0\n", "line 3: a header .*ACL stops"),
        ("LWS\na;64;2;1\nb;0;0;0\n", "line 1: a header"),
        ("Board 7\nlws\na;64;2;1\n# old; slow\nb;0;0;0\n", "lines 1, 4: skipped a title or comment"),
        ("a;64;2;1\rb;0;0;0\r", "lone CR"),
        ("lws,,,\na,64,2,1\nb,0,0,0\n", "spreadsheet's separators"),
        ("lws\t\t\t\na\t64\t2\t1\nb\t0\t0\t0\n", "spreadsheet's separators"),
        ('"lws"\n"a";64;2;1\n"b";0;0;0\n', "removed a spreadsheet's quotes"),
        ('"a";"64";"2";"1"\n"b";"0";"0";"0"\n', "removed a spreadsheet's quotes"),
        ('"a;64;2;1",,\n"b;0;0;0",,\n', "spreadsheet's separators or quotes"),
        ("a;6.40E+01;2;1\nb;0;0;0\n", "line 1: read a number with an exponent"),
        ("a;64;2;1\nb;0;0;0\na;8;8;1\n", "line 3: skipped a duplicate key; the first wins"),
        ("lws\na;64;2;1;3\nb;0;0;0;junk\n", "lines 2, 3: ignored further columns"),
    ],
)
def test_what_people_do_to_a_file_is_read_with_a_warning(bring, warnings, text, warning):
    assert contents(bring(text)) == CLEAN
    assert re.search(warning, "\n".join(warnings)), warnings


def test_a_first_row_that_acl_takes_for_a_header_is_kept(bring, warnings):
    assert set(contents(bring("my_lws_k;4;2;1\nb;8;1;1\n"))) == {"my_lws_k", "b"}
    assert "loses it" in warnings[0]


def test_a_row_of_totals_is_pointed_out(bring, warnings):
    bring("a;4;2;1\nb;8;1;1\nTotal;12;3;2\n")
    assert "line 3: read 'Total' as a key" in warnings[0]


def test_each_part_of_joined_files_follows_its_own_header(bring, warnings):
    table = bring("a;1;2;3\nlws wbsm\nb;4;5;6;-2\nc;7;8;9\nlws\nd;1;1;1;5\n")
    assert [entry.wbsm for _, entry in table] == [None, -2, None, None]
    assert any("line 4: no WBSM value" in warning for warning in warnings)
    assert write_acl(table, warnings.append) == "lws wbsm\na;1;2;3;0\nb;4;5;6;-2\nc;7;8;9;0\nd;1;1;1;0\n"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("k;4;0;0", "4;0;0 is not a local size"),
        ("k;-1;2;1", "not a local size"),
        ("k;x;y;z", "'x' is not a whole number"),
        ("k;4.9;1;1", "'4.9' is not a whole number"),
        ("k;0x10;1;1", "not a whole number"),
        ("k;1_0;1;1", "not a whole number"),
        ("k;1.000;1;1", "not a whole number"),
        ("k;\uff14;1;1", "not a whole number"),
        ("k;4;2", "2 of 3 values"),
        ("cut_sho", "0 of 3 values"),
        (";4;2;1", "the key is empty"),
        ("k;4294967296;1;1", "32-bit"),
        ("k;4;2;1;high", "'high' is not a whole number"),
        ("k;;2;1;3", "is empty"),
        ('"a;b";4;2;1', "semicolon"),
        ("k\0;4;2;1", "NUL"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_and_nothing_is_imported(bring, tmp_path, row, reason):
    with pytest.raises(TunerError, match=rf"in\.csv, line 3: .*{re.escape(reason)}"):
        bring(f"lws wbsm\ngood;1;1;1;0\n{row}\n")
    assert not (tmp_path / "t.json").exists()


@pytest.mark.parametrize("row", ["k;x;y;z", "my_lws_k;4;x;1", "k;#REF!;1;1"])
def test_a_bad_first_row_does_not_pass_for_a_header(bring, row):
    with pytest.raises(TunerError, match="line 1"):
        bring(f"{row}\nb;1;1;1\n")


def test_import_then_export_keeps_every_key_and_value(bring):
    keys = [*AWKWARD_IDS, '"quoted"', "k_5th Gen_MP12", "k__MP4", "lws", "form\ffeed", " "]
    text = "lws\n" + "".join(f"{key};{index + 1};2;1\n" for index, key in enumerate(keys))
    exported = write_acl(bring(text), print)
    assert load_as_acl(exported) == load_as_acl(exported, old=True) == load_as_acl(text)


def test_wbsm_values_of_zero_keep_their_column(bring):
    text = "lws wbsm\na;4;2;1;0\nb;0;0;0;0\n"
    assert write_acl(bring(text), print) == text


def test_sizes_are_written_with_three_axes_and_no_header():
    table = table_of(measured("a", (4,)), measured("b", (8, 8)), measured("c", None))
    assert write_acl(table, print) == "a;4;1;1\nb;8;8;1\nc;0;0;0\n"


def test_a_header_shields_the_first_key_only_if_no_other_can_go_first(warnings):
    assert write_acl(table_of(imported("a_lws"), imported("b")), warnings.append) == "b;8;8;1\na_lws;8;8;1\n"
    assert warnings == []
    assert write_acl(table_of(imported("a_wbsm")), warnings.append) == "lws\na_wbsm;8;8;1\n"
    assert "21.02" in warnings[0]


@pytest.mark.parametrize("config_id", ["a;b", "a\nb", "a\rb", "a\0b", "\ufeffa"])
def test_an_id_that_acl_cannot_hold_is_refused_by_name(config_id):
    with pytest.raises(TunerError, match=re.escape(repr(config_id))):
        write_acl(table_of(measured(config_id), measured("fine")), print)


def test_padding_and_macros_are_named_as_lost(warnings):
    table = table_of(
        measured("padded", pad=True, global_size=(100, 100)),
        measured("divides", pad=True, global_size=(64, 64)),
        measured("macro", macros={"ROWS": 2}),
    )
    assert len(load_as_acl(write_acl(table, warnings.append))) == 3
    assert "padding or macros" in warnings[0]
    assert re.findall(r"'(\w+)'", warnings[0]) == ["macro", "padded"]
    assert "ACL's own kernels" in warnings[1]


def test_two_devices_do_not_share_a_file():
    with pytest.raises(TunerError, match=r"--device.*0: Mali-G71; 1: Mali-G710"):
        write_acl(table_of(MALI, measured(), NEWER_MALI, measured()), print)


def test_entries_of_no_known_device_go_along_with_the_only_known_one():
    table = table_of(UNKNOWN_DEVICE, imported("a"), imported("b"), MALI, measured("b", (2,)))
    assert write_acl(table, print) == "a;8;8;1\nb;2;1;1\n"


def test_an_empty_file_is_never_written():
    with pytest.raises(TunerError, match="no entries"):
        write_acl(table_of(), print)


def test_no_bundled_id_has_the_form_of_one_of_acls():
    # Since 19.08 ACL's keys end in _MP and a number; before, they listed dimensions as bare numbers.
    acl_form = re.compile(r"_MP\d+$|_\d+_\d+(_|$)")
    assert acl_form.search("depthwise_convolution_3x3_f32_150_150_32_150_150")
    ids = {launch.config_id for name in bundled_names() for launch in load_workload(name, Target("bifrost"))}
    assert ids and not any(map(acl_form.search, ids))


keys = st.text(
    st.characters(codec="utf-8", exclude_characters=';\r\n\0\ufeff"'), min_size=1
) | st.sampled_from(["lws", "wbsm", "lws wbsm", "#", "k,"])


@given(st.dictionaries(keys, st.tuples(st.none() | sizes, st.none() | st.integers(-31, 31)), min_size=1))
def test_acl_and_our_reader_agree_on_any_export(rows):
    text = write_acl(table_of(*(imported(key, lws, wbsm=wbsm) for key, (lws, wbsm) in rows.items())), len)
    has_wbsm = any(wbsm is not None for _, wbsm in rows.values())
    expected = {
        key: ((*lws, 1, 1)[:3] if lws else (0, 0, 0)) + (wbsm or 0,) * has_wbsm
        for key, (lws, wbsm) in rows.items()
    }
    assert load_as_acl(text) == expected
    read = {e.config_id: (e.lws or (0, 0, 0)) + (e.wbsm,) * has_wbsm for e in read_acl(text, LineWarnings())}
    assert read == expected


@given(st.lists(st.sampled_from([*'k;,\t"04-.e #\r\n\ufeff', "lws", "wbsm", "k;1;1;1\n"])).map("".join))
def test_any_text_is_read_or_refused_with_a_line(text):
    try:
        entries = read_acl(text, LineWarnings())
    except TunerError as error:
        assert str(error).startswith("line ")
    else:
        assert all(entry.config_id and min(entry.lws or (1,)) >= 1 for entry in entries)
