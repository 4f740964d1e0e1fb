from hypothesis import given
from hypothesis import strategies as st

from tuner.model.sizes import Limits, divisors, is_legal, make_legal, round_up

sizes = st.lists(st.integers(1, 3000), min_size=1, max_size=3).map(tuple)
limits = st.builds(
    Limits,
    max_items=st.sampled_from([1, 128, 256, 288, 384, 1024]),
    max_axes=st.sampled_from([(256, 256, 256), (1024, 1024, 64), (128, 1, 1)]),
    edges=st.sampled_from(["divide", "pad", "non-uniform"]),
)


@given(sizes, sizes, limits)
def test_any_size_can_be_made_legal_and_then_stays_as_it_is(lws, global_size, limits):
    legal = make_legal(lws, global_size, limits)
    assert is_legal(legal, global_size, limits)
    assert make_legal(legal, global_size, limits) == legal


@given(st.integers(1, 5000), st.integers(1, 1024))
def test_divisors_are_complete(extent, most):
    assert divisors(extent, most) == [side for side in range(1, most + 1) if extent % side == 0]


@given(st.integers(1, 5000), st.integers(1, 1024))
def test_padding_adds_less_than_a_group(extent, side):
    (padded,) = round_up((extent,), (side,))
    assert padded % side == 0
    assert extent <= padded < extent + side


def test_a_size_that_does_not_divide_needs_consent():
    allowed = {
        edges: is_legal((8, 8), (20, 250), Limits(256, (256,) * 3, edges=edges))
        for edges in ("divide", "pad", "non-uniform")
    }
    assert allowed == {"divide": False, "pad": True, "non-uniform": True}


def test_each_limit_is_enforced_on_both_sides():
    g71 = Limits(384, (256, 256, 256), edges="pad")
    assert is_legal((256, 1), (999, 999), g71)
    assert not is_legal((257, 1), (999, 999), g71)
    assert is_legal((192, 2), (999, 999), g71)
    assert not is_legal((193, 2), (999, 999), g71)
    assert not is_legal((8,), (999, 999), g71)
    assert not is_legal(None, (64,), Limits(256, (256,) * 3, required=(8,)))
