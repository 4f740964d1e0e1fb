"""What counts as a change, in a program that may differ from itself."""

import os
import subprocess

import pytest

from tests.optimizing.fakes import program_run
from tuner.layer.logs import parse_read_backs
from tuner.optimizing.comparison import compare_outputs
from tuner.optimizing.runs import LineDigests, piped_to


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
    sides = ([program_run(lines=text) for text in side] for side in (plain, tuned))
    assert compare_outputs(*sides).states["standard output"] == state


@pytest.mark.parametrize(
    ("plain", "tuned", "state"),
    [
        pytest.param(["a b", "b a"], ["b a"], "same", id="another order"),
        pytest.param(["a a b"] * 2, ["a b b"], "changed", id="repeats count"),
        pytest.param(["a b"] * 2, ["a b", "a c", "a b"], "changed", id="once is enough"),
        pytest.param(["a 1", "a 2"], ["a 3"], "varies", id="one read varies"),
        pytest.param(["a 1", "a 2"], ["b 3"], "changed", id="it excuses no other"),
        pytest.param(
            ["x:a t:1", "x:a t:2"], ["x:a t:3", "x:b t:4", "x:a t:5"], "changed", id="not even once"
        ),
        pytest.param(["a 1", "a 2"], ["a 3", "b 4", "a 5"], "varies", id="a part was steady by chance"),
        pytest.param(["a b", "a b"], ["a b c"], "varies", id="more frames in the same time"),
        pytest.param(["p:0 p:0 p:1 t:1", "p:0 p:0 p:0 p:1 t:2"], ["p:1 t:3"], "varies", id="fewer polls"),
    ],
)
def test_reads_are_compared_in_any_order_and_each_by_itself(plain, tuned, state):
    sides = ([program_run(reads=text.split()) for text in side] for side in (plain, tuned))
    outputs = compare_outputs(*sides)
    assert (outputs.states["data read back"], outputs.gap) == (state, None)


def test_a_log_with_fewer_digests_than_the_library_counted_is_incomplete():
    assert [parse_read_backs(bytes(size), 2, 0, 0, 0).is_complete for size in (16, 15, 0)] == [
        True,
        False,
        False,
    ]


def lines_of(script):
    lines = LineDigests()
    with piped_to(lines.add) as sink:
        subprocess.run(["sh", "-c", script], stdout=sink, check=True)
    return lines.digests()


def test_the_end_of_a_long_output_is_compared_where_no_file_could_hold_it():
    first, second = (lines_of(f"ulimit -f 1; seq 300000; echo {word}") for word in ("one", "two"))
    assert first[:-1] == second[:-1] and first[-1] != second[-1]


def test_a_child_that_keeps_the_stream_open_does_not_hold_the_run_up():
    lines = LineDigests()
    with piped_to(lines.add) as sink:
        os.write(kept := os.dup(sink.fileno()), b"a\nb\n")
    os.close(kept)
    assert lines.digests() == lines_of("echo a; echo b")
