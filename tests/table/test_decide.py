"""Every consumer gives the same answer. tests/layer/test_decide.py puts the layer to the same cases."""

import json
import operator
import random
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
from tests.table.decision_cases import ALL_CASES, CASES, DEVICE_CASES, RANGE_CASES, SOURCE, Case, stored_forms
from tests.table.formats.test_c_header import LANGUAGES, build
from tests.table.samples import MALI, measured, table_of
from tuner import DeviceId, Entry
from tuner.model.arguments import Buffer, Inputs, LocalArg, ScalarArg
from tuner.model.device import identify
from tuner.model.launch import Launch
from tuner.model.options import source_hash
from tuner.model.sizes import Limits
from tuner.table.actions import is_outdated
from tuner.table.decide import Call, Refusal, decide, other_driver
from tuner.tuning.safety import SizeSafety
from tuner.tuning.staleness import needs_tuning


def python_answer(entry, case):
    call = Call(
        case.global_size, Limits(256, (256,) * 3), case.lws, case.offset,
        (case.tile_bytes,), {1: np.int32(case.count).tobytes()}, case.any_size,
    )  # fmt: skip
    decision = decide([entry], call)
    return decision.refusal, (decision.global_size, decision.lws)


@pytest.mark.parametrize("name", ALL_CASES)
def test_decide(name):
    case = ALL_CASES[name]
    assert python_answer(case.entry(name), case) == (case.refusal, case.enqueued)


def test_a_shape_with_an_entry_of_its_own_is_not_served_by_a_range():
    ranged = RANGE_CASES["in_the_range"].entry("ranged")
    own = changed(ranged, config_id="own", global_size=(120,), shapes=None, scalars={1: "00000000"})
    call = Call((120,), Limits(256, (256,)), (2,), local_bytes=ranged.local_bytes)
    assert (decide([ranged], call).entry, decide([ranged, own], call).refusal) == (ranged, Refusal.SCALARS)


@pytest.fixture(scope="module")
def program(queue):
    return cl.Program(queue.context, SOURCE).build()


@pytest.mark.parametrize("name", ALL_CASES)
def test_wrap(found, queue, program, name):
    case, seen = ALL_CASES[name], cl_array.zeros(queue, 2, np.int32)
    table = table_of(found.device.id, case.entry(name, source_hash(SOURCE, "")))
    kernel = tuner.wrap(cl.Kernel(program, name), table, any_size=case.any_size)
    args = seen.data, np.int32(case.count), cl.LocalMemory(case.tile_bytes)
    kernel(queue, case.global_size, case.lws, *args, global_offset=case.offset)
    (decision,) = kernel.decisions
    assert (decision.is_hit, (decision.global_size, decision.lws)) == (case.refusal is None, case.enqueued)
    size, lws = seen.get()
    assert ((size,), (lws,) if decision.lws else None) == case.enqueued


@pytest.mark.parametrize("name", CASES)
def test_staleness(found, name):
    case = CASES[name]
    safety = "neither" if case.changes.get("safety") == "neither" else "vouched"
    entry = changed(case.entry(name, source_hash(SOURCE, "")), verdict="dependent", safety=safety)
    inputs = Inputs.of(
        Buffer("int32", 2), ScalarArg(np.int32(case.count).tobytes()), LocalArg(case.tile_bytes),
        global_offset=case.offset,
    )  # fmt: skip
    launch = Launch(name, SOURCE, "", name, case.global_size, inputs, case.lws, pad=entry.pad, any_size=True)
    # An entry that applies is still renewed if it answers another question, or only on the caller's word.
    is_dated = case.lws != entry.baseline_lws or entry.driver_version or case.any_size
    is_dated = is_dated or entry.origin == "suggested"
    assert needs_tuning(entry, SizeSafety(launch, None), found.device) == bool(case.refusal or is_dated)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in CASES.items()
        if case.changes and not {"lws", "driver_bound"} & case.changes.keys()
    ],
)
def test_the_operators(found, queue, name):
    """They make one call only, so each case gives only its entry, and `decide` says what to expect."""
    changes = {key: value for key, value in CASES[name].changes.items() if key != "baseline_lws"}
    entry = entry_for(found, **changes)
    call = Call(entry.global_size, found.device.widest_limits, any_size=True)
    assert decide([entry], call).is_hit
    assert convolve(queue, table=table_of(found.device.id, entry)).lws == entry.lws


