"""The legal sizes, against the plain rule for one size."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from tests.search.fakes import grid, space
from tuner.model.config import Config, Variant
from tuner.model.sizes import is_legal
from tuner.search.grid import legal_sizes, tidy_sizes
from tuner.search.samplers.candidates import Candidates

grids = st.builds(
    grid,
    st.lists(st.integers(1, 14), min_size=1, max_size=3).map(tuple),
    max_items=st.sampled_from([1, 6, 64, 288]),
    max_axes=st.tuples(*[st.integers(1, 20)] * 3),
    edges=st.sampled_from(["divide", "pad", "non-uniform"]),
)


@given(grids)
def test_the_space_holds_only_legal_sizes_and_all_that_fit_the_global_size(launch):
    rows = Candidates.of(space(launch), {Variant(): legal_sizes(launch)})
    sizes = [rows[row].lws for row in range(len(rows))]
    assert len(set(sizes)) == len(sizes)
    assert all(is_legal(lws, launch.global_size, launch.limits) for lws in sizes)
    for lws in product(*(range(1, extent + 1) for extent in launch.global_size)):
        row = rows.find(Config(lws))
        assert (row is not None) == is_legal(lws, launch.global_size, launch.limits)
        assert row is None or sizes[row] == lws


def test_a_thinned_space_keeps_divisors_powers_of_two_and_tight_covers():
    launch = grid((1081,), max_items=1024, edges="pad")
    sides = set(tidy_sizes(launch)[:, 0])
    assert {23, 47, 3, 96, 1024, 541} <= sides
    assert len(sides) < 60
