"""How a table prints, in a terminal and in a notebook."""

from xml.etree import ElementTree

import pytest

from tests.table.samples import ADRENO_630, AWKWARD_IDS, imported, measured, table_of
from tuner import DeviceId, Table


def cells_of(shown):
    page = ElementTree.fromstring(shown._repr_html_())
    return [[(cell.text or "").strip() for cell in row] for row in page.iter("tr")]


def test_a_table_shows_its_device_and_a_row_for_each_entry():
    table = table_of(measured(macros={"ROWS": 2}), imported("sharpen"))
    title, _, _, blur, sharpen = repr(table).splitlines()
    assert title == "Table of 2 entries for Mali-G71"
    assert " ".join(blur.split()) == "blur 16x4 -DROWS=2 2.00 us 1.00 us 2.00x 1.90 to 2.10"
    assert "unmeasured" in sharpen
    assert [row[:2] for row in cells_of(table)[1:]] == [["blur", "16x4 -DROWS=2"], ["sharpen", "8x8x1"]]


def test_several_devices_get_a_column_and_none_gets_no_rows():
    assert cells_of(table_of(measured(), ADRENO_630, measured()))[0][0] == "device"
    assert (repr(Table()), cells_of(Table())) == ("Table of 0 entries for 0 devices", [])


def test_a_long_table_is_cut():
    table = table_of(*(measured(f"id{number}") for number in range(1020)))
    assert len(cells_of(table)) == 21
    assert repr(table).splitlines()[23:] == ["and 1,000 more; to_dataframe() has them all"]


@pytest.mark.parametrize("text", [*AWKWARD_IDS, "\x1b[2Jclear"])
def test_users_text_stays_text(text):
    table = table_of(DeviceId(text), measured(text))
    tags = {element.tag for element in ElementTree.fromstring(table._repr_html_()).iter()}
    assert tags == {"div", "p", "b", "table", "thead", "tbody", "tr", "th", "td"}
    assert cells_of(table)[1][0] in (text, repr(text))
    assert [line.isprintable() for line in repr(table).split("\n")] == [True] * 4
