"""Searches that go on into rewrites."""

import json
import re
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from msgspec.structs import replace as changed

import tuner
from tests.own_kernels import FOLDS_AWAY, IN_AND_OUT, SCALE, int_arg, launch_of, write_launch
from tuner.clsource.rewriting import KernelSource
from tuner.model.arguments import Buffer, Constant, Inputs, MemoryArg, ScalarArg
from tuner.model.tolerance import Tolerance
from tuner.search import Effort
from tuner.tuning import rewriting
from tuner.tuning.audit import audit
from tuner.tuning.pipeline import Job, tune_launch

BUFFERS = Buffer("float32", 61), Buffer("float32", 61, Constant(0))


def folding(code=FOLDS_AWAY, *, buffers=BUFFERS, **fields):
    return launch_of(code, *buffers, int_arg(0), size=(61,), **{"any_size": False, "rewrite": True} | fields)


def tune(worker, launch, mode="rapid", **effort):
    return tune_launch(worker, Job(launch, Effort(mode, **effort)))


@pytest.fixture
def off_by_a_bit(monkeypatch):
    """Stands for a compiler that rounds otherwise once it has constants."""
    pieces = KernelSource.pieces.func

    def rounding(kernel):
        return tuple(
            text.replace("* 3", "* 3.000001f") if kernel.assumed_scalars else text for text in pieces(kernel)
        )

    monkeypatch.setattr(KernelSource, "pieces", property(rounding))


def test_the_entry_has_the_rewrite_and_the_plain_size_and_passes_a_check(worker):
    tuned = tune(worker, launch := folding(), "normal")
    entry, rewrite = tuned.entry, tuned.entry.rewrite
    assert ("constant n" in rewrite.steps, rewrite.scalars, rewrite.distinct) == (
        True,
        {2: "00000000"},
        (0, 1),
    )
    assert entry.lws in (None, (1,), (61,))
    assert entry.speedup == pytest.approx(entry.plain_speedup * entry.rewrite_speedup)
    assert entry.rewrite_speedup > 2 and entry.interval[0] <= entry.speedup <= entry.interval[1]
    assert len({trial.steps for trial in tuned.log.rewrites}) > 2
    assert audit(worker, launch, entry).status == "ok"
    spoilt = changed(rewrite, source=tuple(text.replace("* 3", "* 4") for text in rewrite.source))
    finding = audit(worker, launch, changed(entry, rewrite=spoilt))
    assert (finding.status, finding.reason.startswith("its rewrite")) == ("wrong", True)
    for with_spoilt in (
        changed(entry, guarded=spoilt),
        changed(entry, rewrite=changed(rewrite, fallback=spoilt)),
    ):
        assert audit(worker, launch, with_spoilt).status == "wrong"


@pytest.mark.parametrize(("statements", "most"), [(1, 64), (300, 4)])
def test_a_long_loop_is_unrolled_less_so_that_its_builds_stay_short(worker, statements, most):
    body = "sum = sum * 3 + i;" * statements
    code = f"""kernel void k(global int *x, int n) {{
        uint sum = x[get_global_id(0)];
        for (int i = 0; i < n; i++) {{ {body} }}
        x[get_global_id(0)] = sum;
    }}"""
    launch = launch_of(code, Buffer("int32", 61), int_arg(8), size=(61,), any_size=False, rewrite=True)
    steps = " ".join(step for trial in tune(worker, launch).log.rewrites for step in trial.steps)
    assert max(map(int, re.findall(r"unrolled by (\d+)", steps))) == most


def test_a_kernel_that_shares_within_its_group_is_specialised_at_its_own_size(worker):
    entry = tune(worker, folding(FOLDS_AWAY.replace("y[get", "barrier(0); y[get"), baseline=(1,))).entry
    assert (entry.lws, entry.rewrite.lws, entry.rewrite.zero_offset) == ((1,), (1,), False)
    assert "guarded" not in entry.rewrite.steps and not any(each.shapes for each in entry.rewrites)


