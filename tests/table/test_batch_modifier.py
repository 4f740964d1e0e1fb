"""Which modifier an entry gives, and how other formats carry it."""

import shutil
import subprocess

import pytest

from tests.table.formats.test_c_header import LANGUAGES, build
from tests.table.modifier_cases import MODIFIER_CASES, modifier_fields
from tests.table.samples import measured, table_of
from tuner import Table
from tuner.model.batch_modifier import unit_of
from tuner.model.sizes import Limits
from tuner.table.decide import Call, decide

ENTRIES = [
    measured(f"k{number}", (4,), global_size=(64,), **modifier_fields(value, unit))
    for number, (value, unit, _, _) in enumerate(MODIFIER_CASES)
]
OWN = 7
ASK = r"""
#include <stdio.h>
#include "lws_table.h"
static void ask(const char *id, unsigned long long controls, size_t global)
{
    const lwstune_call call = {1, NULL, &global, NULL, NULL, 0, 0, 0, NULL};
    printf("%%d ", lwstune_batch_modifier(lwstune_lookup("Mali-G71", id), &call, controls, %d));
}
int main(void) { %s return 0; }
"""


def test_a_value_applies_only_where_it_means_what_it_meant(tmp_path):
    (tmp_path / "t.json").write_bytes(table_of(*ENTRIES).to_json())
    entries = {entry.config_id: entry for _, entry in Table.load(tmp_path / "t.json")}
    calls = [Call((64,), Limits(64, (64,)), batch_unit=unit_of(case[2])) for case in MODIFIER_CASES]
    given = [decide([entries[f"k{at}"]], call).batch_modifier for at, call in enumerate(calls)]
    assert given == [case[3] for case in MODIFIER_CASES]


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_c_header_agrees_and_gives_a_miss_its_own_value(language, need, tmp_path):
    need(shutil.which(LANGUAGES[language][0]), "a compiler")
    calls = [f'ask("k{at}", {case[2]}ULL, 64);' for at, case in enumerate(MODIFIER_CASES)]
    source = ASK % (OWN, " ".join([*calls, 'ask("k0", 4, 32);', 'ask("none", 4, 64);']))
    output = subprocess.check_output([build(tmp_path, LANGUAGES[language], table_of(*ENTRIES), source)])
    assert list(map(int, output.split())) == [*(case[3] or OWN for case in MODIFIER_CASES), OWN, OWN]


@pytest.mark.parametrize(("form", "unit"), [("csv", "doublings"), ("acl", None)])
def test_a_measured_value_survives_export_and_import(lwstune, tmp_path, form, unit):
    (tmp_path / "a.json").write_bytes(table_of(ENTRIES[1], ENTRIES[-1]).to_json())
    lwstune("export", "a.json", "--format", form, "-o", "out.csv")
    lwstune("import", "out.csv", "--table", "b.json")
    (_, first), (_, second) = Table.load(tmp_path / "b.json")
    assert (first.batch_modifier, first.batch_unit, second.batch_modifier) == (-3, unit, 0)


def test_a_csv_value_that_no_driver_could_take_is_refused(lwstune, tmp_path):
    (tmp_path / "in.csv").write_text("config_id,lws,wbsm\nk,4,4294967296\n")
    assert "line 2: column wbsm" in lwstune("import", "in.csv", "--table", "t.json", code=1).stderr
