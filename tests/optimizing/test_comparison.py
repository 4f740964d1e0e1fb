"""What is kept and what is said, with a scripted program in place of a real one."""

import time
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.optimizing.fakes import program_run
from tests.table.samples import MALI, NO_DEFAULTS, measured
from tuner import TunerError
from tuner.layer.capturing import Window
from tuner.layer.table_file import id_in_profiles
from tuner.optimizing.comparison import NotRepeatable, ProgramComparison, entries_in_reach
from tuner.optimizing.estimates import estimate
from tuner.optimizing.paired_run import Sample
from tuner.table.entry import changes_launch
from tuner.table.program_result import describe_gain


class Scripted:
    """Each entry's kernel takes a second, or what its id says once it is changed.

    Words in the id of a changed entry say what else it does. `twist` gives more fields for each run.
    """

    wall_s = 1.0

    def __init__(self, host_s=0.0, twist=lambda number, is_dry: {}):
        self.runs, self.digested, self.host_s, self.twist = 0, 0, host_s, twist
        self.kinds = []

    def run(self, table, *, is_dry, digests, paired_launches):
        self.runs, self.digested = self.runs + 1, self.digested + digests
        self.kinds.append(("paired" if paired_launches else "plain" if is_dry else "tuned", digests))
        used = [entry for _, entry in table if "unused" not in entry.config_id]
        changed = [entry for entry in used if changes_launch(entry) and not is_dry]
        times = {id_in_profiles(e): 1e9 * (float(e.config_id[:3]) if e in changed else 1) for e in used}
        words = {word for entry in changed for word in entry.config_id.split()}
        fields = {
            "wall_s": sum(times.values()) / 1e9 + self.host_s * (1 + self.runs % 3 / 10),
            "reads": ["wrong" if "wrong" in words else "right"] if digests else None,
            "status": -9 * ("hangs" in words),
        }
        return program_run(device_ns=times, changed=len(changed), **fields | self.twist(self.runs, is_dry))


def compare(*entries, runs=5, deadline=inf, held=(), made=0, start_s=0, **keywords):
    program, entries = Scripted(**keywords), [measured(e) if isinstance(e, str) else e for e in entries]
    first, program.runs = program_run(**program.twist(0, True)), made
    comparison = ProgramComparison(
        program, [first] * max(1, made), MALI, entries, deadline, held=held, start_s=start_s
    )
    result = comparison.measure(runs)
    dropped = {key: entry.notes[0] for key, entry in comparison.entries.items() if entry.kept == "in-program"}
    withheld = {key: reason for key, (_, reason) in comparison.withheld.items()}
    return SimpleNamespace(result=result, dropped=dropped, withheld=withheld, program=program)


def test_an_entry_that_is_slower_inside_the_program_is_dropped_and_the_rest_timed_again():
    found = compare("0.5", "1.5", "1.1")
    result, dropped = found.result, found.dropped
    assert list(dropped) == ["1.5", "1.1"] and "1.50 times as long" in dropped["1.5"]
    assert (result.kernel.speedup, result.changed, result.runs, result.same_output) == (1.2, 1, 5, True)


def test_a_batch_modifier_that_is_slower_inside_the_program_is_dropped():
    found = compare(measured("1.5", None, wbsm=2))
    assert (found.result.changed, list(found.dropped)) == (0, ["1.5"])


@pytest.mark.parametrize("culprit", ["0.5 wrong", "0.5 hangs"])
def test_only_the_entry_that_changes_the_output_is_dropped(culprit):
    found = compare("0.5 a", "0.5 b", culprit, "0.5 c", "0.5 d")
    assert (list(found.dropped), found.result.changed, found.result.same_output) == ([culprit], 4, True)


def test_a_change_that_does_not_come_back_costs_every_entry():
    found = compare("0.5 a", "0.5 b", twist=lambda number, _: {"reads": ["wrong"]} if number == 1 else {})
    assert len(found.dropped) == 2


def test_with_no_runs_left_to_trace_a_change_no_entry_is_applied_untested_and_none_is_blamed():
    found = compare(*(f"0.5 {name}" for name in ("a", "b", "c", "wrong")), runs=None, made=3)
    assert (found.dropped, found.result.changed, found.program.runs) == ({}, 0, 6)
    assert len(found.withheld) == 4


def test_with_no_time_for_a_run_nothing_new_is_applied():
    found = compare("0.5", runs=None, deadline=time.monotonic())
    assert (list(found.withheld), found.program.runs) == (["0.5"], 0)


@pytest.mark.parametrize(("host_s", "runs"), [(0, 5), (17.3, 6)], ids=["clear", "unclear"])
def test_the_program_is_repeated_only_while_the_answer_is_unclear_and_six_times_at_most(host_s, runs):
    assert compare("0.5", runs=None, made=2, host_s=host_s).program.runs == runs


@pytest.mark.parametrize("runs", [None, 3])
def test_with_no_launch_to_change_the_program_is_not_run_again(runs):
    found = compare(measured("tie", None), runs=runs)
    assert (found.program.runs, found.result.wall.speedup, found.result.wall.interval) == (0, 1, None)


def test_the_wall_time_counts_the_start_of_the_command_that_applies_the_table():
    assert compare("0.5", start_s=0.5).result.wall.speedup == 1


