"""The owner's space: expressions mean what they mean in Python, and none runs code."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.model.choices import Choices
from tuner.model.config import Config, MacroValues
from tuner.model.restrictions import Column, Expression, Undefined
from tuner.support.errors import TunerError

VALUES = {"A": [0, 1, -3, 2**40], "B": [2, 0.5, 1.0, 1], "W": ["row", "col", 4]}

atoms = st.sampled_from(["A", "B", "W", "0", "2", "7", "1.5", "'row'", "True"])
expressions = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "-", "/", "//", "==", "!=", "<", ">=", "and", "or", "&"]),
            inner,
        ),
        st.builds("(A {} {})".format, st.sampled_from("*%"), st.sampled_from(["A", "B", "0"])),
        st.builds("({} < {} <= {})".format, inner, inner, inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("({} {} ({}, {}))".format, inner, st.sampled_from(["in", "not in"]), inner, inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
        st.builds("({}({}))".format, st.sampled_from(["not ", "-", "abs"]), inner),
    ),
    max_leaves=8,
)


def points(choices):
    return [tuple(variant.values()) for variant in choices.variants]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(expressions)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_an_expression_gives_what_python_gives_at_every_point(text):
    shape = tuple(map(len, VALUES.values()))
    places = np.indices(shape, sparse=True)
    columns = {name: Column(VALUES[name], each) for name, each in zip(VALUES, places, strict=True)}
    column = Expression(text, VALUES, "it").evaluate(columns)
    found = (column.values[place] for place in np.broadcast_to(column.places, shape).ravel())
    code = compile(text, "", "eval")
    for values, ours in zip(product(*VALUES.values()), found, strict=True):
        try:
            expected = eval(code, dict(zip(VALUES, values, strict=True)))
        except (TypeError, ZeroDivisionError):
            assert isinstance(ours, Undefined)
        else:
            assert (ours, type(ours)) == (expected, type(expected))


def test_whole_numbers_never_overflow():
    assert points(Choices([8], {"A": [1, 2**32]}, ["A * A * A > 2 ** 64"])) == [(2**32,)]


def test_very_many_distinct_values_are_right_too():
    choices = Choices(
        [8], {"A": range(1, 301), "B": range(1, 301)}, ["(A * 1000 + B) % 977 == 0 or A / B > 290"]
    )
    pairs = product(range(1, 301), repeat=2)
    assert points(choices) == [(a, b) for a, b in pairs if (a * 1000 + b) % 977 == 0 or a / b > 290]


@pytest.mark.parametrize("guarded", [["B and 4 % B == 0"], ["B > 0", "4 % B == 0"], ["4 % B == 0", "B > 0"]])
def test_a_division_by_zero_may_be_guarded(guarded):
    assert points(Choices([8], {"B": [0, 2, 3]}, guarded)) == [(2,)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4 % A == 0", "fails at A=0: it divides by zero"),
        ("local_x % (A * 0) == 0", "divides by zero"),
        ("W < 2", "fails at W='row'"),
        ("W * 10 ** 12 == W", "not both numbers"),
        ("9 ** 9 ** 9 > A", "too large"),
        ("1 << 10 ** 12 > A", "too large"),
        ("(-1) ** 0.5 == A", "fails"),
        ("W == row", "unknown name row .a word needs quotes"),
        ("local_X > 1", "did you mean local_x"),
        ("A > 0 && A < 2", "write `and`"),
        ("A = 1", "not a Python expression"),
        ("", "not a Python expression"),
        ("W", "must be true or false"),
        ("-" * 500 + "A", "nested too deeply"),
        ("open('f', 'w')", "may call only"),
        ("True or W.upper()", "may call only"),
        ("A.real", "may hold only"),
        ("[A for A in (1, 2)]", "may hold only"),
        ("min(1, 2, key=abs)", "may hold only"),
        (4, "must be text"),
        (lambda p: p["a"] > 0, "reads the unknown name a; did you mean A"),
        (lambda A, B: True, "the unknown parameter B"),
        (lambda p: None, "must return True or False, not None"),
        (lambda W: W + 1, "fails at W='row': TypeError"),
        (lambda A: 1 / A, "fails at A=0: it divides by zero"),
        (lambda A: A > 1, r"nothing is left to try: the restriction <lambda> at line \d+"),
    ],
)
def test_a_bad_restriction_is_a_clear_error(text, message):
    with pytest.raises(TunerError, match=message):
        Choices([8], {"A": [1, 0], "W": ["row"]}, [text])


@pytest.mark.parametrize("sizes", [None, [4, 8]])
@pytest.mark.parametrize("culprit", ["A < 2", "local_x < A - 9"])
def test_an_empty_space_names_the_restriction_that_emptied_it(culprit, sizes):
    with pytest.raises(TunerError, match=f"nothing is left to try: the restriction '{culprit}'"):
        Choices([8], {"A": [1, 2, 3]}, ["A > 1", culprit, "A < 9"], sizes)


def test_too_many_combinations_are_refused_before_any_is_made():
    with pytest.raises(TunerError, match="the limit is 10,000,000"):
        Choices([8], {f"M{number}": range(10) for number in range(30)})


@pytest.mark.parametrize("values", [[], "12", 3, [float("nan")], ["1 -DX"], [None]])
def test_bad_values_are_refused(values):
    with pytest.raises(TunerError, match="the macro A"):
        Choices([8], {"A": values})


def test_the_baseline_is_the_first_point_that_is_allowed():
    choices = Choices([64, "64 // R"], {"R": [1, 2, 4]}, ["local_x == local_y * R"], baseline=(8, 4))
    assert (points(choices), choices.baseline) == ([(2,), (1,), (4,)], (8, 4))
    assert choices.global_size == (64, 32)
    assert "8x4 with -DR=2" in choices.baseline_note
    assert Choices([64], {"R": [1, 2]}, ["local_x > R"], baseline=(8,)).baseline_note is None


@pytest.mark.parametrize(
    ("fields", "baseline"),
    [
        ({}, None),
        ({"local_sizes": [64, 20, 10]}, (20,)),
        ({"local_sizes": [64, 20], "pad": True}, (64,)),
        ({"local_sizes": [10], "baseline": (4,)}, (10,)),
        ({"restrictions": ["local_x % 25 == 0 and local_x < 50"]}, (25,)),
        ({"restrictions": ["8 % (local_x // 4) == 0"]}, (4,)),
    ],
)
def test_a_baseline_is_found_where_none_will_do(fields, baseline):
    assert Choices([100], {}, **fields).baseline == baseline


def test_a_baseline_is_found_far_into_a_large_space():
    macros = {name: range(10, 0, -1) for name in "ABCDE"}
    choices = Choices([64, 64], macros, ["local_x * local_y * A ** 9 == 64"])
    assert (choices.baseline, choices.macros_of(0)) == ((8, 8), dict.fromkeys("BCDE", 10) | {"A": 1})


def test_the_global_size_may_follow_macros_and_the_local_size():
    choices = Choices(["256 * TX // TILE"], {"TILE": [32, 48, 4096]}, local_macros=["TX"], baseline=(8,))
    assert choices.global_size_for(Config((6,), choices.macros_of(1))) == (32,)
    assert [choices.allows(Config(lws, choices.macros_of(2))) for lws in [(8,), (16,), None, (16, 1)]] == [
        False,
        True,
        False,
        False,
    ]
    assert pickle.loads(pickle.dumps(choices)).variants == choices.variants


def test_a_global_size_must_be_whole():
    assert Choices(["64 / R"], {"R": [2]}).global_size == (32,)
    with pytest.raises(TunerError, match=r"at R=3: it is 21.3+\d*, not a whole number"):
        Choices(["64 / R"], {"R": [2, 3]})


def test_variants_are_found_by_their_macros_as_a_compiler_sees_them():
    choices = Choices(
        [8], {"A": [0, 1, 1.0, "x", 1], "B": [1, 2]}, ["A != 0 or B == 2", "A != 'x' or B == 1"]
    )
    assert [choices.number_of(MacroValues(variant)) for variant in choices.variants] == list(range(6))
    assert [
        choices.number_of(MacroValues(macros)) for macros in ({"A": 0, "B": 1}, {"A": 5, "B": 1}, {})
    ] == [None] * 3


@pytest.mark.parametrize("text", ["b'a' * 10**12", "A == ...", "A == 1j", "A == None"])
def test_only_numbers_and_words_are_constants(text):
    with pytest.raises(TunerError, match="may hold only numbers"):
        Choices((8,), {"A": [1, 2]}, [text])


RULE = "T == 1 or (A * X) % (16 // T) == local_y - 1"


@pytest.mark.parametrize("sizes", [None, list(product([1, 4, 6, 16], [1, 3]))])
@pytest.mark.parametrize(
    "function",
    [
        lambda p: p["T"] == 1 or (p["A"] * p["X"]) % (16 // p["T"]) == p["local_y"] - 1,
        lambda T, X, local_y, A: T == 1 or local_y - 1 == (A * X) % (16 // T),
        lambda **p: p["T"] == 1 or (p["A"] * p["X"]) % (16 // p["T"]) == p["Y"] - 1,
    ],
)
def test_a_function_allows_what_the_same_expression_does_and_is_not_kept(function, sizes):
    macros = {"T": [1, 0, 2, 4], "unread": ["a", "b"], "A": [1, 3]}
    written, called = (
        Choices([64, 6], macros, [rule, "T > 0"], sizes, ["X", "Y"]) for rule in (RULE, function)
    )
    called = pickle.loads(pickle.dumps(called))
    assert (list(called.variants), called.baseline) == (list(written.variants), written.baseline)
    variants = np.arange(len(written))[:, None]
    sides = np.array([(x, y, 1) for x in range(1, 33) for y in range(1, 5)])
    allowed = written.admit(variants, sides)[0]
    assert allowed.any() and not allowed.all()
    assert (called.admit(variants, sides)[0] == allowed).all()


def test_a_function_is_called_only_for_the_values_that_it_reads():
    calls = []
    macros = {name: range(10) for name in "ABCDEF"}
    choices = Choices([8], macros, [lambda p: calls.append(1) or p["A"] < p["B"]])
    assert (len(choices), choices.restricts_size) == (450_000, False)
    assert len(calls) < 200


def test_a_function_allows_no_size_that_it_was_not_asked_about():
    choices = Choices([8192], {}, [lambda local_x: local_x >= 8], baseline=(4096,))
    assert [choices.allows(Config((side,))) for side in (4, 1024, 2048, 4096)] == [False, True, False, True]


def test_a_function_that_would_take_minutes_is_refused():
    with pytest.raises(TunerError, match="give local_sizes or fewer values"):
        Choices([8, 8, 8], {"A": range(1000)}, [lambda p: sum(p.values()) > 0])
