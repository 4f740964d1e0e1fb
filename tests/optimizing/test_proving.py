"""What is kept and what is said, with a scripted program in place of a real one."""

import time
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.table.samples import MALI, measured
from tuner import TunerError
from tuner.layer.table_file import id_in_profiles
from tuner.layer.window import Window
from tuner.optimizing.estimates import estimate
from tuner.optimizing.outputs import compare_outputs
from tuner.optimizing.proving import Proof, entries_in_reach
from tuner.optimizing.runs import ProgramRun
from tuner.table.wording import describe_gain


class Scripted:
    """Each entry's kernel takes a second, or what its id says once it is changed."""

    command, wall_s = ("app",), 1.0

    def __init__(self, host_s=0.0):
        self.written, self.runs, self.host_s = {"out": (b"right",)}, 0, host_s

    def run(self, table, *, is_dry):
        self.runs += 1
        changed = [
            entry for _, entry in table if (entry.lws != entry.baseline_lws or entry.wbsm) and not is_dry
        ]
        times = {id_in_profiles(e): 1e9 * (float(e.config_id[:3]) if e in changed else 1) for _, e in table}
        written = {"out": (b"wrong" if any("wrong" in entry.config_id for entry in changed) else b"right",)}
        ending = SimpleNamespace(status=0, hits=len(table), misses=0, changed=len(changed), rewritten=0)
        wall_s = sum(times.values()) / 1e9 + self.host_s * (1 + self.runs % 3 / 10)
        return ProgramRun(wall_s, written, ending, times)


def prove(*ids, runs=None, deadline=inf, **keywords):
    program = Scripted(**keywords)
    proof = Proof(program, MALI, list(map(measured, ids)), deadline, lambda: None)
    return proof.measure(runs), {entry.config_id: entry.notes[0] for entry in proof.dropped}, program.runs


def test_an_entry_that_is_slower_inside_the_program_is_dropped_and_the_rest_timed_again():
    result, dropped, _ = prove("0.5", "1.5", "1.1")
    assert list(dropped) == ["1.5", "1.1"] and "1.50 times as long" in dropped["1.5"]
    assert (result.kernel.speedup, result.changed, result.runs, result.same_output) == (1.2, 1, 5, True)


def test_a_batch_modifier_that_is_slower_inside_the_program_is_dropped():
    proof = Proof(Scripted(), MALI, [measured("1.5", None, wbsm=2)], inf, lambda: None)
    assert proof.measure(None).changed == 0
    assert [entry.batch_modifier for entry in proof.dropped] == [0]


def test_only_the_entry_that_changes_the_output_is_dropped():
    result, dropped, _ = prove("0.5 a", "0.5 b", "0.5 wrong", "0.5 c", "0.5 d")
    assert (list(dropped), result.changed, result.same_output) == (["0.5 wrong"], 4, True)


def test_with_no_time_to_trace_it_a_changed_output_costs_every_entry():
    result, dropped, runs = prove("0.5 a", "0.5 wrong", deadline=time.monotonic())
    assert (len(dropped), result.changed, runs, result.wall.interval) == (2, 0, 4, None)


def test_runs_that_were_asked_for_are_made_whatever_the_budget():
    assert prove("0.5", runs=3, deadline=time.monotonic())[2] == 6


def test_every_stored_entry_that_run_could_apply_to_the_program_is_put_to_the_proof():
    def stored(name, kernel="k", size=(64, 64), key="aa", **fields):
        return measured(name, kernel=kernel, global_size=size, program_keys=(key,), **fields)

    entries = [
        stored("tuned on other data"),
        stored("lends its size", size=(128, 64), shapes=((32, 32), (256, 256))),
        stored("another shape", size=(128, 64)),
        stored("another kernel", kernel="j"),
        stored("another program", key="bb"),
    ]
    launch = SimpleNamespace(kernel="k", global_size=(64, 64), program_keys=("aa",))
    assert entries_in_reach(entries, [launch]) == entries[:2]


def test_a_host_that_takes_the_time_is_the_answer():
    assert describe_gain(prove("0.9", host_s=17.3)[0]) == "No gain: the host takes 95% of the time."
    assert describe_gain(prove("0.5")[0]) == "The program is 2.00x faster."


@pytest.mark.parametrize(
    ("plain", "tuned", "state"),
    [
        (["ab", "ab"], ["ab"], "same"),
        (["ab", "ab"], ["ab", "ac"], "changed"),
        (["ab", "ab"], ["a"], "changed"),
        (["a1", "a2"], ["a3"], "varies"),
        (["a1", "a2"], ["b1"], "changed"),
        (["a", "ab"], ["c"], "varies"),
    ],
)
def test_a_line_that_varies_excuses_only_itself(plain, tuned, state):
    sides = ([{"out": tuple(text)} for text in side] for side in (plain, tuned))
    assert compare_outputs(*sides) == {"out": state}


@pytest.mark.parametrize("pairs", [2, 5, 9])
def test_the_interval_holds_the_true_speed_up_nineteen_times_in_twenty(pairs):
    noise = np.exp(np.random.default_rng(0).normal(0, 0.1, (1000, 2, pairs)))
    intervals = (estimate(2 * before, after).interval for before, after in noise)
    assert 930 < sum(low <= 2 <= high for low, high in intervals) < 975


@given(st.text("0123456789:s.- en", max_size=7))
def test_a_window_is_understood_or_refused_by_name(text):
    try:
        start, end = map(int, Window.parse(text).for_library()[1:].split())
    except TunerError as error:
        assert "--window" in str(error)
    else:
        assert 0 <= start <= end