def test_an_output_that_was_steady_by_chance_is_looked_at_again_before_an_entry_is_blamed():
    found = compare("0.5", runs=1, twist=lambda number, _: {"lines": "a" if number < 2 else "b"})
    assert (found.dropped, found.result.changed) == ({}, 1)


@pytest.mark.parametrize(
    ("twist", "words"),
    [
        pytest.param(lambda _, is_dry: {"lost": not is_dry}, "cut short", id="a tuned run's log is lost"),
        pytest.param(lambda _, is_dry: {"lost": is_dry}, "cut short", id="every plain log is lost"),
        pytest.param(lambda _, is_dry: {} if is_dry else {"reads": []}, "cut short", id="the log is empty"),
        pytest.param(lambda n, _: {"reads": [str(n)], "lines": ["head", str(n)]}, "differ", id="all varies"),
        pytest.param(lambda *_: {"reads": [], "lines": ""}, "reads nothing", id="no output"),
    ],
)
def test_runs_that_compared_nothing_or_not_all_confirm_nothing_new(twist, words):
    held = measured("0.5 held")
    found = compare("0.5 new", held, held=[held], twist=twist)
    assert (list(found.withheld), found.dropped, found.result.changed) == (["0.5 new"], {}, 1)
    assert words in found.withheld["0.5 new"] and words in found.result.not_compared
    assert found.result.same_output is None


@pytest.mark.parametrize(
    ("made", "last_runs"), [(2, [("tuned", False), ("plain", False)]), (3, [("tuned", True)])]
)
def test_a_run_that_is_lacking_is_the_timed_plain_one_and_not_that_of_paired_launches(
    monkeypatch, made, last_runs
):
    monkeypatch.setattr("tuner.optimizing.comparison.pairs_in", lambda _: [])
    program = Scripted()
    program.runs, earlier = made, [program_run(cost_s=0.5)] * made
    ProgramComparison(program, earlier, MALI, [measured("0.5")], inf, paired_launches=4).measure(None)
    assert program.kinds == [("tuned", True), ("paired", False), *last_runs]


def test_a_slower_entry_is_dropped_without_losing_the_paired_launches_that_showed_it(monkeypatch):
    good, bad = entries = [measured("0.5"), measured("1.1")]
    times = [{id_in_profiles(good): own, id_in_profiles(bad): other} for own, other in ((100, 10), (50, 11))]
    pair = Sample(0.2, times[0]), Sample(0.1, times[1])
    monkeypatch.setattr("tuner.optimizing.comparison.pairs_in", lambda _: [pair] * 8)
    program = Scripted()
    program.runs, earlier = 3, [program_run(cost_s=0.5)] * 3
    comparison = ProgramComparison(program, earlier, MALI, entries, inf, paired_launches=4)
    result = comparison.measure(None)
    assert (result.steady.speedup, comparison.entries["1.1"].kept, program.runs) == (2, "in-program", 6)


def test_a_plain_run_that_was_killed_at_its_deadline_ends_the_comparison():
    with pytest.raises(NotRepeatable):
        compare("0.5", twist=lambda number, _: {"status": -9} if number == 2 else {})


def test_an_entry_that_no_compared_run_used_is_not_confirmed():
    assert list(compare("0.5", "0.5 unused").withheld) == ["0.5 unused"]


def test_a_tolerance_excuses_only_its_own_entry_and_never_the_exit_status():
    rounds, hangs = (measured(name, tolerance=(1e-5, 0)) for name in ("0.5 wrong bits", "0.5 hangs"))
    found = compare(rounds, "0.5 exact")
    assert (found.dropped, found.result.changed, found.result.same_output) == ({}, 2, False)
    assert list(compare(rounds, "0.5 exact", "0.5 wrong").dropped) == ["0.5 wrong"]
    assert list(compare(rounds, "0.5 exact", hangs).dropped) == ["0.5 hangs"]


def test_reads_that_are_slow_to_digest_are_compared_outside_the_timed_runs():
    def slow(*_):
        return {"cost_s": 0.5}

    program = compare("0.5", twist=slow).program
    assert (program.runs, program.digested) == (12, 2)
    assert list(compare("0.5", "0.5 wrong", twist=slow).dropped) == ["0.5 wrong"]


def test_runs_that_were_asked_for_are_made_whatever_the_budget():
    assert compare("0.5", runs=3, deadline=time.monotonic()).program.runs == 6


def test_every_stored_entry_that_run_could_apply_to_the_program_is_compared():
    def stored(name, kernel="k", size=(64, 64), key="aa", **fields):
        return measured(name, kernel=kernel, global_size=size, program_keys=(key,), **fields)

    entries = [
        stored("tuned on other data"),
        stored("lends its size", size=(128, 64), shapes=((32, 32), (256, 256))),
        stored("lends a rewrite", size=(128, 64), guarded=replace(NO_DEFAULTS.rewrite, fallback=None)),
        stored("another shape", size=(128, 64)),
        stored("another kernel", kernel="j"),
        stored("another program", key="bb"),
        stored("never applied", outdated=True),
    ]
    launch = SimpleNamespace(kernel="k", global_size=(64, 64), program_keys=("aa",))
    assert entries_in_reach(entries, [launch]) == entries[:3]


def test_a_host_that_takes_the_time_is_the_answer():
    assert describe_gain(compare("0.9", host_s=17.3).result) == "No gain: the host takes 95% of the time."
    assert describe_gain(compare("0.5").result) == "The program is 2.00x faster."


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
