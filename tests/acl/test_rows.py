"""The file that the program is given, and that the user gets back."""

from pathlib import Path

import pytest

from tuner.acl.rows import TRIAL_MARK, Rows
from tuner.acl.workflow import changed_rows
from tuner.support.errors import TunerError
from tuner.table import Entry


def written(data, *entries):
    rows = Rows.parse(Path("f.csv"), data)
    return rows.with_values(changed_rows(map(rows.expressible, entries), rows))


@pytest.mark.parametrize(
    "data",
    [
        b"lws\nz;2;1;1\na;0;0;0\n",
        b"\xef\xbb\xbflws\r\nz;2;1;1\r\na;0;0;0",
        b"\nlws;;;\n\nz;2;1;1\n;;;\na;0;0;0\nz;4;4;4\n\n",
    ],
)
def test_rows_keep_their_order_and_header_however_the_file_was_saved(data):
    assert written(data, Entry("a", (8, 4))) == b"lws\nz;2;1;1\na;8;4;1\n"


def test_an_id_is_not_taken_for_a_header():
    assert written(b"a;2;1;1\nmy_lws;4;1;1\n") == b"a;2;1;1\nmy_lws;4;1;1\n"


def test_a_file_that_acl_wrote_comes_back_as_it_was():
    data = b"lws wbsm\nk_5th Gen_MP12;4;2;1;-2\nsoftmax_f32_0_1001_midgard_MP2;0;0;0;0\n"
    assert written(data) == data


def test_the_drivers_default_is_written_as_zeros():
    assert written(b"a;2;1;1\n", Entry("a", None, baseline_lws=(2, 1, 1))) == b"a;0;0;0\n"


def test_a_hint_that_acl_drops_stays_if_nothing_beat_the_default():
    assert written(b"lws\na;64;64;1\n", Entry("a", None)) == b"lws\na;64;64;1\n"


def test_a_modifier_gives_every_row_a_fifth_column():
    entry = Entry("a", (2, 1, 1), baseline_lws=(2, 1, 1), wbsm=-1)
    assert written(b"lws\na;2;1;1\nb;0;0;0\n", entry) == b"lws wbsm\na;2;1;1;-1\nb;0;0;0;0\n"


def test_a_new_size_does_not_inherit_a_modifier_that_it_was_not_timed_with():
    data = b"lws wbsm\na;2;1;1;2\nb;0;0;0;1\n"
    assert written(data, Entry("a", (8, 1, 1))) == b"lws wbsm\na;8;1;1;0\nb;0;0;0;1\n"


def test_a_file_of_an_old_release_gets_no_header():
    assert written(b"a;2;1;1\n", Entry("a", (8, 1, 1), wbsm=1)) == b"a;8;1;1\n"


def test_a_trial_is_marked_by_a_last_row():
    trial = Rows.parse(Path("f.csv"), b"a;2;1;1\n").for_trial({})
    assert trial.decode() == f"a;2;1;1\n{TRIAL_MARK};0;0;0\n"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "lists no id"),
        (b"lws\n", "lists no id"),
        (b"lws\na;4;0;0\n", "f.csv, line 2"),
        ("lws\na;1;1;1\n".encode("utf-16"), "not UTF-8"),
        (b"<header>\ngemm-version, [1,2,1]\n", "MLGO"),
    ],
)
def test_a_bad_file_is_refused(data, words):
    with pytest.raises(TunerError, match=words):
        Rows.parse(Path("f.csv"), data)
