"""A size changes only if the kernel is proved independent of it, or its owner vouches for it."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed

from tests.fake_device import faking
from tests.ops import variant_cases
from tests.own_kernels import SCALE, SLOW_ALONE, int_arg, launch_of
from tuner.clsource import read_launch
from tuner.model.arguments import Buffer, Constant, ScalarArg
from tuner.model.config import NO_MACROS, Config, MacroValues
from tuner.model.sizes import Limits
from tuner.model.target import Target
from tuner.search import Effort
from tuner.search.grid import Grid
from tuner.tuning.audit import audit
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.safety import SizeSafety, driver_macros
from tuner.tuning.staleness import needs_tuning

# No data in [0, 1) takes the branch, so every output check passes at every size.
RARE_BRANCH = """kernel void k(global const float *x, global float *y) {
    y[get_global_id(0)] = 2 * x[get_global_id(0)];
    if (x[get_global_id(0)] > 1.5f)
        y[get_group_id(0)] = 0;
}"""
SPIN = "for (int n = 0; n < SPINS; n++) ((volatile global float *)y)[get_global_id(0)] = n;"
GUARDED = """kernel void k(global float *y, float by, int count, int2 unused) {
    if (get_global_id(0) < count) y[get_global_id(0)] += by;
}"""
STRIDED = """kernel void k(global float *y, int n) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) y[i] += 1;
}"""
IDIOM = """kernel void k(global float *x, global float *y) {
    y[get_group_id(0) * get_local_size(0) + get_local_id(0)] = 1;
}"""


def tune(worker, launch):
    return tune_launch(worker, Job(launch, Effort("rapid")))


def unvouched(code, *args, **fields):
    return launch_of(code, *args, any_size=False, **fields)


def tried(tuned):
    return {trial.config.lws for trial in tuned.log.trials}


@pytest.mark.parametrize("baseline", [None, (4,)])
def test_a_proved_kernel_is_searched_whether_or_not_it_gave_a_size(fake, baseline):
    tuned = tune(fake, unvouched(SCALE, size=(16,), baseline=baseline))
    assert (tuned.entry.safety, tuned.entry.verdict) == ("proved", "independent")
    assert len(tried(tuned)) > 3


@pytest.mark.parametrize(
    ("code", "rounds"), [(SCALE, [5, 26]), (RARE_BRANCH, [40, 40])], ids=["proved", "not"]
)
def test_a_proof_shortens_the_checks_and_the_owners_word_does_not(fake, code, rounds):
    with fake.evaluator(SizeSafety.on(fake, launch_of(code)).task()) as evaluator:
        for candidate, expected in zip((Config(None), Config((8,))), rounds, strict=True):
            before = evaluator.spent.check_launches
            assert evaluator.check(candidate) is None
            assert evaluator.spent.check_launches - before == expected


@pytest.mark.parametrize("baseline", [None, (4,)])
def test_a_branch_that_no_check_reaches_keeps_the_size_and_names_its_line(fake, baseline):
    tuned = tune(fake, unvouched(RARE_BRANCH, baseline=baseline))
    entry = tuned.entry
    assert tried(tuned) == {baseline} == {entry.lws}
    assert (entry.safety, entry.verdict, entry.kept) == ("neither", "dependent", "unproved")
    assert all(words in entry.notes[0] for words in ("get_group_id", "line 4", "any_size = true"))


def test_a_captured_kernel_is_told_the_flag():
    assert (
        "--any-size k"
        in SizeSafety(unvouched(RARE_BRANCH, program_keys=("0" * 16,)), None).why_pinned().sentence
    )


def test_a_binary_keeps_its_size_until_it_is_vouched_for():
    grid, launch = Grid((256,), Limits(256, (256,))), unvouched(b"\x7fELF", baseline=(4,))
    assert SizeSafety(launch, None).safe_part(grid, NO_MACROS).sizes == ((4,),)
    assert SizeSafety(replace(launch, any_size=True), None).safe_part(grid, NO_MACROS) == grid


def test_vouching_frees_the_size_and_taking_it_back_renews_the_entry(fake):
    launch = unvouched(faking(SLOW_ALONE, time_ns="1e6 / items"), size=(4096,), baseline=(1,))
    vouched = replace(launch, any_size=True)
    kept, tuned = tune(fake, launch).entry, tune(fake, vouched).entry
    assert (kept.lws, tuned.safety) == ((1,), "vouched") and tuned.lws != (1,)
    needs = [
        needs_tuning(entry, SizeSafety.on(fake, each), fake.device)
        for entry in (kept, tuned)
        for each in (launch, vouched)
    ]
    assert needs == [False, True, True, False]


def test_macros_are_tuned_at_a_size_that_must_stay(fake):
    variants = {MacroValues({"SPINS": 3000}): (256,), MacroValues({"SPINS": 1}): (256,)}
    code = RARE_BRANCH.replace("    y[get_global_id(0)] =", f"    {SPIN}\n    y[get_global_id(0)] =")
    tuned = tune(fake, unvouched(faking(code, time_ns="1000 + SPINS"), variants=variants, baseline=(1,)))
    assert (tried(tuned), tuned.entry.macros) == ({(1,)}, {"SPINS": 1})
    assert "only the macros were tuned" in " ".join(tuned.entry.notes)


def test_each_variant_has_its_own_verdict():
    code = SCALE.replace("{ y", "{\n#if TILED\nbarrier(CLK_LOCAL_MEM_FENCE);\n#endif\ny")
    variants = {MacroValues({"TILED": 0}): (256,), MacroValues({"TILED": 1}): (256,)}
    safety, grid = SizeSafety(unvouched(code, variants=variants), None), Grid((256,), Limits(256, (256,)))
    assert [safety.safe_part(grid, macros).sizes for macros in variants] == [None, ()]


def test_a_padded_entry_holds_the_integers_that_it_was_checked_with(fake):
    args = Buffer("float32", 100003), ScalarArg(np.float32(2).tobytes()), int_arg(100003), ScalarArg(bytes(8))
    code = faking(GUARDED, time_ns="1e6 / items")
    entry = tune(fake, unvouched(code, *args, size=(100003,), baseline=(1,), pad=True)).entry
    assert entry.enqueued_size > (100003,)
    assert entry.scalars == {2: np.int32(100003).tobytes().hex(), 3: "00" * 8}


@pytest.mark.parametrize("any_size", [False, True])
def test_a_kernel_that_reads_its_global_size_is_never_padded(fake, any_size):
    launch = launch_of(
        STRIDED, Buffer("float32", 202), int_arg(202), size=(202,), pad=True, any_size=any_size
    )
    tuned = tune(fake, launch)
    assert tried(tuned) <= {None, (1,), (2,), (101,), (202,)}
    assert not tuned.entry.pad and "get_global_size" in " ".join(tuned.entry.notes)
    assert not needs_tuning(tuned.entry, SizeSafety.on(fake, launch), fake.device)


def test_a_position_worked_out_from_the_group_needs_whole_groups():
    grid = Grid((250,), Limits(256, (256,), edges="non-uniform"))
    allowed = SizeSafety(unvouched(IDIOM, size=(250,), baseline=(5,)), None).safe_part(grid, NO_MACROS)
    assert (allowed.limits.edges, allowed.default_allowed, allowed.sizes) == ("divide", False, None)
    assert SizeSafety(unvouched(IDIOM, size=(250,), baseline=(8,)), None).safe_part(
        grid, NO_MACROS
    ).sizes == ((8,),)
    assert SizeSafety(unvouched(SCALE, size=(250,)), None).safe_part(grid, NO_MACROS) == grid


@pytest.mark.parametrize("code", [SCALE, RARE_BRANCH])
def test_an_entry_with_neither_proof_nor_vouching_is_stale(fake, code):
    launch = unvouched(code, size=(16,), baseline=(4,))
    old = changed(tune(fake, launch).entry, lws=(8,), safety="neither", verdict=None, kept=None)
    assert needs_tuning(old, SizeSafety.on(fake, launch), fake.device)
    assert audit(fake, launch, old).status == "stale"


def test_taking_the_size_out_of_a_launch_renews_an_entry_that_kept_it(fake):
    launch = unvouched(RARE_BRANCH, baseline=(4,))
    entry, without = tune(fake, launch).entry, replace(launch, baseline=None)
    assert needs_tuning(entry, SizeSafety.on(fake, without), fake.device)
    assert audit(fake, without, entry).status == "stale"


def test_a_required_size_is_not_tuned_again_and_again(worker):
    launch = unvouched("__attribute__((reqd_work_group_size(16, 1, 1)))" + SCALE)
    entry = tune(worker, launch).entry
    assert (entry.lws, entry.kept) == ((16,), "required")
    assert audit(worker, launch, entry).status == "ok"


def test_blank_data_does_not_stop_a_proved_kernel(worker):
    blank = Buffer("float32", 1024, np.ones(1024, np.float32).tobytes())
    code = "// needs no barrier\n" + SCALE + "kernel void other(global int *a) { a[get_group_id(0)] = 1; }"
    tuned = tune(worker, unvouched(code, blank, Buffer("float32", 1024, Constant(0)), size=(1024,)))
    assert tuned.entry.safety == "proved" and len(tried(tuned)) > 3


@pytest.mark.parametrize("dtype", ["f32", "f16", "qasymm8"])
def test_the_bundled_kernels_are_right_at_any_size_and_under_padding(worker, dtype):
    """Tuning and `tuner.ops` take this on trust."""
    for step in {step.kernel: step for step in variant_cases.steps(dtype)}.values():
        kernel = read_launch(
            launch := step.to_launch(Target("generic")), launch.macros, driver_macros(worker)
        )
        assert (kernel.verdict, kernel.reads_global_size) == ("independent", False), kernel


@pytest.mark.parametrize(("branch", "is_bound"), [("#define PLACE get_local_id(0)", True), ("", False)])
def test_a_proof_that_rests_on_the_drivers_macros_binds_the_entry_to_it(fake, branch, is_bound):
    code = f"#ifdef cl_later_extension\n{branch}\n#endif\n#ifndef PLACE\n#define PLACE 0\n#endif\n" * is_bound
    code += SCALE.replace("2 *", "PLACE + 2 *" if is_bound else "2 *")
    entry = tune(fake, unvouched(code, size=(4,))).entry
    assert (entry.safety, entry.driver_bound) == ("proved", is_bound)