def test_only_what_held_in_every_set_of_inputs_is_assumed(worker):
    code = FOLDS_AWAY.replace("int n", "int n, int m").replace("* 3", "* m")
    launch = launch_of(code, *BUFFERS, int_arg(0), int_arg(1), size=(60,), rewrite=True)
    aliased = Inputs((MemoryArg(0), MemoryArg(0), int_arg(0), int_arg(2)), BUFFERS[:1], global_offset=(1,))
    rewrite = tune(worker, replace(launch, more_inputs=(aliased,))).entry.rewrite
    assert (list(rewrite.scalars), rewrite.distinct, rewrite.zero_offset) == ([2], (), False)


@pytest.mark.parametrize("buffers", [BUFFERS, BUFFERS[::-1]], ids=["on its data", "behind a black frame"])
def test_a_rewrite_that_is_off_by_a_bit_is_refused(worker, off_by_a_bit, buffers):
    tuned = tune(worker, folding(buffers=buffers))
    assert not (tuned.entry.rewrite and tuned.entry.rewrite.scalars)
    assert "wrong" in {trial.failure.kind for trial in tuned.log.rewrites if trial.failure}
    assert any("constant n" not in trial.steps for trial in tuned.log.rewrites)


def test_a_stated_tolerance_admits_it_even_if_it_equals_the_default(worker, off_by_a_bit):
    rewrite = tune(worker, folding(tolerance=Tolerance(1e-5))).entry.rewrite
    assert (list(rewrite.scalars), rewrite.tolerance) == ([2], (1e-5, 0))


def test_a_rewrite_is_checked_with_floats_that_hide_no_rounding_and_assumes_none(worker, off_by_a_bit):
    code = FOLDS_AWAY.replace("int n", "int n, float scale").replace("* 3", "* 3 * scale")
    launch = launch_of(code, *BUFFERS, int_arg(0), ScalarArg(bytes(4)), size=(61,), rewrite=True)
    tuned = tune(worker, launch)
    assert not (tuned.entry.rewrite and tuned.entry.rewrite.scalars)
    assert any("generated data" in trial.failure.reason for trial in tuned.log.rewrites if trial.failure)


def test_an_integer_that_becomes_a_float_stays_an_argument(worker):
    code = FOLDS_AWAY.replace("int n", "int n, int m").replace("* 3", "* m")
    launch = launch_of(code, *BUFFERS, int_arg(0), int_arg(1), size=(61,), rewrite=True)
    assert list(tune(worker, launch).entry.rewrite.scalars) == [2]


def test_a_gain_under_the_threshold_is_not_kept(worker, monkeypatch):
    monkeypatch.setattr(rewriting, "MIN_REWRITE_GAIN", 1e6)
    entry = tune(worker, folding()).entry
    assert (entry.rewrite, entry.rewrites_tried, entry.notes[-1][:14]) == (None, True, "no rewrite was")


@pytest.mark.parametrize(
    ("launch", "reason"),
    [
        (folding(FOLDS_AWAY.replace("* 3", "* get_local_size(0)")), "the driver might give"),
        (folding(FOLDS_AWAY.replace("* 3", '* 3 + (n && printf("a"))')), "it prints"),
        (folding(FOLDS_AWAY.replace("y[get", "if (n) y[get")), "cannot be checked"),
    ],
)
def test_a_kernel_that_is_left_alone_says_why(worker, launch, reason):
    entry = tune(worker, launch).entry
    assert entry.rewrite is None and reason in entry.notes[-1]


def test_a_kernel_that_is_wrong_only_when_padded_is_told_that_it_has_no_guard(fake):
    faults = "// fake: time_ns = 20000 if 61 % local_x == 0 else 9000\n// fake: wrong = 61 % local_x != 0\n"
    entry = tune(fake, folding(faults + FOLDS_AWAY, pad=True, baseline=(1,))).entry
    assert entry.rewrite is None and "does not guard its edges" in entry.notes[-1]


