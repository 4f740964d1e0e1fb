"""Spaces of macros: what is built, read, launched and stored."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from tests.fake_device import faking
from tests.own_kernels import SCALE, launch_of
from tuner.model.arguments import Buffer, Constant
from tuner.model.choices import Choices
from tuner.model.config import Config
from tuner.search import Effort
from tuner.search.effort import MODE_LIMITS
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.safety import SizeSafety
from tuner.tuning.staleness import why_stale

WASTE = "volatile int waste = 0; for (int n = 0; n < SPINS; n++) waste += n;"
SPINNING = faking(SCALE.replace("{ y", f"{{ {WASTE} y"), time_ns="1000 + SPINS")
SPINS = {"SPINS": [4000, 1]}
IDLE = {"A": range(100), "B": range(500)}


@pytest.fixture(autouse=True)
def few_builds(monkeypatch):
    monkeypatch.setitem(MODE_LIMITS, "rapid", replace(MODE_LIMITS["rapid"], builds=10))


def launch_with(code, macros, *args, size=(256,), any_size=False, **space):
    choices = Choices(size, macros, **space)
    given = {"variants": choices.variants, "baseline": choices.baseline, "local_macros": choices.local_macros}
    return launch_of(code, *args, size=choices.global_size, choices=choices, any_size=any_size, **given)


def tune(worker, launch, **fields):
    return tune_launch(worker, Job(launch, Effort("rapid")), **fields)


def tried(tuned):
    return [(t.config.macros, t.config.lws) for t in tuned.log.trials]


def test_only_tried_variants_are_read_and_logged_and_no_unproved_one_changes_size(fake, monkeypatch):
    code = SPINNING.replace("{ ", "{\n#if A % 2\nbarrier(CLK_LOCAL_MEM_FENCE);\n#endif\n", 1)
    launch = launch_with(code, SPINS | IDLE, baseline=(4,))
    safety, heard = SizeSafety.on(fake, launch), []
    monkeypatch.setattr(SizeSafety, "on", lambda *_: safety)
    tuned = tune(fake, launch, on_trial=heard.append)
    assert safety.kernel.cache_info().currsize <= len(tuned.log.global_sizes) <= 10
    assert {lws for macros, lws in tried(tuned) if macros["A"] % 2} == {(4,)}
    assert len({lws for _, lws in tried(tuned)}) > 2
    assert tuned.log.winner.macros == tuned.entry.macros
    assert tuned.entry.macros["SPINS"] == 1 and tuned.entry.reads_checked is not None
    assert [trial.config for trial in tuned.log.trials_of(launch)] == [each.config for each in heard]


@pytest.mark.parametrize("idle", [{}, IDLE], ids=["few", "many"])
def test_a_point_that_breaks_a_restriction_is_never_launched(fake, idle):
    code = faking(SPINNING, crash="local_x % (16 if SPINS == 1 else 2)")
    launch = launch_with(
        code, SPINS | idle, restrictions=["local_x % (16 if SPINS == 1 else 2) == 0"], baseline=(2,)
    )
    tuned = tune(fake, launch)
    assert not any(trial.failure for trial in tuned.log.trials)
    assert (tuned.entry.macros["SPINS"], tuned.entry.tied) == (1, True)
    assert why_stale(tuned.entry, SizeSafety.on(fake, launch), fake.device) is None
    assert "restrictions" in why_stale(
        changed(tuned.entry, lws=(8,)), SizeSafety.on(fake, launch), fake.device
    )


def test_one_listed_size_pins_it(fake):
    tuned = tune(fake, launch_with(SPINNING, SPINS, local_sizes=[8]))
    assert tried(tuned) == [({"SPINS": 4000}, (8,)), ({"SPINS": 1}, (8,))]
    assert tuned.entry.notes[0].startswith("the baseline is 8 with -DSPINS=4000")
    assert tune(fake, launch_with(SCALE, {}, local_sizes=[8])).entry.kept == "required"


@pytest.mark.parametrize("idle", [{}, IDLE], ids=["few", "many"])
def test_each_variant_is_timed_at_the_size_that_it_requires(fake, idle):
    attribute = "__attribute__((reqd_work_group_size(SPINS == 1 ? 32 : 8, 1, 1)))\n"
    code = faking(attribute + SPINNING, required="32 if SPINS == 1 else 8")
    entry = tune(fake, launch_with(code, SPINS | idle)).entry
    assert (entry.macros["SPINS"], entry.lws) == (1, (32,))


def test_the_global_size_follows_the_local_one(worker):
    code = f"""kernel void k(global const float *x, global float *y) {{
        {WASTE}
        for (int i = get_local_id(0); i < 64; i += get_local_size(0))
            y[64 * get_group_id(0) + i] = 2 * x[64 * get_group_id(0) + i];
    }}"""
    buffers = Buffer("float32", 256), Buffer("float32", 256, Constant(0))
    launch = launch_with(code, SPINS, *buffers, size=("4 * local_x",), local_sizes=[8, 3, 24])
    tuned = tune(worker, launch)
    assert len(tuned.log.trials) == 6 and not any(trial.failure for trial in tuned.log.trials)
    assert tuned.entry.global_size == (4 * tuned.entry.lws[0],) and tuned.entry.tied
    assert why_stale(tuned.entry, SizeSafety.on(worker, launch), worker.device) is None


def test_a_size_that_does_not_build_leaves_its_variants_other_sizes(fake):
    code = faking(SPINNING, build_error="SPINS == 1 and X != 16 and 'error: no'")
    launch = launch_with(code, SPINS, local_sizes=[4, 8, 16], local_macros=["X"], any_size=True)
    entry = tune(fake, launch).entry
    assert entry.macros == {"SPINS": 1, "X": 16}
    assert sum(note.startswith("2 builds failed") and "\n" not in note for note in entry.notes) == 1


def test_a_variant_that_reads_past_its_buffer_is_not_stored(worker):
    code = SPINNING.replace(
        " y[", " if (SPINS == 1) waste = ((volatile global float *)x)[get_global_id(0) + 64]; y["
    )
    entry = tune(worker, launch_with(code, SPINS, local_sizes=[8])).entry
    if entry.reads_checked is False:
        pytest.skip("no driver here shows reads")
    assert entry.macros == {"SPINS": 4000}
    assert any("ruled out: it reads" in note for note in entry.notes)


def test_a_crash_is_remembered_by_its_macros(fake):
    launch, logs = launch_with(faking(SCALE, crash="V == 2"), {"V": [0, 1, 2]}, local_sizes=[8]), []
    tune(fake, launch, on_loss=logs.append)
    assert list(logs[-1].global_sizes) == [{"V": 0}, {"V": 2}]
    reordered = launch_with(launch.code, {"V": [0, 5, 6, 2]}, local_sizes=[8])
    assert [trial.config for trial in logs[-1].trials_of(reordered)] == [Config((8,), {"V": 2})]


def test_a_baseline_that_the_restrictions_picked_is_checked_for_stray_reads(cpu, worker):
    code = SCALE.replace(
        "2 * x[get_global_id(0)]", "2 + 0 * ((volatile global int *)x)[get_global_id(0) + A]"
    )
    entry = tune(worker, launch_with(code, {"A": [0, 1]}, restrictions=["A == 1"], local_sizes=[4])).entry
    assert entry.reads_checked is False
    assert any("the baseline itself reads or writes past the end" in note for note in entry.notes)


def test_a_listed_size_beyond_the_limit_that_a_driver_claims_is_searched(fake):
    tuned = tune(fake, launch_with(faking(SCALE, max_items=2), {}, local_sizes=[2, 8]))
    assert [(trial.config.lws, trial.failure) for trial in tuned.log.trials] == [((2,), None), ((8,), None)]
