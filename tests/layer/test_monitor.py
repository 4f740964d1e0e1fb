"""An entry is timed against the original as the program runs. Launches are real, and times scripted."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests.layer.helpers import as_a_rewrite, last_line, launches_in, output_of, write_table
from tests.own_kernels import FOLDS_AWAY
from tuner.layer.local import program_environment
from tuner.layer.table_file import encode_for_library
from tuner.table import Table

ORIGINAL, TUNED = 2, 4
"""Local sizes."""
MS = 1_000_000
AS_TUNED = {"stride": 1, "frame": 0, "tuned_ns": MS, "original_ns": 10 * MS}
LOSING = {"tuned_ns": 6 * MS, "original_ns": MS}


def launches(count, **changes):
    """A row for each, as programs/scripted.c reads them."""
    columns = (np.broadcast_to(each, count) for each in (AS_TUNED | changes).values())
    return np.column_stack(list(columns)).astype(np.int64)


@dataclass(frozen=True)
class Run:
    rows: np.ndarray
    is_tuned: np.ndarray
    events: int
    stderr: str

    @property
    def loss(self):
        """As a share of the time that the faster way would have taken at every launch."""
        tuned_ns, original_ns = self.rows[:, 2], self.rows[:, 3]
        return (
            np.where(self.is_tuned, tuned_ns, original_ns).sum() / np.minimum(tuned_ns, original_ns).sum() - 1
        )


@pytest.fixture
def run(lwstune, driver, spy, loader, compile_program, monkeypatch):
    program = compile_program("scripted", loader, "-ldl")
    monkeypatch.setenv("SPY_TIMES", "1")
    launches(1).tofile("script")
    lwstune("capture", "-o", "cap", "--", program, "script", "finish")
    evidence = {"time_ns": MS, "baseline_time_ns": 10 * MS, "addressing": {1: "01000000"}}

    def run_it(*parts, wait="finish", settings=None, **fields):
        write_table(lambda _: (TUNED,), driver_version=driver.driver_version, **evidence | fields)
        (rows := np.concatenate(parts)).tofile("script")
        command = program, "script", wait
        if settings is None:
            result = lwstune("run", "--table", "app.json", "--why", "--", *command)
        else:
            Path("table.txt").write_bytes(encode_for_library(Table.load("app.json")))
            environment = program_environment(None) | {"LWSTUNE_LAYER_TABLE": "table.txt"} | settings
            result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        *sides, events = map(int, result.stdout.split())
        return Run(rows, np.array(sides) != ORIGINAL, events, result.stderr)

    return run_it


@pytest.mark.parametrize("wait", ["finish", "callback"])
def test_an_entry_that_loses_on_other_strides_is_soon_set_aside_for_those_alone(run, wait):
    rows = launches(120)
    rows[1::2] = launches(60, stride=9, **LOSING)
    result = run(rows, wait=wait)
    assert result.is_tuned[::2].all() and not result.is_tuned[1::2][16:].any()
    assert "its entry was set aside" in result.stderr
    assert "of the misses had an entry that was slower" in result.stderr


def test_other_strides_are_compared_even_if_the_entry_takes_its_usual_time(run):
    assert not run(launches(40, stride=9, original_ns=MS // 2)).is_tuned[10:].any()


def test_a_rewrite_is_set_aside_too_and_a_deployed_run_reports_it(run):
    (launch,) = launches_in()
    rewrite = replace(as_a_rewrite(launch), lws=(TUNED,), plain_time_ns=2 * MS)
    result = run(launches(40, stride=9, **LOSING), rewrite=rewrite, settings={"LWSTUNE_REPORT": "1"})
    assert result.stderr.splitlines() == [
        "4 of the hits ran a rewritten kernel",
        "32 of the misses had an entry that was slower",
        "8 hits, 32 misses",
    ]


def test_data_that_changes_is_caught_and_the_entry_comes_back_with_the_old_data(run):
    is_tuned = run(
        launches(300), launches(300, **LOSING), launches(300, original_ns=3 * MS, tuned_ns=MS)
    ).is_tuned
    assert is_tuned[:300].all() and is_tuned[320:600].sum() == 0 and is_tuned[620:].mean() > 0.98


def test_a_change_that_shows_only_in_the_originals_time_is_caught_in_the_end(run):
    is_tuned = run(launches(100), launches(3000, original_ns=MS // 2)).is_tuned
    assert is_tuned[-500:].mean() < 0.02


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"stride": 9},
        {"frame": np.arange(20_000)},
        {"stride": np.arange(20_000)},
        {"stride": np.arange(20_000) // 300},
        {"stride": np.arange(20_000) % 8},
        LOSING,
    ],
    ids=["as tuned", "other", "frames", "new strides", "slowly new strides", "a few strides", "losing"],
)
def test_comparing_costs_under_one_percent_although_one_way_is_far_slower(run, changes):
    result = run(launches(20_000, **changes))
    assert 0 < result.loss < 0.01


def test_a_short_run_as_it_was_tuned_loses_nothing(run):
    assert run(launches(1000, frame=np.arange(1000))).is_tuned.all()


def test_a_counter_does_not_hide_a_stride_that_loses(run):
    rows = launches(200, frame=np.arange(200))
    rows[1::2] = launches(100, stride=9, frame=np.arange(100) + 1000, **LOSING)
    is_tuned = run(rows).is_tuned
    assert is_tuned[::2].all() and not is_tuned[1::2][20:].any()


def test_few_launches_of_a_short_kernel_get_an_event(run):
    rows = launches(20_000, frame=np.arange(20_000), tuned_ns=40_000, original_ns=48_000)
    assert 0 < run(rows, time_ns=40_000, baseline_time_ns=48_000).events < 500


@pytest.mark.parametrize("work", ["noise", "outliers", "cycle"])
def test_uneven_times_do_not_throw_away_a_small_gain(run, work):
    random, count = np.random.default_rng(1), 20_000
    factor = {
        "noise": random.lognormal(0, 0.25, count),
        "outliers": np.where(random.random(count) < 0.2, 4, 1),
        "cycle": 1 + 4 * (np.arange(count) % 2),
    }[work]
    rows = launches(count, tuned_ns=MS * factor, original_ns=1.1 * MS * factor)
    assert run(rows, baseline_time_ns=1.1 * MS).is_tuned.mean() > 0.9


@pytest.mark.parametrize("cause", ["a tolerance", "no profiling", "short launches"])
def test_an_entry_that_cannot_be_compared_needs_the_integers_of_its_addresses(run, monkeypatch, cause):
    if cause == "no profiling":
        monkeypatch.setenv("SPY_NO_PROFILING", "1")
    fields = {"a tolerance": {"tolerance": (1e-3, 0)}, "short launches": {"time_ns": 5000}}.get(cause, {})
    result = run(launches(50, frame=7, **LOSING), launches(50, stride=9), **fields)
    assert (result.is_tuned.tolist(), result.events) == ([True] * 50 + [False] * 50, 0)
    assert "the integers that feed its addresses have changed" in result.stderr
    assert run(launches(50, stride=9), addressing={}, **fields).is_tuned.all()


def test_so_does_one_whose_launches_get_no_times(run):
    is_tuned = run(launches(2000, tuned_ns=0, original_ns=0), launches(50, stride=9)).is_tuned
    assert is_tuned[:2000].all() and not is_tuned[2000:].any()


@pytest.mark.parametrize("variable", ["LWSTUNE_DRY", "LWSTUNE_PAIRED"])
def test_a_run_that_measures_for_itself_gets_no_comparisons(run, variable):
    result = run(launches(40, stride=9, **LOSING), settings={variable: "1000"})
    assert (len(set(result.is_tuned)), result.events) == (1, 0)


def test_a_program_that_holds_its_launches_back_is_not_waited_for(run):
    assert run(launches(600, stride=9, **LOSING), wait="gate").is_tuned.sum() == 599


@pytest.mark.parametrize("form", ["layer", "stand-in"])
def test_the_program_cannot_tell_that_its_queues_profile(lwstune, driver, loader, compile_program, form):
    program = compile_program("queue_queries", "-lOpenCL")
    plain, flags = output_of(program), ["--stand-in", loader] if form == "stand-in" else []
    assert lwstune("capture", "-o", "cap", *flags, "--", program).stdout == plain
    # No launch has that integer, so a queue that cannot be timed would miss for it.
    write_table(time_ns=MS, baseline_time_ns=MS, addressing={0: "01"})
    result = lwstune("run", "--table", "app.json", "--why", *flags, "--", program)
    assert result.stdout == plain and "feed its addresses" not in result.stderr
    # These times are real, so by chance the entry may lose its first four pairs.
    assert last_line(result) in ("10 hits, 0 misses", "9 hits, 1 miss", "8 hits, 2 misses")


def test_tuning_stores_the_integers_that_stay_and_the_time_of_a_build(lwstune, script):
    command = script(f"""
        k, x, y = build({FOLDS_AWAY!r}), numbers(4096), numbers(4096)
        k(queue, (4096,), (16,), x, y, np.int32(0))
        # It keeps its size and gets no rewrite, so no timing can split its entry by scalars.
        strided = build(
            "kernel void s(global int *x, int step, int at, int n) {{ x[step + at] = n + get_local_id(0); }}"
        )
        for at in range(3):
            strided(queue, (1,), None, x, np.int32(2), np.int32(at), np.int32(1))
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    lwstune("tune", "cap", "--table", "app.json", "--mode", "rapid", "--rewrite")
    entries = {entry.kernel: entry for _, entry in Table.load("app.json")}
    assert entries["s"].addressing == {1: "02000000"}
    assert entries["k"].rewrite.build_ns > 0