def test_a_budget_that_leaves_no_time_is_no_verdict(fake):
    entry = tune(fake, folding(), budget_s=0).entry
    assert (entry.rewrite, entry.rewrites_tried) == (None, False)


def test_python_tunes_a_variant_and_wrap_stays_right_as_its_assumptions_break(found, queue):
    x, table = np.arange(128, dtype=np.float32), tuner.Table()
    code = FOLDS_AWAY.replace("2000", "SPINS")
    keywords = {"macros": {"SPINS": [2000]}, "device": found.handle, "mode": "rapid", "table": table}
    result = tuner.tune(code, "k", 61, [x, 0 * x, 0], rewrite=True, **keywords)
    assert "and a rewrite" in repr(result) and "constant n" in result.rewrites.steps[0]
    program = cl.Program(queue.context, code).build(result.entry.build_options)
    wrapped = tuner.wrap(program.k, table)

    def output(kernel, size, n, is_in_place):
        a, b = (cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for _ in range(2))
        kernel(queue, (size,), None, b if is_in_place else a, b, np.int32(n))
        cl.enqueue_copy(queue, values := np.empty_like(x), b)
        return values.tobytes()

    for call in [(61, 0, False), (61, 7, False), (61, 0, True), (128, 0, False)]:
        assert output(wrapped, *call) == output(wrapped.kernel, *call)
    # A general rewrite, if one was faster too, serves some of the others.
    assert wrapped.rewritten == 1 or result.entry.rewrites[-1].formula
    assert "unless its buffers overlap" in (shown := repr(wrapped.decisions[0])) and len(shown) < 300


def test_the_commands_tune_show_export_and_report_a_rewrite(found, queue, lwstune, tmp_path):
    args = IN_AND_OUT.replace("}]", '}, { dtype = "int32", value = 0 }]')
    write_launch(tmp_path, FOLDS_AWAY, size=61, args=args)
    command = "tune", "k.toml", "--table", "t.json", "--mode", "rapid"
    assert json.loads(lwstune(*command, "--json").stdout)[0]["rewrite"] is None
    assert (
        "no entry has a rewritten kernel" in lwstune("export", "t.json", "--format", "source", code=1).stderr
    )
    summary = lwstune(*command, "--rewrite").stdout
    assert all(words in summary for words in ("the size gives", "and a rewrite", "constant"))
    assert "already in the table" in lwstune(*command, "--rewrite").stderr
    (shown,) = json.loads(lwstune("show", "t.json", "--json").stdout)
    assert shown["speedup"] > 2 * shown["plain_speedup"] and "source" not in shown["rewrite"]
    source = lwstune("export", "t.json", "--format", "source").stdout
    assert "// Assumes: argument 2 (from 0) is 0\n" in source
    assert cl.Program(queue.context, source).build().k.num_args == 3
    exporting = "export", "t.json", "--format", "source", "-o"
    assert "another name" in lwstune(*exporting, "k.cl", code=1).stderr
    assert (tmp_path / "k.cl").read_text() == FOLDS_AWAY
    for _ in range(2):
        lwstune(*exporting, "new.cl")
    assert "only the plain size" in lwstune("export", "t.json", "--format", "c-header").stderr
    lwstune("report", "t.json")
    assert "by size alone" in (page := (tmp_path / "report.html").read_text()) and "constant n" in page
    assert re.search(r'"winner">Winner</dt>\s*<dd>\d+, rewritten', page)
    assert b">rewrites<" in b64decode(re.search(r"base64,([^\"]+)", page)[1])


def test_a_bundled_operator_is_tuned_and_not_rewritten(fake):
    entry = tune(fake, launch_of(SCALE, size=(8,), traits={}, rewrite=True)).entry
    assert "variants of their own" in entry.notes[-1]