@pytest.mark.parametrize(
    "changes",
    [
        {"local_bytes": (16,)},
        {"global_size": (7, 7, 7)},
        {"global_offset": (1, 0, 0), "lws": (7, 7, 2)},
        {"scalars": {4: "ffffffff"}},
        {"program_keys": ("0" * 16,), "baseline_lws": (1, 1, 1), "verdict": "independent"},
        {"driver_bound": True, "driver_version": "0.1"},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_the_operators_refuse_what_decide_refuses(found, queue, changes):
    assert convolve(queue, table=table_of(found.device.id, entry_for(found, **changes))).source == "heuristic"


def c_size(size):
    return "NULL" if size is None else f"(const size_t[]){{{', '.join(map(str, size))}}}"


def header_answers(folder, cases):
    table = table_of(*(entry for entry, _ in cases))
    lines = [
        f'ask("{entry.config_id}", {len(case.global_size)}, {c_size(case.offset)}, '
        f"{c_size(case.global_size)}, "
        f"{c_size(case.lws)}, {case.count}, {case.tile_bytes}, {case.any_size:d});"
        for entry, case in cases
    ]
    main = build(folder, [*LANGUAGES["c99"], "-O0"], table, ASK % "\n".join(lines))
    answers = map(json.loads, subprocess.check_output([main], text=True).splitlines())
    return [
        (Refusal(code) if code else None, (tuple(size[:axes]), tuple(lws[:axes]) if lws[0] else None))
        for code, axes, size, lws in answers
    ]


ASK = r"""
#include <stdio.h>
#include "lws_table.h"
static void ask(const char *id, unsigned axes, const size_t *offset, const size_t *global,
                const size_t *local, int count, size_t tile_bytes, int any_size)
{
    const lwstune_entry *entry = lwstune_lookup("Mali-G71", id);
    const lwstune_argument arguments[] = {{sizeof id, &id}, {sizeof count, &count}, {tile_bytes, NULL}};
    const lwstune_call call = {axes, offset, global, local, arguments, 3, 0, any_size, "1.0"};
    size_t size[3] = {0, 0, 0};
    const size_t *lws = lwstune_apply(entry, &call, size);
    printf("[%%d, %%u, [%%zu, %%zu], [%%zu, %%zu]]\n", lwstune_why_not(entry, &call), axes, size[0], size[1],
           lws ? lws[0] : 0, lws && axes > 1 ? lws[1] : 0);
}
int main(void)
{
%s
    return 0;
}
"""


@pytest.fixture
def cc(need):
    need(shutil.which("cc"), "a C compiler")


def test_the_c_header(cc, tmp_path):
    answers = header_answers(tmp_path, [(case.entry(name), case) for name, case in CASES.items()])
    assert dict(zip(CASES, answers, strict=True)) == {
        name: (case.refusal, case.enqueued) for name, case in CASES.items()
    }


def answer_without_limits(entry, case):
    """A header cannot ask what the kernel allows, so it leaves a doubtful size to the driver."""
    refusal, enqueued = python_answer(entry, case)
    if refusal or case.lws in (None, entry.baseline_lws):
        return refusal, enqueued
    fits = any(all(map(operator.le, case.lws, ran)) for ran in (entry.baseline_lws, entry.lws) if ran)
    return (None, enqueued) if fits else (Refusal.GIVEN_SIZE, (case.global_size, case.lws))


def test_the_c_header_leaves_a_size_that_the_driver_may_refuse(cc, tmp_path):
    doubtful = [Case(None, (), lws=(60,)), Case(None, (), {"lws": (8,), "pad": True}, lws=(8,))]
    answers = header_answers(
        tmp_path, [(case.entry(f"k{place}"), case) for place, case in enumerate(doubtful)]
    )
    assert answers == [(Refusal.GIVEN_SIZE, (case.global_size, case.lws)) for case in doubtful]


def test_the_c_header_agrees_with_python_on_mixtures_of_the_cases(cc, tmp_path):
    draw, cases = random.Random(0), []
    for number in range(900):
        axes = draw.choice([1, 2])

        def size(*sides, axes=axes):
            return tuple(draw.choice(sides) for _ in range(axes))

        changes = {"global_size": size(60, 60, 64), "lws": draw.choice([size(2, 8), size(5, 8), None])}
        changes["baseline_lws"] = draw.choice([size(2), None])
        for case in draw.sample(list(CASES.values()), 3):
            changes = {key: value for key, value in case.changes.items() if key != "global_offset"} | changes
        changes["global_offset"] = draw.choice([None, None, size(60)])
        case = Case(
            None, (), changes, size(60, 60, 60, 64), draw.choice([size(2), size(2, 5), None]),
            draw.choice([None, None, size(60)]), draw.choice([60, 60, 120]), draw.choice([16] * 9 + [32]),
            draw.random() < 0.3,
        )  # fmt: skip
        # An export leaves outdated entries out.
        if not is_outdated(entry := case.entry(f"k{number}")):
            cases.append((entry, case))
    expected = [answer_without_limits(entry, case) for entry, case in cases]
    assert {refusal for refusal, _ in expected} == {None, *Refusal}
    assert header_answers(tmp_path, cases) == expected


DEVICES = [
    (stored, now, is_same and fits)
    for then, now, is_same in DEVICE_CASES
    for stored, fits in stored_forms(then, "Maker", 4)
]


@pytest.mark.parametrize(("then", "now", "is_same"), DEVICE_CASES)
def test_an_update_makes_entries_stale_and_never_foreign(then, now, is_same):
    present = identify(now, "Maker", 4, "OpenCL 3.0")
    for stored, fits in stored_forms(then, "Maker", 4):
        entries = table_of(stored, measured()).usable_on(present)
        assert bool(entries) == (is_same and fits), stored
        if entries:
            assert bool(other_driver(entries["blur"], "1.0")) == (then.lower() != now.strip().lower())


def test_the_c_header_knows_devices_as_python_does(cc, tmp_path):
    table = table_of(*(item for stored, _, _ in DEVICES for item in (stored, measured())))
    body = "\n".join(
        f'printf("%d ", lwstune_closeness_(lwstune_devices + {table.devices.index(stored)}, "{now}", '
        '"Maker", 4, "OpenCL 3.0"));'
        for stored, now, _ in DEVICES
    )
    source = f'#include <stdio.h>\n#include "lws_table.h"\nint main(void) {{\n{body}\nreturn 0; }}\n'
    answers = subprocess.check_output([build(tmp_path, [*LANGUAGES["c99"], "-O0"], table, source)], text=True)
    assert [answer != "0" for answer in answers.split()] == [fits for _, _, fits in DEVICES]


def test_a_devices_own_entries_lie_over_those_of_its_earlier_name_and_its_bare_name():
    now, then = DeviceId("Mali-G610 r0p0", "ARM", 4), DeviceId("Mali-LODX r0p0", "ARM", 4)
    table = table_of(
        DeviceId(now.name), *(Entry(name, (1,), origin="imported") for name in "abc"),
        then, measured("a", (2,)), measured("b", (2,)),
        now, measured("a", (3,)),
        replace(MALI, compute_units=4), measured("d"),
    )  # fmt: skip
    assert {name: entry.lws for name, entry in table.usable_on(now).items()} == {
        "a": (3,),
        "b": (2,),
        "c": (1,),
    }
    assert list(table.entries(now)) == ["a"]


def test_an_operator_uses_a_size_imported_under_the_devices_bare_name(found, queue):
    table = table_of(
        DeviceId(found.device.id.name), Entry(entry_for(found).config_id, (3, 2, 2), origin="imported")
    )
    assert convolve(queue, table=table).source == "table"
