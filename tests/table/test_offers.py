"""Every consumer falls back on the same model's entries, and then on suggested ones, in the same way."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from msgspec.structs import replace as changed

import tuner
from tests.ops.test_run_time import convolve, entry_for
from tests.table.decision_cases import (
    BASELINE,
    COUNT,
    FAMILY,
    GLOBAL,
    HERE,
    LARGER,
    MODEL,
    OFFER_CASES,
    TILE_BYTES,
    OfferCase,
)
from tests.table.formats.test_c_header import LANGUAGES, build
from tests.table.samples import NO_DEFAULTS, measured, saved, table_of
from tuner import DeviceId, Entry, Table
from tuner.model.identity import target_id, target_of
from tuner.model.options import source_hash, source_hashes
from tuner.model.target import FAMILIES, Target, classify, code_names, models_of
from tuner.ops.dispatch import dispatcher_for
from tuner.table.merge import merge

SOURCE = """kernel void k(global int *seen, int count, local int *tile)
{ seen[0] = get_global_size(0); seen[1] = get_local_size(0); }"""
HASH = source_hash(SOURCE, "")


def table_for(*pairs):
    return table_of(*(item for pair in pairs for item in pair))


@pytest.fixture(scope="module")
def program(queue):
    return cl.Program(queue.context, SOURCE).build()


@pytest.fixture
def call_wrapped(found, queue, program, monkeypatch):
    """On a device that calls itself `HERE`. Gives the decision, and the sizes that the kernel saw."""
    monkeypatch.setattr("tuner.wrapping.program.describe_handle", lambda _: replace(found.device, id=HERE))

    def call(table, **options):
        kernel, seen = (
            tuner.wrap(cl.Kernel(program, "k"), table, **options),
            cl_array.zeros(queue, 2, np.int32),
        )
        kernel(queue, GLOBAL, BASELINE, seen.data, np.int32(COUNT), cl.LocalMemory(TILE_BYTES))
        assert kernel.hits == kernel.decisions[0].is_hit
        return kernel.decisions[0], tuple((size,) for size in seen.get())

    return call


@pytest.mark.parametrize("name", OFFER_CASES)
def test_wrap(call_wrapped, name):
    case = OFFER_CASES[name]
    decision, enqueued = call_wrapped(table_for(*case.entries("k", HASH)))
    assert (decision.origin, enqueued) == (case.origin or "caller", case.enqueued)


def test_wrap_passes_over_entries_for_an_earlier_source_and_says_so_if_none_is_left(call_wrapped):
    earlier = list(OfferCase(None, (), {HERE: {}, MODEL: {}}).entries("k", "earlier"))
    decision, _ = call_wrapped(table_for(*earlier, *OfferCase(None, (), {FAMILY: {}}).entries("k", HASH)))
    assert (decision.origin, decision.reason) == ("suggested", "suggested for any Valhall")
    assert "the source has changed" in call_wrapped(table_for(earlier[1]))[0].reason


def test_wrap_leaves_a_suggestion_that_the_kernel_does_not_allow(call_wrapped):
    too_large = OfferCase(None, (), {FAMILY: {"lws": (2**20,), "pad": True}})
    decision, enqueued = call_wrapped(table_for(*too_large.entries("k", HASH)))
    assert enqueued == (GLOBAL, BASELINE) and "illegal here" in decision.reason


ASK = r"""
#include <stdio.h>
#include "lws_table.h"
int main(int argc, char **argv)
{
    const size_t global = 60, local = 2;
    const int count = 60;
    const lwstune_argument arguments[] = {{sizeof argv, &argv}, {sizeof count, &count}, {16, NULL}};
    const lwstune_call call = {1, NULL, &global, &local, arguments, 3, 0, 0, "1.0"};
    const lwstune_entry *entry = lwstune_lookup(argv[1], argv[2]);
    size_t size[3];
    const size_t *lws = lwstune_apply(argc > 3 ? entry = lwstune_within_limit(entry, 2) : entry, &call, size);
    printf("%s|%d|%d|%s", lwstune_why_not(entry, &call) ? "" : entry->origin, (int)size[0], (int)lws[0],
           entry ? entry->device : "");
    return 0;
}
"""


@pytest.fixture(params=LANGUAGES)
def header(request, need, tmp_path):
    compiler = LANGUAGES[request.param]
    need(shutil.which(compiler[0]), f"a {request.param} compiler")

    def asking(table):
        main = build(tmp_path, compiler, table, ASK)
        return lambda *args: subprocess.check_output([main, *map(str.encode, args)], text=True).split("|")

    return asking


@pytest.mark.parametrize("is_listed", [True, False])
def test_the_c_header(header, is_listed):
    cases = {name: case for name, case in OFFER_CASES.items() if is_listed or HERE not in case.holders}
    ask = header(table_for(*(pair for name, case in cases.items() for pair in case.entries(name))))
    answers = {name: ask(HERE.name, name) for name in cases}
    assert {name: (origin, ((int(x),), (int(lws),))) for name, (origin, x, lws, _) in answers.items()} == {
        name: ("measured" if case.origin == "table" else case.origin or "", case.enqueued)
        for name, case in cases.items()
    }
    assert answers["then_the_same_model"][3] == LARGER.name
    assert ask(HERE.name, "then_the_familys", "with a limit")[:3] == ["", "60", "2"]
    assert ask(LARGER.name, "then_the_same_model", "with a limit")[0] == "measured"


MODELS = [model for family in FAMILIES for model in models_of(family)]
NAMES = [
    *(f"Mali-{name.upper()} r0p0" for model in MODELS for name in (model, *code_names(model))),
    *("Mali-G715-Immortalis MC11 r1p2", "Immortalis-G720 MC12", "ARM Mali(TM) G76"),
    *("Mali-G1 Ultra MC12", "Mali-G1-Pro", "Mali-G999", "Mali-T999", "Mali-LABX"),
    *("Mali\u2122_G52", "mali g57", "Mali-G610MC4", "Mali-G" + "7" * 99, "Mali or Mali-G31"),
    *("Mali", "Mali-", "Mali-G", "Mali-400 MP", "Somali-G52", "NVIDIA G610", "Adreno(TM) 640", ""),
]  # fmt: skip
TARGETS = [*map(Target, FAMILIES), Target("generic", is_cpu=True), *(classify(f"mali-{m}") for m in MODELS)]


@pytest.mark.parametrize("targets", [TARGETS, TARGETS[::2], TARGETS[1::2]], ids=["all", "even", "odd"])
def test_the_c_header_classifies_names_as_python_does(header, targets):
    table = table_for(*((target_id(each), Entry("k", (4,), origin="suggested")) for each in targets))
    ask = header(table)

    def in_python(name):
        offers = table.offers(DeviceId(name), classify(name))
        return offers[1].owner.name if len(offers) > 1 and classify(name).model else ""

    assert {name: ask(name, "k")[3] for name in NAMES} == {name: in_python(name) for name in NAMES}


def test_a_c_program_names_the_targets_that_are_no_mali(header):
    ask = header(table_of(DeviceId("any CPU"), Entry("k", (4,), origin="suggested")))
    assert [ask(name, "k")[3] for name in ("any CPU", "any generic GPU", "AMD EPYC")] == ["any CPU", "", ""]


def test_a_target_is_never_taken_for_a_device():
    assert [target_of(target_id(each)) for each in TARGETS] == TARGETS
    assert not table_of(MODEL, measured()).usable_on(DeviceId("Mali-G610"))


def test_no_rewrite_or_batch_modifier_is_lent():
    entry = changed(NO_DEFAULTS, origin="measured", outdated=False, saw_wrong=False)
    _, offer = table_of(LARGER, entry).offers(HERE, None)
    (lent,) = offer.entries.values()
    assert (lent.lws, lent.rewrites, lent.batch_modifier) == (entry.lws, (), 0)


def test_the_operators(found, queue, monkeypatch):
    dispatcher = dispatcher_for(queue)
    monkeypatch.setattr(dispatcher, "device", replace(dispatcher.device, id=HERE))
    monkeypatch.setattr(dispatcher, "target", classify(HERE.name))
    table, seen = Table(), []
    for side, device in enumerate((FAMILY, MODEL, LARGER, HERE), 1):
        origin = "suggested" if target_of(device) else "measured"
        table.put(device, entry_for(found, lws=(side, 1, 1), origin=origin, safety="vouched"))
        launch = convolve(queue, table=table)
        seen.append((launch.lws[0], launch.source, launch.detail))
    assert seen == [
        (1, "suggested", "suggested for any Valhall"),
        (2, "suggested", "suggested for any Mali-G610"),
        (3, "same-model", "measured on Mali-G610 MC6 r0p0 with 6 compute units"),
        (4, "table", "measured"),
    ]


def test_a_pyopencl_device_gets_the_entry_that_it_would_use(found):
    suggested = Entry("k", (4,), origin="suggested", macros={"ROWS": 2})
    table = table_of(target_id(found.device.target), suggested, found.device.id, measured("other"))
    assert (table.get(found.handle, "k"), table.get(found.device.id, "k")) == (suggested, None)


def test_a_suggestion_never_replaces_a_measured_entry_in_a_merge(tmp_path):
    suggested = Entry("blur", (4, 4), origin="suggested", safety="proved")
    sources = [saved(tmp_path / "a.json", measured()), saved(tmp_path / "b.json", suggested)]
    assert [entry for _, entry in merge(sources, tmp_path / "c.json").table] == [measured()]


@pytest.mark.parametrize(("edit", "is_offered"), [("// A remark.", False), ("#define FIXED", True)])
def test_a_wrong_output_counts_until_the_code_changes(edit, is_offered):
    wrong = measured(saw_wrong=True, source_hash=source_hashes(SOURCE, ""))
    suggested = Entry("k", (4,), origin="suggested", source_hash=source_hashes(f"{edit}\n{SOURCE}", ""))
    _, *others = table_of(LARGER, wrong, FAMILY, suggested).offers(HERE, Target("valhall"))
    assert bool(others) == is_offered
